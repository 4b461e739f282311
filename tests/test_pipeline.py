"""The compiled YAML, run by KFP's own local runner with a process for each task."""

import json
import os
import sys
from pathlib import Path

import pytest
from kfp import components, local

import stepwell
from stepwell import InputError
from stepwell.engines.kubeflow import apply_form
from stepwell.spec import read_yaml
from support import TINY, as_flags, cli, houses, save

SETTINGS = TINY | {"tune.algorithm": "random", "seed": 7}


def compiled(**settings):
    path = stepwell.compile(save(houses()), target="price", set=settings)
    return read_yaml(path.read_text(), "pipeline")


def form_and_spec(pipeline):
    root = pipeline["root"]
    form = {name: p["defaultValue"] for name, p in root["inputDefinitions"]["parameters"].items()}
    form = {name: int(value) if isinstance(value, float) else value for name, value in form.items()}
    spec = root["dag"]["tasks"]["preprocess"]["inputs"]["parameters"]["spec"]
    return form, spec["runtimeValue"]["constant"]


@pytest.fixture
def run_locally(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root=str(Path.cwd() / "kfp"))
    return lambda **form: components.load_component_from_file("pipeline.yaml")(**form)


def test_the_pipeline_registers_a_model_from_the_same_trials_as_the_local_engine(run_locally):
    table = save(houses())
    assert cli("compile", table, "--target", "price", *as_flags(SETTINGS)).returncode == 0
    run_locally(trials=9, model_name="from-kfp", store=str(Path("kfp store").resolve()))
    theirs = stepwell.status(store="kfp store")
    ours = stepwell.run(table, target="price", trials=9, set=SETTINGS, quiet=True)
    assert theirs["status"] == "succeeded"
    assert [stage["trials"] for stage in theirs["stages"]] == [1, 2, 4, 2]
    assert theirs["trials"] == ours["trials"]
    predictions = stepwell.load("from-kfp", store="kfp store").predict(table)
    assert predictions == pytest.approx(stepwell.load("table").predict(table))


def test_a_gates_stop_fails_its_task_and_no_later_task_starts(run_locally, capsys):
    compiled(**SETTINGS)
    with pytest.raises(RuntimeError, match="FAILURE"):
        run_locally(overrides="{train.params.lr: 1e6}")
    assert "Error: The baseline diverged" in capsys.readouterr().out
    assert stepwell.status()["status"] == "stopped"
    assert {path.stem for path in Path().glob(".stepwell/runs/*/steps/*")} == {
        "preprocess",
        "train",
    }


@pytest.mark.parametrize(("ramp", "stages"), [([1, 2, 4], 4), ([], 1), ([1, 2, 4, 10, 20], 6)])
def test_each_stage_is_a_task_in_one_uncached_chain(ramp, stages):
    pipeline = compiled(**{"tune.ramp": ramp, "kubeflow.image": "registry.example/ours:1"})
    tasks = pipeline["root"]["dag"]["tasks"]
    follows = {task.get("dependentTasks", [None])[0]: name for name, task in tasks.items()}
    chain = [follows[None]]
    while chain[-1] in follows:
        chain.append(follows[chain[-1]])
    tunes = [f"tune-{stage + 1}" for stage in range(stages)]
    names = [tasks[name]["taskInfo"]["name"] for name in chain]
    assert names == ["preprocess", "train", *tunes, "evaluate", "register"]
    assert not any(task["cachingOptions"].get("enableCache") for task in tasks.values())
    for executor in pipeline["deploymentSpec"]["executors"].values():
        assert executor["container"]["image"] == "registry.example/ours:1"
        assert "pip install" not in json.dumps(executor)


def test_the_untouched_form_gives_the_compiled_spec():
    settings = {"tune.space": {"depth": {"min": 1, "max": 3}}, "tune.trials": 5, "name": "My_Model"}
    pipeline = compiled(**settings)
    form, spec = form_and_spec(pipeline)
    applied = apply_form(spec, **form)
    assert (applied.trials, applied.name, applied.space["depth"].whole) == (5, "My_Model", True)
    assert pipeline["pipelineInfo"]["name"] == "my-model"
    assert all(
        p["description"] for p in pipeline["root"]["inputDefinitions"]["parameters"].values()
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"overrides": "{tune.ramp: [1]}"}, "Compile it again"),
        ({"overrides": "seed=1"}, "should be a mapping"),
        ({"search_space": "{lr: {min: 1, max: 0.1}}"}, "must be below max"),
        ({"target": "prise"}, "Did you mean 'price'"),
    ],
)
def test_a_mistake_in_the_form_is_named(change, reason):
    form, spec = form_and_spec(compiled())
    with pytest.raises(InputError, match=reason):
        apply_form(spec, **form | change)


def test_users_text_is_no_placeholder():
    text = "{{$.inputs.parameters['x']}}"
    _, spec = form_and_spec(compiled(**{"data.missing": [text]}))
    assert "{{" not in spec
    assert json.loads(spec)["data"]["missing"] == [text]


def test_the_data_need_not_be_on_the_machine_that_compiles():
    stepwell.compile({"data": {"source": "/mnt/lab/t.csv", "target": "y"}, "store": "/mnt/lab/s"})
    form, _ = form_and_spec(read_yaml(Path("pipeline.yaml").read_text(), "pipeline"))
    assert (form["data_source"], form["store"]) == ("/mnt/lab/t.csv", "/mnt/lab/s")
