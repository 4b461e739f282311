"""What the terminal, the summary, the report and the card say of a gain over the baseline."""

import html
import re
import shlex
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np
import pytest

import stepwell
from support import TINY, houses, run_command, save
from support.advice import finding, found, typed

# Noise that depends on the point and the seed, beside an effect of x.
TRAIN = """
import os, random, sys
effect, x, y, seed = map(float, sys.argv[1:])
open(os.environ["RESULT_DIR"] + "/model/x", "w").write(str(x))
print(f"loss={10 + effect * x + random.Random(str(sys.argv)).gauss(0, 1)}")
"""
SCORE = """
import os, random, sys
x = float(open(os.environ["MODEL_DIR"] + "/x").read())
rng = random.Random(x)
losses = [10 + float(sys.argv[1]) * x + rng.gauss(0, 1) for _ in range(50)]
print(f"loss={sum(losses) / 50}")
with open(os.environ["RESULT_DIR"] + "/predictions.csv", "w") as file:
    print("loss", *losses, sep="\\n", file=file)
"""
SPACE = {"tune.space": {"x": [0, 1, 2, 3, 4, 5], "y": [0, 1, 2]}, "tune.algorithm": "grid"}
FEW = {"tune.space": {"x": [0, 1], "y": [0]}}


def sweep(effect, settings=()):
    fixed = SPACE | {"train.params": {"x": 6, "y": 0}} | dict(settings)
    command = f"python -S train.py {effect} {{x}} {{y}} {{seed}}"
    return run_command(command, fixed, train=TRAIN, score=SCORE)


def everywhere(summary):
    """The terminal, the report and the card."""
    card = stepwell.export("own@1", f"export-{len(list(Path().glob('export-*')))}") / "README.md"
    texts = (
        typed("status", "--all"),
        html.unescape(Path(summary["report"]).read_text()),
        card.read_text(),
    )
    return [" ".join(text.replace("\\", "").split()) for text in texts]


def test_pure_noise_gains_nothing_and_has_no_importances():
    summary = sweep(0)
    assert "no better than chance" in finding(summary, "within-noise")
    assert summary["gain"] is None
    for text in everywhere(summary):
        assert not re.search(r"% better|a gain of|id=\"importance\"", text)
        assert "against the baseline's" in text
        assert "tune.confirm=3" in text
    typed(*shlex.split(summary["confirm_command"])[1:])
    ending = typed("status", "--all")
    assert "by its mean over 3 new seeds" in ending
    assert not re.search("a gain of|tune.confirm=3", ending)


def test_a_real_effect_has_importances_and_new_seeds_confirm_its_gain():
    summary = sweep(3, {"tune.confirm": 3})
    assert "within-noise" not in [each["code"] for each in summary["findings"]]
    assert 'id="importance"' in Path(summary["report"]).read_text()
    gain = summary["gain"]
    assert 0 < gain["interval"][0] < 18 < gain["interval"][1]
    assert (gain["evidence"], gain["gain"]) == ("confirmation", gain["baseline"] - gain["value"])
    assert all("With new seeds it has mean loss" in text for text in everywhere(summary))


@pytest.mark.parametrize(
    ("effect", "words"), [(3, "a gain of"), (0, "no clear difference"), (-1, "a loss of")]
)
def test_the_test_split_overrules_what_validation_showed(effect, words):
    summary = sweep(3, FEW | {"evaluate.command": f"python -S score.py {effect}"})
    gain, x = summary["gain"], summary["best"]["params"]["x"]
    assert gain["interval"][0] < effect * (6 - x) < gain["interval"][1]
    assert (gain["evidence"], gain["baseline"]) == (
        "test",
        summary["test_baseline"]["test"]["loss"],
    )
    for text in everywhere(summary):
        assert re.search(rf"On the test split it has loss \S+, against .{{15,25}}: {words}", text)


def test_two_test_scores_without_rows_are_given_and_no_gain_is_claimed():
    summary = sweep(3, FEW | {"evaluate.command": "echo loss=$(cat $MODEL_DIR/x)"})
    assert summary["gain"] is None
    for text in everywhere(summary):
        assert "On the test split it has loss 0, against the baseline's 6." in text
        assert "tune.confirm=3" in text


def test_new_seeds_do_not_hide_what_the_test_split_shows():
    script = "echo loss=$(( 60 - $(cut -c1 $MODEL_DIR/x) ))"
    summary = sweep(3, FEW | {"evaluate.command": script, "tune.confirm": 2})
    for text in everywhere(summary):
        assert re.search(
            r"With new seeds .*test split it has loss 60, against the baseline's 54", text
        )


