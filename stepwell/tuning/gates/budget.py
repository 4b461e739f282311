"""Holding a run to tune.budget: by the forecast before the last stage, and by the clock always."""

import math

from stepwell.storage.records.base import Finding, stop, warning
from stepwell.text import counted, number
from stepwell.tuning.evidence import Evidence, is_healthy
from stepwell.tuning.forecast import expected_cost, min_cost
from stepwell.tuning.spending import HOUR, Cost, gpus_per_trial, spent

_CODE = "over-budget"
_UNITS = {"hours": "hours", "gpu_hours": "GPU-hours"}
_MARGIN = 0.8  # the number of trials that it suggests should fit, also if they are a little slower
_MIN_WAIT, _PRECISION = 0.1, 0.001  # seconds, and a share of the budget


def seconds_left(evidence: Evidence) -> float:
    """How long trials may run before the budget needs another look. 0 once it is spent."""
    if not (limits := _limits(evidence)):
        return math.inf
    used = spent(evidence)
    if _exceeded(limits, used):
        return 0
    pace = {"hours": 1, "gpu_hours": gpus_per_trial(evidence) * evidence.parallel}
    waits = (
        max(limit - getattr(used, key), limit * _PRECISION) * HOUR / pace[key]
        for key, limit in limits.items()
        if pace[key]
    )
    return max(min(waits, default=math.inf), _MIN_WAIT)


def over_budget(evidence: Evidence) -> Finding | None:
    if not (limits := _limits(evidence)) or evidence.on_target or evidence.omits_trials:
        return None
    used = spent(evidence)
    if (key := _exceeded(limits, used)) and (evidence.left or _has_lost_trials(evidence)):
        return _budget_spent(evidence, key, limits[key])
    if not evidence.left:
        return None
    # The baseline alone says too little: it may have filled a cache, or compiled.
    has_trial = any(map(is_healthy, evidence.trials))
    ahead = expected_cost(evidence) if has_trial and not evidence.in_last_stage else None
    least = Cost(*map(sum, zip(used, min_cost(evidence), strict=True)))
    if not ahead or not (key := _exceeded(limits, least)):
        return None
    gone, needed = getattr(used, key), getattr(ahead, key)
    confirmations = evidence.confirmations_left
    fitting = int(_MARGIN * (evidence.left + confirmations) * (limits[key] - gone) / needed)
    finished = evidence.spec.trials - evidence.left
    affordable = max(finished + fitting - confirmations, len(evidence.trials))
    also = f" and the {confirmations:,} trainings of tune.confirm" * bool(confirmations)
    wider = ", raise tune.parallel" if key == "hours" else ""
    return stop(
        _CODE,
        f"The {counted(evidence.left, 'trial')} still to run{also} would take about "
        f"{number(needed, 3)} {_UNITS[key]}, after {number(gone, 3)} so far, and "
        f"tune.budget.{key} is {number(limits[key])}. Lower tune.trials to about "
        f"{affordable:,}{wider}, or raise the budget to {_rounded_up(gone + needed / _MARGIN):g}.",
    )


def _has_lost_trials(evidence: Evidence) -> bool:
    """Beside the baseline, they are cancelled before a gate looks."""
    return any(t.state == "cancelled" and not t.is_cancelled_by_user() for t in evidence.trials)


def _rounded_up(value: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def _budget_spent(evidence: Evidence, key: str, limit: float) -> Finding:
    done = sum(trial.finished and trial.state != "cancelled" for trial in evidence.trials)
    message = (
        f"The budget of {number(limit)} {_UNITS[key]} is spent, with {done:,} of "
        f"{counted(evidence.spec.trials, 'trial')} finished."
    )
    cure = f"To run the rest, resume with a higher tune.budget.{key}."
    if evidence.in_last_stage or _CODE in evidence.spec.tune.ignore:
        return warning(_CODE, f"{message} The best so far is taken. {cure}")
    return stop(_CODE, f"{message} {cure} To take the best so far, resume with --ignore {_CODE}.")


def _limits(evidence: Evidence) -> dict[str, float]:
    return evidence.spec.tune.budget.model_dump(exclude_none=True)


def _exceeded(limits: dict[str, float], cost: Cost) -> str | None:
    return next((key for key, limit in limits.items() if getattr(cost, key) >= limit), None)
