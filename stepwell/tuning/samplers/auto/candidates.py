"""Points to choose from, the most useful first."""

import numpy as np
from numpy.random import Generator

from stepwell.tuning.samplers.auto.acquisition import Acquisition
from stepwell.tuning.samplers.auto.cube import Array, Cube

_TO_SPREAD = 24  # the farthest of many more would always lie in a corner
_RANDOM, _NEIGHBOURS, _CENTRES = 256, 128, 5
_LEADERS_RADIUS, _RADII = 0.15, (0.3, 0.1, 0.03)
_SHARE_MOVED = 0.3  # of a point's parameters, to make a neighbour


def spread_out(cube: Cube, taken: Array, random: Generator) -> Array:
    """Random points, by their distance from the nearest that is taken."""
    rows = cube.snap(random.random((_TO_SPREAD, taken.shape[1])))
    gaps = np.nan_to_num(abs(rows[:, None] - taken))
    squares = np.where(cube.is_category, gaps > 0, gaps**2).sum(axis=2)
    return _by(squares.min(axis=1, initial=np.inf), rows)


def promising(cube: Cube, promise: Acquisition, random: Generator) -> Array:
    """Random points and the leaders' neighbours, and then ever closer neighbours of the best."""
    rows = cube.snap(random.random((_RANDOM, promise.leaders.shape[1])))
    if len(promise.leaders):
        rows = np.vstack([rows, _neighbours(cube, promise.leaders, _LEADERS_RADIUS, random)])
    scores = promise(rows)
    for radius in _RADII:
        near = _neighbours(cube, _by(scores, rows)[:_CENTRES], radius, random)
        rows, scores = np.vstack([rows, near]), np.append(scores, promise(near))
    return _by(scores, rows)


def _neighbours(cube: Cube, centres: Array, radius: float, random: Generator) -> Array:
    """A parameter that was inactive is drawn anew, in case its parent changes."""
    rows = centres[random.integers(len(centres), size=_NEIGHBOURS)]
    moved = random.random(rows.shape) < max(_SHARE_MOVED, 1 / rows.shape[1])
    redrawn = np.isnan(rows) | (moved & cube.is_category)
    rows = rows + moved * random.normal(0, radius, rows.shape)
    return cube.snap(np.where(redrawn, random.random(rows.shape), rows))


def _by(scores: Array, rows: Array) -> Array:
    return rows[np.argsort(-scores, kind="stable")]
