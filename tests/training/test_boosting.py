"""The gradient boosting baseline that evaluate shows beside a table's network."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_info, threadpool_limits

from stepwell.data import shard_writer
from stepwell.training import boosting
from stepwell.training.boosting import Boosting
from support import Prepared, houses, save


def fitted(data):
    return Boosting(data.store, data.manifest, balance=False, seed=0, cores=1)


def test_a_large_table_gets_no_more_threads_than_the_spec_has_cores(monkeypatch):
    threads, fit = [], HistGradientBoostingRegressor.fit

    def counting(*arguments):
        threads.extend(p["num_threads"] for p in threadpool_info() if p["user_api"] == "openmp")
        return fit(*arguments)

    monkeypatch.setattr(boosting, "_MIN_CELLS_FOR_THREADS", 0)
    monkeypatch.setattr(HistGradientBoostingRegressor, "fit", counting)
    with threadpool_limits(8, "openmp"):
        fitted(Prepared(save(houses()), "price"))
    assert set(threads) == {1}


def test_it_is_scikit_learns_default_on_the_training_rows_with_their_weights():
    data = Prepared(save(houses().assign(trust=np.arange(300) % 7 + 1)), "price", weight="trust")
    x, y, weights = (data.array("train", name) for name in ("x", "y", "weight"))
    own = HistGradientBoostingRegressor().fit(x, y[:, 0], weights / weights.mean())
    expected = own.predict(data.array("test", "x"))
    assert fitted(data).infer(data.shards("test"))[:, 0] == pytest.approx(expected, rel=1e-4)


def test_a_large_table_sorted_by_class_is_sampled_all_through(monkeypatch):
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 1000)
    monkeypatch.setattr(boosting, "_MAX_CELLS", 400)
    x = np.linspace(0, 3, 4000, endpoint=False)
    data = Prepared(save(pd.DataFrame({"x": x, "y": x.astype(int)})), "y")
    model, test = fitted(data), data.shards("test")
    assert len(data.manifest.splits["train"].shards) > 32
    assert 400 <= model.rows < 440
    assert (model.infer(test).argmax(axis=1) == test.y).mean() > 0.9


def test_a_class_of_one_row_in_a_large_table_does_not_stop_it():
    x = np.random.default_rng(0).normal(size=15_000)
    data = Prepared(save(pd.DataFrame({"x": x, "y": ["odd", *np.where(x[1:] > 0, "a", "b")]})), "y")
    probabilities = fitted(data).infer(data.shards("test"))
    assert probabilities.shape[1] == 3
    assert probabilities.sum(axis=1) == pytest.approx(1)
