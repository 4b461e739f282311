"""The sampler `auto`: Bayesian optimisation with a Gaussian process. docs/search.md explains it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain

import numpy as np
from threadpoolctl import ThreadpoolController

from stepwell.spec import Objective, Params, Spec
from stepwell.spec.checks import MAX_GRID_POINTS
from stepwell.spec.space import grid_points
from stepwell.storage.trial import Trial
from stepwell.tuning.samplers import NO_HISTORY, History, Sampler
from stepwell.tuning.samplers.auto.acquisition import Acquisition, model_of
from stepwell.tuning.samplers.auto.cube import Array, Cube
from stepwell.tuning.samplers.auto.observations import final_losses, has_crashed
from stepwell.tuning.samplers.auto.process import Trend

_MIN_RESULTS = 4
_MAX_GUIDES = 3
_CANDIDATES = 256
_RADII = (0.3, 0.1, 0.03)
_blas = cache(ThreadpoolController)  # finding the libraries takes milliseconds


class AutoSampler(Sampler):
    def __init__(self, spec: Spec, objective: Objective, history: History = NO_HISTORY) -> None:
        super().__init__(spec, objective, history)
        self._cube = Cube(spec)

    def suggest(self, trials: Sequence[Trial]) -> Params:
        """A point is repeated only once the space has no other."""
        history = self.history
        known = [*history.results, *filter(None, [history.baseline]), *trials]
        rows = self._cube.encode([trial.record.params for trial in known])
        random = np.random.default_rng([self.spec.seed, history.runs, len(trials)])
        with _blas().limit(limits=1):
            ended = sum(t.has_result or has_crashed(t) for t in chain(known, *history.guides))
            if ended >= max(_MIN_RESULTS, sum(not trial.finished for trial in trials)):
                promise = Acquisition(
                    self.spec, self.objective, self._cube, known, rows, self._trend
                )
                ranked = self._climb(promise, promise.leaders, random)
            else:
                ranked = self._spread(rows, random)
        tried, own = set(map(_key, rows)), Counter(map(_key, rows[len(known) - len(trials) :]))
        untried = (point for point, key in self._points(ranked) if key not in tried)
        return next(untried, None) or min(self._points(ranked), key=lambda each: own[each[1]])[0]

    def _points(self, ranked: Array) -> Iterator[tuple[Params, bytes]]:
        """The candidates, and then all of a finite space, each with its key."""
        distinct = {_key(row): row for row in ranked}.values()
        is_small = 0 < (self.spec.points or 0) <= MAX_GRID_POINTS
        rest = grid_points(self.spec.space, self.spec.conditions) if is_small else ()
        for point in chain(map(self._cube.decode, distinct), rest):
            yield point, _key(self._cube.encode([point])[0])

    def _spread(self, taken: Array, random: np.random.Generator) -> Array:
        """Random points, those first that are farthest from the ones taken."""
        rows = self._cube.snap(random.random((8, taken.shape[1])))
        gaps = np.nan_to_num(abs(rows[:, None] - taken))
        gaps = np.where(self._cube.is_category, gaps > 0, gaps)
        return rows[np.argsort(-(gaps**2).sum(axis=2).min(axis=1, initial=np.inf), kind="stable")]

    def _climb(
        self, promise: Callable[[Array], Array], leaders: Array, random: np.random.Generator
    ) -> Array:
        """Points by their promise: random ones, and ever closer neighbours of the best."""
        rows = self._cube.snap(random.random((_CANDIDATES, leaders.shape[1])))
        rows = np.vstack([rows, self._near(leaders, 0.15, random)])
        scores = promise(rows)
        for radius in _RADII:
            near = self._near(rows[np.argsort(-scores, kind="stable")[:5]], radius, random)
            rows, scores = np.vstack([rows, near]), np.append(scores, promise(near))
        return rows[np.argsort(-scores, kind="stable")]

    def _near(self, centres: Array, radius: float, random: np.random.Generator) -> Array:
        if not len(centres):
            return centres
        rows = centres[random.integers(len(centres), size=_CANDIDATES // 2)]
        moved = random.random(rows.shape) < max(0.3, 1 / rows.shape[1])
        redrawn = np.isnan(rows) | (moved & self._cube.is_category)
        rows = rows + moved * random.normal(0, radius, rows.shape)
        return self._cube.snap(np.where(redrawn, random.random(rows.shape), rows))

    @cached_property
    def _trend(self) -> Trend | None:
        """What earlier runs on other code or data suggest."""
        models = []
        for guide in self.history.guides[:_MAX_GUIDES]:
            losses = final_losses(guide, self.objective)
            if (~np.isnan(losses)).sum() >= _MIN_RESULTS:
                rows = self._cube.encode([trial.record.params for trial in guide])
                models.append(model_of(self._cube, rows, losses))
        return (lambda rows: np.mean([m.mean(rows) for m in models], axis=0)) if models else None


def _key(row: Array) -> bytes:
    return np.nan_to_num(row, nan=-1).tobytes()
