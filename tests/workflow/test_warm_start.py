"""What `rerun` and a recurring run learn from the runs before them."""

import json
from pathlib import Path

import pytest

import stepwell
from stepwell.tuning.history import earlier_history
from support import command_spec, last_run, run_command, write
from support.advice import finding, found, refusal

SCRIPT = """
import os, sys
x, y = map(float, sys.argv[1:])
assert x < 0.9
open(os.environ["RESULT_DIR"] + "/model/m", "w").write("m")
print(f"loss={(x - 0.2) ** 2 + (y - 3) ** 2} size={x}")
"""
COMMAND = "python -S train.py {x} {y}"
SEARCH = {"tune.space.x": {"min": 0.0, "max": 0.8}, "train.params": {"x": 0.8, "y": 1}}
SEARCH |= {"tune.trials": 4, "tune.parallel": 1}


def sweep(settings=()):
    return run_command(COMMAND, SEARCH | dict(settings), train=SCRIPT)


def xs(summary):
    return [trial["params"]["x"] for trial in summary["trials"]]


def history_after(settings):
    stepwell.rerun(set=settings, until="train", quiet=True)
    return earlier_history(last_run())


@pytest.mark.parametrize("algorithm", ["auto", "tpe", "random", "sobol"])
def test_a_rerun_begins_with_the_winner_and_then_tries_new_points(algorithm):
    first = sweep({"tune.algorithm": algorithm})
    second, sibling = (stepwell.rerun(first["run"], quiet=True) for _ in range(2))
    assert xs(second)[0] == xs(sibling)[0] == first["best"]["params"]["x"]
    assert len({*xs(first), *xs(second)[1:], *xs(sibling)[1:]}) == 10
    cure = found(r"has 5 earlier results\..*--set (\S+)", finding(second, "warm-start"))[1]
    assert xs(stepwell.rerun(first["run"], set=[cure], quiet=True)) == xs(first)
    assert xs(stepwell.rerun(quiet=True))[1:] != xs(first)[1:]


@pytest.mark.parametrize(
    ("change", "results", "guides"),
    [
        ({"tune.space.x.max": 0.85, "seed": 3}, 5, 0),
        ({"tune.space.y": [1, 2]}, 5, 0),
        ({"train.params.y": 2}, 0, 5),
        ({"tune.space": {"y": [1, 2]}}, 1, 4),
        ({"train.epochs": 3}, 0, 5),
        ({"tune.metric": "size", "tune.goal": "minimize"}, 0, 5),
        ("code", 0, 5),
        ("data", 0, 5),
    ],
)
def test_earlier_trials_are_results_only_where_they_would_turn_out_the_same(
    change, results, guides
):
    write({"rows.txt": "1"})
    sweep({"data.source": "../rows.txt"})
    if isinstance(change, str):
        write({"project/train.py": SCRIPT + "# edited"} if change == "code" else {"rows.txt": "22"})
    history = history_after(None if isinstance(change, str) else change)
    assert (len(history.results), sum(map(len, history.guides))) == (results, guides)
    for trial in [*history.results, *(each for run in history.guides for each in run)]:
        assert trial.record.params.keys() == last_run().spec.space.keys()
        assert trial.value == trial.metrics[last_run().objective.metric]


@pytest.mark.parametrize(
    ("space", "point"),
    [
        ({"x": {"min": 0.5, "max": 0.7}}, {"x": 0.5}),
        ({"x": {"min": 0.0, "max": 0.7, "step": 0.35}}, {"x": 0.35}),
        ({"x": [0.6, 0.1, 0.7], "y": {"min": 0.0, "max": 9.0}}, {"x": 0.1, "y": 1.0}),
    ],
)
def test_the_winner_is_taken_to_the_nearest_point_of_another_space(space, point):
    sweep({"tune.space.x": [0.2, 0.6], "tune.trials": 2})
    assert history_after({"tune.space": space}).winner == point


def test_a_failure_is_remembered_unless_the_resources_have_changed():
    first = sweep({"tune.space.x": [0.1, 0.2, 0.95], "tune.trials": 3})
    assert [trial.cause for trial in history_after(None).results].count("crashed") == 1
    stepwell.rerun(first["run"], set={"train.resources.memory": "2Gi"}, until="train", quiet=True)
    assert {trial.cause for trial in earlier_history(last_run()).results} == {None}


def test_each_recurring_run_starts_from_the_champion_and_is_guided_by_all_before():
    points = []
    for day in range(3):
        write({"rows.txt": "1" * (day + 1)})
        points += xs(summary := sweep({"recurring": True, "data.source": "../rows.txt"}))
    assert len({*points[:3], *points[4:7], *points[8:11]}) == 9
    assert max(points[4:6] + points[8:10]) < 0.5
    assert summary["baseline"]["params"]["x"] in points[:8]
    assert [len(run) for run in earlier_history(last_run()).guides] == [5, 5]


def test_a_spec_may_name_the_run_to_learn_from():
    first = sweep({"tune.warm_start": "last"})
    assert first["run"] in finding(sweep({"tune.warm_start": "last"}), "warm-start")
    project = command_spec(COMMAND, SEARCH | {"tune.warm_start": "gone"})
    cure = found(r"no run 'gone'.*--set (\S+)", refusal(stepwell.run, project, quiet=True))[1]
    assert stepwell.resume(set=[cure], quiet=True)["status"] == "succeeded"


def test_a_mended_goal_starts_from_the_training_that_would_have_won():
    sweep({"tune.space.x": [0.2, 0.5], "tune.trials": 2, "tune.goal": "maximize"})
    assert history_after({"tune.goal": "minimize"}).winner == {"x": 0.2}


def test_a_rerun_that_ranks_by_the_best_value_starts_from_the_training_that_had_it():
    command = "echo loss={x}; echo loss=$(( 9 - {x} ))"
    run_command(command, {"tune.space.x": [1, 4], "train.params.x": 3})
    history = history_after({"tune.value": "best"})
    assert (history.winner, sorted(each.value for each in history.guides[0])) == (
        {"x": 1},
        [1, 3, 4],
    )


@pytest.mark.parametrize(("method", "results"), [("predicted", 2), ("none", 1)])
def test_a_pruned_trial_is_a_result_only_if_it_would_be_pruned_again(method, results):
    command = "for n in 9 8 7 6 5 4 3 2; do echo loss={x}$n; [ {x}$n != 94 ] || sleep 600; done"
    settings = {"tune.space.x": [9], "train.params.x": 1, "tune.early_stopping": "predicted"}
    assert run_command(command, settings)["trials"][0]["state"] == "pruned"
    assert len(history_after({"tune.early_stopping": method}).results) == results


def test_a_rerun_of_a_recurring_run_trains_the_parameters_that_it_is_given():
    sweep({"recurring": True})
    summary = stepwell.rerun(set={"train.params.x": 0.77}, trials=0, quiet=True)
    assert summary["baseline"]["params"]["x"] == 0.77


def test_nothing_is_learnt_from_results_that_a_gate_has_found_false():
    command = "for n in 3 2 1; do echo loss=$(( {x} > 2 ? 0 : n ))e-{x}; done"
    search = {"tune.space.x": [2, 3], "train.params.x": 1}
    assert run_command(command, search)["status"] == "stopped"
    history = history_after({"tune.space.x": [0, 2]})
    assert (history.winner, history.results, history.guides) == (None, [], [])


def test_a_run_of_a_newer_release_is_passed_over():
    record = Path(".stepwell/runs", sweep()["run"], "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    assert sweep({"tune.warm_start": "last"})["status"] == "succeeded"
