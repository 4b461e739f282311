"""How many trials each stage of the search has, and when the next stage opens."""

from collections.abc import Iterator, Sequence

from stepwell.spec import Spec
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.step import Precedent
from stepwell.storage.trial import Trial
from stepwell.tuning.evidence import Evidence, is_healthy

# A script that reports more rarely shows its health by running for this share of its usual time.
_SHARE_TO_SURVIVE, _MIN_SECONDS_TO_SURVIVE = 0.1, 1


def trials_wanted(spec: Spec, stage: int, trials: Sequence[Trial]) -> int:
    """How many the search has at the end of this stage. With no healthy trial it draws again."""
    if stage > len(spec.tune.ramp):
        return spec.trials
    if not stage or _newest_stage(trials) > stage:
        return len(trials)
    own = [trial for trial in trials if trial.record.stage == stage]
    redraw = all(trial.finished and not is_healthy(trial) for trial in own)
    return min(len(trials) + max(spec.tune.ramp[stage - 1] - len(own), redraw), spec.trials)


def is_complete(evidence: Evidence) -> bool:
    """Whether the stage has all its results. Trials of later stages may still run."""
    spec, stage, trials = evidence.spec, evidence.stage, evidence.trials
    is_full = evidence.on_target or len(trials) >= trials_wanted(spec, stage, trials)
    return bool(is_full) and all(t.finished for t in evidence.trainings if t.record.stage <= stage)


def next_stage(evidence: Evidence, last: int) -> int | None:
    """That of the next trial, or None if none may begin yet. Stages up to `last` may open early."""
    spec, trials = evidence.spec, evidence.trials
    stage = max(evidence.stage, min(_newest_stage(trials), last))
    if evidence.on_target or len(trials) >= spec.trials:
        return None
    if len(trials) >= trials_wanted(spec, stage, trials):
        if stage >= last or not all(t.finished or _looks_healthy(t, evidence) for t in trials):
            return None
        stage += 1
    # Trials that only look healthy may all fail yet, and must cost no more than the ramp.
    is_unproven = not any(map(is_healthy, trials)) and not all(t.finished for t in trials)
    is_beyond_ramp = stage <= len(spec.tune.ramp) and len(trials) >= sum(spec.tune.ramp)
    return None if is_unproven and is_beyond_ramp else stage


def may_open_early(evidence: Evidence, last: int) -> bool:
    """Whether a report of a running trial could open a stage."""
    has_more = len(evidence.trials) < evidence.spec.trials and not evidence.on_target
    return has_more and max(evidence.stage, _newest_stage(evidence.trials)) < last


def share_until_healthy(usual: Precedent) -> float:
    """Of a training's time."""
    return min(1 / max(usual.reports, 1), _SHARE_TO_SURVIVE)


def _newest_stage(trials: Sequence[Trial]) -> int:
    return max((trial.record.stage for trial in trials), default=0)


def _looks_healthy(running: Trial, evidence: Evidence) -> bool:
    if running.state != "running" or not (attempt := running.attempt):
        return False
    if values := running.values(evidence.objective.metric):
        return values[-1] is not None
    if not (usual := evidence.usual_training) or usual.reports * _SHARE_TO_SURVIVE >= 1:
        return False
    seconds = (evidence.moment - attempt.started).total_seconds()
    return seconds >= max(_SHARE_TO_SURVIVE * usual.seconds, _MIN_SECONDS_TO_SURVIVE)


def space_notes(spec: Spec) -> Iterator[Finding]:
    asked = spec.tune.trials or 0
    if spec.points and asked > spec.points:
        outcome = "each runs once" if spec.trials < asked else "some will repeat"
        yield note(
            "small-space",
            f"The space has only {spec.points:,} points for {asked:,} trials: {outcome}.",
        )
