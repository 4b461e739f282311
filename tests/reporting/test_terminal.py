"""What `runs`, `models` and `status` print."""

import io
import json
import math
import re
from pathlib import Path

import pytest
from rich.console import Console

import stepwell
from stepwell.reporting.status import StatusScreen
from stepwell.reporting.views import lines_of, runs_view
from stepwell.storage import index
from stepwell.storage.records.base import now, stop, warning
from stepwell.storage.records.jobs import BatchJob
from stepwell.storage.records.step import StageResult, StepRecord
from stepwell.storage.records.trial import Attempt, TrialRecord
from stepwell.storage.trials import Trials
from support import ROOT, command_spec, houses, last_run, run_command, save
from support.advice import found, typed

SAVING = "echo 1 > $RESULT_DIR/model/weights; echo loss={x}"
LONG = "Something is amiss, and this says at some length what to do about it. " * 3


def test_a_command_without_a_test_score_is_listed_with_its_value():
    run_command(SAVING, {"tune.space.x": [2, 3], "train.params.x": 3})
    for verb in ("runs", "models"):
        [row] = getattr(stepwell, verb)()
        assert (row["objective"], row["value"]) == ({"metric": "loss", "goal": "minimize"}, 2)
        assert re.search(r"  loss 2  ", typed(verb))
    stepwell.register(trial="baseline", quiet=True)
    assert [row["value"] for row in (*stepwell.runs(), *stepwell.models())] == [3, 2, 3]


def test_a_narrow_terminal_does_without_the_time():
    run_command("echo loss=1")
    wide, narrow = (lines_of(Console(width=n), runs_view(stepwell.runs(), n)) for n in (80, 60))
    assert ("started" in wide[0], "started" in narrow[0], len(narrow)) == (True, False, 2)


def test_an_unfinished_run_has_its_best_so_far_also_with_an_index_that_lacks_it(monkeypatch):
    monkeypatch.setattr(index, "_MIN_RUNS", 1)
    for until in ("preprocess", "train"):
        stepwell.run(command_spec("echo loss=7"), until=until, quiet=True)
    assert [row["value"] for row in stepwell.runs()] == [None, 7]
    stored = json.loads((file := Path(".stepwell/index/runs.json")).read_text())
    for each in stored["runs"].values():
        del each["row"]["value"]
    file.write_text(json.dumps(stored))
    assert [row["value"] for row in stepwell.runs()] == [None, 7]


def test_what_the_first_release_stored_is_listed_with_its_values():
    store = ROOT / "tests/stores/format-5/local/store"
    best = {
        row["run"]: stepwell.status(row["run"], store=store) for row in stepwell.runs(store=store)
    }
    for row in stepwell.runs(store=store):
        assert row["value"] == (best[row["run"]]["best"] or {}).get("value")
    for row in stepwell.models(store=store):
        assert row["value"] == best[row["lineage"]["run"]]["best"]["value"]


@pytest.fixture
def crowded(monkeypatch):
    """A run at its last stage, with 1,000 trials of 30 parameters, and 12 long warnings."""
    space = {f"parameter_{n}": {"min": 0.0, "max": 1.0} for n in range(30)}
    spec = command_spec("echo loss=5000", {"tune.space": space, "tune.trials": 1000})
    stepwell.run(spec, until="train", quiet=True)
    run = last_run()
    steps = [*run.record.steps, *(f"tune-{n}" for n in range(1, 5)), "evaluate", "register"]
    run.store.write(f"{run.prefix}/run.json", run.record.replace(steps=steps, driver=None).encode())
    for stage in (1, 2, 3):
        findings = [warning(f"odd-{stage}-{n}", LONG) for n in range(4)]
        result = StageResult(stage=stage, trials=1, findings=findings)
        run.save_step(StepRecord(step=f"tune-{stage}", state="succeeded", result=result))

    def made_up(number):
        ending = {"state": "succeeded", "value": abs(number - 500) + 0.5, "ended": now()}
        if number % 3 == 0:
            ending = {"state": "failed", "cause": "diverged" if number % 2 else "out-of-memory"}
        params = dict.fromkeys(space, 0.123)
        record = TrialRecord(kind="search", number=number, stage=min(number + 1, 4), params=params)
        return record, Attempt(number=1, **({} if number == 998 else ending))

    trials = run.trials.from_copies({number: made_up(number) for number in range(1000)})
    monkeypatch.setattr(Trials, "search", lambda _: trials)
    return last_run()


def screen(run, height=23, width=80):
    lines = StatusScreen(run, Console(width=width, file=io.StringIO())).within(height)
    assert sum(math.ceil(len(line) / width) or 1 for line in lines) <= height
    return "\n".join(lines)


def trials_in(shown):
    return re.findall(
        r"^ *(\d+|base) .* (?:succeeded|running|cancelled|diverged|out-of-memory) ", shown, re.M
    )


def test_a_thousand_trials_and_many_warnings_and_jobs_fit_one_screen(crowded, monkeypatch):
    shown = screen(crowded)
    tally = "1,000 trials: 665 succeeded, 1 running, 334 failed (167 out-of-memory, 167 diverged)"
    assert tally in " ".join(shown.split())
    assert trials_in(shown)[0] == "500"
    assert {"998", "999"} <= {*trials_in(shown)}
    assert shown.count("warning: ") + int(found(r"and (\d+) more warnings", shown)[1]) == 13
    assert len(trials_in(screen(crowded, 60, 200))) > 5

    jobs = [BatchJob(step="tune-4", id=f"7_{n}", state="completed", log="") for n in range(300)]
    jobs.append(BatchJob(step="evaluate", id="8", state="pending", reason="PartitionDown", log=""))
    monkeypatch.setattr("stepwell.reporting.status.jobs_of", lambda _: jobs)
    shown = screen(crowded)
    assert "301 jobs: 300 completed, 1 pending" in shown
    assert "pending: PartitionDown" in shown


def test_a_stop_is_told_before_warnings_and_the_rest_is_a_command_away(crowded):
    result = StageResult(stage=4, trials=997, findings=[stop("diverged", f"{LONG}Lower lr.")])
    crowded.save_step(StepRecord(step="tune-4", state="stopped", result=result))
    shown = screen(crowded)
    assert f"stop: {LONG}Lower lr." in " ".join(shown.split())
    assert "stepwell re" in shown.splitlines()[-1]
    piped = typed("status")
    assert len(piped.splitlines()) < 24
    everything = typed(*found(r"To see all: \S*stepwell ([^\n]*)", piped)[1].split())
    assert (len(trials_in(everything)), everything.count("warning: ")) == (1001, 13)


def test_a_small_run_is_shown_whole():
    run_command("echo loss=1")
    assert typed("status") == typed("status", "--all")


def test_a_run_that_has_not_read_its_data_is_shown_on_any_screen():
    with pytest.raises(stepwell.InputError):
        stepwell.run(save(houses(4)), target="price", quiet=True)
    assert "too few" in typed("status")
    assert "preprocess failed" in screen(last_run(), height=10, width=200)


def test_a_long_ending_keeps_what_was_registered_and_the_last_command():
    settings = {"tune.space.x": [1, 2, 3], "tune.tradeoff": {"size": "maximize"}}
    run_command(f"{SAVING}; echo size={{x}}", settings | {"train.params.x": 4})
    *_, best, registered, lead, command = screen(last_run(), height=16, width=200).splitlines()
    assert ("is best" in best, registered.startswith("own@1 is registered")) == (True, True)
    assert (lead.startswith("To register another"), "--trial=" in command) == (True, True)
