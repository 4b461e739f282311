"""Publishing: to a real MLflow, and to a stand-in that is held to the Model Registry's API."""

import base64
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import requests
import yaml
from PIL import Image

import stepwell
from rig.model_registry import model_registry
from rig.servers import answers, until
from rig.venvs import environment_without_stepwell
from stepwell import DataWarning, InputError, StepwellError
from stepwell.registry.publishing import pyfunc
from stepwell.registry.publishing.mlflow_registry import MlflowRegistry
from stepwell.registry.versions import resolve
from stepwell.storage import open_store
from stepwell.storage.records.model import ModelRecord
from support import (
    ROOT,
    TINY,
    cli,
    command_spec,
    free_port,
    houses,
    need,
    run_command,
    save,
    upstream,
    write,
)

TRAIN = "echo weights > $RESULT_DIR/model/weights; echo loss={loss}"


def train(loss, **addresses):
    params = {"loss": loss, "<b>=f(x)": [1, 2]}
    register = {"publish": addresses, "promote": "not-worse"}  # so that the values decide
    return run_command(TRAIN, {"train.params": params, "register": register})


def codes(summary):
    return [each["code"] for each in summary["findings"] if "published" in each["code"]]


def champion_in(registry):
    return registry.models[0]["customProperties"]["champion"]["string_value"]


