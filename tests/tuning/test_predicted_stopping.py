import math
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from stepwell.spec import load_spec
from stepwell.storage.records.base import now
from stepwell.storage.records.standings import Standings
from stepwell.storage.records.trial import Point
from stepwell.tuning.pruning import should_prune, standings_of
from stepwell.tuning.pruning.progress import Progress
from stepwell.tuning.savings import would_have_saved
from support import trial_record

START = now()


def falling(floor, rate=0.5, reports=40):
    return [floor + 4 * math.exp(-rate * epoch) for epoch in range(1, reports + 1)]


def run_of(**tune):
    tune = {"metric": "loss", "space": {"x": [1, 2]}, "early_stopping": "predicted"} | tune
    spec = load_spec({"train": {"command": "train {x}"}, "tune": tune})
    return SimpleNamespace(spec=spec, objective=spec.objective(), epochs=0)


def finished(number, values, begun=0, **fields):
    """Each report has taken a second."""
    curve = [Point(step=step, metrics={"loss": value}) for step, value in enumerate(values)]
    started, ended = (START + timedelta(seconds=begun + each) for each in (0, len(values)))
    trial = trial_record(number, values[-1])
    reported = started + timedelta(seconds=1), ended
    fields = {"curve": curve, "started": started, "ended": ended, "reported": reported} | fields
    return replace(trial, attempt=trial.attempt.replace(**fields))


def with_params(trial, **params):
    return replace(trial, record=trial.record.replace(params=params))


def stop_of(values, trials, params=None, **tune):
    """After how many reports a trial with this curve is stopped."""
    run, own = run_of(**tune), with_params(finished(99, values), **params or {})
    standings = Standings.decode(standings_of(run, 1, None, trials).encode(), "")
    due = sorted(rung for rung in standings.bars or standings.rungs if rung < len(values))
    verdicts = ((n, should_prune(run, standings, own, Progress(values[:n], n), n)) for n in due)
    return next((rung for rung, verdict in verdicts if verdict), None)


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
@pytest.mark.parametrize("offset", [0, -100])
def test_the_further_a_trial_will_end_behind_the_sooner_it_stops(goal, sign, offset):
    def curve(floor):
        return [sign * (value + offset) for value in falling(floor)]

    leader = [finished(0, curve(1))]
    stops = [stop_of(curve(floor), leader, goal=goal) for floor in (5, 2, 1.1, 1, 0.9)]
    assert stops == [4, 8, 16, None, None]


def test_a_slow_starter_that_asha_stops_is_spared():
    others, slow = [finished(n, falling(1 + n / 10)) for n in range(4)], falling(0.7, rate=0.15)
    assert slow[-1] < others[0].value
    assert stop_of(slow, others, early_stopping="asha") == 5
    assert stop_of(slow, others) is None


def test_a_late_drop_of_the_learning_rate_is_waited_for():
    leader, trailing = [3.0] * 25 + [1.0] * 15, [3.5] * 25 + [0.5] * 15
    assert stop_of(trailing, [finished(0, leader)]) is None
    assert stop_of([5.5] * 40, [finished(0, leader)]) == 4


def test_noise_widens_the_margin():
    noise = np.random.default_rng(0).normal(0, 0.2, 40) * (np.arange(40) < 39)
    assert stop_of([1.1] * 40, [finished(0, [1.0] * 40)]) == 4
    assert stop_of([1.1] * 40, [finished(0, list(1 + abs(noise)))]) is None


def test_a_trial_that_has_led_goes_on_only_if_its_best_value_counts():
    leader, overfit = [finished(0, falling(1))], [2, 1, 0.5] + [3] * 37
    assert stop_of(overfit, leader, value="best") is None
    assert stop_of(overfit, leader, value="last") == 6


def test_one_wild_report_is_passed_over_but_a_curve_that_stays_undefined_stops():
    leader, good = [finished(0, falling(1))], falling(0.9)
    for wild in (None, 1e300):
        assert stop_of([*good[:7], wild, *good[8:]], leader) is None
    assert stop_of(good[:4] + [None] * 36, leader) == 6


def test_a_longer_training_than_any_so_far_is_given_time():
    assert stop_of(falling(0.5, 0.2, reports=100), [finished(0, falling(1, reports=10))]) is None


