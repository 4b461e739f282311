"""One whole run from the command line, and what the other commands say about it."""

import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from safetensors.numpy import load_file

import stepwell
from rig import warm
from stepwell.engines.local.executor import LocalExecutor
from stepwell.reporting.outcome import result_lines
from stepwell.storage import open_store
from stepwell.storage.runs import find_run
from stepwell.text import number
from stepwell.workflow.callback import Callback
from stepwell.workflow.steps import run_steps
from support import COMMAND, ROOT, TINY, as_flags, cli, cli_json, houses, save

STEPS = ["preprocess", "train", "tune-1", "tune-2", "tune-3", "tune-4", "evaluate", "register"]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a project's folder")
    table, store = save(houses(), folder / "my houses.csv"), folder / "the store"
    flags = ["--target", "price", "--trials", 10, "--store", store, *as_flags(TINY)]
    result = cli("run", table, *flags, "--json", cwd=folder)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(
        table=table, store=store, summary=json.loads(result.stdout), log=result.stderr
    )


def test_a_table_is_measured_against_default_boosting(done):
    ours, boosting = done.summary["test"]["rmse"], done.summary["boosting"]
    said = " ".join(result_lines(find_run(open_store(done.store), "last"), done.summary))
    assert boosting["rows"] == done.summary["data"]["rows"]["train"]
    assert boosting["test"]["r2"] > 0.9
    assert f"on the same split: a loss of {number(ours - boosting['test']['rmse'], 3)} (95%" in said


def test_the_summary_describes_the_run(done):
    summary = done.summary
    assert summary["status"] == "succeeded"
    assert summary["run"] in Path(summary["report"]).read_text()
    assert summary["stages"] == [{"trials": n, "verdict": "pass"} for n in (1, 2, 4, 3)]
    assert [trial["stage"] for trial in summary["trials"]] == [1, 2, 2, 3, 3, 3, 3, 4, 4, 4]
    assert [trial["id"] for trial in summary["trials"]] == list(range(10))
    assert (summary["data"]["task"], summary["data"]["classes"]) == ("regression", None)
    assert sum(summary["data"]["rows"].values()) == 300
    assert summary["data"]["columns"] == {
        "house_id": "ignored",
        "area": "numeric",
        "age": "numeric",
        "town": "categorical",
        "sold": "datetime",
    }
    best = min([summary["baseline"], *summary["trials"]], key=lambda trial: trial["value"])
    assert summary["best"] == {
        "trial": best["id"],
        "params": best["params"],
        "value": best["value"],
    }
    assert set(summary["test"]) == {"rmse", "mae", "r2"}
    model = summary["model"]
    assert (model["name"], model["version"], model["promoted"]) == ("my-houses", 1, True)


@pytest.mark.parametrize("split", ["validation", "test"])
def test_predicting_from_raw_rows_gives_the_reported_score(done, split):
    import h5py

    [shard] = done.store.glob(f"datasets/*/*/{split}/*.h5")
    with h5py.File(shard) as file:
        rows = houses().iloc[file["row"][:]]
    errors = stepwell.load("my-houses", store=done.store).predict(rows) - rows.price
    reported = done.summary["test"]["rmse"] if split == "test" else done.summary["best"]["value"]
    assert (errors**2).mean() ** 0.5 == pytest.approx(reported, rel=1e-5)


def test_a_pipe_gets_plain_lines_and_no_data(done):
    assert "\x1b" not in done.log
    assert [
        name for line in done.log.splitlines() if (name := line.split(":")[0]) in STEPS
    ] == STEPS
    assert done.log.count("gate: pass") == 5
    logs = done.log + "".join(path.read_text() for path in done.store.rglob("log.txt"))
    assert "epoch 2" in logs
    assert "H0-0" not in logs
    assert "Zürich" not in logs


def test_status_runs_and_models_agree_in_the_shell_and_in_python(done):
    where = ["--store", done.store]
    assert cli_json("status", "last", *where) == done.summary == stepwell.status(store=done.store)
    assert cli_json("runs", *where) == stepwell.runs(store=done.store)
    assert cli_json("models", *where) == stepwell.models(store=done.store)
    assert f"{done.summary['run']}  " in cli("runs", *where).stdout
    assert "my-houses@1  champion" in cli("models", *where).stdout


def test_a_version_holds_its_files_and_lineage(done):
    [version] = stepwell.models(store=done.store)
    lineage, best = version["lineage"], done.summary["best"]
    assert (lineage["run"], lineage["trial"]) == (done.summary["run"], best["trial"])
    assert lineage["dataset"] == done.summary["data"]["dataset"]
    assert best["params"].items() <= version["params"].items()
    assert (version["test"], version["uri"]) == (done.summary["test"], done.summary["model"]["uri"])
    seen = load_file(Path(version["uri"], "seen.safetensors"))
    assert len(seen["train"]) == done.summary["data"]["rows"]["train"]


@pytest.mark.slow
def test_the_command_that_the_ending_suggests_works(done):
    ending = cli("status", "--store", done.store).stdout
    assert "On the test split it has rmse" in ending
    subprocess.run(shlex.split(ending.splitlines()[-1]), check=True)
    assert list(pd.read_csv("predictions.csv").columns) == ["house_id", "prediction"]


def test_running_every_step_again_changes_nothing(done):
    def contents():
        return {path: path.read_bytes() for path in done.store.rglob("*") if path.is_file()}

    before, run = contents(), find_run(open_store(done.store), "last")
    with closing(LocalExecutor(run)) as executor:
        for step in STEPS:
            run_steps(run, [step], executor, Callback())
    assert contents() == before


def test_until_ends_early_and_a_later_run_reuses_the_shards():
    first = cli_json("run", save(houses()), "--target", "price", "--until", "preprocess")
    assert first["status"] == "succeeded"
    assert [first[key] for key in ("baseline", "best", "test", "model")] == [None] * 4
    assert first["stages"] == first["trials"] == []
    settings = TINY | {"seed": 3}
    second = stepwell.run("table.csv", target="price", until="tune-2", set=settings, quiet=True)
    assert second["data"]["reused"]
    assert (len(second["trials"]), second["test"], stepwell.models()) == (3, None, [])


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once_beside_a_file_that_shadows_a_module():
    Path("project").mkdir()
    Path("random.py").write_text("raise SystemExit('shadowed')")
    Path("project/job.py").write_text(
        "import stepwell\n"
        f"summary = stepwell.run({str(save(houses()))!r}, target='price', trials=0, set={TINY})\n"
        "print(summary['best']['trial'], summary['model']['version'])\n"
    )
    result = subprocess.run([sys.executable, "project/job.py"], capture_output=True, text=True)
    assert result.stdout == "None 1\n", result.stderr


def test_the_demo_on_a_terminal_shows_a_live_table():
    terminal, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40", "NO_COLOR": "1"}
    command = [*COMMAND, "run", ROOT / "examples/concrete", "--trials=2", *as_flags(TINY)]
    with warm.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        with os.fdopen(terminal, "rb", buffering=0) as output:
            try:
                while data := output.read(65536):
                    screen += data
            except OSError:  # how Linux says that the other end has closed
                pass
    assert process.returncode == 0
    for part in (b"\x1b[2K", b"of 2 trials", b"dropout", b"gate: pass", b"predict concrete@1"):
        assert part in screen
