"""What trainings have shown, as data for Gaussian processes."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stepwell.errors import OUTAGES
from stepwell.spec import Objective, Spec
from stepwell.spec.requirements import Constraint
from stepwell.storage.records.trial import Scores
from stepwell.storage.trial import Trial
from stepwell.tuning.pruning.prediction import Predictor, examples_among
from stepwell.tuning.pruning.progress import Progress, longest
from stepwell.tuning.samplers.auto.cube import Array, Cube
from stepwell.tuning.samplers.auto.process import Data, Process, Trend

Mask = NDArray[np.bool_]

_MAX_ROWS = 300  # for one process, whose time grows with their cube
_SHARE_TO_PREDICT = 0.25  # of a whole training, from which a running trial's curve counts
_DOUBT = 0.05  # of a value that is predicted, or whose point lacks a parameter
_SHARE_NEAR = 0.7  # of the losses, which keep about their distances


class Observations:
    """Each array has an entry for each trial, and NaN where it says nothing."""

    def __init__(self, spec: Spec, cube: Cube, trials: Sequence[Trial]) -> None:
        self._spec, self._cube, self._trials = spec, cube, trials
        self.rows = cube.encode([trial.record.params for trial in trials])
        self.running = _mask(not trial.finished for trial in trials)
        self.healthy = _mask(trial.has_result for trial in trials)
        self.crashed = _mask(t.state == "failed" and t.cause not in OUTAGES for t in trials)
        self._whole = _mask(trial.state == "succeeded" for trial in trials)

    def final_losses(self, objective: Objective) -> Array:
        """Predicted for a trial that was pruned, or is well under way."""
        length, examples = longest(self._trials, objective), examples_among(self._trials, objective)
        predictor = Predictor(self._spec, objective, length)

        def loss(trial: Trial) -> float | None:
            if trial.state == "pruned" or not trial.finished:
                progress = Progress.of(trial, objective)
                is_telling = trial.finished or progress.reports > length * _SHARE_TO_PREDICT > 0
                predicted = predictor.final_loss(progress, examples) if is_telling else None
                if predicted is not None and math.isfinite(predicted):
                    return predicted
            return _loss(trial.value if trial.has_result else None, objective)

        return np.array([loss(trial) for trial in self._trials], dtype=float)

    def losses(self, objective: Objective) -> Array:
        """In a metric other than the tuned one."""
        values = (_metrics(trial).get(objective.metric) for trial in self._trials)
        return np.array([_loss(value, objective) for value in values], dtype=float)

    def violations(self, constraint: Constraint) -> Array:
        """Positive where it is missed, if only by lying on the bound or by not being reported."""

        def violation(trial: Trial) -> float:
            if (value := _metrics(trial).get(constraint.metric)) is not None:
                return constraint.violation(value)
            is_missed = trial.state == "succeeded" and not constraint.holds(_metrics(trial))
            return math.inf if is_missed else math.nan

        found = np.array([violation(trial) for trial in self._trials], dtype=float)
        if (found == 0).any():
            # A count may lie right on the bound, where it would seem to have an even chance. So
            # the bound moves, though not past another value.
            gap = min(abs(found[np.isfinite(found) & (found != 0)]), default=1) / 2
            found += -gap if constraint.holds({constraint.metric: constraint.bound}) else gap
        return found

    def model(self, values: Array, trend: Trend | None = None) -> Process:
        """Of too many, it takes the lowest and an even sample of the others."""
        kept = np.argsort(values, kind="stable")[: (~np.isnan(values)).sum()]
        if len(kept) > _MAX_ROWS:
            lowest, others = np.split(kept, [_MAX_ROWS // 2])
            kept = np.append(
                lowest, others[np.linspace(0, len(others) - 1, len(lowest), dtype=int)]
            )
        is_exact = (self._whole | self.crashed) & ~self._cube.lacks_parameters(self.rows)
        data = Data(self.rows[kept], values[kept], np.where(is_exact[kept], 0.0, _DOUBT))
        return Process(data, self._cube, trend)

    def pending(self) -> Array:
        """The points at which nothing is left to learn, although they have no result."""
        rows = np.vstack([self.rows[self.crashed], self.rows[self.running]])
        return rows[-_MAX_ROWS // 2 :]


def squashed(losses: Array) -> Array:
    """With mean 0 and variance 1. The best keep their distances, and the worst are drawn in."""
    quarters = losses / 4  # so that no sum overflows
    if len(np.unique(known := quarters[~np.isnan(losses)])) < 2:
        return losses * 0
    gaps = quarters - known.min()
    scale = np.quantile(gaps[gaps > 0], _SHARE_NEAR)
    scores = gaps / (gaps + scale)
    return np.asarray((scores - np.nanmean(scores)) / np.nanstd(scores))


def around_bound(violations: Array) -> Array:
    """Of the same sign and of about unit size. Those near the bound keep their distances."""
    finite = abs(violations[np.isfinite(violations)])
    scale = np.median(finite) if len(finite) else 1
    return np.asarray(np.arcsinh(np.clip(violations, -10 * scale, 10 * scale) / scale))


def _mask(flags: Iterable[bool]) -> Mask:
    return np.fromiter(flags, dtype=bool)


def _loss(value: float | None, objective: Objective) -> float | None:
    return None if value is None else objective.loss(value)


def _metrics(trial: Trial) -> Scores:
    return trial.attempt.metrics if trial.attempt and trial.has_result else {}
