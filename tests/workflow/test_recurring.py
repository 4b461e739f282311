"""Runs on a schedule: nothing new, drift, and starting from the champion."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stepwell
from rig.tasks import Tasks
from stepwell.workflow.drift import _shift
from support import TINY, cli, command_spec, houses, save

SPACE = {"tune.space": {"x": [1, 2, 3]}, "tune.trials": 3, "tune.algorithm": "grid"}
TRAIN = "echo 1 >$RESULT_DIR/model/weights; echo loss={x}"


def nightly(settings=(), **files):
    project = command_spec(TRAIN, SPACE | {"data.source": "../raw.txt"} | dict(settings), **files)
    return stepwell.run(project, set={"recurring": True}, quiet=True)


def test_a_run_with_nothing_new_ends_at_once_and_any_change_ends_that():
    Path("raw.txt").write_text("one")
    first = nightly()
    told = cli("run", "project", "--recurring")
    assert told.returncode == 0
    assert f"unchanged since {first['run']}, so nothing was trained" in told.stdout
    third = nightly()
    assert (third["status"], third["unchanged_since"]) == ("succeeded", first["run"])
    assert (third["baseline"], third["model"], len(stepwell.models())) == (None, None, 1)
    assert [run["unchanged_since"] for run in stepwell.runs()] == [None, *[first["run"]] * 2]
    assert cli("runs").stdout.count("unchanged") == 2
    assert stepwell.resume(quiet=True)["model"]["version"] == 2

    Path("raw.txt").write_text("two")
    changes = [nightly(), nightly(helper="pass"), nightly({"seed": 1})]
    assert [each["unchanged_since"] for each in changes] == [None] * 3
    assert changes[0]["baseline"]["params"] == first["best"]["params"] == {"x": 1}
    assert "from-champion" in [each["code"] for each in changes[0]["findings"]]
    narrowed = nightly({"tune.space": {"x": [2, 3, 4]}})
    assert narrowed["baseline"]["params"] == {"x": 3}


def test_a_run_that_did_not_succeed_is_no_reason_to_skip():
    Path("raw.txt").write_text("one")
    assert [nightly({"train.command": "exit 1"})["status"] for _ in range(2)] == ["stopped"] * 2


def test_a_command_that_fetches_its_own_data_always_runs():
    assert [nightly({"data.source": ""})["unchanged_since"] for _ in range(2)] == [None, None]


def test_the_pipeline_skips_its_tasks_when_nothing_is_new():
    Path("raw.txt").write_text("one")
    settings = {"store": str(Path("store").resolve()), "data.source": "raw.txt"}
    settings |= {"tune.trials": 1}
    for job in ("first", "second"):
        assert (tasks := Tasks.of(settings, job, recurring=True)).all() == 0
    assert list(tasks.shown) == ["preprocess", "finish"]
    assert "so nothing was trained" in tasks.page("finish")


def test_drift_names_the_columns_that_moved_in_the_new_rows():
    def run(table):
        settings = TINY | {"recurring": True}
        return stepwell.run(save(table), target="price", trials=0, set=settings, quiet=True)

    old = houses(1000)
    assert run(old)["drift"] is None
    new = houses(300, seed=1).assign(age=lambda table: table.age + 40)
    new.loc[:150, "town"] = "Oslo"
    summary = run(pd.concat([old, new]))
    assert (summary["drift"]["version"], summary["drift"]["rows"]) == (1, 300)
    shifts = {each["column"]: each for each in summary["drift"]["shifts"]}
    assert set(shifts) == {"age", "town"}
    assert (shifts["town"]["before"], shifts["town"]["now"]) == ("0% 'Oslo'", "50% 'Oslo'")
    assert shifts["age"]["now"].startswith(f"median {new.age.median():g} ")
    assert "drift" in [each["code"] for each in summary["findings"]]


@pytest.mark.parametrize("rows", [5, 50, 5000])
def test_rows_from_the_same_distribution_seldom_drift(rows):
    random = np.random.default_rng(rows)
    draws = [random.standard_cauchy, lambda n: random.poisson(0.3, n) * 1.0, np.ones]
    alarms = [_shift("c", draw(2000), draw(rows)) for draw in draws for _ in range(50)]
    assert sum(map(bool, alarms)) <= 2


def test_one_odd_row_is_no_drift_but_twenty_are():
    before = np.random.default_rng(0).normal(size=2000)
    assert _shift("c", before, np.full(1, np.nan)) is None
    assert _shift("c", before, np.full(20, np.nan)).now == "all blank"


def test_a_version_knows_its_commit():
    project = command_spec(TRAIN, SPACE | {"tune.trials": 0}, helper="pass")
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    stepwell.run(project, quiet=True)
    Path(project, "helper.py").write_text("changed = True")
    stepwell.run(project, quiet=True)
    assert [each["lineage"]["commit"] for each in stepwell.models()] == [commit, f"{commit}-dirty"]
    assert commit in (stepwell.export("own@1") / "README.md").read_text()
