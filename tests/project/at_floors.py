"""Stepwell with the oldest libraries that it allows, as `make test-floors` installs them."""

import pkgutil
import sys
import tomllib
from importlib import import_module, metadata

import numpy as np
import onnxruntime
import requests
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

import stepwell
from loop_support import Project, assert_same_weights, resumed_and_uninterrupted
from stepwell.storage import open_store
from support import ROOT, cli_json, pictures

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEED_KSERVE = ("serving.app", "serving.tensors")  # which asks for far newer libraries
DEMO = ROOT / "examples/concrete"


def is_at_floor(version, allowed):
    """The floor 4.25 is met by 4.25.8, which another library may ask for, but not by 4.26."""
    [floor] = (Version(each.version).release for each in allowed if each.operator in (">=", "=="))
    return Version(version).release[: len(floor)] == floor


def test_what_is_installed_is_the_oldest_that_is_declared():
    assert is_at_floor(sys.version.split()[0], SpecifierSet(PROJECT["requires-python"]))
    extras = PROJECT["optional-dependencies"]
    needs = map(Requirement, [*PROJECT["dependencies"], *extras["onnx"], *extras["mlflow"]])
    installed = {need: metadata.version(need.name) for need in needs if ">" in str(need)}
    assert {str(n): v for n, v in installed.items() if not is_at_floor(v, n.specifier)} == {}


def test_every_module_imports():
    modules = [each.name for each in pkgutil.walk_packages(stepwell.__path__, "stepwell.")]
    assert len(modules) > 200
    for name in modules:
        if (
            not name.endswith(("__main__", ".templates", *NEED_KSERVE))
            and ".templates." not in name
        ):
            import_module(name)
    for imported_late in ("cmaes", "grpc", "mlflow"):
        import_module(imported_late)


def test_the_demo_trains_exports_and_shows_its_curves():
    summary = cli_json("run", DEMO, "--trials=3")
    assert [each for each in summary["findings"] if each["code"] == "not-exported"] == []
    assert summary["test"]["r2"] > 0.8
    model, table = stepwell.load("concrete"), DEMO / "concrete.csv"
    folder = stepwell.export("concrete")
    session = onnxruntime.InferenceSession(folder / "onnx/concrete/1/model.onnx")
    [values] = session.run(None, {"inputs": model.encode(table)})
    np.testing.assert_allclose(values[:, 0], model.predict(table), rtol=1e-4)
    assert session.get_inputs()[0].shape[0] == "rows"
    assert (folder / "model.pt2").is_file()
    with stepwell.board() as board:
        assert requests.get(board.url, timeout=60).ok


def test_a_cnn_resumes_from_its_checkpoint_and_is_exported():
    project = Project(code=None, source=pictures("pictures"), width=4, depth=2, batch_size=8)
    assert_same_weights(*resumed_and_uninterrupted(project))
    summary = stepwell.run("pictures", trials=0, set={"train.epochs": 1}, quiet=True)
    assert [each for each in summary["findings"] if each["code"] == "not-exported"] == []


def test_the_pipeline_is_uploaded_with_its_data(kfp_server, bucket):
    assert stepwell.upload(DEMO, store=bucket, set={"kubeflow.image": "app:1"})["new"]
    [copy] = open_store(bucket).entries("sources")
    assert open_store(bucket).read(copy.key) == (DEMO / "concrete.csv").read_bytes()


def test_googles_storage_is_written_and_read(gs):
    store = open_store(gs.bucket)
    store.write("greeting", b"hello")
    assert store.read("greeting") == b"hello"
