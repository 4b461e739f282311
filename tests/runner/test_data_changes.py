"""A run stops when its raw data changes, and nothing that was trained on other data counts."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

import stepwell
from stepwell.data import raw_changes
from stepwell.errors import DataChangedError
from stepwell.storage import open_store
from stepwell.workflow.changed_data import stop_if_data_changed
from stepwell.workflow.resuming import reopen
from support import COMMAND, cli, command_spec, last_run, run_command, write


def prepared(source="data", **settings):
    write({f"project/data/{name}": "1" for name in ("a.txt", "sub/b.txt", "test/c.txt")})
    spec = command_spec("echo loss=1", {"data.source": source} | settings)
    stepwell.run(spec, until="preprocess", quiet=True)
    return last_run()


@pytest.mark.parametrize("are_many", [False, True])
@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ("echo -n 2 > sub/b.txt", "sub/b.txt was written to"),
        ("echo >> test/c.txt", "test/c.txt was written to"),
        ("sed -i s/1/2/ a.txt", "a.txt was written to"),
        ("rm -r sub", "sub/b.txt was removed"),
        ("mv ../data ../moved", "a.txt was removed"),
        ("mkdir new; touch new/d", "new/d was added"),
        ("touch .DS_Store sub/.b.txt.swp a.txt~; mkdir __pycache__; touch __pycache__/a", None),
        ("cp a.txt b; mv b a.txt; touch sub/b.txt", None),
    ],
)
def test_a_change_is_named(edit, change, are_many, monkeypatch):
    run = prepared()
    monkeypatch.setattr(raw_changes, "FEW_FILES", 1 if are_many else 9)
    subprocess.run(edit, shell=True, check=True, cwd="project/data")
    listing = raw_changes.read_listing(run)
    if change is None:
        raw_changes.require_unchanged(run, listing, seconds=600)
    else:
        with pytest.raises(DataChangedError, match=f"project/data/{change}"):
            raw_changes.require_unchanged(run, listing, seconds=600)


def test_a_trial_looks_at_very_many_files_only_for_a_while_and_a_resume_at_all(monkeypatch):
    run = prepared()
    monkeypatch.setattr(raw_changes, "FEW_FILES", 1)
    write({"project/data/a.txt": "22"})
    raw_changes.require_unchanged(run, raw_changes.read_listing(run), seconds=-1)
    resumed = reopen(run, run.spec, "local")
    assert [each.code for each in stop_if_data_changed(resumed, "train").findings] == [
        "data-changed"
    ]


def test_work_on_a_project_that_is_its_own_data_is_no_change(monkeypatch):
    monkeypatch.setenv("STEPWELL_STORE", str(Path("project/runs").resolve()))
    write({"project/a.csv": "1", "project/train.py": ""})
    stepwell.run(
        command_spec("cp a.csv $RESULT_DIR/model; echo loss=1", {"data.source": "."}), quiet=True
    )
    write({"project/train.py": "edited", "project/slurm-1.out": "", "project/.idea/x": ""})
    assert stepwell.resume(set={"evaluate.command": "echo loss=2"}, quiet=True)["test"]


def test_a_trials_workspace_in_the_data_is_no_change():
    write({"project/data/a": "loss=1", "project/data/tmp/b": ""})
    spec = command_spec("cat data/a; touch $TMPDIR/c", {"data.source": "data"})
    scratch = {"TMPDIR": str(Path("project/data/tmp").resolve())}
    subprocess.run([*COMMAND, "run", spec, "--until=train"], env=os.environ | scratch, check=True)
    assert last_run().trials.baseline().value == 1


def test_a_run_without_a_listing_is_held_to_its_fingerprint():
    run = prepared()
    run.store.path(f"{run.prefix}/listing.json.gz").unlink()
    assert len(raw_changes.read_listing(run).files) == 3
    os.utime("project/data/a.txt", (1, 1))
    with pytest.raises(DataChangedError, match="project/data has changed"):
        raw_changes.read_listing(run)


def test_no_trial_on_changed_data_is_ranked_not_even_after_a_resume():
    write({"project/data/n": "5"})
    original = Path("project/data/n").resolve()
    (alias := Path("alias").resolve()).hardlink_to(original)  # which no guard knows of
    command = f"""
        test ! -e $CHECKPOINT_DIR/state; touch $CHECKPOINT_DIR/state
        if [ $SUBID = 1 ] && mkdir {original.parents[2]}/once; then echo -n 0 > {alias}; fi
        echo loss=$(cat {original})
    """
    grid = {"metric": "loss", "algorithm": "grid", "parallel": 1, "space": {"x": [1, 2, 3]}}
    summary = run_command(command, {"data.source": "data", "tune": grid | {"max_failed": 0}})

    def values(summary):
        return [trial["value"] for trial in summary["trials"] if trial["state"] == "succeeded"]

    [stop] = (each for each in summary["findings"] if each["level"] == "stop")
    assert (stop["code"], values(summary)) == ("data-changed", [5])
    assert f"{original} was written to" in stop["message"]
    assert cli("resume").returncode != 0
    assert values(stepwell.status()) == [5]

    advised = shlex.split(stop["message"].rpartition("  stepwell ")[2].partition("\n")[0])
    assert cli(*advised, "--until=train").returncode == 0
    assert stepwell.status()["baseline"]["value"] == 0
    write({original: "5"})
    assert values(stepwell.resume(summary["run"], quiet=True)) == [5, 5, 5]


def test_an_object_that_is_replaced_in_a_bucket_stops_the_run(bucket):
    open_store(bucket).write("raw/n", b"loss=1")
    spec = command_spec("cat $DATA_DIR/n", {"data.source": f"{bucket}/raw"})
    stepwell.run(spec, until="preprocess", quiet=True)
    open_store(bucket).write("raw/n", b"loss=0")
    [stop] = stepwell.resume(quiet=True)["findings"]
    assert (stop["code"], "raw/n was written to" in stop["message"]) == ("data-changed", True)
