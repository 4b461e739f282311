"""Default gradient boosting: the baseline that a network must beat to be worth its cost."""

import math
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from stepwell.data.shards import Shards
from stepwell.storage import Store
from stepwell.storage.records.dataset import Manifest, SplitContents
from stepwell.storage.records.transform import Classes
from stepwell.training.inference import Outputs
from stepwell.training.weighting import Weights, row_weights

MAX_OUTPUTS = 100  # scikit-learn grows a hundred trees for each output
_MAX_CELLS = 25_000_000  # scikit-learn keeps several float64 copies in memory
_MAX_SHARDS = 32
_MIN_CELLS_FOR_THREADS = 1_000_000  # below this, threads mostly wait for each other
_CELLS_PER_BATCH = 1 << 22


class Boosting:
    """Fitted to the training split or, if that is very large, to a sample of it."""

    def __init__(
        self, store: Store, manifest: Manifest, balance: bool, seed: int, cores: int
    ) -> None:
        transform = self._transform = manifest.transform
        self._width = len(manifest.input_names or [])
        x, y, weights = _sample(store, manifest.splits["train"], _MAX_CELLS // self._width, seed)
        self.rows, weights = len(x), row_weights(y, weights, balance)
        self._threads = 1 if x.size < _MIN_CELLS_FOR_THREADS else min(cores, cpu_count())
        with threadpool_limits(self._threads, "openmp"):
            if isinstance(transform.target, Classes):
                self._models = [_classifier(y, seed).fit(x, y, weights)]
            else:
                self._models = [
                    HistGradientBoostingRegressor(random_state=seed).fit(x, column, weights)
                    for column in y.T
                ]

    def infer(self, split: Shards) -> Outputs:
        parts = min(len(split) * self._width // _CELLS_PER_BATCH + 1, len(split))
        batches = map(split.inputs, np.array_split(np.arange(len(split)), parts))
        with threadpool_limits(self._threads, "openmp"):
            return np.concatenate([self._outputs(x) for x in batches])

    def _outputs(self, x: NDArray[Any]) -> Outputs:
        if not isinstance(self._transform.target, Classes):
            return np.column_stack([model.predict(x) for model in self._models])
        [model] = self._models
        probabilities = np.zeros((len(x), self._transform.outputs))
        probabilities[:, model.classes_] = model.predict_proba(x)[:, : len(model.classes_)]
        return probabilities


def _sample(
    store: Store, split: SplitContents, max_rows: int, seed: int
) -> tuple[NDArray[Any], NDArray[Any], Weights]:
    """Sample evenly across the split. Shards are fetched one at a time, to save disk space."""
    chosen = split.shards[:: math.ceil(len(split.shards) / _MAX_SHARDS)]
    fraction = min(max_rows / sum(shard.rows for shard in chosen), 1)
    rng, x, y, weights = np.random.default_rng(seed), [], [], []
    for shard in chosen:
        part = Shards(store, SplitContents(shards=[shard]))
        rows = np.sort(rng.choice(len(part), math.ceil(fraction * len(part)), replace=False))
        x.append(part.inputs(rows))
        y.append(part.y[rows])
        weights += [] if part.weights is None else [part.weights[rows]]
    return np.concatenate(x), np.concatenate(y), np.concatenate(weights) if weights else None


def _classifier(y: NDArray[Any], seed: int) -> Any:
    """Early stopping makes a stratified split, which fails if a class has only one row."""
    early_stopping = "auto" if np.unique(y, return_counts=True)[1].min() > 1 else False
    return HistGradientBoostingClassifier(early_stopping=early_stopping, random_state=seed)
