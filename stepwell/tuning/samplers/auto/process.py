"""A Gaussian process on the unit cube: a parabola in each parameter, plus a Matérn 5/2 kernel.

The parabolas carry the first few results across the space, and the kernel takes over from there.
It is written out because Optuna's needs torch, and scikit-learn's has no priors or categories.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize

from stepwell.tuning.samplers.auto.cube import Array, Cube

Trend = Callable[[Array], Array]

# The median of each log-normal prior, and the deviation of its logarithm.
_LENGTH, _SIGNAL, _NOISE = (0.35, 1.0), (1.0, 1.0), (0.01, 1.5)
_PARABOLAS = 1.5  # the deviation of their sum, in a corner
_TREND_WEIGHT, _TREND_DOUBT = 0.7, 0.5  # the mean and the deviation of its prior
_LEFT_BY_TREND = 0.2  # the share of the variance that it is taken not to explain
_MIN_NOISE = 1e-6  # it keeps the covariance positive definite
_MAX_TO_FIT = 120  # rows, from which the kernel is learnt
_FIT = {"maxiter": 15, "maxfun": 25, "ftol": 1e-3}


class Data(NamedTuple):
    rows: Array
    values: Array  # of about unit variance
    doubts: Array  # the variance of each, beyond the noise that all have


class Normal(NamedTuple):
    mean: Array
    deviation: Array


class Process:
    """`trend` is a guess at the values. How far it can be trusted is learnt from the data."""

    def __init__(self, data: Data, cube: Cube, trend: Trend | None = None) -> None:
        self._cube, self._trend = cube, trend
        self._unexplained, count = _LEFT_BY_TREND if trend else 1, len(data.rows)
        sample = np.linspace(0, count - 1, min(count, _MAX_TO_FIT), dtype=int)
        *lengths, self._signal, noise = np.exp(self._fit(Data(*(each[sample] for each in data))))
        self._weights, self.noise = np.array(lengths) ** -2, noise + _MIN_NOISE
        self._condition(data)

    def predict(self, rows: Array) -> Normal:
        """Without the noise."""
        guess, features = self._prior(rows)
        cross = self._covariance(rows, features)
        explained = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
        variance = self._signal + (features**2).sum(axis=1) - (explained**2).sum(axis=0)
        return Normal(guess + cross @ self._alpha, np.sqrt(variance.clip(1e-12)))

    def mean(self, rows: Array) -> Array:
        guess, features = self._prior(rows)
        return np.asarray(guess + self._covariance(rows, features) @ self._alpha)

    def expect(self, rows: Array) -> None:
        """Take it that these rows turn out as predicted, so little is left to learn there."""
        if len(rows):
            believed = rows, self.mean(rows), np.zeros(len(rows))
            self._condition(Data(*map(np.concatenate, zip(self._data, believed, strict=True))))

    def _prior(self, rows: Array) -> tuple[Array, Array]:
        """The values expected without data, and features whose weights are standard normal."""
        trend = self._trend(rows) if self._trend else np.zeros(len(rows))
        offsets = 2 * self._cube.filled(rows)[:, ~self._cube.is_category] - 1
        size = _PARABOLAS * math.sqrt(self._unexplained / rows.shape[1])
        parabolas = size * np.hstack([offsets, offsets**2])
        features = np.column_stack([np.ones(len(rows)), _TREND_DOUBT * trend, parabolas])
        return _TREND_WEIGHT * trend, features

    def _condition(self, data: Data) -> None:
        self._data, (guess, self._features) = data, self._prior(data.rows)
        covariance = self._covariance(data.rows, self._features)
        self._factor = cholesky(covariance + np.diag(self.noise + data.doubts), lower=True)
        self._alpha = cho_solve((self._factor, True), data.values - guess)

    def _covariance(self, rows: Array, features: Array) -> Array:
        """With the data. Two categories are either the same, or one unit apart."""
        ours, theirs = self._cube.filled(rows), self._cube.filled(self._data.rows)
        scales = np.sqrt(self._weights) * ~self._cube.is_category
        left, right = ours * scales, theirs * scales
        squares = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
        for column in np.flatnonzero(self._cube.is_category):
            squares += self._weights[column] * (ours[:, column, None] != theirs[:, column])
        kernel, _ = _matern(squares.clip(0))
        return np.asarray(self._signal * kernel + features @ self._features.T)

    def _fit(self, data: Data) -> Array:
        """The logarithms of the likeliest lengths, signal and noise."""
        (count, width), is_category = data.rows.shape, self._cube.is_category
        medians, spreads = np.array([*[_LENGTH] * width, _SIGNAL, _NOISE]).T
        # Points lie further apart in more dimensions, and in categories than in numbers.
        medians[:width] *= math.sqrt(width) * np.where(is_category, 2, 1)
        medians[width] *= self._unexplained
        usual = np.log(medians)
        if count < 2:
            return np.asarray(usual)
        rows, (guess, features) = self._cube.filled(data.rows), self._prior(data.rows)
        gaps = rows[:, None] - rows
        squares = np.where(is_category, gaps != 0, gaps**2).reshape(-1, width)
        fixed = features @ features.T + np.diag(data.doubts + _MIN_NOISE)
        residuals, identity = data.values - guess, np.eye(count)

        def cost(logs: Array) -> tuple[float, Array]:
            """The negative logarithm of the posterior, and its gradient."""
            weights, (signal, noise) = np.exp(-2 * logs[:width]), np.exp(logs[width:])
            kernel, slope = _matern((squares @ weights).reshape(count, count))
            factor = np.linalg.cholesky(signal * kernel + fixed + noise * identity)
            inverse = cho_solve((factor, True), identity, check_finite=False)
            alpha = inverse @ residuals
            pull = (inverse - np.outer(alpha, alpha)) / 2  # the gradient in the covariance
            by_length = -2 * signal * weights * ((pull * slope).ravel() @ squares)
            gradient = np.append(by_length, [signal * np.vdot(pull, kernel), noise * pull.trace()])
            misfit = residuals @ alpha / 2 + np.log(factor.diagonal()).sum()
            surprise = (logs - usual) / spreads
            return misfit + surprise @ surprise / 2, gradient + surprise / spreads

        bounds = np.column_stack([usual - 4 * spreads, usual + 4 * spreads])
        return np.asarray(minimize(cost, usual, jac=True, bounds=bounds, options=_FIT).x)


def _matern(squares: Array) -> tuple[Array, Array]:
    """The kernel at these squared distances, and its derivative in them."""
    distances = np.sqrt(5 * squares)
    decay = np.exp(-distances)
    first = (1 + distances) * decay
    return first + 5 / 3 * squares * decay, -5 / 6 * first
