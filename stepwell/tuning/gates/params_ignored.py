"""Parameters that the script never reads, and different ones that give the same curves."""

import json
import math
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from typing import Any

from stepwell.spec.objective import usual_goal
from stepwell.spec.space import Range, count_points, holds, identity, reachable
from stepwell.storage.records.base import Finding, stop, warning
from stepwell.storage.trial import Trial
from stepwell.text import counted, listing, number
from stepwell.tuning.evidence import Evidence, is_healthy

Curves = dict[tuple[int, str], float | None]  # by step and metric
_CODE = "params-ignored"
_FEW, _MANY = 4, 7  # different points
_VALUES_OF_A_CURVE = 3
_END = 0.05  # of a range


def params_ignored(evidence: Evidence) -> Finding | None:
    return _unread(evidence) or _same_results(evidence)


def _unread(evidence: Evidence) -> Finding | None:
    """This needs no trial, and holds for a script that sets no seed too."""
    if not (unread := [name for name in evidence.spec.space if _is_read(name, evidence) is False]):
        return None
    advice = evidence.spec.workload.unused_param_advice(unread[0])
    found = f"The script's source shows that it never uses {listing(unread)}. {advice}"
    return stop(_CODE, found) if evidence.is_early else warning(_CODE, found)


def _is_read(name: str, evidence: Evidence) -> bool | None:
    baseline = evidence.baseline
    if not (baseline and baseline.attempt and is_healthy(baseline)):
        return None
    return baseline.attempt.reads.get(name)


def _same_results(evidence: Evidence) -> Finding | None:
    metric = evidence.objective.metric
    whole = [trial for trial in evidence.healthy if trial.state == "succeeded"]
    if len(whole) < 2:
        return None
    curves = _curves(whole[0], metric)
    if not all(_matches(trial, curves, metric) for trial in evidence.healthy):
        return _some_ignored(whole, evidence) if evidence.has_enough_trials else None
    varied = [name for name in evidence.spec.space if _varies(name, whole)]
    if not varied:
        return None
    same = "curve" if len(whole[0].values(metric)) > 1 else "value"
    seen = (
        f"{counted(len(whole), 'training')} with different {listing(varied)} gave exactly the "
        f"same {same} of {metric}, ending at {number(whole[0].value)}."
    )
    advice = evidence.spec.workload.unused_param_advice(varied[0])
    is_plateau = len(varied) == 1 and _may_matter_elsewhere(varied[0], whole, evidence)
    if _is_certain(whole, varied, evidence) and not is_plateau:
        found = f"{seen} {advice} If it is used, it has no effect in the range tried."
        return stop(_CODE, found) if evidence.is_early else warning(_CODE, found)
    if not evidence.has_enough_trials:
        return None
    doubt = (
        "It may matter only in another part of its range"
        if is_plateau
        else "The metric may be too coarse to tell them apart"
    )
    return warning(_CODE, f"{seen} {doubt}, or the parameters are not used. {advice}")


def _may_matter_elsewhere(name: str, whole: list[Trial], evidence: Evidence) -> bool:
    """A lone parameter, such as a limit, often has an effect only near one end of its range."""
    dimension = evidence.spec.space[name]
    values: list[Any] = [t.record.params[name] for t in whole if name in t.record.params]
    if _is_read(name, evidence):
        return True
    if not isinstance(dimension, Range):
        return not set(map(identity, dimension)) <= set(map(identity, values))
    scale = math.log if dimension.log else float
    within = [scale(value) for value in values if holds(dimension, value)]
    low, high = scale(dimension.min), scale(dimension.max)
    untried = max(min(within, default=high) - low, high - max(within, default=low))
    return untried > _END * (high - low)


def _is_certain(whole: list[Trial], varied: list[str], evidence: Evidence) -> bool:
    """A single value needs more trials than a curve, and so does a space that is half tried."""
    spec, points = evidence.spec, len(_points(whole, varied))
    many = len(whole) >= _MANY and points >= min(_MANY - 1, spec.points or _MANY)
    if not _has_shape(whole[0], evidence.objective.metric):
        return many and not _is_coarse(whole[0].value or 0)
    space = reachable(spec.space, spec.conditions)
    searched = [name for name, each in space.items() if count_points({name: each}) != 1]
    few = len(whole) >= _FEW and points >= min(_FEW, spec.points or _FEW)
    return many or (few and varied == searched and (len(searched) > 1 or points == spec.points))


def _some_ignored(whole: list[Trial], evidence: Evidence) -> Finding | None:
    """It shows where trainings differ in one parameter alone, as they do in a grid."""
    metric, names = evidence.objective.metric, list(evidence.spec.space)
    idle = []
    for name in names:
        groups = defaultdict(list)
        for trial in whole:
            groups[_point(trial, [other for other in names if other != name])].append(trial)
        informative = [group for group in groups.values() if _varies(name, group)]
        if len(informative) > 1 and all(_are_alike(group, metric) for group in informative):
            idle.append(name)
    if not idle:
        return None
    seen = f"Trainings that differ only in {listing(idle)} gave exactly the same curve of {metric}."
    return warning(_CODE, f"{seen} {evidence.spec.workload.unused_param_advice(idle[0])}")


def _are_alike(group: list[Trial], metric: str) -> bool:
    curves = _curves(group[0], metric)
    return _has_shape(group[0], metric) and all(_matches(each, curves, metric) for each in group)


def _curves(trial: Trial, metric: str) -> Curves:
    """Of the objective and other scores. Not of all that is printed, which may hold the time."""
    points = trial.attempt.curve if trial.attempt else []
    names = {name for point in points for name in point.metrics}
    scores = {name for name in names if name == metric or usual_goal(name)}
    curves: Curves = {} if trial.state == "pruned" else {(-1, metric): trial.value}
    return curves | {
        (place, name): point.metrics[name]
        for place, point in enumerate(points)
        for name in scores & point.metrics.keys()
    }


def _matches(trial: Trial, curves: Curves, metric: str) -> bool:
    own = _curves(trial, metric)
    return own.items() <= curves.items() if trial.state == "pruned" else own == curves


def _has_shape(trial: Trial, metric: str) -> bool:
    return len(set(trial.values(metric))) >= _VALUES_OF_A_CURVE


def _is_coarse(value: float) -> bool:
    """Whether it has few digits, is nearly 1, or is a share of few rows, as 0.9667 is 29 of 30."""
    digits = len(Decimal(f"{value:.6g}").normalize().as_tuple().digits)
    if digits <= 3 or 0.99 <= value <= 1:
        return True
    share = value / 100 if 1 < value <= 100 else value
    nearest = Fraction(share).limit_denominator(int(10 ** (digits / 2) / 3))
    return 0 < share < 1 and f"{float(nearest):.{digits}g}" == f"{share:.{digits}g}"


def _varies(name: str, trials: list[Trial]) -> bool:
    """Among the trials in which it is active."""
    return len(_points([trial for trial in trials if name in trial.record.params], [name])) > 1


def _point(trial: Trial, names: list[str]) -> str:
    return json.dumps([trial.record.params.get(name) for name in names])


def _points(trials: list[Trial], names: list[str]) -> set[str]:
    return {_point(trial, names) for trial in trials}