@pytest.fixture
def mlflow(tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [need("mlflow"), "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += ["--backend-store-uri=sqlite:///mlflow.db", f"--artifacts-destination={tmp_path}/a"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, env=os.environ | quiet, start_new_session=True) as server:
        try:
            until(lambda: server.poll() is not None or answers(f"{url}/health"))
            yield url
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_a_real_mlflow_shows_each_version_once_and_the_champions_alias(mlflow):
    def get(path, **query):
        return requests.get(f"{mlflow}/api/2.0/mlflow/{path}", query, timeout=30).json()

    def alias():
        return get("registered-models/alias", name="own", alias="champion")["model_version"]

    assert [codes(train(loss, mlflow=mlflow)) for loss in (2, 1, 3)] == [["published"]] * 3
    assert cli("publish", "own@2").stdout == f"own@2 is listed in MLflow at {mlflow}.\n"
    assert len(get("model-versions/search")["model_versions"]) == 3
    assert alias()["version"] == "2"
    run = alias()["run_id"]
    [metric] = get("runs/get", run_id=run)["run"]["data"]["metrics"]
    assert (metric["key"], metric["value"]) == ("validation_loss", 1)
    assert [f["path"] for f in get("artifacts/list", run_id=run)["files"]] == ["README.md", "model"]
    stepwell.promote("own", rollback=True)
    assert alias()["version"] == "1"


@pytest.mark.parametrize("api", ["v1alpha3", "v1"])
def test_the_model_registry_gets_each_version_once_though_answers_are_lost(api, monkeypatch):
    monkeypatch.setenv("MODEL_REGISTRY_TOKEN", "secret")
    with model_registry(api) as registry:
        lost = {"registered_models", "model_versions", "artifacts"}

        def lose_each_once(method, path):
            if method == "POST" and (last := path.rpartition("/")[2]) in lost:
                return lost.remove(last) or 503
            return None

        registry.fails = lose_each_once
        assert [codes(train(loss, kubeflow=registry.url)) for loss in (1, 2)] == [["published"]] * 2
        stepwell.publish("own@1")
        assert (lost, champion_in(registry), registry.tokens) == (set(), "1", {"Bearer secret"})
        assert [each["name"] for each in registry.versions] == ["1", "2"]
        assert [each["uri"] for each in registry.artifacts] == [m["uri"] for m in stepwell.models()]
        registry.models[0]["customProperties"]["owner"] = theirs = {"string_value": "lab"}
        stepwell.promote("own@2")
        assert (champion_in(registry), registry.models[0]["customProperties"]["owner"]) == (
            "2",
            theirs,
        )


def test_every_request_agrees_with_the_registrys_own_description():
    openapi = yaml.load(
        upstream("model-registry/openapi-v0.3.4.yaml").read_text(), yaml.CSafeLoader
    )

    def resolved(node):
        for part in node["$ref"].split("/")[1:] if "$ref" in node else []:
            node = (openapi if part == "components" else node)[part]
        return node

    def check(body, schema):
        """jsonschema knows no discriminator, and lets unknown fields pass."""
        if choice := resolved(schema).get("discriminator"):
            schema = {"$ref": choice["mapping"][body[choice["propertyName"]]]}
        whole = schema | {"components": openapi["components"], "unevaluatedProperties": False}
        jsonschema.Draft202012Validator(whole).validate(body)

    with model_registry() as registry:
        train(1, kubeflow=registry.url)
    assert {method for method, *_ in registry.requests} == {"GET", "POST", "PATCH"}
    for method, path, query, body in registry.requests:
        [item] = (
            item
            for template, item in openapi["paths"].items()
            if re.fullmatch(re.sub(r"\{\w+\}", r"\\d+", template), registry.root + path)
        )
        operation = item[method.lower()]
        parameters = [*item.get("parameters", []), *operation.get("parameters", [])]
        assert set(query) <= {resolved(each)["name"] for each in parameters}
        if body:
            check(body, operation["requestBody"]["content"]["application/json"]["schema"])


def test_a_registry_that_is_down_loses_no_model(monkeypatch):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "1")
    nobody = f"http://127.0.0.1:{free_port()}"
    summary = train(1, kubeflow=nobody, mlflow=nobody)
    assert (summary["status"], summary["model"]["promoted"]) == ("succeeded", True)
    messages = [each["message"] for each in summary["findings"] if each["code"] == "not-published"]
    assert ["does not answer" in each for each in messages] == [True, True]
    with model_registry() as registry:
        stepwell.publish("own", kubeflow=registry.url)
        assert champion_in(registry) == "1"


def test_a_namesake_from_another_store_and_a_refusal_are_explained():
    with model_registry() as registry:
        train(1, kubeflow=registry.url)
        stepwell.run(command_spec(TRAIN, {"train.params.loss": 1}), store="other", quiet=True)
        with pytest.raises(StepwellError, match="another model's own@1"):
            stepwell.publish("own", kubeflow=registry.url, store="other")
        registry.fails = lambda method, path: 403
        with pytest.raises(StepwellError, match="Set MODEL_REGISTRY_TOKEN"):
            stepwell.publish("own")
    with pytest.raises(InputError, match="--mlflow"):
        stepwell.publish("own", mlflow="file:///somewhere")


def test_a_missing_extra_is_refused_before_training(monkeypatch):
    monkeypatch.setattr("stepwell.registry.publishing.find_spec", lambda name: None)
    with pytest.raises(InputError, match="mlflow extra"):
        train(1, mlflow="http://127.0.0.1:1")
    assert not stepwell.runs()


RELEASED = ROOT / "tests/stores/format-5/local"
LOAD = """
import pickle, sys, mlflow.pyfunc
results = []
for uri, given in pickle.load(open("asked", "rb")):
    results.append(mlflow.pyfunc.load_model(uri).predict(given))
pickle.dump(results, open("answered", "wb"))
print(sys.modules["stepwell"].__file__)
"""


def test_what_mlflow_loads_predicts_the_same_even_without_stepwell(mlflow, monkeypatch):
    store = shutil.copytree(RELEASED / "store", "store")
    with monkeypatch.context() as patch:  # as the last release published
        patch.setattr(MlflowRegistry, "_make_loadable", lambda *_: None)
        stepwell.publish("homes", mlflow=mlflow, store=store)
    write({"uv.lock": "private", "pyproject.toml": "private"})
    for name in ("homes", "photos", "tuned"):
        stepwell.publish(name, mlflow=mlflow, store=store)
    settings = TINY | {"register.publish.mlflow": mlflow, "store": store}
    np.savez("matrix.npz", x=(x := np.random.default_rng(0).normal(size=(99, 3))), y=x[:, 0] > 0)
    stepwell.run("matrix.npz", trials=0, set=settings, quiet=True)
    stepwell.run(save(houses()), target="price", trials=0, set=settings, quiet=True)

    picture, rows = RELEASED / "picture.png", pd.read_csv(RELEASED / "rows.csv")
    content, plain = picture.read_bytes(), houses(3).set_axis([7, 3, 5])
    odd = plain.assign(area=[1, 2, 3], town=np.nan, sold=pd.to_datetime(plain.sold))
    cases = [
        ("homes", rows, rows),
        ("table", odd, odd),
        ("table", plain.iloc[0].to_dict(), plain.iloc[0].to_dict()),
        ("matrix", x, x),
        ("photos", pd.DataFrame({"image": [content, Image.open(picture)]}), [picture] * 2),
        ("tuned", {"image": [base64.b64encode(content).decode()] * 2}, [picture] * 2),
    ]
    asked = [(f"models:/{name}@champion", given) for name, given, _ in cases]
    Path("asked").write_bytes(pickle.dumps(asked))
    programs, _ = environment_without_stepwell("venv")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    assert b"stepwell.zip" in subprocess.check_output([programs / "python", "-c", LOAD])
    results = pickle.loads(Path("answered").read_bytes())
    for (name, _, inputs), answer in zip(cases, results, strict=True):
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            expected = stepwell.predict(name, inputs, store=store)
        pd.testing.assert_frame_equal(answer, expected.filter(regex="^(prediction|probability_)"))

    needs = [file.read_text() for file in Path("a").rglob("requirements.txt")]
    assert [("tabm==" in each, "stepwell" in each) for each in needs] == [(True, False)] * 5
    assert sum("transformers" in each for each in needs) == 1
    assert not list(Path("a").rglob("uv.lock"))


def test_mlflows_model_has_a_signature_reads_no_path_and_uses_the_installed_stepwell(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr(sys, "path", [*sys.path])
    from mlflow.pyfunc import load_model

    version = resolve(store := open_store(RELEASED / "store"), "photos")
    record = ModelRecord.read(store, f"{version.files}/model.json")
    pyfunc.save(Path("saved"), version, record, "run")
    store.download(version.files, Path("saved/model"))
    model = load_model("saved")
    assert model.metadata.signature.inputs.input_names() == ["image"]
    names = [f"probability_{label}" for label in record.transform.target.labels]
    assert model.metadata.signature.outputs.input_names() == ["prediction", *names]
    assert [each for each in sys.path if each.endswith("stepwell.zip")] == []
    with pytest.raises(InputError, match="No path or URL is read"):
        model.predict({"image": str(RELEASED / "picture.png")})
