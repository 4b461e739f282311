"""Real runs of plain scripts: faulty sweeps are stopped, and sound ones are not."""

import json
from pathlib import Path

import pytest

import stepwell
from stepwell.storage import open_store
from stepwell.storage.runs import find_run
from support import from_benchmarks

faulty, simulation = map(from_benchmarks, ("faulty_sweeps", "false_stops"))

SCRIPT = """
import math, os, random, sys, time
x = float(sys.argv[1])
open(os.environ["RESULT_DIR"] + "/model/x", "w").write(str(x))
for epoch in range(1, 7):
    {}
"""


def sweep(line, trials=12, script=SCRIPT, **tune):
    Path("train.py").write_text(script.format(line))
    space = {"x": {"min": 0.0, "max": 1.0}}
    spec = {
        "train": {"command": "python train.py {x}"},
        "tune": {"metric": "loss", "trials": trials, "parallel": 2, "space": space} | tune,
    }
    Path("stepwell.yaml").write_text(json.dumps(spec))
    return stepwell.run(quiet=True)


def codes(summary):
    return {f["code"]: f["level"] for f in summary["findings"] if f["level"] != "note"}


@pytest.mark.parametrize(
    "case", [case for case in faulty.CASES if case.shown_by == "trials"], ids=lambda case: case.code
)
def test_each_fault_is_found_within_seven_trials_of_a_hundred(case):
    summary, _ = faulty.with_stepwell(case, 100)
    assert faulty.is_as_promised(case, summary), summary["findings"]


@pytest.mark.parametrize(
    ("line", "warnings"),
    [
        ("assert x < 2 / 3; print(f'loss={x + 1 / epoch}')", {"crashed"}),
        ("x < 2 / 3 and print(f'loss={x + 1 / epoch}')", {"metric-missing"}),
        ("print(f'loss={(x + 1 / epoch - 5) * 1e-15}')", set()),
        ("print(f'loss={0.25 + (6 - epoch) * (1 + x)}')", set()),
        (
            "print('loss: n/a, 3 warnings, Error: retrying ' * 500, file=sys.stderr);"
            "noise = random.Random(x + epoch).gauss(0, 0.02);"
            "print(f'[{time.time()}] loss={x + 1 / epoch + noise}')",
            set(),
        ),
    ],
    ids=["a third crashes", "a third is mute", "tiny and negative", "one score", "noisy"],
)
def test_a_sound_sweep_is_not_stopped(line, warnings):
    summary = sweep(line, algorithm="sobol", parallel=1)  # or a forecast may count later trials
    assert (summary["status"], len(summary["trials"])) == ("succeeded", 12)
    assert codes(summary) == dict.fromkeys(warnings, "warning")
    run = find_run(open_store(".stepwell"), "last")
    forecasts = [run.step(name).result.forecast for name in run.record.steps[1:6]]
    assert [each and each.trials for each in forecasts] == [12, 11, 9, 5, None]


@pytest.mark.parametrize(("ramp", "ignore"), [([1], []), ([1, 1, 1], ["over-budget"])])
def test_the_budget_ends_a_search_and_the_best_so_far_is_registered(ramp, ignore):
    line = "os.environ['SUBID'] in ('baseline', '0') or time.sleep(600); print('loss:', x / epoch)"
    summary = sweep(line, 3 + len(ignore), ramp=ramp, ignore=ignore, budget={"hours": 5 / 3600})
    assert (summary["status"], codes(summary)) == ("succeeded", {"over-budget": "warning"})
    assert {trial["state"] for trial in summary["trials"][1:]} == {"cancelled"}
    assert summary["model"]["version"] == 1


@pytest.mark.parametrize("algorithm", simulation.ALGORITHMS)
def test_simulated_sweeps_in_which_a_third_crashes_are_not_stopped(algorithm):
    landscapes = enumerate(simulation.LANDSCAPES.values())
    trials = 30 if algorithm == "auto" else 100  # which takes longest
    sweeps = [simulation.sweep(algorithm, each, trials, seed) for seed, each in landscapes]
    assert [each.is_stopped() for each in sweeps] == [False] * len(sweeps)
    assert {len(each.trials.search()) for each in sweeps} == {trials}


@pytest.mark.parametrize("algorithm", simulation.ALGORITHMS)
def test_a_simulated_sweep_that_always_crashes_is_stopped_however_many_may_run(algorithm):
    broken = simulation.Landscape(lambda x, y: True, (0, 0))
    sweeps = [simulation.sweep(algorithm, broken, 100, seed) for seed in range(8)]
    assert all(each.is_stopped() for each in sweeps)
    # The last three crash only after they have looked healthy, with several at once.
    assert [len(each.trials.search()) for each in sweeps] == [6] * 5 + [7] * 3


def test_crashes_that_end_first_do_not_draw_cmaes_into_their_region():
    wide = simulation.sweep("cmaes", simulation.LANDSCAPES["apart"], 200, seed=3)
    assert (wide.parallelism, wide.is_stopped()) == (32, False)
    assert sum(trial.state == "failed" for trial in wide.trials.search()) < 200 / 3


def test_a_script_that_sets_no_seed_and_ignores_its_parameter_is_stopped_until_it_is_mended():
    noise = "import random; print(f'loss={random.random()}')"
    summary = sweep(noise, trials=2, script="{}")
    assert (codes(summary)["params-ignored"], summary["trials"]) == ("stop", [])
    Path("train.py").write_text(SCRIPT.format("print(f'loss={x + 1 / epoch}')"))
    mended = stepwell.resume(quiet=True)
    assert (mended["status"], len(mended["trials"])) == ("succeeded", 2)
