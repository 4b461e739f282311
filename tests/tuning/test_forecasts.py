"""What a run has spent, what it will, and the budget."""

import math

import pytest
from sweeps import at, evidence, findings, levels, training

from stepwell.spec.steps import stage_step
from stepwell.storage.records.step import Precedent, StepRecord
from stepwell.tuning.forecast import forecast
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.spending import spent


def hourly(count, hours=1, **fields):
    """Trainings one after the other."""
    spans = ((n * hours, (n + 1) * hours) for n in range(count))
    return [training([9, 5, n], hours=span, **fields) for n, span in enumerate(spans)]


def test_hours_pass_while_anything_runs_and_gpu_hours_add_up():
    spans = [(0, 1), (5, 7), (6, 9), (6, 7)]
    sweep = [*(training(1.0, hours=span) for span in spans), training(None, hours=(20, 20))]
    known = evidence(sweep, {"train.resources": {"gpu": 2, "nodes": 3}}, moment=at(22))
    assert spent(known) == pytest.approx((7, 9 * 6))


def test_the_time_before_a_resume_is_not_spent():
    orphan = training(None, hours=(0, 0), updated=at(2))
    restarted = training(1.0, hours=(50, 51), earlier_seconds=2 * 3600, resume=1)
    unbegun = training(1.0, hours=(51, 51), created=at(2), resume=1)
    sweep, settings = [1.0, orphan, restarted, unbegun], {"train.resources.gpu": 0.25}
    known = evidence(sweep, settings, resumes=1, resumed_at=[at(50)])
    assert spent(known) == pytest.approx((3, 6 / 4))


def test_a_wait_for_the_store_is_spent_but_not_expected_again():
    known = evidence([training(1.0, updated=at(9))], {"train.resources.gpu": 1})
    assert (*spent(known), forecast(known).gpu_hours) == pytest.approx((9, 9, 100))


RAMP = {"tune.ramp": [7]}  # the small stages share their step's waits, so one stands for them all


def on_a_cluster(wait=4, word=2, between=10):
    """Each stage as if its trials took an hour, and the rest as long as is said. And its steps."""
    clock, sweep, steps = 0, [], {"preprocess": StepRecord(step="preprocess", ended=at(0))}
    for stage, size in enumerate([1, 7, 93]):
        began = clock = clock + between
        for done in range(0, size, 8):
            one = training(1.0, hours=(clock + wait, clock + wait + 1), created=at(clock))
            sweep += [one] * min(size - done, 8)
            clock += wait + 1 + word
        step = StepRecord(step=stage_step(stage), started=at(began))
        yield sweep[:], {"steps": steps | {step.step: step}, "moment": at(clock), "parallel": 8}
        steps[step.step] = step.replace(ended=at(clock))


def test_the_time_left_on_a_cluster_comes_true_and_gpu_hours_count_no_wait():
    *gates, (_, last) = on_a_cluster()
    for sweep, fields in gates:
        known = evidence(sweep, RAMP | {"train.resources.gpu": 1}, **fields)
        assert at(forecast(known).hours) - at(0) == last["moment"] - fields["moment"]
        assert forecast(known).gpu_hours == pytest.approx(101 - len(sweep))
        assert spent(known) == pytest.approx((5 * len(fields["steps"]) - 5, len(sweep)))


def test_the_budget_counts_a_trials_wait_but_not_that_between_steps():
    _, (sweep, fields), *_ = on_a_cluster()
    message = findings(sweep, RAMP | {"tune.budget.hours": 30}, **fields)["over-budget"].message
    assert "about 60 hours, after 10 so far" in message
    assert "over-budget" not in levels(sweep, RAMP | {"tune.budget.hours": 71}, **fields)


def test_a_process_that_stays_warm_is_not_waited_for_again():
    sweep, fields = next(on_a_cluster(between=0))
    assert forecast(evidence(sweep, stays_warm=True, **fields)).hours == pytest.approx(13)


