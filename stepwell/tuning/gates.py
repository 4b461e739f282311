"""Gates: pure functions from trial records to findings. A finding of level "stop" ends the run."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from scipy.special import bdtrc

from stepwell.records.base import Finding, warning
from stepwell.records.trial import Trial
from stepwell.spec import Params
from stepwell.text import counted, number, settings

# At the default max_failed, this stops a sweep once its first six trials have all failed.
_CHANCE = 0.02
# What a trial with this cause did, and the cure.
_CAUSES = {
    "diverged": ("diverged", "Lower the learning rate in {where}."),
    "crashed": ("crashed", "Check the parameters in {where}."),
    "out-of-memory": ("ran out of memory", "Raise train.resources.memory, or ask less in {where}."),
    "timeout": ("timed out", "Raise train.timeout, or ask less in {where}."),
    "evicted": ("did not survive", "If the disk was full, raise train.resources.disk."),
    "cannot-start": ("could not start", "Other parameters would not help."),
    "storage": ("could not use the store", "Other parameters would not help."),
    "queue-timeout": ("waited in vain", "Ask for less, or raise tune.queue_timeout."),
}
_FAULTS_OF_ALL = ("cannot-start", "storage", "queue-timeout")
_FAULTS_IN_A_ROW = 3


def baseline_gate(baseline: Trial) -> list[Finding]:
    if baseline.state == "succeeded":
        return []
    cause = baseline.cause or "crashed"
    message = f"The baseline {_CAUSES[cause][0]}: {_evidence(baseline, 'train.params')}"
    return [Finding(code=cause, level="stop", message=message)]


def stop_finding(trials: Sequence[Trial], budget: int, max_failed: float) -> Finding | None:
    """A stop, if the share of failing trials is credibly above `max_failed`, or is all of them,
    or if they fail in a way that does not depend on their parameters.

    Crashes finish first, so only the trials before the first unfinished one are counted.
    """
    if cause := _common_fault(trials):
        return Finding(code=cause, level="stop", message=_describe(cause, trials))
    judged = list(takewhile(lambda trial: trial.finished, trials))
    failed = [trial for trial in judged if trial.state == "failed"]
    if not failed or max_failed == 1:
        return None
    if len(failed) == budget:
        headline = "Every trial failed."
    elif bdtrc(len(failed) - 1, len(judged), max_failed) < _CHANCE:
        headline = (
            f"{len(failed)} of the first {counted(len(judged), 'trial')} failed, "
            f"and tune.max_failed allows {max_failed:.0%}."
        )
    else:
        return None
    [(cause, _)] = Counter(trial.cause or "crashed" for trial in failed).most_common(1)
    return Finding(code=cause, level="stop", message=f"{headline} {_describe(cause, judged)}")


def stage_gate(
    trials: Sequence[Trial], stage: int, budget: int, max_failed: float
) -> list[Finding]:
    """A warning for each cause of failure in this stage, and a stop if the sweep is broken."""
    stop = stop_finding(trials, budget, max_failed)
    causes = {trial.cause for trial in trials if trial.record.stage == stage and trial.cause}
    causes -= {stop.code} if stop else set()
    warnings = [warning(cause, _describe(cause, trials)) for cause in sorted(causes)]
    return [*warnings, stop] if stop else warnings


def _common_fault(trials: Sequence[Trial]) -> str | None:
    """Once a trial has succeeded, a single one that cannot start is more likely a bad node."""
    causes = [trial.cause for trial in trials if trial.finished]
    faults = [cause for cause in causes if cause in _FAULTS_OF_ALL]
    if "queue-timeout" in faults:
        return "queue-timeout"
    proven = any(trial.state == "succeeded" for trial in trials)
    in_a_row = all(cause in _FAULTS_OF_ALL for cause in causes[-_FAULTS_IN_A_ROW:])
    return faults[-1] if faults and (in_a_row or not proven) else None


def _describe(cause: str, trials: Sequence[Trial]) -> str:
    failed = [trial for trial in trials if trial.cause == cause]
    healthy = [trial.record.params for trial in trials if trial.state == "succeeded"]
    last = failed[-1]
    which = f"{last.name.capitalize()} ({settings(last.record.params)})"
    happened = _CAUSES[cause][0]
    account = f"{which} {happened}: {_evidence(last, 'tune.space')}"
    if len(failed) == 1:
        return account
    region = cause not in _FAULTS_OF_ALL and _region(
        [trial.record.params for trial in failed], healthy
    )
    where = f", all with {region}, where no trial succeeded" if region else ""
    return f"{len(failed)} trials {happened}{where}. {account}"


def _evidence(trial: Trial, where: str) -> str:
    error = (trial.attempt and trial.attempt.error) or "no reason was recorded"
    cure = _CAUSES[trial.cause or "crashed"][1].format(where=where)
    return f"{error.rstrip('.')}. {cure} Its log is {trial.store.uri(trial.log_key)}"


def _region(failed: list[Params], healthy: list[Params]) -> str:
    """The bounds on single parameters that set every failure apart from every healthy trial."""
    bounds = []
    for name in failed[0] if healthy else ():
        bad, good = [each[name] for each in failed], [each[name] for each in healthy]
        bad_numbers = [value for value in bad if isinstance(value, int | float)]
        good_numbers = [value for value in good if isinstance(value, int | float)]
        if bad.count(bad[0]) == len(bad) and bad[0] not in good:
            bounds.append(f"{name} = {number(bad[0])}")
        elif len(bad_numbers + good_numbers) < len(bad + good):
            continue
        elif min(bad_numbers) > max(good_numbers):
            bounds.append(f"{name} >= {number(min(bad_numbers))}")
        elif max(bad_numbers) < min(good_numbers):
            bounds.append(f"{name} <= {number(max(bad_numbers))}")
    return " and ".join(bounds)
