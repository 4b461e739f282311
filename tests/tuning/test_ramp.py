"""When the small stages open, and when the baseline runs beside them."""

import random
from dataclasses import replace
from pathlib import Path

import pytest
from sweeps import at, evidence, training

import stepwell
from stepwell.storage.records.step import Precedent
from stepwell.storage.records.trial import Point
from stepwell.tuning.stages import is_complete, next_stage
from support import command_spec, last_run, write

USUAL = Precedent(run="r", seconds=3600, reports=20)
SILENT = training(None)


def reporting(value=1.0):
    return training(None, curve=[Point(step=1, metrics={"loss": value})])


def next_of(trials, stage=1, usual=USUAL, hours=0.5, settings=None):
    known = evidence([1.0, *trials], settings, stage, usual_training=usual, moment=at(hours))
    return next_stage(known, last=3)


@pytest.mark.parametrize(
    ("trials", "opens"),
    [
        ([], 1),
        ([SILENT], None),
        ([reporting(None)], None),
        ([reporting()], 2),
        ([reporting(), SILENT], 2),
        ([reporting(), reporting(), SILENT], None),
        ([reporting(), reporting(), "crashed"], 3),
        ([reporting(), "crashed", "crashed"], 2),
        ([reporting()] * 7, None),
        ([0.5, 0.6, 0.7, 0.8, 0.9, 0.4, reporting()], None),
    ],
)
def test_a_small_stage_opens_once_those_before_it_have_reported(trials, opens):
    assert next_of(trials) == opens


def test_a_script_that_reports_only_at_its_end_has_to_survive_a_tenth_of_its_time():
    rare = USUAL.replace(reports=1)
    assert [next_of([SILENT], usual=rare, hours=hours) for hours in (0.09, 0.11)] == [None, 2]


def test_a_stage_is_complete_while_later_ones_run():
    known = evidence([1.0, 0.5, reporting(), reporting()], stage=1)
    assert (is_complete(known), is_complete(replace(known, stage=2))) == (True, False)


@pytest.mark.parametrize("seed", range(30))
def test_trials_that_look_healthy_and_then_fail_cost_no_more_than_the_ramp(seed):
    """In any order of reports and crashes. Once six have failed, the gate ends the sweep."""
    rng, states, stages = random.Random(seed), [], []
    while states.count("crashed") < 6:
        known = evidence([1.0, *states], stage=1, usual_training=USUAL)
        staged = zip(known.trials, stages, strict=True)
        trials = [replace(t, record=t.record.replace(stage=stage)) for t, stage in staged]
        if stage := next_stage(known.with_trials(trials), last=3):
            states.append(SILENT)
            stages.append(stage)
            continue
        place = rng.choice([place for place, each in enumerate(states) if each != "crashed"])
        states[place] = rng.choice([reporting(), reporting(), "crashed"])
    assert len(states) <= 7
    assert stages == sorted(stages)


# Each reports, and then waits until so many trainings have begun. So it ends only if they overlap.
TOGETHER = """
touch "$BOARD/$SUBID"; for n in 5 4 3 2 1; do echo "loss=$n{x}"; done
[ "$SUBID" = baseline ] && wanted=$(cat "$BOARD/../for-baseline") || wanted=8
for n in $(seq 400); do [ "$(ls "$BOARD" | wc -l)" -ge $wanted ] && break; sleep 0.05; done
[ "$(ls "$BOARD" | wc -l)" -ge $wanted ] && [ ! -e "$BOARD/../break-$SUBID" ]
"""
SEARCH = {"tune.space.x": {"min": 10, "max": 999}, "tune.trials": 8, "tune.parallel": 8}


def together(baseline_waits_for, **options):
    for each in Path("board").glob("*"):
        each.unlink()
    write({"board/.keep": "", "for-baseline": str(baseline_waits_for)})
    settings = SEARCH | {"train.env.BOARD": str(Path("board").absolute())}
    return stepwell.run(command_spec(TOGETHER, settings), quiet=True, **options)


def began_after_the_baseline():
    baseline, *trials = last_run().trials.trainings()
    return [trial.attempt.started > baseline.attempt.ended for trial in trials]


