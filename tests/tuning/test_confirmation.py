"""tune.confirm: the best trials and the baseline, trained again with new seeds."""

import shlex
from pathlib import Path
from statistics import fmean, stdev

import pytest
from sweeps import evidence

import stepwell
from stepwell.tuning.forecast import forecast
from support import TINY, command_spec, houses, last_run, run_command, save
from support.advice import finding, found, refusal, typed

# With the run's own seed, x = 4 is lucky. With any other, the smallest x is best.
SCRIPT = """
import os, sys
x, seed = map(int, sys.argv[1:])
assert (x, seed) != (int(os.environ.get("FAILS", -1)), 12)
open(os.environ["RESULT_DIR"] + "/model/m", "w").write(f"{x} {seed}")
print(f"loss={0.5 if (x, seed) == (4, 10) else x + seed / 100}")
"""
COMMAND = "python -S train.py {x} {seed}"
GRID = {"tune.space.x": [1, 2, 3, 4], "tune.algorithm": "grid", "train.params.x": 5, "seed": 10}


def sweep(settings=(), command=COMMAND):
    return run_command(command, GRID | {"tune.confirm": 3} | dict(settings), train=SCRIPT)


def order(summary):
    return [each["params"]["x"] for each in summary["confirmation"]]


@pytest.mark.parametrize("settings", [{}, {"train.params.seed": 10}])
def test_the_best_mean_wins_and_not_the_luckiest_seed(settings):
    summary = sweep(settings)
    assert (order(summary), len(summary["trials"])) == ([1, 2, 4, 5], 4)
    first, values = summary["confirmation"][0], [1.11, 1.12, 1.13]
    assert first["values"] == pytest.approx(values)
    assert (first["mean"], first["std"]) == pytest.approx((fmean(values), stdev(values)))
    assert (first["seeds"], summary["best"]["params"]) == ([11, 12, 13], {"x": 1})
    assert Path(summary["model"]["uri"], "m").read_text() == "1 10"
    said = "mean loss 1.12, against the baseline's 5.12: a gain of 4 (95% interval 3.97 to 4.03)."
    assert said in " ".join(typed("status", "--all").split())
    assert "mean loss, 95% interval 3.97 to 4.03" in Path(summary["report"]).read_text()
    assert len(stepwell.trial_table()) == 1 + 4 + 12


@pytest.mark.parametrize(
    ("settings", "seeds"),
    [
        ({"train.params.seed": 11}, [12, 13]),
        ({"tune.space.seed": [12, 11]}, [13, 14]),
        ({"tune.space.seed": {"min": 9, "max": 12}}, [13, 14]),
    ],
)
def test_no_seed_is_one_that_a_parameter_has_given(settings, seeds):
    summary = sweep(settings | {"tune.space.x": [1], "tune.confirm": 2})
    assert {tuple(each["seeds"]) for each in summary["confirmation"]} == {tuple(seeds)}


def test_a_target_that_only_a_lucky_seed_met_is_said_to_be_missed():
    summary = sweep({"tune.confirm": 1, "tune.space.x": [4, 1], "tune.target": 0.6})
    [cure] = found(
        r"winner's mean is 4.11\..*--set (\S+)", finding(summary, "target-missed")
    ).groups()
    summary = stepwell.resume(set=[cure, "tune.confirm=2"], quiet=True)
    assert summary["best"]["params"] == {"x": 1}
    assert "target-missed" not in [each["code"] for each in summary["findings"]]


def test_a_winner_that_is_not_on_the_front_is_not_said_to_be():
    settings = {"tune.confirm": 2, "tune.space.x": [1, 4], "tune.tradeoff": {"size": "maximize"}}
    summary = sweep(settings, f"echo size={{x}}e-$(( {{x}} / 5 )); {COMMAND}")
    [lucky] = summary["front"]
    assert (summary["best"]["params"], lucky["params"]) == ({"x": 1}, {"x": 4})
    said = " ".join(typed("status", "--all").split())
    assert f"By single values, trial {lucky['trial']} has the best loss and size." in said


def test_a_confirmed_run_can_be_scored_and_searched_further_after_clean():
    sweep({"tune.confirm": 2, "tune.trials": 3, "tune.space.x": [4, 2, 3, 1]})
    stepwell.clean(yes=True)
    assert stepwell.resume(trials=4, quiet=True)["best"]["params"] == {"x": 1}
    stepwell.clean(yes=True, all=True)
    scoring = {"evaluate.command": "echo loss=7"}
    assert stepwell.resume(set=scoring, quiet=True)["test"] == {"loss": 7}


