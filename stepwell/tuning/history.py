"""What a search inherits from earlier runs: their winner, and their trials as results or guides."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic import JsonValue

from stepwell.errors import OUTAGES, Cause
from stepwell.spec import Objective, Params, Range, Spec
from stepwell.spec.names import leaves
from stepwell.spec.space import Dimension, holds, identity, middle
from stepwell.storage.likeness import has_same_code, has_same_data, has_same_resources
from stepwell.storage.ranking import contenders, winner
from stepwell.storage.records.base import Finding, note
from stepwell.storage.run import Run
from stepwell.storage.runs import readable_run
from stepwell.storage.trial import Trial
from stepwell.text import counted
from stepwell.tuning.samplers import NO_HISTORY, History

_FALSE_RESULTS = {"suspect-result", "params-ignored", Cause.DATA_CHANGED}


def earlier_history(run: Run) -> History:
    """Without the baseline, which may still be running."""
    start = run.preprocessed.warm_start
    if not (start and run.spec.trials) or run.spec.tune.katib_algorithm:
        return NO_HISTORY
    baseline = run.trials.baseline()
    baseline_params = baseline.record.params if baseline else {}
    results, guides, first = list[Trial](), [], None
    for earlier in filter(None, (readable_run(run.store, id) for id in start.runs)):
        stops = _stops(earlier)
        if not earlier.has_passed("preprocess") or stops & _FALSE_RESULTS:
            continue
        trainings = earlier.trials.trainings()
        comparison = _Comparison(run, earlier, was_stopped=bool(stops))
        own, others = comparison.sort(trainings)
        results += own
        guides += [others] * (len(others) > 1)
        if first is None and (best := comparison.best(trainings)):
            first = _nearest_point(comparison.searched(best), baseline_params, run.spec)
    is_baseline = first and identity(baseline_params | first) == identity(baseline_params)
    return History(None, start.seed, None if is_baseline else first or None, results, guides)


def history_notes(run: Run, history: History) -> Iterator[Finding]:
    start = run.preprocessed.warm_start
    if start and run.spec.trials and (algorithm := run.spec.tune.katib_algorithm):
        yield note("warm-start", f"Katib's {algorithm} cannot be told of {start.runs[0]}.")
    results, guides = len(history.results), sum(map(len, history.guides))
    parts = [f"{counted(results, 'earlier result')}"] * bool(results)
    parts += [f"{counted(guides, 'training')} under other conditions as a guide"] * bool(guides)
    if start and (parts or history.winner):
        begins = "Trial 0 takes up the earlier winner. " * bool(history.winner)
        has = f", and has {' and '.join(parts)}" * bool(parts)
        cure = "To start afresh: --set tune.warm_start=false"
        yield note("warm-start", f"The search goes on from {start.runs[0]}{has}. {begins}{cure}")


def _stops(run: Run) -> set[str]:
    steps = filter(None, (run.unfinished_training(), run.step("evaluate")))
    return {finding.code for step in steps for finding in step.findings if finding.level == "stop"}


class _Comparison:
    """Of an earlier run's trainings with those of today."""

    def __init__(self, run: Run, earlier: Run, was_stopped: bool) -> None:
        self._run, self._earlier = run, earlier
        self._has_same_data = has_same_data(run, earlier)
        self._is_alike = self._has_same_data and has_same_code(run, earlier)
        self._stops_alike = run.spec.early_stopping == earlier.spec.early_stopping
        self._judges_alike = _judged_by(run) == _judged_by(earlier)
        # What stopped a run may have been mended outside of it, as by installing a package.
        self._failures_hold = has_same_resources(run, earlier) and not was_stopped

    def sort(self, trainings: list[Trial]) -> tuple[list[Trial], list[Trial]]:
        """Into those whose outcome still holds, and those that are only a guide."""
        results, guides = [], []
        for trial in trainings:
            params = self.searched(trial)
            seen = replace(trial, record=trial.record.replace(params=params))
            fails = self._failures_hold and trial.cause and trial.cause not in OUTAGES
            ends = trial.state == "succeeded" or (trial.state == "pruned" and self._stops_alike)
            if (ends or fails) and self._would_repeat(trial, params):
                results.append(seen)
            elif params and (guide := self._by_todays_metric(seen)):
                guides.append(guide)
        return results, guides

    def best(self, trainings: list[Trial]) -> Trial | None:
        """The earlier winner, unless today's metric or limits would have picked another."""
        run, earlier = self._run, self._earlier
        if self._judges_alike and run.spec.constraints == earlier.spec.constraints:
            return winner(earlier, trainings)
        judged = contenders(map(self._by_todays_metric, trainings), run.spec, run.objective)
        return judged[0] if judged else None

    def searched(self, trial: Trial) -> Params:
        """Its values of the parameters that are searched today, also of those that were fixed."""
        space = self._run.spec.space
        return {name: v for name, v in self._every(self._earlier, trial).items() if name in space}

    def _would_repeat(self, trial: Trial, params: Params) -> bool:
        if not self._is_alike:
            return False
        today = replace(trial, record=trial.record.replace(params=params))
        return identity(self._every(self._run, today)) == identity(
            self._every(self._earlier, trial)
        )

    def _every(self, run: Run, trial: Trial) -> Params:
        """A network's defaults follow from its data, so they are known only if that is the same."""
        spec, space = run.spec, self._run.spec.space
        if spec.workload.is_network and not self._has_same_data:
            params = spec.params_of(trial.record.params)
        else:
            problem = self._run.manifest.problem if spec.workload.is_network else None
            params = spec.workload.params(trial.record.params, problem)
        return dict(leaves(params, lambda name, _: name not in space))

    def _by_todays_metric(self, trial: Trial) -> Trial | None:
        objective = self._run.objective
        if not (trial.has_result and trial.attempt):
            return None
        if self._judges_alike:
            return trial
        value = trial.metrics.get(objective.metric) if trial.state == "succeeded" else None
        curve = [each for each in trial.values(objective.metric) if each is not None]
        if value is not None and curve and self._run.spec.train.command:
            value = self._run.spec.workload.kept_value(curve, objective)
        return None if value is None else replace(trial, attempt=trial.attempt.replace(value=value))


def _judged_by(run: Run) -> tuple[Objective, bool]:
    return run.objective, run.spec.workload.keeps_best


def _nearest_point(known: Params, baseline: Params, spec: Spec) -> Params:
    """Empty if nothing is known. A parameter that the winner did not have is the baseline's."""
    if not known:
        return {}
    given = baseline | known
    return spec.active({name: _nearest(each, given.get(name)) for name, each in spec.space.items()})


def _nearest(dimension: Dimension, value: JsonValue) -> JsonValue:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value if holds(dimension, value) else middle(dimension)
    if not isinstance(dimension, Range):
        numbers = [each for each in dimension if isinstance(each, int | float)]
        nearest = min(numbers, key=lambda each: abs(each - value), default=middle(dimension))
        return value if holds(dimension, value) else nearest
    within = min(max(value, dimension.min), dimension.max)
    if not dimension.points:
        return float(within)
    index = round((within - dimension.min) / (dimension.step or 1))
    return dimension.point(min(index, dimension.points - 1))
