"""What a release has stored must open whole. Never rewrite a store: add the next beside it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.data.shards import Shards
from stepwell.engines.slurm.attempts import job_attempts
from stepwell.registry.evaluation import evaluate
from stepwell.storage import open_store
from stepwell.storage.jobs import jobs_of
from stepwell.storage.records.dataset import PartRecord, part_key
from stepwell.storage.records.model import Publication
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run
from support import ROOT, TINY, cli, houses, save

LOCAL, SLURM = (ROOT / "tests/stores/format-5" / name for name in ("local", "slurm"))
FORMAT_6 = ROOT / "tests/stores/format-6"
DATASET_3 = ROOT / "tests/stores/dataset-3"


def expected(release=LOCAL):
    return json.loads((release / "expected.json").read_text())


def run_named(name):
    return [run for run in expected()["runs"] if run.startswith(f"{name}-")][-1]


def holds(found, wanted):
    """Later releases may add keys."""
    if isinstance(wanted, dict):
        return all(holds(found[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(holds, found, wanted))
    return found == wanted


@pytest.fixture
def store():
    return shutil.copytree(LOCAL / "store", "store")


def test_a_table_model_predicts_what_it_did():
    found = stepwell.load("homes", store=LOCAL / "store").predict(LOCAL / "rows.csv")
    np.testing.assert_allclose(found, expected()["homes"], rtol=1e-4)


@pytest.mark.parametrize("name", ["photos", "tuned"])
def test_an_image_model_predicts_what_it_did(name):
    found = stepwell.load(name, store=LOCAL / "store").predict_proba(LOCAL / "picture.png")
    np.testing.assert_allclose(found, expected()[name], atol=1e-4)


@pytest.mark.parametrize("release", [LOCAL, SLURM, FORMAT_6], ids=lambda path: path.name)
def test_runs_read_as_they_did(release):
    store, runs = release / "store", expected(release)["runs"]
    assert [run["run"] for run in stepwell.runs(store=store)] == list(runs)
    for run, summary in runs.items():
        assert holds(stepwell.status(run, store=store), summary)
        shown = cli("status", run, "--store", store).stdout
        assert ("is registered" in shown) == (summary["status"] == "succeeded")
        assert run in stepwell.report(run, output="report.html", store=store).read_text()


@pytest.mark.parametrize("name", ["homes", "photos", "tuned"])
def test_shards_give_the_scores_that_they_did(store, name):
    scores = evaluate(find_run(open_store(store), run_named(name)), None).evaluation.test
    assert scores == pytest.approx(expected()["runs"][run_named(name)]["test"], rel=1e-3)


@pytest.mark.parametrize("name", ["homes", "photos", "count"])
def test_a_finished_run_takes_more_trials(store, name):
    before = expected()["runs"][run_named(name)]
    count, settings = len(before["trials"]), {"register.export": []}
    after = stepwell.resume(before["run"], trials=count + 1, set=settings, store=store, quiet=True)
    assert holds(
        [after["baseline"], *after["trials"][:-1]], [before["baseline"], *before["trials"]]
    )
    assert (after["status"], after["trials"][count]["state"]) == ("succeeded", "succeeded")


@pytest.mark.parametrize(
    ("name", "trial"), [("loop", "baseline"), ("shots", "baseline"), ("paused", 1)]
)
def test_an_interrupted_run_goes_on_from_its_checkpoint(store, name, trial):
    summary = stepwell.resume(run := run_named(name), store=store, quiet=True)
    values = [each["value"] for each in (summary["baseline"], *summary["trials"])]
    assert summary["status"] == "succeeded"
    assert values == pytest.approx(expected()["resumed"][run], rel=0.05, abs=1e-4)
    _, _, log = stepwell.logs(run, trial=trial, store=store).partition("from checkpoint")
    assert int(re.findall(r"^(?:epoch|step) (\d+)", log, re.M)[0]) > 1


def test_a_run_of_format_6_goes_on_after_its_resume():
    store, runs = shutil.copytree(FORMAT_6 / "store", "store"), expected(FORMAT_6)["runs"]
    summary = stepwell.resume(*runs, store=store, quiet=True)
    assert summary["status"] == "succeeded"
    assert [trial["value"] for trial in summary["trials"]] == expected(FORMAT_6)["resumed"]


def test_shards_with_codes_and_their_parts_hold_what_they_did():
    run, wanted = find_run(open_store(DATASET_3 / "store"), "last"), expected(DATASET_3)
    test = Shards(run.store, run.manifest.splits["test"])
    x, names = test.inputs(np.arange(len(test))), np.array(run.manifest.input_names)
    assert x[:, 0].tolist() == wanted["areas"]
    assert [names[1:][flags == 1].tolist() for flags in x[:, 1:]] == wanted["flags"]
    parts = [PartRecord.read(run.store, part_key(each)) for each in run.manifest.parts]
    assert [piece.rows for part in parts for piece in part.pieces] == [120, 120]


def test_a_commands_model_keeps_its_files_and_its_scorings():
    store = LOCAL / "store"
    assert (stepwell.export("count@1", store=store) / "model/x").read_text() == "3\n"
    assert "evaluate.command (test-v1): succeeded" in stepwell.logs(run_named("count"), store=store)


def test_a_pin_a_history_a_registry_and_a_graph_hold():
    import onnxruntime

    store = LOCAL / "store"
    assert holds(stepwell.promotions("homes", store=store), expected()["promotions"])
    listed = Publication.read(open_store(store), "models/homes/published/kubeflow.json")
    assert listed.registry == "kubeflow"
    graph = stepwell.export("homes", store=store) / "onnx/homes/1/model.onnx"
    inputs = stepwell.load("homes", store=store).encode(LOCAL / "rows.csv")
    [values] = onnxruntime.InferenceSession(graph).run(None, {"inputs": inputs})
    np.testing.assert_allclose(values.ravel(), expected()["homes"], rtol=1e-4)


def test_a_champion_can_be_challenged(store):
    shutil.rmtree(Path(store, "models/homes/published"))
    settings, table = TINY | {"name": "homes", "recurring": True}, save(houses(300, seed=5))
    summary = stepwell.run(table, target="price", trials=0, set=settings, store=store, quiet=True)
    assert summary["comparison"]["by_row"]["rows"] == summary["data"]["rows"]["test"]


def test_a_run_on_slurm_keeps_its_jobs_and_what_they_used():
    resumed = find_run(open_store(SLURM / "store"), "last")
    first = Run(resumed.store, resumed.first_record)
    first.last_resume = None
    assert [job.requeues for job in jobs_of(first)] == [0, 0, 1]
    states = [[task.state for task in each.tasks()] for each in job_attempts(first, "tune-1")]
    assert states == [["signalled"], ["dismissed"]]
    assert resumed.trials.get(0).attempt_before().requeued