def test_a_trial_without_its_model_is_not_confirmed_against_a_baseline_that_won():
    sweep({"tune.confirm": 0, "train.params.x": 4, "tune.space.x": [1]})
    stepwell.clean(yes=True)
    settings = {"tune.confirm": 1, "evaluate.command": "echo loss=7"}
    message = refusal(stepwell.resume, set=settings, quiet=True)
    assert "Trial 0 of" in message
    typed(*shlex.split(message.splitlines()[-1])[1:])
    summary = stepwell.status()
    assert (summary["best"]["params"], summary["test"]) == ({"x": 1}, {"loss": 7})


def test_a_candidate_that_fails_with_one_seed_does_not_win():
    summary = sweep({"train.env.FAILS": "1"})
    assert (order(summary), summary["confirmation"][-1]["failures"]) == ([2, 4, 5, 1], 1)
    assert "with seed 12 (x=1) crashed" in finding(summary, "confirmation-failed")


def test_a_candidate_that_the_cluster_has_lost_does_not_lose_by_that():
    evicted = f"[ {{x}}{{seed}} -lt 411 -o {{x}} = 5 -o -e {Path('back').absolute()} ] || kill $$"
    summary = sweep({"tune.confirm": 2, "train.restarts": 0}, f"{evicted}; {COMMAND}")
    assert "A resume repeats" in finding(summary, "unconfirmed")
    assert (summary["best"]["params"], "(0 of 2)" in typed("status", "--all")) == ({"x": 4}, True)
    Path("back").touch()
    assert stepwell.resume(quiet=True)["best"]["params"] == {"x": 1}


def test_a_script_that_takes_no_seed_is_told_how_to():
    summary = sweep({"tune.confirm": 2}, "python -S train.py {x} 10")
    assert "read $STEPWELL_SEED" in finding(summary, "seed-ignored")
    mended = stepwell.rerun(
        set={"train.command": "python -S train.py {x} $STEPWELL_SEED"}, quiet=True
    )
    assert all(each["std"] for each in mended["confirmation"])


def test_a_finished_run_is_confirmed_by_a_resume_which_repeats_no_training():
    assert sweep({"tune.confirm": 0})["best"]["params"] == {"x": 4}
    assert order(stepwell.resume(set={"tune.confirm": 2}, quiet=True)) == [1, 4, 5]
    summary = stepwell.resume(set={"tune.confirm": 3}, quiet=True)
    assert (order(summary), summary["model"]["version"]) == ([1, 2, 4, 5], 2)
    assert [each["version"] for each in stepwell.models() if each["champion"]] == [2]
    assert [trial.attempts for trial in last_run().trials.all()] == [1] * 17
    assert stepwell.resume(quiet=True) == summary


def test_a_spent_budget_ends_the_confirmation_and_a_higher_one_takes_it_up():
    command = f"[ -e {Path('go').absolute()} -o {{seed}} = 10 ] || sleep 60; {COMMAND}"
    stepwell.run(
        command_spec(command, GRID | {"tune.confirm": 2}, train=SCRIPT), until="tune-4", quiet=True
    )
    summary = stepwell.resume(set={"tune.budget.hours": 1e-9}, quiet=True)
    assert "0 of 6 trainings" in finding(summary, "unconfirmed")
    assert summary["best"]["params"] == {"x": 4}
    Path("go").touch()
    assert stepwell.resume(set={"tune.budget.hours": 1}, quiet=True)["best"]["params"] == {"x": 1}


def test_the_forecast_has_the_confirmations():
    settings = {"tune.trials": 15, "train.resources.gpu": 1}
    without, added = (
        forecast(evidence([1.0] * 8, settings | {"tune.confirm": repeats}, parallel=4))
        for repeats in (0, 3)
    )
    assert (added.trials, added.confirmations) == (without.trials, 12)
    assert (added.hours - without.hours, added.gpu_hours - without.gpu_hours) == (3, 12)


def test_the_built_in_loop_trains_with_the_new_seeds():
    settings = TINY | {"tune.confirm": 2, "tune.trials": 0}
    summary = stepwell.run(save(houses()), target="price", set=settings, quiet=True)
    [baseline] = summary["confirmation"]
    assert len({summary["baseline"]["value"], *baseline["values"]}) == 3