def test_a_trial_that_is_judged_late_counts_with_all_that_it_has_shown():
    run = run_of()
    standings = standings_of(run, 1, None, [finished(0, falling(1))])
    for latest, verdict in ((5, True), (0.5, False)):
        progress = Progress([5] * 33 + [latest], 34)
        assert should_prune(run, standings, finished(1, [5]), progress, 32) == verdict


def test_a_sampled_curve_is_read_at_the_same_report():
    leader = finished(0, falling(1, 0.005, 4000)[9::10], reports=4000)
    assert stop_of(falling(0.99, 0.005, 4000), [leader]) is None
    assert stop_of(falling(5, 0.005, 4000), [leader]) == 203


@pytest.mark.parametrize("method", ["predicted", "asha", "median"])
def test_only_trials_that_meet_the_constraints_set_the_bar(method):
    trials = [finished(n, falling(1), metrics={"ms": 9}) for n in range(3)]
    trials += [finished(n, falling(3), metrics={"ms": 1}) for n in range(3, 6)]
    assert stop_of(falling(2.5), trials, early_stopping=method)
    assert stop_of(falling(2.5), trials, early_stopping=method, require={"ms": "< 5"}) is None


def savings(trainings):
    run = run_of()
    return would_have_saved(run.spec, run.objective, trainings)


def test_savings_go_by_what_was_known_at_each_moment():
    baseline = finished(None, [3.0] * 40)
    leader = finished(0, [1.0] * 40, begun=40)
    beside, overlapping, later = (
        finished(n, [2.0] * 40, at) for n, at in [(1, 41), (2, 65), (3, 90)]
    )
    found = savings([baseline, leader, beside, overlapping, later])
    assert found == (2, 24 + 36, 60 / 200, ["2", "3"])


def test_savings_count_a_trial_that_would_have_been_stopped_before_it_crashed():
    crashed = finished(0, [2.0] * 30, 40, state="failed", cause="crashed")
    assert savings([finished(None, [1.0] * 40), crashed]) == (1, 26, 26 / 70, ["0"])


@pytest.mark.parametrize(("first", "last", "seconds"), [(40, 40, 0), (30, 30, 0), (27, 40, 12)])
def test_savings_go_by_when_the_reports_came(first, last, seconds):
    reported = [START + timedelta(seconds=40 + each) for each in (first, last)]
    found = savings([finished(None, [1.0] * 40), finished(0, [2.0] * 40, 40, reported=reported)])
    assert (found.trials, found.seconds) == (bool(seconds), seconds)


def test_there_are_no_savings_without_curves():
    assert savings([finished(None, [1.0]), finished(0, [2.0], begun=1)]) is None
    assert savings([finished(None, falling(1))]) is None
    assert savings([finished(None, falling(2)), finished(0, falling(1), 40)]) == (0, 0, 0, [])


@pytest.mark.parametrize(
    ("name", "ended", "own", "is_spared"),
    [
        ("epochs", {20: 20}, 2000, True),
        ("trainer.max_steps", {500: 20}, 50_000, True),
        ("T", {20: 20}, 2000, True),
        ("budget", {100: 10, 200: 20}, 20_000, True),
        ("epochs", {20: 20}, 20, False),
        ("warmup_epochs", {2: 20}, 5, False),
        ("steps", {1: 20, 2: 20}, 5, False),
        ("batch", {20: 20, 32: 20}, 64, False),
    ],
)
def test_a_trial_that_is_set_to_train_longer_than_any_before_is_spared(name, ended, own, is_spared):
    """`ended` has the reports that each value gave."""
    trials = [
        with_params(finished(place, falling(1, reports=reports)), **{name: value})
        for place, (value, reports) in enumerate(ended.items())
    ]
    slow, space = falling(0.5, rate=0.005, reports=2000), {name: {"min": 1, "max": 50_000}}
    assert stop_of(slow, trials, {name: own}, space=space) == (None if is_spared else 4)
    late, run = with_params(finished(9, slow, begun=50), **{name: own}), run_of(space=space)
    saved = would_have_saved(run.spec, run.objective, [*trials, late])
    assert ("9" not in saved.stopped) == is_spared
