"""The metrics, against scikit-learn's and by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from stepwell.spec import METRICS
from stepwell.training.metrics import score

SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.integers(1, 3))
def test_regression_metrics_are_scikit_learns(seed, targets):
    rng = np.random.default_rng(seed)
    truth, values = rng.normal(1e6, 3, (2, 30, targets))
    truth[:, 1:2] = 0  # a constant target
    weights = rng.uniform(0.1, 2, 30)
    expected = {
        "rmse": metrics.root_mean_squared_error(truth, values, sample_weight=weights),
        "mae": metrics.mean_absolute_error(truth, values, sample_weight=weights),
        "r2": metrics.r2_score(truth, values, sample_weight=weights),
    }
    assert score(truth, values, expected, weights) == pytest.approx(expected)


@given(SEEDS, st.integers(2, 4))
def test_classification_metrics_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    truth, weights = np.arange(24) % classes, rng.uniform(0.1, 2, 24)
    counts = rng.integers(1, 4, (24, classes))  # so that many tie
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


@pytest.mark.parametrize("classes", [2, 4])
def test_unweighted_classification_metrics_agree_with_scikit_learn(classes):
    rng = np.random.default_rng(0)
    truth, probabilities = rng.integers(0, classes, 200), rng.dirichlet(np.ones(classes), 200)
    predicted, two = probabilities.argmax(axis=1), classes == 2
    assert score(truth, probabilities, ["accuracy", "f1", "auc", "log_loss"]) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, predicted),
            "f1": metrics.f1_score(truth, predicted, average="binary" if two else "macro"),
            "auc": metrics.roc_auc_score(
                truth, probabilities[:, 1] if two else probabilities, multi_class="ovr"
            ),
            "log_loss": metrics.log_loss(truth, probabilities),
        }
    )


def test_regression_metrics_by_hand():
    scores = score(np.array([[0.0], [4.0]]), np.array([[1.0], [1.0]]), ["rmse", "mae", "r2"])
    assert scores == pytest.approx({"rmse": 5**0.5, "mae": 2, "r2": -0.25})


def test_an_undefined_metric_is_none_and_a_missing_class_is_no_error():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1]])
    assert score(np.array([0, 0]), probabilities, ["auc"]) == {"auc": None}
    assert score(np.array([0, 0]), probabilities[:, :2], ["f1"]) == {"f1": None}
    assert score(np.array([0, 1]), probabilities, ["auc", "f1"]) == {"auc": 1, "f1": 1}
    assert score(np.ones((1, 1)), np.ones((1, 1)), ["r2"]) == {"r2": None}


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 2, 4]))
def test_a_weight_counts_as_so_many_copies_of_its_row(seed, classes):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, classes, 30) if classes else rng.normal(size=(30, 2))
    outputs = rng.dirichlet(np.ones(classes or 2), 30)
    weights, names = (
        rng.integers(1, 5, 30),
        METRICS["classification" if classes else "regression"],
    )
    copied = score(truth.repeat(weights, 0), outputs.repeat(weights, 0), names)
    assert score(truth, outputs, names, weights) == pytest.approx(copied)


def test_balanced_accuracy_is_the_mean_of_what_is_found_of_each_class():
    truth, predicted = np.array([0, 0, 0, 0, 1]), np.eye(3)[[0, 0, 0, 2, 0]]
    assert score(truth, predicted, ["balanced_accuracy"]) == {"balanced_accuracy": 0.375}
