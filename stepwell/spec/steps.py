"""The names of the steps that a spec asks for."""

from collections.abc import Sequence

from stepwell.errors import InputError
from stepwell.spec.schema import Spec
from stepwell.text import suggest


def stage_step(stage: int) -> str:
    """The step that runs a stage. Stage 0 is the baseline's."""
    return f"tune-{stage}" if stage else "train"


def stage_of(step: str) -> int | None:
    kind, _, stage = step.partition("-")
    return int(stage) if kind == "tune" else 0 if step == "train" else None


def trains(step: str) -> bool:
    return step == "confirm" or stage_of(step) is not None


def training_steps(spec: Spec) -> list[str]:
    stages = [stage_step(stage) for stage in range(spec.tune.stages + 1)]
    return [*stages, "confirm"] if spec.tune.confirm else stages


def plan_steps(spec: Spec, until: str | None = None) -> list[str]:
    """The run's steps in order, up to and including `until`, where "tune" means all of the search.

    Once a trial has been chosen by hand, nothing is left to train.
    """
    training, is_chosen = training_steps(spec), spec.registration.trial is not None
    steps = ["preprocess", *([] if is_chosen else training), "evaluate", "register"]
    last = {None: steps[-1], "tune": training[-1]}.get(until, until)
    if last not in steps:
        raise InputError(f"There is no step {until!r}. {suggest(str(until), [*steps, 'tune'])}")
    return steps[: steps.index(last) + 1]


def ramp_steps(spec: Spec, steps: Sequence[str]) -> list[str]:
    """Those of the small stages. They overlap, so one process runs them all.

    Katib's own algorithms have none, since they repeat a point until they hear a result.
    """
    small = [step for step in steps if 0 < (stage_of(step) or 0) < spec.tune.stages]
    return [] if spec.tune.katib_algorithm else small


def overlapping(spec: Spec, steps: Sequence[str], first: str, has_precedent: bool) -> list[str]:
    """This step, and the later ones whose trials may begin before it has ended."""
    ramp = ramp_steps(spec, steps[steps.index(first) :])
    if first == "train" and has_precedent:
        return [first, *ramp]
    return ramp if first in ramp else [first]
