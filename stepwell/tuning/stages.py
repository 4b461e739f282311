"""How many trials each stage of the search has."""

from collections.abc import Iterator, Sequence

from stepwell.spec import Spec
from stepwell.storage.records.base import Finding, note
from stepwell.storage.trial import Trial
from stepwell.tuning.evidence import is_healthy


def trials_wanted(spec: Spec, stage: int, trials: Sequence[Trial]) -> int:
    """How many the search has at the end of this stage. With no healthy trial it draws again."""
    if stage > len(spec.tune.ramp):
        return spec.trials
    own = [trial for trial in trials if trial.record.stage == stage]
    redraw = all(trial.finished and not is_healthy(trial) for trial in own)
    return min(len(trials) + max(spec.tune.ramp[stage - 1] - len(own), redraw), spec.trials)


def space_notes(spec: Spec) -> Iterator[Finding]:
    asked = spec.tune.trials or 0
    if spec.points and asked > spec.points:
        outcome = "each runs once" if spec.trials < asked else "some will repeat"
        yield note(
            "small-space",
            f"The space has only {spec.points:,} points for {asked:,} trials: {outcome}.",
        )
