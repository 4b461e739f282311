"""Optuna's samplers, tpe, random, cmaes and sobol, and the grid.

Earlier trials are replayed into a new study, and the sampler is seeded anew for every trial, so
the points do not depend on which process asks for them.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from inspect import signature
from itertools import chain
from typing import Any

import numpy as np
import optuna
from optuna import samplers
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.trial import FrozenTrial, TrialState

from stepwell.spec import Objective, Params, Spec
from stepwell.spec.checks import MAX_GRID_POINTS
from stepwell.spec.space import grid_points, identity
from stepwell.storage.trial import Trial
from stepwell.tuning.optuna_logging import optuna_quietly
from stepwell.tuning.samplers import NO_HISTORY, History, Sampler
from stepwell.tuning.samplers.optuna_losses import Losses
from stepwell.tuning.samplers.optuna_space import OptunaSpace

_REDRAWS = 50
_STARTUP_TRIALS = 7  # the default ramp, after which TPE has something to learn from
_MIN_SOURCES = 10  # CMA-ES starts from the best tenth of them


class OptunaSampler(Sampler):
    def __init__(self, spec: Spec, objective: Objective, history: History = NO_HISTORY) -> None:
        super().__init__(spec, objective, history)
        self._algorithm, self._space = spec.tune.algorithm, OptunaSpace(spec)
        self._points = spec.points or math.inf
        second = spec.second_objective if self._algorithm == "tpe" else None
        self._losses = Losses(objective, second, spec.constraints)
        self._asked: list[optuna.Trial] = []
        self._tried: set[str] = set()
        self._running: set[int] = set()
        self._pending_failures: set[int] = set()
        earlier = self._whole(chain(history.results, *history.guides))
        self._earlier = {identity(point) for point, _ in earlier}
        with optuna_quietly():
            self._results = [
                self._space.result(self._space.padded(point), losses)
                for point, losses in self._whole(history.results)
                if self._algorithm in ("tpe", "cmaes")
            ]
            self._study = optuna.create_study(directions=["minimize"] * len(self._losses.worst))
            self._study.add_trials(self._results)

    def suggest(self, trials: Sequence[Trial]) -> Params:
        """A point is repeated only if no other can be found."""
        if self._algorithm == "grid":
            self._tried |= {identity(trial.record.params) for trial in trials[len(self._tried) :]}
            return self._first_untried(self._shuffled_grid)
        with optuna_quietly():
            for number in sorted(self._running):
                if trials[number].finished:
                    self._tell(trials[number])
            for trial in trials[len(self._asked) :]:
                self._replay(trial)
            asked, point = self._ask(self._sampler(), self._guided())
            avoided = self._avoided()
            for redraw in range(1, _REDRAWS + 1):
                if identity(point) not in avoided:
                    break
                self._study.tell(asked, state=TrialState.FAIL)
                is_last = redraw == _REDRAWS and self._points <= MAX_GRID_POINTS
                given = self._first_untried(self._grid()) if is_last else None
                asked, point = self._ask(samplers.RandomSampler(self._next_seed(redraw)), given)
        self._add(asked, point)
        return point

    def importance(self, scored: Sequence[Trial]) -> dict[str, float]:
        """Each parameter's share in what sets the best of these trials apart, the largest first."""
        with optuna_quietly():
            study = optuna.create_study()
            study.add_trials(
                self._space.result(trial.record.params, [self.objective.loss(trial.value or 0)])
                for trial in scored
            )
            return optuna.importance.get_param_importances(study, evaluator=_ped_anova(0.25))

    def _avoided(self) -> set[str]:
        """The points of earlier runs are free once the space has no others."""
        sets = (self._tried | self._earlier, self._tried)
        return next((points for points in sets if len(points) < self._points), set())

    def _first_untried(self, points: Iterable[Params]) -> Params:
        avoided = self._avoided()
        return next(point for point in points if identity(point) not in avoided)

    def _grid(self) -> Iterable[Params]:
        return grid_points(self._space.dimensions, self._space.conditions)

    @cached_property
    def _shuffled_grid(self) -> list[Params]:
        points = list(self._grid())
        order = np.random.RandomState(self._seed_of_run).permutation(len(points))
        return [points[place] for place in order]

    def _ask(
        self, sampler: samplers.BaseSampler, given: Params | None
    ) -> tuple[optuna.Trial, Params]:
        if given is not None:
            self._study.enqueue_trial(self._space.encode(given))
        self._study.sampler = sampler
        asked = self._study.ask()
        return asked, self._space.draw(asked)

    def _add(self, asked: optuna.Trial, point: Params) -> None:
        self._running.add(len(self._asked))
        self._asked.append(asked)
        self._tried.add(identity(point))

    def _replay(self, trial: Trial) -> None:
        asked, _ = self._ask(self._sampler(), trial.record.params)
        is_first = not (self._asked or self._results)  # which is random
        if self._algorithm in ("cmaes", "sobol") and not is_first:
            asked.relative_params  # noqa: B018 - moves the sequence, or the generation, on
        self._add(asked, trial.record.params)
        if trial.finished:
            self._tell(trial)

    def _tell(self, trial: Trial) -> None:
        assert trial.record.number is not None
        asked = self._asked[trial.record.number]
        self._running.discard(trial.record.number)
        if (losses := self._losses.of(trial)) is None:
            self._study.tell(asked, state=TrialState.FAIL)
        elif trial.value is None:
            self._pending_failures.add(trial.record.number)
        else:
            self._study.tell(asked, losses)
        self._tell_failures()

    def _tell_failures(self) -> None:
        """Crashes end first, and a generation of them leads CMA-ES astray, so they wait in line."""
        waits_for = self._running if self._algorithm == "cmaes" else ()
        first_running = min(waits_for, default=math.inf)
        for number in sorted(each for each in self._pending_failures if each < first_running):
            self._pending_failures.remove(number)
            self._study.tell(self._asked[number], self._losses.worst)

    def _whole(self, trials: Iterable[Trial]) -> list[tuple[Params, list[float]]]:
        return [each for each in self._outcomes(trials) if self._space.is_whole(each[0])]

    def _outcomes(self, trials: Iterable[Trial]) -> list[tuple[Params, list[float]]]:
        """Of another run's trials, with what they share with this space."""
        found = ((self._space.within(each.record.params), self._losses.of(each)) for each in trials)
        return [(point, losses) for point, losses in found if point and losses]

    def _guided(self) -> Params | None:
        """Where TPE would still draw at random, it goes by the order of earlier runs' trials."""
        is_starting = len(self._asked) + len(self._results) < _STARTUP_TRIALS
        if not (self._algorithm == "tpe" and is_starting and self.history.guides):
            return None
        study = optuna.create_study(sampler=self._tpe(is_grouped=True))
        for run in map(self._outcomes, self.history.guides):
            for place, (point, _) in enumerate(sorted(run, key=lambda outcome: outcome[1])):
                study.add_trial(self._space.result(point, [place / len(run)]))
        return self._space.draw(study.ask())

    @property
    def _seed_of_run(self) -> int:
        return _mixed(self.spec.seed, self.history.runs) if self.history.runs else self.spec.seed

    def _next_seed(self, redraw: int = 0) -> int:
        return _mixed(self._seed_of_run, len(self._asked), redraw)

    def _sampler(self) -> samplers.BaseSampler:
        seed = self._next_seed()
        match self._algorithm:
            case "tpe":
                return self._tpe(is_grouped=bool(self._space.conditions))
            case "cmaes":
                return samplers.CmaEsSampler(
                    seed=seed, n_startup_trials=_STARTUP_TRIALS, source_trials=self._sources()
                )
            case "sobol":
                first = samplers.RandomSampler(seed)
                return samplers.QMCSampler(
                    scramble=True, seed=self._seed_of_run, independent_sampler=first
                )
        return samplers.RandomSampler(seed)

    def _tpe(self, is_grouped: bool) -> samplers.TPESampler:
        """Grouped, it has a model for each set of parameters that occur together."""
        return samplers.TPESampler(
            seed=self._next_seed(),
            n_startup_trials=_STARTUP_TRIALS,
            multivariate=True,
            group=is_grouped,
            constant_liar=True,
        )

    def _sources(self) -> list[FrozenTrial] | None:
        if len(self._results) < _STARTUP_TRIALS:
            return None
        return self._results * math.ceil(_MIN_SOURCES / len(self._results))


def _ped_anova(best_share: float) -> PedAnovaImportanceEvaluator:
    is_renamed = "target_quantile" in signature(PedAnovaImportanceEvaluator).parameters
    share: dict[str, Any] = {"target_quantile" if is_renamed else "baseline_quantile": best_share}
    return PedAnovaImportanceEvaluator(**share)


def _mixed(*entropy: int) -> int:
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])
