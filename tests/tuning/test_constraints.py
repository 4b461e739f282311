"""tune.require, tune.tradeoff and tune.target, and registering any trial."""

import re
import shlex
from pathlib import Path

import pytest

import stepwell
from support import command_spec, last_run, run_command
from support.advice import finding, found, refusal, typed

# The lower the loss, the longer the latency. Size 3 is worse than size 2 in both.
SCRIPT = """
import os, sys
size = int(sys.argv[1])
open(os.environ["RESULT_DIR"] + "/model/size", "w").write(str(size))
print(f"loss={[9, 6, 4, 5, 2, 1][size]} latency_ms={size * 2 + 1}")
"""
COMMAND = "python -S train.py {size}"
GRID = {"tune.space.size": [1, 2, 3, 4, 5], "tune.algorithm": "grid", "train.params.size": 0}


def sweep(settings):
    return run_command(COMMAND, GRID | settings, train=SCRIPT)


def shipped(summary):
    return int(Path(summary["model"]["uri"], "size").read_text())


def number_of(summary, size):
    return next(trial["id"] for trial in summary["trials"] if trial["params"]["size"] == size)


@pytest.mark.parametrize("key", ["tune.require", "register.require"])
def test_the_winner_is_the_best_that_meets_the_limit(key):
    summary = sweep({key: {"latency_ms": "< 8"}})
    assert summary["best"]["params"] == {"size": 2}
    assert (shipped(summary), summary["model"]["promoted"]) == (2, True)
    assert "cannot win: it misses 'latency_ms < 8'" in finding(summary, "constrained")
    assert "is best with latency_ms < 8: loss 4, against the baseline's 9." in typed(
        "status", "--all"
    )
    assert 'class="infeasible"' in Path(summary["report"]).read_text()


def test_a_baseline_that_misses_the_limit_is_not_called_worse():
    summary = sweep({"tune.require": {"latency_ms": "< 4"}, "train.params.size": 5})
    assert summary["best"]["value"] == 6
    assert "loss 6, against the baseline's 1." in typed("status", "--all")
    assert re.search(
        r"Gain over the baseline</dt><dd[^>]*>unconfirmed", Path(summary["report"]).read_text()
    )


def test_register_require_gives_way_where_no_trial_meets_or_reports_it():
    summary = sweep({"register.require": {"latency_ms": "< 0", "f1": "> 0.5"}})
    assert (shipped(summary), summary["model"]["promoted"]) == (5, False)


def test_a_limit_that_only_trainings_report_is_held_against_them_beside_a_test_score():
    settings = {"register.require": {"latency_ms": "< 8"}, "evaluate.command": "echo loss=4.5"}
    summary = sweep(settings)
    assert (summary["test"], summary["model"]["promoted"]) == ({"loss": 4.5}, True)


def test_without_a_feasible_trial_nothing_is_registered_until_the_limit_is_loosened():
    summary = sweep({"tune.require": {"latency_ms": "< 1"}})
    assert (summary["status"], summary["best"], stepwell.models()) == ("stopped", None, [])
    assert "the baseline does best, with 1." in finding(summary, "infeasible")
    assert "has no winner" in refusal(stepwell.register)
    looser = stepwell.resume(set=["tune.require.latency_ms=<= 3"], quiet=True)
    assert (shipped(looser), [trial["attempts"] for trial in looser["trials"]]) == (1, [1] * 5)
    assert shipped(stepwell.resume(set={"tune.require": None}, quiet=True)) == 5


@pytest.mark.parametrize(("key", "value"), [("require", "< 5"), ("tradeoff", "minimize")])
def test_a_metric_that_the_baseline_does_not_report_stops_the_run_at_once(key, value):
    summary = sweep({f"tune.{key}": {"latency": value}})
    assert (summary["status"], summary["trials"]) == ("stopped", [])
    meant = found("Did you mean '(.*?)'", finding(summary, "metric-unreported"))[1]
    assert stepwell.resume(set={f"tune.{key}": {meant: value}}, quiet=True)["model"]


def test_a_tradeoff_has_a_front_and_any_trial_of_it_can_be_shipped():
    summary = sweep({"tune.tradeoff": {"latency_ms": "minimize"}})
    front = [(each["value"], each["metrics"]["latency_ms"]) for each in summary["front"]]
    assert front == [(1, 11), (2, 9), (4, 5), (6, 3), (9, 1)]
    assert "The front" in Path(summary["report"]).read_text()
    stepwell.clean(yes=True)
    said = typed(
        *found(r"stepwell (register \S+ --trial=baseline)", typed("status", "--all"))[1].split()
    )
    assert "You chose the baseline, with loss 9." in said
    typed(*found(r"stepwell (promote \S+)", said)[1].split())
    assert [(each["version"], each["champion"]) for each in stepwell.models()] == [(1, 0), (2, 1)]

    chosen = stepwell.register(trial=number_of(summary, 2), quiet=True)
    assert (shipped(chosen), chosen["model"]["trial"]) == (2, number_of(summary, 2))
    assert [chosen[key] for key in ("best", "stages")] == [summary["best"], summary["stages"]]
    assert "loss 9 → 4" in Path(chosen["report"]).read_text()
    assert "registered that trial already" in typed("register", "--trial", number_of(summary, 2))
    assert shipped(stepwell.rerun(quiet=True)) == 5


