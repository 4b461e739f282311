"""A version's graphs, its card and its InferenceService."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import yaml

import stepwell
from stepwell import InputError
from stepwell.registry.exporting import service_name
from stepwell.registry.exporting.kserve import storage_uri
from stepwell.spec import Kubeflow
from support import TINY, cli, houses, pictures, run_command, save, write
from support.advice import found

BOTH = TINY | {"name": "m", "register.export": ["torch", "onnx"]}


def run_onnx(folder, inputs):
    session = onnxruntime.InferenceSession(folder / "onnx/m/1/model.onnx")
    return session.run(None, {"inputs": inputs})[0]


def tritons_config(folder):
    return (folder / "onnx/m/config.pbtxt").read_text().splitlines()


def test_onnxruntime_predicts_what_stepwell_predicts_for_a_table(bucket):
    table = houses(400).fillna({"age": 999}).rename(columns={"age": "<script>alert(1)</script>"})
    settings = BOTH | {"train.epochs": 10, "store": bucket}
    stepwell.run(save(table), target="price", trials=0, set=settings, quiet=True)
    odd = table.head(3).assign(town=["Oslo", None, "Zürich"], area=[1e9, None, -5], sold=None)
    new = save(pd.concat([table, odd]), "new.csv")
    folder = stepwell.export("m", store=bucket)

    predicted = pd.read_csv(io.StringIO(cli("predict", "m", new, "--store", bucket).stdout))
    inputs = stepwell.load("m", store=bucket).encode(new)
    np.testing.assert_allclose(run_onnx(folder, inputs)[:, 0], predicted.prediction, rtol=1e-4)
    assert inputs[0, 0] == table.area[0]
    inputs[: len(table), 1] = table.iloc[:, 2]  # with the placeholder, as a client would send it
    np.testing.assert_allclose(run_onnx(folder, inputs)[:, 0], predicted.prediction, rtol=1e-4)
    graph = onnx.load(folder / "onnx/m/1/model.onnx")
    onnx.checker.check_model(graph, full_check=True)
    assert graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "rows"
    backend, limit, *tensors = tritons_config(folder)
    assert (backend, limit.partition("  #")[0]) == ('backend: "onnxruntime"', "max_batch_size: 0")
    assert tensors == [
        f'input {{ name: "inputs" data_type: TYPE_FP64 dims: [-1, {inputs.shape[1]}] }}',
        'output { name: "values" data_type: TYPE_FP64 dims: [-1, 1] }',
    ]

    card = (folder / "README.md").read_text()
    assert f"float64 with the shape [rows, {inputs.shape[1]}]" in card
    assert "<script" not in card.replace("\\<script", "")
    [version] = stepwell.models(store=bucket)
    assert " to ".join(f"{end:,.0f}" for end in version["intervals"]["rmse"]) in card
    service = yaml.safe_load((folder / "inferenceservice-triton.yaml").read_text())
    assert service["spec"]["predictor"]["model"]["storageUri"] == f"{version['extras']}/onnx"
    assert (folder / "model/weights.safetensors").is_file()
    with pytest.raises(InputError, match="already there"):
        stepwell.export("m", store=bucket)


def test_onnxruntime_gives_the_probabilities_of_an_image_model():
    source = pictures("pictures")
    settings = {"name": "m", "train.epochs": 1, "train.resources.gpu": 0}
    stepwell.run(source, trials=0, set=settings, quiet=True)
    model = stepwell.load("m")
    folder, pixels = stepwell.export("m"), model.encode(source)
    np.testing.assert_allclose(run_onnx(folder, pixels), model.predict_proba(source), atol=1e-4)
    size = pixels.shape[-1]
    assert tritons_config(folder)[2:] == [
        f'input {{ name: "inputs" data_type: TYPE_UINT8 dims: [-1, 3, {size}, {size}] }}',
        'output { name: "probabilities" data_type: TYPE_FP32 dims: [-1, 2] }',
    ]


NETWORK = """
    import torch

    class Secret(torch.nn.Linear):
        def forward(self, x):
            {line}
            return super().forward(x)

    def build(params, data):
        return Secret(data.inputs, data.outputs)
"""
WITHOUT_SOURCE = """
import sys, numpy, torch
sys.modules["stepwell"] = None
graph = torch.export.load("m-1/model.pt2").module()
numpy.save("outputs", graph(torch.from_numpy(numpy.load("inputs.npy"))).detach())
"""


def own_run(line):
    write({"project/net.py": NETWORK.format(line=line), "project/stepwell.yaml": "name: m"})
    settings = {"data.source": str(save(houses(200))), "data.target": "town", "train.epochs": 1}
    settings |= {"train.model": "net.py:build", "register.export": "torch"}
    return stepwell.run("project", trials=0, set=settings, quiet=True)


@pytest.mark.slow
def test_a_projects_own_network_runs_without_its_source():
    own_run("x = x.tanh()")
    model, folder = stepwell.load("m"), stepwell.export("m")
    np.save("inputs", model.encode("table.csv"))
    subprocess.run([sys.executable, "-c", WITHOUT_SOURCE], check=True)
    np.testing.assert_allclose(np.load("outputs.npy"), model.predict_proba("table.csv"), atol=1e-5)
    assert b"x.tanh()" not in (folder / "model.pt2").read_bytes()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("x = x if x.sum() > 0 else -x", "data-dependent"),
        ("x = x + torch.compiler.is_exporting()", "differ from the model's"),
    ],
)
def test_a_graph_that_fails_its_check_is_left_out_and_the_model_is_kept(line, reason):
    summary = own_run(line)
    [message] = [each["message"] for each in summary["findings"] if each["code"] == "not-exported"]
    assert reason in message
    assert summary["model"]["promoted"]
    assert not list(Path(".stepwell").rglob("*.pt2"))
    assert "It still loads in Stepwell" in message
    assert len(stepwell.load("m").predict("table.csv")) == 200
    key, none = found(r"want in (\S+), or (\S+) for none", message).groups()
    again = stepwell.rerun(set=[f"{key}={none}"], quiet=True)
    assert "not-exported" not in [each["code"] for each in again["findings"]]


def test_graphs_that_cannot_be_made_are_refused_before_training(monkeypatch):
    with pytest.raises(InputError, match="own format"):
        run_command("echo loss=1", {"register.export": "onnx"})
    monkeypatch.setattr("stepwell.registry.exporting.find_spec", lambda name: None)
    with pytest.raises(InputError, match="onnx extra"):
        stepwell.run(save(houses()), target="price", set=BOTH)
    assert not stepwell.runs()


def test_names_and_places_are_spelt_as_kserve_wants_them():
    kept = ["my-model", "model-3d", "a" * 40]
    changed = ["my_model", "My-Model", "my--model", "my-model.", "3d", "a" * 41, "a" * 32 + "_b"]
    labels = [service_name(name) for name in (*kept, *changed)]
    assert labels[:4] == [*kept, "my-model-535d4c"]
    assert len(set(labels)) == len(labels)
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,38}[a-z0-9]", label) for label in labels)
    settings = Kubeflow(volumes={"lab": "/data"})
    places = [storage_uri(place, settings) for place in ("/data/m/onnx", "gs://b/m", "/my m")]
    assert places == ["pvc://lab/m/onnx", "gs://b/m", "file:///my%20m"]
