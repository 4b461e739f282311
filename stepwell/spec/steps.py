"""The names of the steps that a spec asks for."""

from stepwell.errors import InputError
from stepwell.spec.schema import Spec
from stepwell.text import suggest


def stage_step(stage: int) -> str:
    """The step that runs a stage. Stage 0 is the baseline's."""
    return f"tune-{stage}" if stage else "train"


def plan_steps(spec: Spec, until: str | None = None) -> list[str]:
    """The run's steps in order, up to and including `until`, where "tune" means every stage."""
    stages = [stage_step(stage) for stage in range(1, spec.tune.stages + 1)]
    steps = ["preprocess", "train", *stages, "evaluate", "register"]
    last = {None: steps[-1], "tune": stages[-1]}.get(until, until)
    if last not in steps:
        raise InputError(f"There is no step {until!r}. {suggest(str(until), [*steps, 'tune'])}")
    return steps[: steps.index(last) + 1]
