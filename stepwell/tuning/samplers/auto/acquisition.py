"""How much a point promises: its expected improvement, if it runs and meets the constraints."""

import math

import numpy as np
from scipy.special import log_ndtr, ndtr

from stepwell.spec import Objective, Spec
from stepwell.tuning.samplers.auto.cube import Array
from stepwell.tuning.samplers.auto.observations import Observations, around_bound, squashed
from stepwell.tuning.samplers.auto.process import Normal, Process, Trend

_LEADERS = 4
_LEAST_IMPROVEMENT = 1e-12  # so that no improvement, however sure, outweighs a sure crash
_CAUTION = 100  # the weight of a lack of safety, beside the logarithm of the improvement


class Acquisition:
    """`leaders` are the best points so far: of two objectives, those of the front."""

    def __init__(
        self, spec: Spec, objective: Objective, seen: Observations, trend: Trend | None
    ) -> None:
        self._models = [seen.model(squashed(seen.final_losses(objective)), trend)]
        if second := spec.second_objective:
            self._models.append(seen.model(squashed(seen.losses(second))))
        self._safety = Safety(seen) if seen.crashed.any() else None

        self._limits: list[Process] = []
        feasible = seen.healthy | seen.running
        for violations in map(seen.violations, spec.constraints):
            if (violations > 0).any():
                self._limits.append(limit := seen.model(around_bound(violations)))
                feasible &= np.where(np.isnan(violations), limit.mean(seen.rows), violations) < 0

        for model in (*self._models, *self._limits):
            model.expect(seen.pending())
        # By the models and not by the results, of which the best was in part lucky.
        rows = seen.rows[feasible]
        means = np.column_stack([model.mean(rows) for model in self._models])
        best = np.argsort(means[:, 0], kind="stable")
        if second:
            best = best[means[best, 1] <= np.minimum.accumulate(means[best, 1])]
        else:
            best = best[:_LEADERS]
        self._front, self.leaders = means[best], rows[best]

    def __call__(self, rows: Array) -> Array:
        """As a logarithm. Until a trial is feasible, it seeks only that."""
        promise = np.zeros(len(rows))
        if len(self._front):
            promise += np.log(self._improvement(rows).clip(_LEAST_IMPROVEMENT))
        elif not self._limits:  # there is no result yet, but there may be a guide
            promise -= self._models[0].mean(rows)
        for limit in self._limits:
            mean, deviation = limit.predict(rows)
            promise += log_ndtr(-mean / deviation)
        return promise + self._safety(rows) if self._safety else promise

    def _improvement(self, rows: Array) -> Array:
        first, *others = (model.predict(rows) for model in self._models)
        if others:
            improvement = _added_area(first, others[0], self._front)
        else:
            improvement = _shortfall(first, self._front[:1, 0]).ravel()
        # Where only noise is left to learn, another trial is worth little.
        noise = self._models[0].noise
        return np.asarray(improvement * (1 - np.sqrt(noise / (noise + first.deviation**2))))


class Safety:
    """The more trials have crashed, the surer the next must be to run.

    It is measured against the safest trial so far, so crashes that strike at random bar nothing.
    """

    def __init__(self, seen: Observations) -> None:
        labels = np.select([seen.crashed, seen.healthy], [1, -1], math.nan)
        self._model = seen.model(labels)
        share = seen.crashed.sum() / (seen.crashed | seen.healthy).sum()
        self._wanted = min(0.5 + share, 0.9) * self._chance(seen.rows).max()

    def __call__(self, rows: Array) -> Array:
        chance = self._chance(rows).clip(1e-300)
        return np.asarray(np.log(chance) - _CAUTION * (self._wanted - chance).clip(0))

    def _chance(self, rows: Array) -> Array:
        mean, deviation = self._model.predict(rows)
        return np.asarray(ndtr(-mean / np.sqrt(deviation**2 + self._model.noise)))


def _added_area(first: Normal, second: Normal, front: Array) -> Array:
    """What a point is expected to add to the area behind the front, strip by strip."""
    corner = front.max(axis=0) + 1
    widths = np.diff(_shortfall(first, np.append(front[:, 0], corner[0])), axis=0, prepend=0)
    heights = _shortfall(second, np.append(corner[1], front[:, 1]))
    return np.asarray((widths * heights).sum(axis=0))


def _shortfall(belief: Normal, bars: Array) -> Array:
    """By how much each point is expected to stay below each bar, with a row for each bar."""
    z = (bars[:, None] - belief.mean) / belief.deviation
    return np.asarray(belief.deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(math.tau)))
