"""The charts of a search: its progress, its curves, its other metrics and its parameters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise
from statistics import quantiles
from typing import Any

from stepwell.reporting.html.charts import Axis, Chart
from stepwell.reporting.html.coordinates import Coordinates
from stepwell.spec import Objective, Range
from stepwell.spec.space import Dimension, identity
from stepwell.storage.ranking import contenders, pareto_front
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.text import number, parameter

_MAX_CURVES, _MAX_CURVE_POINTS = 60, 120
_SHADES = 5  # as in report.css
_Z_ORDER = {"pruned": 1, "infeasible": 1, "succeeded": 2, "baseline": 3, "best": 4}


class SearchCharts:
    def __init__(self, run: Run, trainings: Sequence[Trial], best: Trial | None) -> None:
        self._run, self._trainings, self._objective = run, trainings, run.objective
        self._ranked, self._best = contenders(trainings, run.spec, run.objective), best
        self._may_win = {trial.prefix for trial in self._ranked}
        self._values = {t.prefix: t.value for t in trainings if t.value is not None}
        self._y_axis = metric_axis(self._objective, list(self._values.values()))
        self._in_draw_order = sorted(trainings, key=self._depth)

    def best_over_time(self) -> Chart | None:
        ends = _end_times(self._trainings)
        if len(ends) < 2 or not self._values:
            return None
        unit, name = _time_unit(max(ends.values()))
        times = {prefix: seconds / unit for prefix, seconds in ends.items()}
        x = Axis.for_values(f"{name}, without pauses", [0.0, *times.values()], margin=0.02)
        chart = Chart("Best value over time", x, self._y_axis)
        steps: list[tuple[float, float]] = []
        for trial in sorted(self._ranked, key=lambda trial: times.get(trial.prefix, 0)):
            at, value = times.get(trial.prefix, 0), self._values[trial.prefix]
            if not steps or self._objective.loss(value) < self._objective.loss(steps[-1][1]):
                steps += [(at, steps[-1][1]), (at, value)] if steps else [(at, value)]
        chart.line([*steps, *((x.high, value) for _, value in steps[-1:])], "best")
        return self._scatter(chart, times)

    def curves(self) -> Chart | None:
        """The best ten, the baseline, and an even sample of the rest."""
        stride = math.ceil(len(self._trainings) / _MAX_CURVES) or 1
        chosen = {t.prefix for t in (*self._ranked[:10], *self._trainings[::stride])}
        curves = [(t, self._curve(t)) for t in self._in_draw_order if t.prefix in chosen]
        if not (curves := [(trial, points) for trial, points in curves if len(points) > 1]):
            return None
        steps, values = zip(*(point for _, points in curves for point in points), strict=True)
        x = Axis.for_values(self._run.spec.workload.step_name, steps, margin=0.01)
        sample = f", {len(curves)} of {len(self._trainings):,}" if stride > 1 else ""
        ends = [points[-1][1] for trial, points in curves if trial.kind == TrialKind.BASELINE]
        y = metric_axis(self._objective, values, keep=ends)
        chart = Chart(f"Learning curves{sample}", x, y)
        for trial, points in curves:
            chart.line(points, kind := self.style(trial), self._tooltip(trial))
            chart.legend[kind] = self._legend_label(trial)
        return chart

    def against_other_metrics(self) -> Iterator[Chart]:
        """That of a tradeoff with its front, and those of constraints with their bounds."""
        spec, second = self._run.spec, self._run.spec.second_objective
        names = [*spec.tune.tradeoff, *(each.metric for each in spec.constraints)]
        for name in dict.fromkeys(each for each in names if each != self._objective.metric):
            whole = (trial for trial in self._trainings if trial.state == "succeeded")
            positions = {t.prefix: v for t in whole if (v := t.metrics.get(name)) is not None}
            if len(positions) < 2:
                continue
            bounds = [each for each in spec.constraints if each.metric == name]
            front = pareto_front(self._trainings, spec, self._objective) * (
                name in spec.tune.tradeoff
            )
            xs = [*positions.values(), *(each.bound for each in bounds)]
            label = _with_direction(second) if second and front else name
            x = Axis.for_values(label, xs, log=max(xs) > 20 * min(xs) > 0)
            y = metric_axis(
                self._objective, [*self._values.values()], [t.value or 0 for t in front]
            )
            title = "The front" if front else " and ".join(map(str, bounds)) or name
            chart = Chart(title, x, y)
            for bound in bounds:
                chart.vertical_line(bound.bound, "guide", str(bound))
            steps = [(positions[trial.prefix], trial.value or 0) for trial in reversed(front)]
            corners = (each for a, b in pairwise(steps) for each in (a, (b[0], a[1])))
            chart.line([*corners, *steps[-1:]], "best")
            yield self._scatter(chart, positions)

    def parameters(self) -> Iterator[Chart]:
        if len(self._trainings) < 2:
            return
        for name, dimension in sorted(self._run.spec.space.items()):
            x, positions = _parameter_axis(dimension, self._given(name))
            if not isinstance(dimension, Range):  # the trials of one choice would hide each other
                jitter = (0.4 * (at * 0.618 % 1 - 0.5) for at in count())
                positions = {key: place + next(jitter) for key, place in positions.items()}
            yield self._scatter(Chart(name, x, self._y_axis, width=356, height=240), positions)

    def coordinates(self, others: Sequence[str]) -> Coordinates | None:
        """Its axes are the metric, the `others` and the parameters, as the table of trials has."""
        trainings, space = self._trainings, self._run.spec.space
        if len(trainings) < 2 or not space:
            return None
        axes = [(self._objective.metric, self._y_axis, self._values)]
        for name in others:
            values = {t.prefix: v for t in trainings if (v := t.metrics.get(name)) is not None}
            axes.append((name, Axis.for_values(name, values.values()), values))
        for name in sorted(space):
            axes.append((name, *_parameter_axis(space[name], self._given(name), upright=True)))
        plot = Coordinates(axes, len(trainings))
        ranks = {trial.prefix: rank for rank, trial in enumerate(self._ranked)}
        for trial in sorted(trainings, key=lambda t: (self._depth(t), -ranks.get(t.prefix, 0))):
            if (style := self.style(trial)) == "succeeded":
                style = f"shade-{_SHADES * ranks[trial.prefix] // len(ranks)}"
            plot.add(trial.prefix, trial.label, style, self._tooltip(trial))
        return plot

    def _given(self, name: str) -> dict[str, object]:
        return {t.prefix: t.record.params[name] for t in self._trainings if name in t.record.params}

    def _depth(self, trial: Trial) -> int:
        return _Z_ORDER.get(self.style(trial), 0)

    def _scatter(self, chart: Chart, positions: dict[str, float]) -> Chart:
        radius = 3.5 if len(positions) < 200 else 2.2
        for trial in (each for each in self._in_draw_order if each.prefix in positions):
            kind, x = self.style(trial), positions[trial.prefix]
            if trial.state == "failed":
                chart.failure(x, self._tooltip(trial))
            elif trial.value is not None:
                large = kind in ("best", "baseline")
                chart.dot(x, trial.value, kind, self._tooltip(trial), 5 if large else radius)
                chart.legend[kind] = self._legend_label(trial)
        return chart

    def _curve(self, trial: Trial) -> list[tuple[int, float]]:
        curve, metric = trial.attempt.curve if trial.attempt else [], self._objective.metric
        points = [(p.step, value) for p in curve if (value := p.metrics.get(metric)) is not None]
        return [*points[:-1][:: math.ceil(len(points) / _MAX_CURVE_POINTS) or 1], *points[-1:]]

    def style(self, trial: Trial) -> str:
        if trial is self._best:
            return "best"
        if trial.kind == TrialKind.BASELINE and not trial.cause:
            return "baseline"
        is_infeasible = trial.state == "succeeded" and trial.prefix not in self._may_win
        return "infeasible" if is_infeasible else trial.state

    def _legend_label(self, trial: Trial) -> str:
        kind = self.style(trial)
        return "baseline, the best" if kind == "best" and trial.kind == TrialKind.BASELINE else kind

    def _tooltip(self, trial: Trial) -> str:
        outcome = trial.state if trial.value is None else number(trial.value)
        return f"{trial.name}: {trial.cause or outcome}"


def _with_direction(objective: Objective) -> str:
    return f"{objective.metric} ({'lower' if objective.goal == 'minimize' else 'higher'} is better)"


def metric_axis(objective: Objective, values: Sequence[float], keep: Sequence[float] = ()) -> Axis:
    """Outliers on the bad side are left out, so that they do not flatten the good values."""
    label = _with_direction(objective)
    losses = [objective.loss(value) for value in values]
    if len(losses) >= 8:
        lower, _, upper = quantiles(losses, n=4)
        if upper > lower:
            losses = [loss for loss in losses if loss <= upper + 6 * (upper - lower)]
    kept = [*map(objective.loss, losses), *keep]
    return Axis.for_values(label, kept, log=bool(kept) and max(kept) > 20 * min(kept) > 0)


def _parameter_axis(
    dimension: Dimension, given: Mapping[str, object], upright: bool = False
) -> tuple[Axis, dict[str, float]]:
    """The baseline's value may lie outside the space."""
    if isinstance(dimension, Range):
        positions = {key: value for key, value in given.items() if isinstance(value, int | float)}
        ends = (dimension.min, dimension.max)
        return Axis.for_values("", [*ends, *positions.values()], dimension.log), positions
    choices: list[Any] = list({identity(v): v for v in (*dimension, *given.values())}.values())
    if all(isinstance(each, int | float) for each in choices):
        choices.sort()
    places = {identity(choice): place for place, choice in enumerate(choices)}
    positions = {key: places[identity(value)] for key, value in given.items()}
    return Axis.for_categories("", list(map(parameter, choices)), upright), positions


def _end_times(trainings: Sequence[Trial]) -> dict[str, float]:
    """When each trial ended, in seconds. Time in which none ran, as before a resume, is skipped."""
    spans = [
        (attempt.started.timestamp(), attempt.ended.timestamp(), trial.prefix)
        for trial in trainings
        if (attempt := trial.attempt) and attempt.ended
    ]
    ends, idle, busy_until = {}, 0.0, 0.0
    for started, ended, prefix in sorted(spans):
        idle += max(started - busy_until, 0)
        ends[prefix], busy_until = ended - idle, max(busy_until, ended)
    return ends


def _time_unit(seconds: float) -> tuple[int, str]:
    return (
        (3600, "hours") if seconds > 7200 else (60, "minutes") if seconds > 180 else (1, "seconds")
    )