def test_a_trial_without_a_model_is_refused_with_the_command_that_trains_it_again():
    number = number_of(sweep({}), 3)
    stepwell.clean(yes=True)
    message = refusal(stepwell.register, trial=number)
    assert "has lost its model to stepwell clean" in message
    typed(*found(r"stepwell (rerun .*)", message)[1].split())
    assert shipped(stepwell.status()) == 3
    assert "has no trial '7'" in refusal(stepwell.register, trial=7)


def test_a_trial_of_a_run_that_a_gate_has_stopped_is_scored_and_shipped():
    fails = f"[ {{size}} -le 1 -o -e {Path('mended').absolute()} ] && {COMMAND}"
    settings = GRID | {"tune.max_failed": 0, "evaluate.command": "echo loss=$(cat $MODEL_DIR/size)"}
    stopped = run_command(fails, settings, train=SCRIPT)
    assert stopped["status"] == "stopped"
    summary = stepwell.register(trial="baseline", quiet=True)
    assert (summary["status"], summary["test"], shipped(summary)) == ("succeeded", {"loss": 0}, 0)
    assert len(summary["trials"]) == len(stopped["trials"])
    assert "(crashed): More trials fail" in finding(summary, "unfinished-search")
    assert stepwell.clean(yes=True)["items"] == []
    Path("mended").touch()
    assert {t["state"] for t in stepwell.resume(quiet=True)["trials"]} == {"succeeded"}


def test_a_new_limit_replaces_a_champion_that_misses_it_and_can_be_taken_back():
    sweep({})
    limited = stepwell.resume(set={"tune.require.latency_ms": "< 8"}, quiet=True)["model"]
    assert limited["reason"] == "it meets latency_ms < 8, which own@1 misses"
    slow = stepwell.register(trial=number_of(stepwell.status(), 4), quiet=True)["model"]
    assert (slow["promoted"], slow["reason"]) == (False, "it misses tune.require: latency_ms < 8")
    first = stepwell.resume(set={"tune.require.latency_ms": None}, quiet=True)["model"]
    assert (first["promoted"], first["reason"]) == (False, "it was the champion, and own@2 is now")


def test_a_champion_for_which_the_limit_was_waived_gives_way_to_one_that_meets_it():
    waived = sweep({"tune.require.latency_ms": "< 1", "tune.ignore": ["infeasible"]})
    assert (waived["model"]["promoted"], shipped(waived)) == (True, 5)
    limited = stepwell.resume(set={"tune.require.latency_ms": "< 8"}, quiet=True)["model"]
    assert limited["reason"] == "it meets latency_ms < 8, which own@1 misses"


@pytest.mark.parametrize("change", [{"tune.require.latency_ms": "< 8"}, {"tune.confirm": 2}])
def test_a_change_that_could_make_a_cleaned_trial_win_is_refused_with_a_rerun(change):
    sweep({})
    stepwell.clean(yes=True)
    finished = stepwell.status()
    message = refusal(stepwell.resume, set=change)
    assert stepwell.status() == finished
    typed(*shlex.split(found(r"stepwell (rerun .*)", message)[1]))
    assert shipped(stepwell.status()) == (5 if "tune.confirm" in change else 2)


def test_more_trials_end_an_unfinished_choice():
    test = f"cat {Path('score').absolute()}"
    stepwell.run(command_spec(COMMAND, GRID | {"tune.trials": 2}, train=SCRIPT), quiet=True)
    stepwell.resume(set={"evaluate.command": test}, quiet=True)
    assert stepwell.register(trial=0, quiet=True)["status"] == "stopped"
    Path("score").write_text("loss=1")
    assert len(stepwell.resume(trials=4, quiet=True)["trials"]) == 4
    assert "has no trial '77'" in refusal(stepwell.resume, set={"register.trial": 77})


def test_a_new_run_cannot_choose_its_trial():
    project = command_spec(COMMAND, GRID | {"register.trial": 1}, train=SCRIPT)
    assert "stepwell register RUN --trial N" in refusal(stepwell.run, project)


def test_a_target_ends_the_search_and_a_resume_goes_on_only_without_it():
    space = {"tune.space.x": {"min": 0.0, "max": 1.0}, "train.params.x": 1.0, "tune.trials": 12}
    settings = space | {"tune.target": 0.6, "tune.parallel": 1, "tune.algorithm": "sobol"}
    summary = run_command("echo loss={x}", settings)
    *before, last = (trial["value"] for trial in summary["trials"])
    assert (summary["status"], last) == ("succeeded", summary["best"]["value"])
    assert last <= 0.6 < min(before, default=1)
    assert f"spares {11 - len(before)} trials" in finding(summary, "target-reached")
    assert stepwell.resume(quiet=True) == summary
    further = typed("resume", *found(r"add (--set \S+)", typed("resume", "--trials=13"))[1].split())
    assert (len(stepwell.status()["trials"]), "target-reached" in further) == (12, False)


def test_a_target_cancels_what_runs_and_counts_only_within_the_limits():
    command = f"[ {{size}} != 3 ] || sleep 60; {COMMAND}"
    settings = {"tune.target": 4, "tune.require": {"latency_ms": "< 8"}, "tune.ramp": []}
    summary = run_command(command, GRID | settings | {"tune.parallel": 5}, train=SCRIPT)
    assert (summary["status"], shipped(summary)) == ("succeeded", 2)
    assert last_run().trials.get(number_of(summary, 3)).state == "cancelled"
