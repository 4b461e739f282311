"""The metrics against scikit-learn's, and the bootstrap against chance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from stepwell.registry.evaluation.bootstrap import compare_outputs, intervals
from stepwell.registry.evaluation.curves import calibration
from stepwell.spec import Objective
from stepwell.training.metrics import score

SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.integers(1, 3))
def test_regression_metrics_are_scikit_learns(seed, targets):
    random = np.random.default_rng(seed)
    truth, values = random.normal(1e6, 3, (2, 30, targets))
    truth[:, 1:2] = 0  # a constant target
    weights = random.uniform(0.1, 2, 30)
    expected = {
        "rmse": metrics.root_mean_squared_error(truth, values, sample_weight=weights),
        "mae": metrics.mean_absolute_error(truth, values, sample_weight=weights),
        "r2": metrics.r2_score(truth, values, sample_weight=weights),
    }
    assert score(truth, values, expected, weights) == pytest.approx(expected)


@given(SEEDS, st.integers(2, 4))
def test_classification_metrics_are_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    truth, weights = np.arange(24) % classes, random.uniform(0.1, 2, 24)
    counts = random.integers(1, 4, (24, classes))  # so that many tie
    outputs = counts / counts.sum(axis=1, keepdims=True)
    chosen, weighted = outputs.argmax(axis=1), {"sample_weight": weights}
    areas = [metrics.roc_auc_score(truth == c, outputs[:, c], **weighted) for c in range(classes)]
    average = "binary" if classes == 2 else "macro"
    expected = {
        "accuracy": metrics.accuracy_score(truth, chosen, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, chosen, **weighted),
        "f1": metrics.f1_score(truth, chosen, average=average, **weighted),
        "auc": np.mean(areas),
        "log_loss": metrics.log_loss(truth, outputs, **weighted),
    }
    assert score(truth, outputs, expected, weights) == pytest.approx(expected)


def test_an_interval_is_as_wide_as_theory_says():
    truth = (np.arange(1000) < 800).astype(int)
    low, high = intervals(truth, np.tile([0.0, 1.0], (1000, 1)), ["accuracy"], None, 0)["accuracy"]
    half = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    assert (low, high) == pytest.approx((0.8 - half, 0.8 + half), abs=0.004)


@pytest.mark.parametrize("by", [Objective("auc", "maximize"), Objective("log_loss", "minimize")])
def test_luck_seldom_wins_and_skill_does(by):
    random = np.random.default_rng(0)

    def wins(skill):
        truth = random.integers(0, 2, 150)
        logits = (2 * truth - 1) * np.array([[skill], [0.5]]) + random.normal(size=(2, 150))
        ours, theirs = np.stack([1 / (1 + np.exp(logits)), 1 / (1 + np.exp(-logits))], axis=2)
        return compare_outputs(truth, ours, theirs, by, None, 0).is_clear

    assert sum(wins(0.5) for _ in range(20)) <= 3
    assert all(wins(1.5) for _ in range(3))


def test_a_calibrated_model_lies_on_the_diagonal():
    random = np.random.default_rng(0)
    chance = random.random(20_000)
    bands = calibration((random.random(20_000) < chance) * 1, np.column_stack([1 - chance, chance]))
    claimed, true, rows = zip(*bands, strict=True)
    assert (sum(rows), true) == (20_000, pytest.approx(claimed, abs=0.03))