def test_seven_trials_overlap_and_on_a_repeat_the_baseline_runs_beside_them():
    first = together(baseline_waits_for=1)
    assert [each["trials"] for each in first["stages"]] == [1, 2, 4, 1]
    assert {trial["state"] for trial in first["trials"]} == {"succeeded"}
    assert began_after_the_baseline() == [True] * 8
    *ramp, last = last_run().trials.search()
    assert last.record.created > max(trial.attempt.ended for trial in ramp)

    second = together(baseline_waits_for=8)
    assert (second["status"], second["stages"]) == ("succeeded", first["stages"])
    assert second["baseline"]["state"] == "succeeded"

    Path("break-baseline").touch()
    broken = together(baseline_waits_for=2)
    assert (broken["status"], broken["baseline"]["cause"]) == ("stopped", "crashed")
    assert 1 <= len(broken["trials"]) <= 7
    assert all(trial.finished for trial in last_run().trials.search())

    again = together(baseline_waits_for=1)  # the newest baseline is no precedent
    assert (again["status"], again["trials"]) == ("stopped", [])


@pytest.mark.parametrize(
    ("change", "is_beside"),
    [
        ({"seed": 1, "tune.space.x.max": 50, "train.params.y": 2}, True),
        ({"train.resources.memory": "1Gi"}, False),
        ({"train.command": "echo loss={x} {y}; true"}, False),
        ({"tune.space.y": [1, 2]}, False),
        ({"tune.value": "best"}, False),
        ("code", False),
    ],
)
def test_a_precedent_has_the_same_code_and_resources_and_no_new_parameter(change, is_beside):
    project = command_spec("echo loss={x} {y}", SEARCH | {"train.params.y": 1}, model="")
    stepwell.run(project, until="train", quiet=True)
    if change == "code":
        write({"project/model.py": "changed = True"})
    stepwell.run(project, set=None if change == "code" else change, until="preprocess", quiet=True)
    assert last_run().has_precedent == is_beside


# The baseline waits until so many trainings have begun. A trial crashes, once it is told to.
CRASHING_LATE = """
echo loss=1{x}; touch $BOARD/$SUBID
until [ $(ls $BOARD | wc -l) -ge $(cat $BOARD/.wanted) ]; do sleep 0.1; done
[ $SUBID = baseline ] || { until [ -e $BOARD/.crash ]; do sleep 0.1; done; exit 1; }
"""


def test_after_a_target_has_cut_the_ramp_short_a_broken_sweep_still_costs_seven_trials():
    settings = {"train.env.BOARD": str(Path("board").absolute()), "train.timeout": "2m"}
    settings |= {"tune.trials": 16, "tune.parallel": 16}
    project = command_spec(CRASHING_LATE, SEARCH | settings)
    write({"board/.wanted": "1"})
    stepwell.run(project, until="train", quiet=True)
    write({"board/.wanted": "8"})
    cut_short = stepwell.run(project, set={"tune.target": 9999}, quiet=True)
    assert [trial["state"] for trial in cut_short["trials"]] == ["cancelled"] * 7

    Path("board/.crash").touch()
    resumed = stepwell.resume(set={"tune.target": None}, quiet=True)
    assert (resumed["status"], len(resumed["trials"])) == ("stopped", 7)


# Trial 0 ends once three have begun, and the baseline once two have been cancelled.
BESIDE_THE_BASELINE = """
echo "loss=2{x}"
case $SUBID in
  baseline) until [ -e $BOARD/go -o -e $BOARD/end-1 -a -e $BOARD/end-2 ]; do sleep 0.1; done ;;
  0) until [ -e $BOARD/1 -a -e $BOARD/2 ]; do sleep 0.1; done; echo loss=1 ;;
  *) trap 'touch $BOARD/end-$SUBID; exit 1' TERM; touch $BOARD/$SUBID
     until [ -e $BOARD/go ]; do sleep 0.1; done ;;
esac
"""


def test_a_target_cancels_the_trials_beside_a_baseline_that_goes_on():
    write({"board/go": ""})
    settings = {"train.env.BOARD": str(Path("board").absolute()), "train.timeout": "2m"}
    project = command_spec(BESIDE_THE_BASELINE, SEARCH | settings | {"tune.trials": 3})
    stepwell.run(project, until="train", quiet=True)
    Path("board/go").unlink()
    summary = stepwell.run(project, set={"tune.target": 1}, quiet=True)
    assert (summary["status"], summary["baseline"]["state"]) == ("succeeded", "succeeded")
    assert [each["state"] for each in summary["trials"]] == ["succeeded", *["cancelled"] * 2]

    Path("board/go").touch()
    resumed = stepwell.resume(set={"tune.target": None}, quiet=True)
    assert [each["state"] for each in resumed["trials"]] == ["succeeded"] * 3
