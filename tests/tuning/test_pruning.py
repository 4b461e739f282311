import random
import subprocess
import sys
from functools import partial

import numpy as np
import optuna
import pytest

import stepwell
from stepwell.runner.metrics.curve import Curve
from stepwell.spec import Objective
from stepwell.storage.records.trial import Point
from stepwell.storage.retry import wait_until
from stepwell.tuning import pruning
from stepwell.tuning.pruning import Pruner, standings_of
from stepwell.tuning.pruning.progress import Progress
from stepwell.tuning.pruning.ranking import ranks_low, rungs
from support import TINY, command_spec, houses, last_run, run_command, save

LOSS = Objective("loss", "minimize")


def should_prune(method, own, siblings, rung, objective):
    others = [each.best_after(rung, objective) for each in siblings if each.reports >= rung]
    return ranks_low(method, own.best_after(rung, objective), others)


def flat(level, reports=9):
    return Progress([level] * reports, reports)


@pytest.mark.parametrize(
    ("method", "length", "expected"),
    [("asha", 20, [3, 9]), ("asha", 5, [2]), ("asha", 3, []), ("median", 8, [2, 3, 4, 5, 6, 7])],
)
def test_a_trial_is_never_judged_at_its_first_or_its_last_report(method, length, expected):
    assert rungs(method, length) == expected


@pytest.mark.parametrize(("method", "kept"), [("asha", 3), ("median", 5)])
@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_asha_keeps_the_best_third_and_median_the_better_half(method, kept, goal, sign):
    siblings, objective = [flat(sign * level) for level in range(1, 10)], Objective("m", goal)
    owns = [flat(sign * (level + 0.5), 3) for level in range(10)]
    verdicts = [should_prune(method, own, siblings, 3, objective) for own in owns]
    assert verdicts == [False] * kept + [True] * (10 - kept)


def optuna_prunes(pruner, goal, curves, check):
    """Its verdict on the last of the curves."""
    study = optuna.create_study(direction=goal, pruner=pruner)
    for curve in curves:
        trial, best = study.ask(), (min if goal == "minimize" else max)(curve[:check])
        trial.report(best, check)
        verdict = trial.should_prune()  # which also enters it in ASHA's rung
        study.tell(trial, best)
    return verdict


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
@pytest.mark.parametrize("method", ["asha", "median"])
def test_the_rules_agree_with_optunas_pruners(method, goal):
    draw, verdicts = random.Random(0), set()
    for _ in range(60):
        check, levels = draw.randint(2, 6), draw.choice([4, 1000])  # few levels make ties
        curves = [draw.choices(range(levels), k=6) for _ in range(draw.randint(4, 13))]
        *siblings, own = (Progress(curve, 6) for curve in curves)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=0)
        if method == "asha":
            pruner = optuna.pruners.SuccessiveHalvingPruner(check, reduction_factor=3)
        verdict = should_prune(method, own, siblings, check, Objective("m", goal))
        assert verdict == optuna_prunes(pruner, goal, curves, check), curves
        verdicts.add(verdict)
    assert verdicts == {False, True}


