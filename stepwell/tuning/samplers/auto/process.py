"""A Gaussian process on the unit cube, with a Matérn 5/2 kernel and a length for each parameter.

It is written out because Optuna's needs torch, and scikit-learn's has no priors or categories.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from stepwell.tuning.samplers.auto.cube import Array

Trend = Callable[[Array], Array]

_MAX_TO_FIT = 120  # rows, from which the kernel is learnt
_ITERATIONS = 15
_MIN_NOISE = 1e-6
_TREND_WEIGHT, _TREND_VARIANCE = 0.7, 0.25
LEN, LENSD, NOISE, NOISESD, SIGSD = 0.3, 1.0, 0.01, 1.5, 1.0


class Data(NamedTuple):
    """Values have about unit variance."""

    rows: Array
    values: Array
    doubts: Array  # the variance of each, beyond the noise that all have


class Normal(NamedTuple):
    mean: Array
    deviation: Array


class Process:
    """`trend` is a guess at the values. How far it can be trusted is learnt from the data."""

    def __init__(self, data: Data, is_category: NDArray[np.bool_], trend: Trend | None = None):
        self._is_category = is_category
        self._trend = trend or (lambda rows: np.zeros(len(rows)))
        sample = np.linspace(0, len(data.rows) - 1, min(len(data.rows), _MAX_TO_FIT)).astype(int)
        *lengths, self._signal, noise = np.exp(self._fit(Data(*(each[sample] for each in data))))
        self._weights, self.noise = np.array(lengths) ** -2, noise + _MIN_NOISE
        self._condition(data)

    def predict(self, rows: Array) -> Normal:
        """Without the noise."""
        trend = self._trend(rows)
        cross = self._covariance(rows, trend)
        explained = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
        variance = self._signal + 1 + _TREND_VARIANCE * trend**2 - (explained**2).sum(axis=0)
        return Normal(_TREND_WEIGHT * trend + cross @ self._alpha, np.sqrt(variance.clip(1e-12)))

    def mean(self, rows: Array) -> Array:
        trend = self._trend(rows)
        return np.asarray(_TREND_WEIGHT * trend + self._covariance(rows, trend) @ self._alpha)

    def expect(self, rows: Array) -> None:
        """Take it that these rows turn out as predicted, so nothing is left to learn there."""
        if len(rows):
            believed = rows, self.mean(rows), np.zeros(len(rows))
            self._condition(Data(*map(np.concatenate, zip(self._data, believed, strict=True))))

    def _condition(self, data: Data) -> None:
        self._data, self._known_trend = data, self._trend(data.rows)
        covariance = self._covariance(data.rows, self._known_trend)
        self._factor = cholesky(covariance + np.diag(self.noise + data.doubts), lower=True)
        residuals = data.values - _TREND_WEIGHT * self._known_trend
        self._alpha = cho_solve((self._factor, True), residuals)

    def _covariance(self, rows: Array, trend: Array) -> Array:
        """With the data."""
        ours, theirs = self._filled(rows), self._filled(self._data.rows)
        scales = np.sqrt(self._weights) * ~self._is_category
        left, right = ours * scales, theirs * scales
        squares = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
        for column in np.flatnonzero(self._is_category):
            squares += self._weights[column] * (ours[:, column, None] != theirs[:, column])
        kernel, _ = _matern(squares.clip(0))
        return np.asarray(self._signal * kernel + _linear(trend, self._known_trend))

    def _filled(self, rows: Array) -> Array:
        """A number that is absent lies in the middle, and a category is one of its own."""
        return np.where(np.isnan(rows), np.where(self._is_category, -1, 0.5), rows)

    def _fit(self, data: Data) -> Array:
        """The logarithms of the likeliest lengths, signal and noise, under log-normal priors."""
        count, width = data.rows.shape
        # Points lie further apart in more dimensions, so lengths grow with their root.
        lengths = LEN * math.sqrt(width) * np.where(self._is_category, 2, 1)
        usual = np.log([*lengths, 1, NOISE])
        spread = np.array([*[LENSD] * width, SIGSD, NOISESD])
        if count < 2:
            return usual
        rows, trend = self._filled(data.rows), self._trend(data.rows)
        gaps = rows[:, None] - rows
        gaps = np.where(self._is_category, gaps != 0, gaps**2).reshape(-1, width)
        fixed = _linear(trend, trend) + np.diag(data.doubts + _MIN_NOISE)
        residuals, identity = data.values - _TREND_WEIGHT * trend, np.eye(count)

        def cost(logs: Array) -> tuple[float, Array]:
            weights, (signal, noise) = np.exp(-2 * logs[:-2]), np.exp(logs[-2:])
            kernel, slope = _matern((gaps @ weights).reshape(count, count))
            factor, _ = lapack.dpotrf(signal * kernel + fixed + noise * identity, lower=True)
            root, _ = lapack.dtrtri(factor, lower=True)
            inverse = root.T @ root
            alpha = inverse @ residuals
            pull = (inverse - np.outer(alpha, alpha)) / 2  # the cost's gradient in the covariance
            by_length = -2 * signal * weights * ((pull * slope).ravel() @ gaps)
            gradient = np.append(by_length, [signal * np.vdot(pull, kernel), noise * pull.trace()])
            surprise = (logs - usual) / spread
            misfit = residuals @ alpha / 2 + np.log(factor.diagonal()).sum()
            return misfit + surprise @ surprise / 2, gradient + surprise / spread

        bounds = np.column_stack([usual - 4 * spread, usual + 4 * spread])
        options = {"maxiter": _ITERATIONS, "ftol": 1e-3}
        found = minimize(cost, usual, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return np.asarray(found.x)


def _matern(squares: Array) -> tuple[Array, Array]:
    """The kernel at these squared distances, and its derivative in them."""
    distances = np.sqrt(5 * squares)
    decay = np.exp(-distances)
    first = (1 + distances) * decay
    return first + 5 / 3 * squares * decay, -5 / 6 * first


def _linear(left: Array, right: Array) -> Array:
    """The covariance that comes of an unknown mean and an unknown weight of the trend."""
    return 1 + _TREND_VARIANCE * np.outer(left, right)
