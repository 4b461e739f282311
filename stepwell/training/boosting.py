"""Default gradient boosting, as the yardstick that a network must beat to earn its cost."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from stepwell.data.shards import Shards
from stepwell.storage import Store
from stepwell.storage.records.dataset import Manifest, SplitContents
from stepwell.storage.records.transform import Classes
from stepwell.training.inference import Outputs
from stepwell.training.weighting import Weights, row_weights

MOST_OUTPUTS = 100  # it grows a hundred trees for each
_MOST_CELLS = 25_000_000  # it holds them in memory as float64, and more than once
_MOST_SHARDS = 32
_CELLS_FOR_THREADS = 1_000_000  # below this, threads mostly wait for each other
_CELLS_AT_ONCE = 1 << 22


class Boosting:
    """Fitted to the training split or, if that is very large, to a sample of it."""

    def __init__(self, store: Store, manifest: Manifest, balance: bool, seed: int) -> None:
        transform = self._transform = manifest.transform
        self._width = len(manifest.input_names or [])
        x, y, given = _sample(store, manifest.splits["train"], _MOST_CELLS // self._width, seed)
        self.rows, weights = len(x), row_weights(y, given, balance)
        self._threads = 1 if x.size < _CELLS_FOR_THREADS else None
        with threadpool_limits(self._threads, "openmp"):
            if isinstance(transform.target, Classes):
                self._models = [_classifier(y, seed).fit(x, y, weights)]
            else:
                self._models = [
                    HistGradientBoostingRegressor(random_state=seed).fit(x, column, weights)
                    for column in y.T
                ]

    def infer(self, split: Shards) -> Outputs:
        parts = min(len(split) * self._width // _CELLS_AT_ONCE + 1, len(split))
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
    store: Store, split: SplitContents, most: int, seed: int
) -> tuple[NDArray[Any], NDArray[Any], Weights]:
    """From shards all through the split, one at a time, so that it takes little disk."""
    chosen = split.shards[:: math.ceil(len(split.shards) / _MOST_SHARDS)]
    share = min(most / sum(shard.rows for shard in chosen), 1)
    random, x, y, weights = np.random.default_rng(seed), [], [], []
    for shard in chosen:
        part = Shards(store, SplitContents(shards=[shard]))
        rows = np.sort(random.choice(len(part), math.ceil(share * len(part)), replace=False))
        x.append(part.inputs(rows))
        y.append(part.y[rows])
        weights += [] if part.weights is None else [part.weights[rows]]
    return np.concatenate(x), np.concatenate(y), np.concatenate(weights) if weights else None


def _classifier(y: NDArray[Any], seed: int) -> Any:
    """On a large table it holds back a share of each class, and refuses a class of one row."""
    early_stopping = "auto" if np.unique(y, return_counts=True)[1].min() > 1 else False
    return HistGradientBoostingClassifier(early_stopping=early_stopping, random_state=seed)
