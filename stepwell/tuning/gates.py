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
_CURES = {
    "diverged": "Lower the learning rate in {where}.",
    "crashed": "Check the parameters in {where}.",
}


def baseline_gate(baseline: Trial) -> list[Finding]:
    if baseline.state == "succeeded":
        return []
    cause = baseline.cause or "crashed"
    message = f"The baseline {cause}: {_evidence(baseline, 'train.params')}"
    return [Finding(code=cause, level="stop", message=message)]


def stop_finding(trials: Sequence[Trial], budget: int, max_failed: float) -> Finding | None:
    """A stop, if the share of failing trials is credibly above `max_failed`, or is all of them.

    Crashes finish first, so only the trials before the first unfinished one are counted.
    """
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


def _describe(cause: str, trials: Sequence[Trial]) -> str:
    failed = [trial for trial in trials if trial.cause == cause]
    healthy = [trial.record.params for trial in trials if trial.state == "succeeded"]
    last = failed[-1]
    which = f"{last.name.capitalize()} ({settings(last.record.params)})"
    account = f"{which} {cause}: {_evidence(last, 'tune.space')}"
    if len(failed) == 1:
        return account
    region = _region([trial.record.params for trial in failed], healthy)
    where = f", all with {region}, where no trial succeeded" if region else ""
    return f"{len(failed)} trials {cause}{where}. {account}"


def _evidence(trial: Trial, where: str) -> str:
    error = (trial.attempt and trial.attempt.error) or "no reason was recorded"
    cure = _CURES[trial.cause or "crashed"].format(where=where)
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