def test_a_verdict_needs_neither_optuna_nor_numpy():
    code = """
import sys
sys.modules["optuna"] = sys.modules["numpy"] = None
from stepwell.tuning.pruning import ranks_low
assert all(ranks_low(method, 2, [1, 1, 1]) for method in ("asha", "median"))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_asha_grows_stricter_as_the_search_improves():
    early, lately = [flat(100)] * 40, [flat(level) for level in range(1, 13)]
    assert should_prune("asha", flat(6.5), early + lately, 3, LOSS)
    assert not should_prune("asha", flat(3.5), early + lately, 3, LOSS)


@pytest.mark.parametrize("method", ["asha", "median"])
def test_it_takes_three_siblings_that_got_as_far_and_a_tie_is_no_loss(method):
    assert not should_prune(method, flat(9), [flat(1), flat(1), flat(1, reports=2)], 3, LOSS)
    assert not should_prune(method, flat(1), [flat(1)] * 5, 3, LOSS)


def test_a_trial_that_has_no_finite_value_ends_as_diverged():
    command = "for e in 1 2 3 4; do echo epoch $e loss={x}; [ {x}$e != nan2 ] || sleep 600; done"
    tune = {"metric": "loss", "algorithm": "grid", "early_stopping": "asha", "parallel": 1}
    space = {"space": {"x": ["1", "1.0", "1.00", "1.000", "nan"]}, "ignore": ["params-ignored"]}
    trials = run_command(command, {"tune": tune | space, "train.timeout": "60s"})["trials"]
    assert [trial["cause"] for trial in trials if trial["state"] == "failed"] == ["diverged"]


@pytest.mark.parametrize(("value", "state"), [("last", "failed"), ("best", "pruned")])
def test_a_trial_that_is_stopped_after_it_blew_up_has_diverged_unless_it_keeps_its_best(
    value, state
):
    command = """
        [ {x} = 1 ] || { printf 'loss=%s\\n' 50 50 nan nan nan nan; sleep 600; }
        for n in 9 8 7 6 5 4 3 2 1; do echo loss=$n; done"""
    tune = {"metric": "loss", "space": {"x": [2]}, "early_stopping": "predicted", "value": value}
    summary = run_command(command, {"tune": tune, "train.params.x": 1, "train.timeout": "60s"})
    [trial] = summary["trials"]
    assert (trial["state"], trial["cause"]) == (state, "diverged" if value == "last" else None)


@pytest.mark.parametrize("has_tuner", [True, False])
def test_siblings_that_still_run_count_with_or_without_a_tuner(has_tuner, monkeypatch):
    monkeypatch.setattr(pruning, "progress_interval", lambda *_: 3600)
    tune = {"metric": "loss", "space": {"x": [1, 2, 3, 4]}, "early_stopping": "median"}
    stepwell.run(command_spec("true", {"tune": tune}), until="preprocess", quiet=True)
    run, curve = last_run(), [Point(step=step, metrics={"loss": 1}) for step in range(8)]
    baseline = run.trials.add_baseline({}).begin_attempt(curve=curve).save(state="succeeded")
    trials = [run.trials.add(n, 1, {}).begin_attempt(curve=curve[:3]) for n in range(2)]
    own = run.trials.add(2, 1, {})
    if has_tuner:
        run.store.write(run.standings_key, standings_of(run, 1, baseline, trials).encode())
        run.store.remove(f"{run.prefix}/trials")
    curves = [[Point(step=step, metrics={"loss": x}) for step in range(3)] for x in (0, 2)]
    good, poor = (partial(Pruner(run, own), Curve.of("loss", each)) for each in curves)
    assert wait_until(poor, 60)
    run.store.remove(f"{run.prefix}/trials")  # whoever has worked the standings out shares them
    assert wait_until(partial(Pruner(run, own), Curve.of("loss", curves[1])), 60)
    assert not good()


def test_a_thinned_curve_is_read_at_the_same_report():
    thinned = Progress(list(np.linspace(990, 0, 100)), reports=1000)
    assert thinned.best_after(500, LOSS) == pytest.approx(500)


@pytest.mark.parametrize("method", ["median", "predicted", None])
def test_a_command_is_stopped_early_only_if_it_asks(method):
    # The one poor point waits, so that the test does not depend on the machine's speed.
    command = "for e in `seq 5`; do echo epoch $e loss={x}; (( {x} * e != 200 )) || sleep 2; done"
    tune = {"metric": "loss", "algorithm": "grid", "early_stopping": method, "parallel": 1}
    settings = {"tune": tune | {"space": {"x": [1, 2, 3, 4, 50]}}}
    trials = run_command(command, settings)["trials"]
    [poor] = (trial for trial in trials if trial["params"]["x"] == 50)
    assert poor["id"] >= 2
    assert (poor["state"], poor["value"]) == ("pruned" if method else "succeeded", 50)


def test_the_built_in_loop_is_stopped_early_by_default():
    space = {"lr": [1e-9, 0.01, 0.02, 0.03], "batch_size": [8]}
    settings = TINY | {"train.epochs": 9, "tune": {"algorithm": "grid", "space": space}}
    settings |= {"tune.parallel": 1}
    summary = stepwell.run(save(houses(120)), target="price", set=settings, quiet=True)
    [poor] = (trial for trial in last_run().trials.search() if trial.record.params["lr"] == 1e-9)
    assert (poor.record.number >= 2, poor.state) == (True, "pruned")
    assert poor.value == min(poor.values("rmse")) > summary["best"]["value"]
    assert poor.attempt.reports < 9
