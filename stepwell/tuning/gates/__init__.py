"""Gates: given the trials so far, which findings? `spec.plugins` names them.

A finding of level "stop" ends the run. docs/gates.md has every rule.
"""

from collections.abc import Callable, Collection, Iterator
from pkgutil import resolve_name

from stepwell.spec.plugins import GATES
from stepwell.storage.records.base import Finding, stop, warning
from stepwell.text import counted
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.gates.failures import failure_findings, failure_stop
from stepwell.tuning.gates.params_ignored import params_ignored
from stepwell.tuning.gates.usage import gpu_idle

Gate = Callable[[Evidence], Finding | None]


def gate(evidence: Evidence) -> list[Finding]:
    """At most one finding for each code, which sums up all trainings so far. Stops come last."""
    gates: list[Gate] = [resolve_name(name) for name in GATES.values()]
    found = [*filter(None, (check(evidence) for check in gates)), *failure_findings(evidence)]
    # A spent budget ends the search whatever is ignored, and that has to be said.
    unignorable = set() if seconds_left(evidence) else {"over-budget"}
    findings = list(_without_ignored(found, set(evidence.spec.tune.ignore) - unignorable))
    if all(finding.level != "stop" for finding in findings):
        findings += _nothing_succeeded(evidence)
    return sorted(findings, key=lambda finding: finding.level == "stop")


def must_stop(evidence: Evidence) -> bool:
    """The part of the gate that cannot wait for the end of a stage, and is cheap."""
    ignored = evidence.spec.tune.ignore
    if failure_stop(evidence, ignored):
        return True
    checks = (params_ignored, gpu_idle) if evidence.is_early else ()
    found = filter(None, (check(evidence) for check in checks))
    return any(finding.level == "stop" and finding.code not in ignored for finding in found)


def _without_ignored(findings: list[Finding], ignored: Collection[str]) -> Iterator[Finding]:
    for finding in findings:
        if finding.code not in ignored:
            yield finding
        elif finding.level == "stop":
            yield warning(finding.code, f"tune.ignore overrules this gate. {finding.message}")


def _nothing_succeeded(evidence: Evidence) -> Iterator[Finding]:
    """No setting overrules this."""
    is_over = not evidence.left or not seconds_left(evidence)
    if is_over and all(trial.state != "succeeded" for trial in evidence.trainings):
        yield stop(
            "nothing-succeeded",
            f"No training succeeded, of the baseline and {counted(len(evidence.trials), 'trial')}, "
            "so there is no model to evaluate. Mend what failed, and start a new run.",
        )
