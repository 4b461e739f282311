"""Confidence intervals, paired comparisons and the calibration curve, on simulated data."""

import numpy as np
import pytest
from scipy import stats

from stepwell.registry.evaluation.clusters import Clusters
from stepwell.registry.evaluation.curves import calibration
from stepwell.registry.evaluation.intervals import (
    Scored,
    compare,
    lead_over_seeds,
    score_intervals,
)
from stepwell.spec import Objective
from support import from_benchmarks

LOSS = Objective("loss", "minimize")


def rows(count):
    return Clusters.of_equal(np.arange(count), "row")


def by_mean(ours, theirs, clusters):
    scored = (Scored(lambda w, x=x: w @ x / w.sum(), x) for x in (1.0 * ours, 1.0 * theirs))
    return compare(*scored, LOSS, None, clusters)


@pytest.mark.parametrize("right", [0, 80, 97, 100])
def test_the_interval_of_an_accuracy_is_wilsons(right):
    truth, outputs = (np.arange(100) < right).astype(int), np.tile([0.0, 1.0], (100, 1))
    found = score_intervals(truth, outputs, ["accuracy"], None, rows(100))["accuracy"]
    assert found == pytest.approx(
        stats.binomtest(right, 100).proportion_ci(method="wilson"), abs=2e-3
    )


def test_the_interval_of_a_lead_is_that_of_a_paired_t_test_on_the_groups():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 12, 50))
    found = by_mean(ours.ravel(), theirs.ravel(), Clusters.of_equal(np.arange(600) // 50))
    expected = stats.ttest_rel(theirs.mean(axis=1), ours.mean(axis=1)).confidence_interval()
    assert (found.interval, found.units) == (pytest.approx(expected, rel=1e-3), 12)


@pytest.mark.parametrize("draw", ["grouped", "in_time_order"])
def test_rows_that_belong_together_are_no_more_evidence_than_they_are(draw):
    claims = from_benchmarks("claims")
    found = claims.simulate(getattr(claims, draw), "rmse", 300, seed=0)
    assert min(found["score"], found["lead"]) > 90
    assert found["equal"] <= 6


def test_rows_of_one_time_are_one_period():
    assert Clusters.of_times(np.tile([2024.0, 2023.0], 30)).labels.tolist() == [1, 0] * 30


def test_one_group_gives_no_interval_and_no_win():
    found = by_mean(np.zeros(50), np.ones(50), Clusters.of_equal(np.zeros(50)))
    assert (found.better, found.interval, found.is_clear) == (50, None, False)


@pytest.mark.parametrize("differing", range(9))
def test_a_few_rows_are_as_clear_as_a_sign_test_finds_them(differing):
    found = by_mean(np.zeros(150), np.arange(150) < differing, rows(150))
    assert found.is_clear == (2 * 0.5**differing < 0.05)


@pytest.mark.parametrize("by", [Objective("auc", "maximize"), Objective("log_loss", "minimize")])
def test_luck_seldom_wins_and_skill_does(by):
    rng = np.random.default_rng(0)

    def wins(skill):
        truth = rng.integers(0, 2, 150)
        logits = (2 * truth - 1) * np.array([[skill], [0.5]]) + rng.normal(size=(2, 150))
        both = np.stack([1 / (1 + np.exp(logits)), 1 / (1 + np.exp(-logits))], axis=2)
        ours, theirs = (Scored.of(by.metric, truth, outputs) for outputs in both)
        return compare(ours, theirs, by, None, rows(150)).is_clear

    assert sum(wins(0.5) for _ in range(20)) <= 2
    assert all(wins(1.5) for _ in range(3))


def test_the_interval_over_seeds_holds_for_the_candidate_that_they_chose():
    covered, claimed = from_benchmarks("claims").confirmed(1000, seed=0)
    assert (covered > 95, claimed < 4) == (True, True)
    expected = stats.ttest_ind([5, 7, 6], [1, 2, 4]).confidence_interval()
    assert lead_over_seeds([1, 2, 4], [5, 7, 6], LOSS, 1) == pytest.approx(expected)
    assert lead_over_seeds([1, 1], [2, 2], LOSS, 1) is None  # the seeds were ignored


def test_a_calibrated_model_lies_on_the_diagonal():
    rng = np.random.default_rng(0)
    probability = rng.random(20_000)
    bins = calibration(
        (rng.random(20_000) < probability) * 1, np.column_stack([1 - probability, probability])
    )
    predicted, true, counts = zip(*bins, strict=True)
    assert (sum(counts), true) == (20_000, pytest.approx(predicted, abs=0.03))
