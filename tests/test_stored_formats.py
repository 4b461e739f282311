"""A store in each released format must open whole. Never rewrite one: add the next beside it."""

import json

import numpy as np
import pytest

import stepwell
from stepwell.evaluation import evaluate
from stepwell.records.run import Run
from stepwell.storage import open_store
from support import ROOT, cli

pytestmark = pytest.mark.parametrize(
    "release", sorted(ROOT.glob("tests/stores/format-*")), ids=lambda path: path.name
)


def expected(release):
    return json.loads((release / "expected.json").read_text())


def holds(found, wanted):
    """Later releases may add keys."""
    if isinstance(wanted, dict):
        return all(holds(found[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(holds, found, wanted))
    return found == wanted


def test_its_models_predict_what_they_did(release):
    houses, photos = (stepwell.load(name, store=release / "store") for name in ("houses", "photos"))
    found = houses.predict(release / "rows.csv"), photos.predict_proba(release / "picture.png")
    np.testing.assert_allclose(found[0], expected(release)["houses"], rtol=1e-4)
    np.testing.assert_allclose(found[1], expected(release)["photos"], atol=1e-4)


def test_its_runs_read_as_they_did(release):
    store, runs = release / "store", expected(release)["runs"]
    assert [run["run"] for run in stepwell.runs(store=store)] == list(runs)
    for run, summary in runs.items():
        assert holds(stepwell.status(run, store=store), summary)
        assert "is registered" in cli("status", run, "--store", store).stdout


def test_its_shards_give_the_scores_that_they_did(release):
    for run, summary in expected(release)["runs"].items():
        scores = evaluate(Run.find(open_store(release / "store"), run)).test
        assert scores == pytest.approx(summary["test"], rel=1e-3)
