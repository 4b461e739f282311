"""The sampler `auto`: Bayesian optimisation with a Gaussian process. docs/search.md explains it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import chain

import numpy as np
from threadpoolctl import ThreadpoolController

from stepwell.spec import Objective, Params, Spec
from stepwell.spec.checks import MAX_GRID_POINTS
from stepwell.spec.space import grid_points
from stepwell.storage.trial import Trial
from stepwell.tuning.samplers import NO_HISTORY, History, Sampler
from stepwell.tuning.samplers.auto import candidates
from stepwell.tuning.samplers.auto.acquisition import Acquisition
from stepwell.tuning.samplers.auto.cube import Array, Cube
from stepwell.tuning.samplers.auto.observations import Observations, squashed
from stepwell.tuning.samplers.auto.process import Process

_MIN_RESULTS = 4
_MAX_GUIDES = 3
_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


class AutoSampler(Sampler):
    def __init__(self, spec: Spec, objective: Objective, history: History = NO_HISTORY) -> None:
        super().__init__(spec, objective, history)
        self._cube = Cube(spec)

    def suggest(self, trials: Sequence[Trial]) -> Params:
        """A point is repeated only once the space has no other, and then in turns."""
        earlier = [*self.history.results, *filter(None, [self.history.baseline])]
        seen = Observations(self.spec, self._cube, [*earlier, *trials])
        random = np.random.default_rng([self.spec.seed, self.history.runs, len(trials)])
        with _thread_pools().limit(limits=1):
            rows = self._candidates(seen, random)
            if self._guides and (seen.healthy | seen.crashed).sum() < _MIN_RESULTS:
                rows = self._guided(rows)
        keys = _keys(seen.rows)
        tried, turns = set(keys), Counter(keys[len(earlier) :])
        if untried := next((point for point, key in self._points(rows) if key not in tried), None):
            return untried
        baseline = keys[len(self.history.results) : len(earlier)]
        return min(self._points(rows), key=lambda each: (turns[each[1]], each[1] in baseline))[0]

    def _candidates(self, seen: Observations, random: np.random.Generator) -> Array:
        """No more trials rest on the model at once than it has results, as it may be wrong."""
        results = (seen.healthy | seen.crashed).sum() + sum(size for size, _ in self._guides)
        if results < max(_MIN_RESULTS, seen.running.sum()):
            return candidates.spread_out(self._cube, seen.rows, random)
        trend = self._trend if self._guides else None
        promise = Acquisition(self.spec, self.objective, seen, trend)
        return candidates.promising(self._cube, promise, random)

    def _guided(self, rows: Array) -> Array:
        """New points that the guides favour come first. Else each run would try their worst."""
        theirs = [trial.record.params for run in self.history.guides for trial in run]
        old = set(_keys(self._cube.encode(theirs)))
        is_old = np.array([key in old for key in _keys(rows)])
        return rows[np.argsort(is_old | (self._trend(rows) > 0), kind="stable")]

    def _points(self, rows: Array) -> Iterator[tuple[Params, bytes]]:
        """These, and then all of a small space. Each has the key of its rounded values."""
        distinct = dict(zip(_keys(rows), rows, strict=True)).values()
        is_small = 0 < (self.spec.points or 0) <= MAX_GRID_POINTS
        rest = grid_points(self.spec.space, self.spec.conditions) if is_small else ()
        for point in chain(map(self._cube.decode, distinct), rest):
            yield point, _keys(self._cube.encode([point]))[0]

    @cached_property
    def _guides(self) -> list[tuple[int, Process]]:
        """A model of each of the newest, with the number of its results."""
        runs = (run for run in self.history.guides if sum(t.has_result for t in run) > 1)
        seen = (Observations(self.spec, self._cube, run) for run in [*runs][:_MAX_GUIDES])
        return [
            (each.healthy.sum(), each.model(squashed(each.final_losses(self.objective))))
            for each in seen
        ]

    def _trend(self, rows: Array) -> Array:
        return np.asarray(np.mean([model.mean(rows) for _, model in self._guides], axis=0))


def _keys(rows: Array) -> list[bytes]:
    return [row.tobytes() for row in np.nan_to_num(rows, nan=-1)]
