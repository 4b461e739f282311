"""When failures stop a sweep, and what is said of those that do not."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from scipy.special import bdtrc

from stepwell.errors import Cause
from stepwell.spec.schema import Tune
from stepwell.storage.records.base import Finding, stop, warning
from stepwell.storage.trial import Trial
from stepwell.tuning.evidence import FIRST_TRIALS, Evidence, is_healthy
from stepwell.tuning.gates.causes import describe_failure, summarize_failures

# At the default max_failed, this stops a sweep once its first six trials have all failed.
_ALPHA = 0.02
_MIN_HEALTHY_STARTS = 2
_OUTAGES_IN_A_ROW = 3
_START_FAILURES = (Cause.CANNOT_START, Cause.METRIC_MISSING, Cause.METRIC_AMBIGUOUS)
_START_FAILURES_IN_A_ROW = 6


class Stop(NamedTuple):
    cause: Cause
    reason: str = ""


def failure_findings(evidence: Evidence) -> Iterator[Finding]:
    """One for each cause. A stop that tune.ignore averts is among them, to be shown as such."""
    if not evidence.stage:
        if evidence.baseline and (cause := evidence.baseline.cause):
            yield stop(cause, describe_failure(evidence.baseline, evidence.spec))
        return
    ignored = evidence.spec.tune.ignore
    overruled = failure_stop(evidence, ()) if ignored else None
    stops = [overruled if overruled and overruled.cause in ignored else None]
    reasons = dict(filter(None, [*stops, failure_stop(evidence, ignored)]))
    for cause in sorted({trial.cause for trial in evidence.trials if trial.cause}):
        if cause in reasons:
            yield stop(cause, f"{reasons[cause]} {summarize_failures(cause, evidence)}".lstrip())
        else:
            yield warning(cause, summarize_failures(cause, evidence))


def failure_stop(evidence: Evidence, ignored: Collection[str]) -> Stop | None:
    trials = [trial for trial in evidence.trials if trial.state != "cancelled"]
    causes = [None if (cause := trial.cause) in ignored else cause for trial in trials]
    if not any(causes):
        return None
    return (
        _outage(trials, causes)
        or _too_many(trials, causes, evidence)
        or _all_failed_to_start(trials, causes)
    )


def _outage(trials: Sequence[Trial], causes: list[Cause | None]) -> Stop | None:
    """Faults that no parameter can cause. Once a trial has succeeded, one may be a bad node."""
    for cause in (Cause.QUEUE_TIMEOUT, Cause.DATA_CHANGED):
        if cause in causes:
            return Stop(cause)
    if Cause.STORAGE not in causes and Cause.CANNOT_START not in causes:
        return None
    outages = [
        cause
        if cause == Cause.STORAGE or (cause == Cause.CANNOT_START and _never_ran(trial))
        else None
        for trial, cause in zip(trials, causes, strict=True)
        if trial.finished
    ]
    last = next(filter(None, reversed(outages)), None)
    if last and (all(outages[-_OUTAGES_IN_A_ROW:]) or not any(map(is_healthy, trials))):
        return Stop(last)
    return None


def _never_ran(trial: Trial) -> bool:
    """No harness began, as when an image cannot be pulled, so nothing read the parameters."""
    return trial.attempt is None or trial.attempt.host is None


def _too_many(
    trials: Sequence[Trial], causes: list[Cause | None], evidence: Evidence
) -> Stop | None:
    """Crashes finish first, so trials count in launch order, and a running one as healthy."""
    allowed = evidence.spec.tune.max_failed
    if allowed == 1:
        return None
    if all(causes) and not evidence.left:
        return Stop(_most_common(causes), "Every trial failed.")
    ended = next((place for place, trial in enumerate(trials) if not trial.finished), len(trials))
    share = _share_allowed(evidence.spec.tune, causes)
    failed = sum(map(bool, causes[: max(ended - 1, 0)]))
    for count in range(max(ended, 1), len(trials) + 1):
        failed += bool(causes[count - 1])
        if failed and bdtrc(failed - 1, count, share) < _alpha_at(count):
            reason = f"More trials fail than the {allowed:.0%} that tune.max_failed allows."
            return Stop(_most_common(causes[:count]), reason)
    return None


def _share_allowed(tune: Tune, causes: list[Cause | None]) -> float:
    """CMA-ES gathers at the optimum. If failures border on it, most of a sound sweep fails.

    So it gets more room, once its first trials, which are random, have shown a sound part.
    """
    healthy = causes[:FIRST_TRIALS].count(None)
    has_room = tune.algorithm == "cmaes" and healthy >= _MIN_HEALTHY_STARTS
    return 1 - (1 - tune.max_failed) ** 2 if has_room else tune.max_failed


def _alpha_at(count: int) -> float:
    """The test is repeated after every trial, so each look gets less, or they would add up."""
    return _ALPHA * min(FIRST_TRIALS / count, 1) ** 3


def _all_failed_to_start(trials: Sequence[Trial], causes: list[Cause | None]) -> Stop | None:
    """Whatever max_failed allows. One is not enough, since a parameter may choose the code."""
    first = causes[:_START_FAILURES_IN_A_ROW]
    alike = sum(cause in _START_FAILURES for cause in first) == _START_FAILURES_IN_A_ROW
    return Stop(_most_common(first)) if alike and not any(map(is_healthy, trials)) else None


def _most_common(causes: list[Cause | None]) -> Cause:
    return Counter(filter(None, causes)).most_common(1)[0][0]
