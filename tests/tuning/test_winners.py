"""A trial does not win unnoticed for the wrong reason."""

from pathlib import Path

import pytest
from sweeps import levels, training

import stepwell
from support import run_command

GRID = {"tune.space.x": [1, 2, 3], "tune.algorithm": "grid", "train.outputs": ["model"]}
GRID |= {"tune.metric": "val_loss", "train.params.x": 1, "tune.ramp": [3]}


def sweep(third, settings=()):
    """Trainings report 0.9x down to 0.3x, but for the third."""
    usual = "$(for e in 9 8 7 6 5 4 3; do echo 0.$e{x}; done)"
    values = f'$([ {{x}} = 3 ] && echo "{third}" || echo "{usual}")'
    command = f"echo weights > model; for v in {values}; do echo val_loss=$v; done"
    summary = run_command(command, GRID | dict(settings))
    return summary, {finding["code"]: finding for finding in summary["findings"]}


@pytest.mark.parametrize(
    ("third", "seen"),
    [("0 0 0 0 0 0 0", "exactly 0 from its first report"), ("0.1", "ended after 1 report")],
)
def test_a_trial_that_did_not_train_stops_the_run_until_that_is_overruled(third, seen):
    summary, findings = sweep(third)
    assert (summary["status"], summary["model"]) == ("stopped", None)
    assert seen in findings["suspect-result"]["message"]
    assert stepwell.resume(ignore="suspect-result", quiet=True)["model"]["version"] == 1


def test_a_loss_that_falls_to_zero_is_a_result_with_a_warning():
    summary, findings = sweep("0.9 0.5 0.4 0.3 0.2 0.1 0")
    assert (summary["best"]["value"], findings["suspect-result"]["level"]) == (0, "warning")


@pytest.mark.parametrize(
    ("metric", "values", "level"),
    [("error", "0 0", "warning"), ("error", "0", "warning"), ("perplexity", "1 1", "stop")],
)
def test_a_perfect_score_stops_the_run_only_where_no_training_gives_it(metric, values, level):
    count = len(values.split())
    usual = [[5.5, 4.5][:count], [6.5, 3.5][:count]]
    sweep = [training(each, metric=metric) for each in (*usual, [*map(int, values.split())])]
    assert levels(sweep, {"tune.metric": metric})["suspect-result"] == level


def test_a_training_may_be_short_because_a_parameter_says_so():
    command = "for e in $(seq {x}); do echo val_loss=0.{x}$e; done"
    summary = run_command(command, GRID | {"tune.space.x": [1, 7], "train.params.x": 7})
    assert "suspect-result" not in str(summary["findings"])


def test_a_script_that_keeps_its_best_checkpoint_is_ranked_by_it_once_the_spec_says_so():
    summary, findings = sweep("0.9 0.5 0.1 0.5 0.6 0.7 0.8")
    assert summary["best"]["value"] == 0.31
    assert "reached 0.1 before it ended at 0.8" in findings["last-not-best"]["message"]
    assert stepwell.rerun(set={"tune.value": "best"}, quiet=True)["best"]["value"] == 0.1


@pytest.mark.parametrize(
    ("values", "kept", "said"),
    [
        ("3 1 2", None, "its best step, their loss is about 1."),
        ("3 1 2", "best", "its last step, their loss is about 2."),
        ("3 2 1", None, None),
    ],
)
def test_a_card_says_which_weights_its_values_describe(values, kept, said):
    command = f"echo weights > model; for v in {values}; do echo loss=$v; done"
    run_command(command, {"train.outputs": ["model"], "tune.value": kept})
    card = Path(stepwell.export("own", "out"), "README.md").read_text().replace("\\", "")
    assert said in card if said else "If the script saved" not in card


def test_no_other_series_stands_in_for_the_baselines():
    command = "echo loss=0.0{x}; if [ {x} != 3 ]; then echo val_loss=0.{x}; fi"
    summary = run_command(command, GRID | {"tune.metric": "loss"})
    outcomes = {t["params"]["x"]: t["value"] or t["cause"] for t in summary["trials"]}
    assert outcomes == {1: 0.1, 2: 0.2, 3: "metric-missing"}


def test_the_baseline_shows_where_its_value_came_from(capsys):
    summary = run_command("echo 'Validation loss: 0.8'; echo 'Training loss: 0.1'")
    line = 'the line "Validation loss: 0.8"'
    assert (summary["baseline"]["value"], summary["baseline"]["origins"]["loss"]) == (0.8, line)
    stepwell.rerun()
    assert f"loss 0.8 is 'Validation loss', from {line}" in capsys.readouterr().err
