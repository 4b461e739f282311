"""A store in each released format must open whole. Never rewrite one: add the next beside it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.evaluation import evaluate
from stepwell.records.batch import Batch
from stepwell.records.publication import Publication
from stepwell.records.run import Run
from stepwell.spec import TabularParams
from stepwell.storage import open_store
from support import ROOT, TINY, cli, houses, save

RELEASES = sorted(ROOT.glob("tests/stores/format-*"))
FIRST, SECOND, THIRD, FOURTH, FIFTH = RELEASES


def expected(release):
    return json.loads((release / "expected.json").read_text())


def holds(found, wanted):
    """Later releases may add keys."""
    if isinstance(wanted, dict):
        return all(holds(found[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(holds, found, wanted))
    return found == wanted


@pytest.mark.parametrize(
    ("release", "name"), [(FIRST, "houses"), (THIRD, "homes"), (FOURTH, "homes")]
)
def test_its_models_of_tables_predict_what_they_did(release, name):
    found = stepwell.load(name, store=release / "store").predict(release / "rows.csv")
    np.testing.assert_allclose(found, expected(release)[name], rtol=1e-4)


@pytest.mark.parametrize(
    ("release", "name"), [(FIRST, "photos"), (THIRD, "photos"), (THIRD, "tuned")]
)
def test_its_models_of_pictures_predict_what_they_did(release, name):
    found = stepwell.load(name, store=release / "store").predict_proba(release / "picture.png")
    np.testing.assert_allclose(found, expected(release)[name], atol=1e-4)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_its_runs_read_as_they_did(release):
    store, runs = release / "store", expected(release)["runs"]
    assert [run["run"] for run in stepwell.runs(store=store)] == list(runs)
    for run, summary in runs.items():
        assert holds(stepwell.status(run, store=store), summary)
        shown = cli("status", run, "--store", store).stdout
        trained = summary["status"] == "succeeded" and not summary.get("unchanged_since")
        assert ("is registered" in shown) == trained
        assert run in stepwell.report(run, output="report.html", store=store).read_text()


@pytest.mark.parametrize("release", [FIRST, THIRD], ids=lambda path: path.name)
def test_its_shards_give_the_scores_that_they_did(release):
    store = open_store(shutil.copytree(release / "store", "store"))
    for run, summary in expected(release)["runs"].items():
        scores = evaluate(Run.find(store, run), None).evaluation.test
        assert {name: scores[name] for name in summary["test"]} == pytest.approx(
            summary["test"], rel=1e-3
        )


def test_its_runs_keep_the_defaults_that_they_began_with():
    [name] = (each for each in expected(FIRST)["runs"] if "houses" in each)
    run = Run.find(open_store(FIRST / "store"), name)
    assert run.loop_params({"lr": 0.1}) == run.trial(None).record.params | {"lr": 0.1}
    assert run.loop_params({})["depth"] == 2 != TabularParams().depth


def test_a_run_of_the_first_format_takes_more_trials():
    store = shutil.copytree(FIRST / "store", "store")
    [run] = (each for each in expected(FIRST)["runs"] if "photos" in each)
    before = stepwell.status(run, store=store)
    summary = stepwell.resume(run, trials=1, store=store, quiet=True)
    assert summary["baseline"] == before["baseline"]
    assert (summary["status"], summary["trials"][0]["state"]) == ("succeeded", "succeeded")


def test_its_pin_its_history_its_registry_and_its_graph_hold():
    import onnxruntime

    store, rows = FOURTH / "store", FOURTH / "rows.csv"
    assert holds(stepwell.promotions("homes", store=store), expected(FOURTH)["promotions"])
    listed = Publication.read(open_store(store), "models/homes/published/kubeflow.json")
    assert listed.registry == "kubeflow"
    graph = stepwell.export("homes", store=store) / "onnx/homes/1/model.onnx"
    inputs = stepwell.load("homes", store=store).encode(rows)
    [values] = onnxruntime.InferenceSession(graph).run(None, {"inputs": inputs})
    np.testing.assert_allclose(values.ravel(), expected(FOURTH)["homes"], rtol=1e-4)


@pytest.mark.parametrize("release", [THIRD, FOURTH], ids=lambda path: path.name)
def test_its_champion_can_be_challenged(release):
    store = shutil.copytree(release / "store", "store")
    homes = houses(300, seed=5).assign(rent=lambda table: table.price / 300)
    target = ["price", "rent"] if release == THIRD else "price"
    settings = TINY | {"name": "homes", "recurring": True}
    summary = stepwell.run(
        save(homes), target=target, trials=0, set=settings, store=store, quiet=True
    )
    assert summary["comparison"]["by_row"]["rows"] == summary["data"]["rows"]["test"]


def test_its_checkpoints_are_taken_up_and_a_commands_model_keeps_its_files():
    store = shutil.copytree(SECOND / "store", "store")
    _, paused, loop = expected(SECOND)["runs"]
    assert stepwell.resume(paused, store=store, quiet=True)["baseline"]["value"] == 5 + 12 // 4
    uninterrupted = 166_316.96
    value = stepwell.resume(loop, store=store, quiet=True)["baseline"]["value"]
    assert value == pytest.approx(uninterrupted, rel=1e-4)
    for run in (paused, loop):
        _, _, log = stepwell.logs(run, trial="baseline", store=store).partition("from checkpoint")
        assert re.findall(r"^(?:epoch|step) (\d)", log, re.M)[0] in "23"
    assert Path(stepwell.models(store=store)[0]["uri"], "x").read_text() == "1\n"


def test_its_run_on_slurm_keeps_its_jobs_and_what_they_used():
    resumed = Run.find(open_store(FIFTH / "store"), "last")
    first = Batch(resumed.store, f"runs/{resumed.id}/slurm/0")
    assert [job.requeues for job in first.jobs()] == [0, 0, 1]
    states = [[task.state for task in stint.tasks()] for stint in first.stints("tune-1")]
    assert states == [["signalled"], ["dismissed"]]
    assert resumed.trial(0).attempt_before().requeued
