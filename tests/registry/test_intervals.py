"""Confidence intervals, paired comparisons and the calibration curve, on simulated data."""

import numpy as np
import pytest

from stepwell.registry.evaluation import bootstrap
from stepwell.registry.evaluation.bootstrap import compare, compare_outputs, intervals
from stepwell.registry.evaluation.curves import calibration
from stepwell.spec import Objective


@pytest.fixture
def few_resamples(monkeypatch):
    """As many as a large test split gets."""
    monkeypatch.setattr(bootstrap, "_MAX_RESAMPLES", bootstrap._MIN_RESAMPLES)


def test_an_interval_is_as_wide_as_theory_says():
    truth = (np.arange(1000) < 800).astype(int)
    low, high = intervals(truth, np.tile([0.0, 1.0], (1000, 1)), ["accuracy"], None, 0)["accuracy"]
    half = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    assert (low, high) == pytest.approx((0.8 - half, 0.8 + half), abs=0.004)


@pytest.mark.parametrize("by", [Objective("auc", "maximize"), Objective("log_loss", "minimize")])
def test_luck_seldom_wins_and_skill_does(by, few_resamples):
    rng = np.random.default_rng(0)

    def wins(skill):
        truth = rng.integers(0, 2, 150)
        logits = (2 * truth - 1) * np.array([[skill], [0.5]]) + rng.normal(size=(2, 150))
        ours, theirs = np.stack([1 / (1 + np.exp(logits)), 1 / (1 + np.exp(-logits))], axis=2)
        return compare_outputs(truth, ours, theirs, by, None, 0).is_clear

    assert sum(wins(0.5) for _ in range(20)) <= 3
    assert all(wins(1.5) for _ in range(3))


def test_a_calibrated_model_lies_on_the_diagonal():
    rng = np.random.default_rng(0)
    probability = rng.random(20_000)
    bins = calibration(
        (rng.random(20_000) < probability) * 1, np.column_stack([1 - probability, probability])
    )
    predicted, true, rows = zip(*bins, strict=True)
    assert (sum(rows), true) == (20_000, pytest.approx(predicted, abs=0.03))


@pytest.mark.parametrize("rows", [3, 20, 100])
def test_of_equal_models_few_lead_by_more_than_luck(rows, few_resamples):
    rng = np.random.default_rng(rows)
    pairs = (rng.random((2, rows)) < 0.2 for _ in range(200))
    assert sum(compare(*pair.astype(float), 0).is_clear for pair in pairs) <= 200 * 0.08
