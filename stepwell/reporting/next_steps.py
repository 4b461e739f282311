"""What a user can do after a gate's stop. Each way is offered only where it can work."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwell.errors import Cause
from stepwell.reporting.summary import Summary
from stepwell.storage.run import Run


class NextStep(NamedTuple):
    text: str
    arguments: list[str]


def steps_after_stop(run: Run, summary: Summary) -> Iterator[NextStep]:
    stops = [each["code"] for each in summary["findings"] if each["level"] == "stop"]
    resume, has_evaluated = ["resume", run.id], run.step("evaluate") is not None
    if has_evaluated or not summary["trials"] or stops in (["over-budget"], ["infeasible"]):
        yield NextStep("Mend the cause, in your files or with --set KEY=VALUE, and go on:", resume)
    else:
        text = "The run keeps the code and the search that its trials had. If you mend those:"
        yield NextStep(text, ["rerun", run.id])
        if {*stops} & {*Cause}:
            text = "If you mend the environment, or change limits or resources with --set:"
            yield NextStep(text, resume)
    if summary["best"] and not has_evaluated:
        overruling = [*resume, *(f"--ignore={code}" for code in stops)]
        yield NextStep("Or, to overrule the gate and go on:", overruling)