def test_the_command_that_confirms_works_after_register_and_after_clean():
    run = sweep(3, FEW)["run"]
    assert stepwell.register(run, quiet=True)["confirm_command"].startswith("stepwell resume")
    typed("clean", "--yes")
    typed(*shlex.split(stepwell.status()["confirm_command"])[1:])
    assert stepwell.status()["gain"]["evidence"] == "confirmation"


def test_the_card_says_how_its_trial_was_chosen():
    summary = sweep(3, FEW)
    stepwell.register(quiet=True)
    stepwell.register(trial=1 - summary["best"]["trial"], quiet=True)
    winner, other = ((stepwell.export(f"own@{n}") / "README.md").read_text() for n in (1, 2))
    assert ("which flatters that score" in winner, "chosen by hand" in other) == (True, True)


def test_a_requirement_does_not_pick_a_lucky_seed():
    settings = {"tune.space": {"x": [0], "seed": [1, 2, 3]}, "register.require": {"loss": "< 2"}}
    summary = run_command("echo {x} > $RESULT_DIR/model/x; echo loss={seed}", settings)
    assert (summary["best"]["value"], summary["model"]["promoted"]) == (2, False)


def test_a_baseline_that_cannot_be_scored_stops_nothing():
    script = "grep -q 6 $MODEL_DIR/x && exit 1; echo loss=1"
    summary = sweep(3, FEW | {"evaluate.command": script})
    assert (summary["test_baseline"], summary["model"]["promoted"]) == (None, True)
    assert "could not score the baseline" in finding(summary, "baseline-unscored")


@pytest.mark.parametrize("name", ["seed", "trainer.random_state"])
def test_a_sweep_of_seeds_gives_their_spread_and_ships_the_median(name):
    settings = {"tune.space": {name: [1, 2, 3, 4, 5]}, "tune.algorithm": "grid"}
    summary = run_command(f"python -S train.py 0 0 0 {{{name}}}", settings, train=TRAIN)
    values = [trial["value"] for trial in summary["trials"]]
    assert summary["repeats"] == {"count": 5, "mean": fmean(values), "std": stdev(values)}
    assert (summary["best"]["value"], summary["gain"]) == (median(values), None)
    assert summary["model"]["trial"] == summary["best"]["trial"]
    terminal, report, card = everywhere(summary)
    assert f"the mean loss is {fmean(values):.4g} ± {stdev(values):.2g}" in terminal
    assert ("Gain over" in report, "the median reported loss" in card) == (False, True)


def test_a_noisy_script_does_not_replace_its_own_champion():
    for seed in range(6):
        settings = {"seed": seed, "tune.trials": 0, "evaluate.command": "echo loss=1.$((9-{seed}))"}
        summary = sweep(0, settings)
        assert summary["model"]["promoted"] == (seed == 0)
    typed(*shlex.split(found(r"stepwell (promote \S+)", finding(summary, "compared-by-value"))[1]))
    assert [each["version"] for each in stepwell.models() if each["champion"]] == [6]


@pytest.mark.filterwarnings("ignore:.*differs from the run")
def test_new_seeds_for_both_runs_are_evidence_for_a_promotion():
    def run(x):
        return sweep(3, {"tune.space": {"x": [x], "y": [0]}})

    first, second = run(5), run(0)
    assert not second["model"]["promoted"]
    key = found(r"set (\S+) for the runs of both", finding(second, "compared-by-value"))[1]
    _, second = (stepwell.resume(s["run"], set={key: 3}, quiet=True) for s in (first, second))
    assert second["model"]["promoted"]
    assert "with new seeds, its parameters beat those of own@1" in second["model"]["reason"]


@pytest.mark.parametrize(("split", "unit"), [("group", "group"), ("time", "period")])
def test_a_networks_gain_is_measured_over_the_groups_or_periods_of_its_split(split, unit):
    table = houses(400).assign(site=np.arange(400) // 8)
    settings = TINY | {f"data.split.{split}": "site", "train.params.lr": 1e-5}
    settings |= {"tune.space": {"lr": [0.03]}}
    summary = stepwell.run(save(table), target="price", set=settings, quiet=True)
    by_row = summary["test_baseline"]["by_row"]
    assert (by_row["unit"], by_row["units"]) == (
        unit,
        by_row["rows"] // 8 if unit == "group" else 6,
    )
    lead = summary["test_baseline"]["test"]["rmse"] - summary["test"]["rmse"]
    assert summary["gain"]["gain"] == pytest.approx(lead)
