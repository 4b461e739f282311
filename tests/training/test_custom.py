"""A project's own network, and the snapshot in which its code travels."""

import importlib
import json
import sys
from pathlib import Path

import pytest

import stepwell
from loop_support import NETWORK, Project
from support import cli, form_and_spec, houses, pictures, save, write
from support.advice import found

MODEL = """
import gc
import torch
from layers import WIDTH

def build(params, data):
    assert gc.isenabled(), "the collector is paused only while torch is imported"
    inputs = data.inputs if isinstance(data.inputs, int) else torch.Size(data.inputs).numel()
    activation = getattr(torch.nn, params["activation"])()
    hidden = torch.nn.Linear(WIDTH, WIDTH)  # used twice, so its weights are tied
    first, last = torch.nn.Linear(inputs, WIDTH), torch.nn.Linear(WIDTH, data.outputs)
    layers = [torch.nn.Flatten(), first, activation, hidden, activation, hidden, last]
    return torch.nn.Sequential(*layers)
"""
OWN = {
    "train.model": "model.py:build",
    "train.epochs": 8,
    "register.export": [],
    "train.params": {"activation": "ReLU", "lr": 0.01},
}


def test_each_version_predicts_with_the_code_that_trained_it(monkeypatch):
    write({"model.py": MODEL, "layers.py": "WIDTH = 16"})
    space = {"tune.space": {"activation": ["Tanh", "GELU"]}}
    table = stepwell.run(save(houses()), target="price", trials=2, set=OWN | space, quiet=True)
    assert sorted(trial["params"]["activation"] for trial in table["trials"]) == ["GELU", "Tanh"]
    assert table["test"]["r2"] > 0.8
    write({"layers.py": "WIDTH = 8"})
    assert stepwell.run(pictures("pets"), trials=0, set=OWN, quiet=True)["test"]["accuracy"] == 1
    Path("model.py").unlink()
    write({"layers.py": "WIDTH = 1"})
    monkeypatch.syspath_prepend(Path.cwd())
    mine = importlib.import_module("layers")
    first, second = stepwell.load("table"), stepwell.load("pets")
    assert (sys.modules.pop("layers"), "model" in sys.modules) == (mine, False)
    assert houses()["price"].corr(houses().assign(p=first.predict(houses()))["p"]) > 0.9
    assert second.predict("pets/red/0.png").tolist() == ["red"]


@pytest.mark.parametrize(
    ("code", "cause", "reason"),
    [
        ("import not_installed", "cannot-start", "No module named 'not_installed'"),
        ("def biuld(params, data): ...", "cannot-start", "Did you mean 'biuld'?"),
        (
            "import torch\nbuild = lambda _, data: torch.nn.Linear(data.inputs, 3)",
            "crashed",
            "should give",
        ),
    ],
)
def test_a_broken_model_stops_at_the_baseline(code, cause, reason):
    write({"model.py": code})
    summary = stepwell.run(save(houses()), target="price", set=OWN, quiet=True)
    assert (summary["status"], summary["baseline"]["cause"], summary["trials"]) == (
        "stopped",
        cause,
        [],
    )
    assert reason in summary["findings"][-1]["message"]


def test_a_training_that_passes_its_timeout_is_ended():
    write({"model.py": "import time\nbuild = lambda *_: time.sleep(600)"})
    summary = stepwell.run(
        save(houses()), target="price", set=OWN | {"train.timeout": "1s"}, quiet=True
    )
    assert (summary["status"], summary["baseline"]["cause"]) == ("stopped", "timeout")


def test_a_missing_file_is_refused_before_a_run_begins():
    result = cli("run", save(houses()), "--target=price", "--set=train.model=model.py:build")
    assert result.returncode == 2
    assert "has no model.py" in result.stderr
    assert not Path(".stepwell").exists()


def test_code_in_the_image_needs_no_store():
    write({"model.py": MODEL})
    settings = OWN | {"kubeflow.code": "/app", "store": "s3://unreachable"}
    _, spec = form_and_spec(stepwell.compile(save(houses()), target="price", set=settings))
    assert json.loads(spec)["train"]["code"] == "/app"


def test_a_function_that_is_misspelt_is_named_as_the_message_spells_it():
    code = NETWORK.replace("def build", "def biuld")
    near = found("Did you mean '(.*)'", Project(code, epochs=1).train().outcome.error)[1]
    mended = Project(code, epochs=1, settings={"train.model": f"model.py:{near}"})
    assert mended.train("mended").statuses == [0]
