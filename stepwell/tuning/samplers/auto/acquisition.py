"""How much a point promises: its expected improvement, if it runs and meets the constraints."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr, ndtr

from stepwell.spec import Objective, Spec
from stepwell.storage.trial import Trial
from stepwell.tuning.samplers.auto import observations
from stepwell.tuning.samplers.auto.cube import Array, Cube
from stepwell.tuning.samplers.auto.observations import normal_scores
from stepwell.tuning.samplers.auto.process import Data, Normal, Process, Trend

_MAX_ROWS = 300  # that a process is given
_LEADERS = 4
_CAUTION = 100


class Acquisition:
    """`rows` are the points of `trials`."""

    def __init__(
        self,
        spec: Spec,
        objective: Objective,
        cube: Cube,
        trials: Sequence[Trial],
        rows: Array,
        trend: Trend | None,
    ) -> None:
        self._cube, self._rows = cube, rows
        crashed = np.array([observations.has_crashed(trial) for trial in trials], dtype=bool)
        running = np.array([not trial.finished for trial in trials], dtype=bool)
        losses = observations.final_losses(trials, objective)
        self._model = model_of(cube, rows, losses, trend)
        self._models = [self._model]
        if second := spec.second_objective:
            self._models.append(model_of(cube, rows, observations.metric_losses(trials, second)))

        self._limits: list[tuple[Process, float]] = []
        feasible = ~np.isnan(losses) | running
        for constraint in spec.constraints:
            violations = observations.violations(trials, constraint)
            if (violations > 0).any():
                model, bound = self._limit(violations)
                self._limits.append((model, bound))
                feasible &= np.where(np.isnan(violations), model.mean(rows) < bound, violations < 0)

        self._crashes = None
        if crashed.any():
            ended = np.flatnonzero(crashed | ~np.isnan(losses))[-_MAX_ROWS:]
            labels = np.where(crashed[ended], 1.0, -1.0)
            self._crashes = Process(Data(rows[ended], labels, 0 * labels), cube.is_category)
            self._least_safety = min(0.5 + crashed[ended].mean(), 0.9) * self._safety(rows).max()

        for model in [*self._models, *(model for model, _ in self._limits)]:
            model.expect(rows[running | (crashed & np.isnan(losses))][-_MAX_ROWS // 3 :])
        means = np.column_stack([model.mean(rows[feasible]) for model in self._models])
        order = np.argsort(means[:, 0], kind="stable")
        self._front = means[order]
        self.leaders = rows[feasible][order[:_LEADERS]]
        if second and len(order):
            kept = self._front[:, 1] <= np.minimum.accumulate(self._front[:, 1])
            self._front, self.leaders = self._front[kept], rows[feasible][order[kept]]

    def __call__(self, rows: Array) -> Array:
        """As a logarithm."""
        promise: Array = np.log(self._improvement(rows).clip(1e-12))
        for model, bound in self._limits:
            mean, deviation = model.predict(rows)
            promise += log_ndtr((bound - mean) / deviation)
        if self._crashes:
            safety = self._safety(rows)
            promise += np.log(safety.clip(1e-300)) - _CAUTION * (self._least_safety - safety).clip(
                0
            )
        return promise

    def _safety(self, rows: Array) -> Array:
        assert self._crashes
        mean, deviation = self._crashes.predict(rows)
        return np.asarray(ndtr(-mean / np.sqrt(deviation**2 + self._crashes.noise)))

    def _limit(self, violations: Array) -> tuple[Process, float]:
        known = np.flatnonzero(~np.isnan(violations))[-_MAX_ROWS:]
        *scores, bound = normal_scores(np.append(violations[known], 0))
        data = Data(self._rows[known], np.array(scores), np.zeros(len(known)))
        return Process(data, self._cube.is_category), bound

    def _improvement(self, rows: Array) -> Array:
        if not len(self._front):
            return np.ones(len(rows))
        first, *others = (model.predict(rows) for model in self._models)
        if not others:
            news = 1 - np.sqrt(self._model.noise / (self._model.noise + first.deviation**2))
            return np.asarray(_shortfall(first, self._front[:1, 0]).ravel() * news)
        # The area that it adds to the front, summed over the strips between the front's points.
        worst = self._front.max(axis=0) + 1
        widths = np.diff(_shortfall(first, np.append(self._front[:, 0], worst[0])), 1, 0, 0)
        heights = _shortfall(others[0], np.append(worst[1], self._front[:, 1]))
        return np.asarray((widths * heights).sum(axis=0))


def model_of(cube: Cube, rows: Array, losses: Array, trend: Trend | None = None) -> Process:
    known = np.flatnonzero(~np.isnan(losses))
    scores = observations.squashed(losses[known])
    order = np.argsort(scores, kind="stable")
    if len(order) > _MAX_ROWS:
        half = _MAX_ROWS // 2
        order = np.append(order[:half], order[np.linspace(half, len(order) - 1, half).astype(int)])
    data = Data(rows[known[order]], scores[order], np.zeros(len(order)))
    return Process(data, cube.is_category, trend)


def _shortfall(belief: Normal, bars: Array) -> Array:
    """By how much each point is expected to stay below each bar, with a row for each bar."""
    z = (bars[:, None] - belief.mean) / belief.deviation
    return np.asarray(belief.deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(math.tau)))