@pytest.mark.parametrize(
    ("trainings", "settings", "expected"),
    [
        (1, {}, (100, 1 + 12, 0)),
        (1, {"tune.ramp": [], "train.resources.gpu": 0.5}, (100, 13, 50)),
        (1, {"tune.trials": 2}, (2, 1, 0)),
        (1, {"tune.algorithm": "katib/tpe"}, (100, 1 + 1 + 1 + 12, 0)),
        (8, {"train.resources": {"gpu": 2, "nodes": 2}}, (93, 12, 372)),
        (8, {"train.resources.gpu": 1, "tune.early_stopping": "asha"}, (93, 12 * 0.7, 93 * 0.7)),
    ],
)
def test_the_forecast_follows_the_stages_the_slots_and_the_gpus(trainings, settings, expected):
    ahead = forecast(evidence(hourly(trainings), settings, parallel=8))
    assert (ahead.trials, ahead.hours, ahead.gpu_hours) == pytest.approx(expected)


def test_the_ramp_takes_a_training_and_two_first_reports_less_what_has_run():
    fields = {"parallel": 8, "usual_training": Precedent(run="r", seconds=3600, reports=10)}
    settings = {"tune.trials": 31, "train.resources.gpu": 1}
    assert forecast(evidence(hourly(1), settings, **fields)).hours == pytest.approx(1.2 + 3)
    running = [training(None, hours=(1.5, 0))] * 6
    ahead = forecast(evidence([*hourly(2), *running], settings, 1, moment=at(2), **fields))
    assert (ahead.hours, ahead.gpu_hours) == pytest.approx((0.5 + 3, 3 + 24))


def test_failures_shorten_the_forecast_and_cancelled_trials_do_not():
    quick = [training(outcome, hours=(9, 9)) for outcome in ("crashed", "crashed", "cancelled")]
    assert forecast(evidence([*hourly(5), *quick])).hours == pytest.approx(93 * 4 / 6)


def test_a_gpu_that_was_taken_unasked_is_counted():
    assert forecast(evidence(hourly(1, device="cuda:0"))).gpu_hours == pytest.approx(100)


@pytest.mark.parametrize(
    ("trainings", "settings", "level"),
    [
        (1, {"tune.budget.hours": 2}, None),
        (1, {"tune.budget.hours": 1}, "stop"),
        (2, {"tune.budget.hours": 30}, "stop"),
        (2, {"tune.budget.hours": 80}, None),
        (8, {"tune.budget.hours": 80}, "stop"),
        (8, {"tune.budget.hours": 80, "tune.early_stopping": "asha"}, None),
        (8, {"tune.budget.hours": 102}, None),
        (9, {"tune.budget.hours": 80}, None),
        (2, {"tune.budget.gpu_hours": 30}, None),
        (2, {"tune.budget.gpu_hours": 30, "train.resources.gpu": 1}, "stop"),
        (2, {"tune.budget.hours": 30, "tune.ignore": "over-budget"}, "warning"),
        (3, {"tune.budget.hours": 2}, "stop"),
        (3, {"tune.budget.hours": 2, "tune.ignore": "over-budget"}, "warning"),
        (3, {"tune.budget.hours": 2, "tune.trials": 3}, "warning"),
        (3, {"tune.budget.hours": 2, "tune.trials": 2}, None),
        (9, {"tune.budget.hours": 8}, "warning"),
        (9, {"tune.budget.hours": 8, "tune.ignore": "over-budget"}, "warning"),
    ],
)
def test_the_budget(trainings, settings, level):
    assert levels(hourly(trainings), settings).get("over-budget") == level


def test_a_baseline_that_fills_a_cache_neither_stops_the_run_nor_stays_in_the_forecast():
    sweep = [training(1.0, hours=(0, 8)), training(2.0, hours=(8, 8.1))]
    budget = {"tune.budget.hours": 20}
    assert levels(sweep[:1], budget) == levels(sweep, budget) == {}
    assert forecast(evidence(sweep)).hours == pytest.approx(9.9)


def test_one_slow_trial_does_not_condemn_the_rest():
    sweep = [*hourly(1), training(1.0, hours=(1, 11))]
    assert levels(sweep, {"tune.budget.hours": 150}) == {}


def test_trials_may_run_until_the_nearer_limit():
    def left(**budget):
        settings = {"tune.budget": budget, "train.resources.gpu": 1}
        return seconds_left(evidence(hourly(2), settings, parallel=4)) / 3600

    assert (left(), left(hours=2)) == (math.inf, 0)
    assert (left(hours=5), left(hours=5, gpu_hours=10)) == pytest.approx((3, 2))
