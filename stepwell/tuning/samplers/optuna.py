"""Optuna's samplers: tpe, random, grid, cmaes and sobol.

Earlier trials are replayed into a new study, and the sampler is seeded anew for every trial, so
the points do not depend on which process asks for them.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import optuna
from optuna import samplers
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from stepwell.errors import OUTAGES
from stepwell.spec import Objective, Params, Range, Spec, grid_values
from stepwell.spec.checks import MAX_GRID_POINTS
from stepwell.spec.space import Dimension, identity
from stepwell.storage.trial import Trial
from stepwell.tuning.optuna_logging import optuna_quietly
from stepwell.tuning.samplers import NO_HISTORY, History, Sampler

_REDRAWS = 50
_STARTUP_TRIALS = 7  # the default ramp, after which TPE has something to learn from


class OptunaSampler(Sampler):
    def __init__(self, spec: Spec, objective: Objective, history: History = NO_HISTORY) -> None:
        super().__init__(spec, objective, history)
        self._algorithm, self._seed = spec.tune.algorithm, spec.seed
        self._points = spec.points or math.inf
        self._space = {
            name: grid_values(each) if self._algorithm == "grid" else each
            for name, each in sorted(spec.space.items())
        }
        self._distributions = {name: self._distribution(each) for name, each in self._space.items()}
        self._asked: list[optuna.Trial] = []
        self._tried: set[str] = set()
        self._running: set[int] = set()
        self._pending_failures: set[int] = set()
        with optuna_quietly():
            self._study = optuna.create_study(sampler=self._sampler())

    def suggest(self, trials: Sequence[Trial]) -> Params:
        """A point is repeated only if no other can be found."""
        with optuna_quietly():
            for number in sorted(self._running):
                if trials[number].finished:
                    self._tell(trials[number])
            for trial in trials[len(self._asked) :]:
                self._replay(trial)
            asked = self._draw()
            for redraw in range(1, _REDRAWS + 1):
                is_new = identity(self._decode(asked)) not in self._tried
                if is_new or len(self._asked) >= self._points:
                    break
                self._study.tell(asked, state=TrialState.FAIL)
                self._study.sampler = samplers.RandomSampler(self._next_seed(redraw))
                if redraw == _REDRAWS and self._points <= MAX_GRID_POINTS:
                    self._study.enqueue_trial(self._encode(self._first_untried()))
                asked = self._study.ask(self._distributions)
        self._running.add(len(self._asked))
        self._asked.append(asked)
        self._tried.add(identity(params := self._decode(asked)))
        return params

    def _tell(self, trial: Trial) -> None:
        """A failure of its own counts as the worst result, or the sampler would keep returning."""
        assert trial.record.number is not None
        asked = self._asked[trial.record.number]
        self._running.discard(trial.record.number)
        if self._algorithm == "grid":  # it learns nothing, and would try to stop the study
            return
        if trial.value is not None:
            self._study.tell(asked, self.objective.loss(trial.value))
        elif trial.state == "failed" and trial.cause not in OUTAGES:
            self._pending_failures.add(trial.record.number)
        else:
            self._study.tell(asked, state=TrialState.FAIL)
        self._tell_failures()

    def importance(self, scored: Sequence[Trial]) -> dict[str, float]:
        """Each parameter's share in what sets the best of these trials apart, the largest first."""
        with optuna_quietly():
            study = optuna.create_study()
            study.add_trials(
                optuna.create_trial(
                    params=self._encode(trial.record.params),
                    distributions=self._distributions,
                    value=self.objective.loss(trial.value or 0),
                )
                for trial in scored
            )
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _tell_failures(self) -> None:
        """Crashes end first, and a generation of them leads CMA-ES astray, so they wait in line."""
        waits_for = self._running if self._algorithm == "cmaes" else ()
        first_running = min(waits_for, default=math.inf)
        for number in sorted(each for each in self._pending_failures if each < first_running):
            self._pending_failures.remove(number)
            self._study.tell(self._asked[number], math.inf)

    def _first_untried(self) -> Params:
        every = product(*map(grid_values, self._space.values()))
        points = (dict(zip(self._space, values, strict=True)) for values in every)
        return next(point for point in points if identity(point) not in self._tried)

    def _replay(self, trial: Trial) -> None:
        if self._algorithm != "grid":
            self._study.enqueue_trial(self._encode(trial.record.params))
        asked = self._draw()
        if self._algorithm in ("cmaes", "sobol") and self._asked:  # their first trial is random
            asked.relative_params  # noqa: B018 - moves the sequence, or the generation, on
        self._running.add(len(self._asked))
        self._asked.append(asked)
        self._tried.add(identity(trial.record.params))
        if trial.finished:
            self._tell(trial)

    def _draw(self) -> optuna.Trial:
        if self._algorithm != "grid":
            self._study.sampler = self._sampler()
        return self._study.ask(self._distributions)

    def _next_seed(self, redraw: int = 0) -> int:
        entropy = [self._seed, len(self._asked), redraw]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _sampler(self) -> samplers.BaseSampler:
        seed = self._next_seed()
        match self._algorithm:
            case "tpe":
                return samplers.TPESampler(
                    seed=seed,
                    n_startup_trials=_STARTUP_TRIALS,
                    multivariate=True,
                    constant_liar=True,
                )
            case "cmaes":
                return samplers.CmaEsSampler(seed=seed, n_startup_trials=_STARTUP_TRIALS)
            case "sobol":
                first = samplers.RandomSampler(seed)
                return samplers.QMCSampler(
                    scramble=True, seed=self._seed, independent_sampler=first
                )
            case "grid":
                indices = {name: range(len(grid_values(d))) for name, d in self._space.items()}
                return samplers.GridSampler(indices, seed=self._seed)
        return samplers.RandomSampler(seed)

    def _distribution(self, dimension: Dimension) -> BaseDistribution:
        """Choices are searched by their index, so they may be of any type."""
        if isinstance(dimension, Range):
            if dimension.step is not None:
                return IntDistribution(0, (dimension.points or 1) - 1)
            if dimension.whole:
                return IntDistribution(int(dimension.min), int(dimension.max), log=dimension.log)
            return FloatDistribution(dimension.min, dimension.max, log=dimension.log)
        if self._algorithm in ("cmaes", "sobol"):  # they move through numbers only
            return IntDistribution(0, len(dimension) - 1)
        return CategoricalDistribution(range(len(dimension)))

    def _decode(self, asked: optuna.Trial) -> Params:
        params: Params = {}
        for name, value in asked.params.items():
            match dimension := self._space[name]:
                case list():
                    params[name] = dimension[value]
                case Range():
                    params[name] = value if dimension.step is None else dimension.point(value)
        return params

    def _encode(self, params: Params) -> Params:
        encoded: Params = {}
        for name, value in params.items():
            match self._space[name], value:
                case list() as choices, _:
                    encoded[name] = [*map(identity, choices)].index(identity(value))
                case Range(min=least, step=int() | float() as step), int() | float() as number:
                    encoded[name] = round((number - least) / step)
                case _:
                    encoded[name] = value
        return encoded
