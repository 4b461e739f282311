"""The compiled YAML, run by KFP's own local runner with a process for each task."""

import html
import json
import os
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import requests
import yaml
from hypothesis import given
from hypothesis import strategies as st
from kfp import dsl
from markdown_it import MarkdownIt
from sklearn.metrics import auc

import stepwell
from rig import servers
from stepwell.engines import kubeflow
from stepwell.engines.kubeflow import outputs, pages
from stepwell.engines.kubeflow.form import apply_form
from stepwell.storage import open_store
from stepwell.storage.runs import find_run, open_run
from support import (
    NO_DEFAULT_HOSTS,
    TINY,
    as_flags,
    cli,
    form_and_spec,
    free_port,
    houses,
    pictures,
    save,
    shown,
)

SETTINGS = TINY | {"tune.algorithm": "random", "seed": 7}


def compiled(**settings):
    """The pipeline, and its Kubernetes settings by executor."""
    path = stepwell.compile(save(houses()), target="price", set=settings)
    pipeline, *platform = yaml.safe_load_all(path.read_text())
    pods = platform[0]["platforms"]["kubernetes"]["deploymentSpec"]["executors"] if platform else {}
    return pipeline, pods


def compiled_form(**settings):
    compiled(**settings)
    return form_and_spec("pipeline.yaml")


def graph_of(pipeline, group):
    return pipeline["components"][f"comp-{group}"]["dag"]["tasks"]


def test_the_pipeline_registers_a_model_from_the_same_trials_as_the_local_engine(run_locally):
    table = save(houses())
    assert cli("compile", table, "--target", "price", *as_flags(SETTINGS)).returncode == 0
    run_locally(trials=9, model_name="from-kfp", store=str(Path("kfp store").resolve()))
    theirs = stepwell.status(store="kfp store")
    ours = stepwell.run(table, target="price", trials=9, set=SETTINGS, quiet=True)
    assert theirs["status"] == "succeeded"
    assert [stage["trials"] for stage in theirs["stages"]] == [1, 2, 4, 2]
    unmeasured = {"seconds": None, "usage": None}
    assert [t | unmeasured for t in theirs["trials"]] == [t | unmeasured for t in ours["trials"]]
    predictions = stepwell.load("from-kfp", store="kfp store").predict(table)
    assert predictions == pytest.approx(stepwell.load("table").predict(table))


def test_a_gates_stop_fails_its_task_and_no_later_task_starts(run_locally, capsys):
    compiled(**SETTINGS)
    with pytest.raises(RuntimeError, match="FAILURE"):
        run_locally(overrides="{train.params.lr: 1e6}")
    assert "Error: The baseline diverged" in capsys.readouterr().out
    assert stepwell.status()["status"] == "stopped"
    assert "The baseline diverged" in shown("finish", "verdict").read_text()
    assert {path.stem for path in Path().glob(".stepwell/runs/*/steps/*")} == {
        "preprocess",
        "train",
    }


@pytest.mark.parametrize(("ramp", "stages"), [([1, 2, 4], 4), ([], 1), ([1, 2, 4, 10, 20], 6)])
def test_each_stage_is_a_task_in_one_uncached_chain(ramp, stages):
    pipeline, _ = compiled(**{"tune.ramp": ramp, "kubeflow.image": "registry.example/ours:1"})
    outer, tasks = graph_of(pipeline, "exit-handler-1"), graph_of(pipeline, "condition-2")
    assert outer["condition-2"]["dependentTasks"] == ["preprocess"]
    assert outer["condition-2"]["triggerPolicy"]["condition"] == (
        "inputs.parameter_values['pipelinechannel--preprocess-Output'] != 'unchanged'"
    )
    chain = list(
        TopologicalSorter({n: t.get("dependentTasks", []) for n, t in tasks.items()}).static_order()
    )
    assert all(before in tasks[after]["dependentTasks"] for before, after in pairwise(chain))
    tunes = [f"tune-{stage + 1}" for stage in range(stages)]
    names = [tasks[name]["taskInfo"]["name"] for name in chain]
    assert names == ["train", *tunes, "evaluate", "register"]
    last = pipeline["root"]["dag"]["tasks"]["finish"]
    assert last["triggerPolicy"]["strategy"] == "ALL_UPSTREAM_TASKS_COMPLETED"
    for task in [outer["preprocess"], *tasks.values(), last]:
        assert not task["cachingOptions"].get("enableCache")
        assert task["retryPolicy"]["backoffMaxDuration"] == "31536000s"
    for executor in pipeline["deploymentSpec"]["executors"].values():
        assert executor["container"]["image"] == "registry.example/ours:1"
        assert "pip install" not in json.dumps(executor)


def test_the_pipeline_uses_nothing_that_kfp_2_5_lacks():
    pipeline, _ = compiled()
    tasks = graph_of(pipeline, "exit-handler-1") | graph_of(pipeline, "condition-2")
    assert "taskFinalStatus" not in json.dumps(pipeline)
    producers = set(re.findall(r'"producerTask": "(.*?)"', json.dumps(tasks)))
    assert [tasks[name]["taskInfo"]["name"] for name in producers] == list(producers)
    for name, task in tasks.items():
        declared = pipeline["components"][f"comp-{name}"]["inputDefinitions"]["parameters"]
        assert set(task["inputs"]["parameters"]) == set(declared)


def test_tasks_get_the_specs_volumes_and_their_own_placement_but_no_gpu():
    placement = {
        "secret": "store-keys",
        "endpoint": "http://s3.lab:9000/",
        "volumes": {"eos": "/eos/lab"},
        "pull_secrets": ["registry"],
        "node_selector": {"nvidia.com/gpu.present": True},
        "tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "shm": "2Gi",
        "labels": {"team": "vision"},
        "annotations": {"billing.example/owner": "Lab 4"},
    }
    light = {"node_selector": {"spot": True}, "tolerations": [{"key": "spot", "value": "yes"}]}
    placement["tasks"] = light | {"memory": "16Gi", "run_as_non_root": True}
    settings = {"kubeflow": placement, "data.secret": "source-keys", "train.resources.gpu": 1}
    pipeline, pods = compiled(**settings)
    executors = pipeline["deploymentSpec"]["executors"]
    assert set(pods) == set(executors)
    for name, pod in pods.items():
        secrets = [each["secretName"] for each in pod["secretAsVolume"]]
        assert secrets == ["store-keys", "source-keys"][: 1 + (name == "exec-preprocess")]
        assert [(each["constant"], each["mountPath"]) for each in pod["pvcMount"]] == [
            ("eos", "/eos/lab")
        ]
        assert pod["nodeSelector"]["labels"] == {"spot": "true"}
        assert int(pod["activeDeadlineSeconds"]) >= 1800
        assert pod["tolerations"] == light["tolerations"]
        assert pod["podMetadata"] == {key: placement[key] for key in ("labels", "annotations")}
        assert pod["securityContext"] == {"runAsNonRoot": True}
        assert pod["imagePullSecret"][0]["secretName"] == "registry"
        assert pod["emptyDirMounts"][0]["mountPath"] == "/dev/shm"
        container = executors[name]["container"]
        assert container["env"] == [{"name": "STEPWELL_S3_ENDPOINT", "value": "http://s3.lab:9000"}]
        assert "accelerator" not in container["resources"]
        assert container["resources"]["resourceMemoryLimit"] == "16Gi"
        assert container["resources"]["resourceCpuLimit"] in ("1", "4")


def test_the_form_takes_one_target_or_several():
    stepwell.compile(save(houses()), target=["price", "area"])
    form, spec = form_and_spec("pipeline.yaml")
    typed = {form["target"]: ["price", "area"], "[age, area]": ["age", "area"], "[kg]": ["[kg]"]}
    for text, targets in typed.items():
        assert apply_form(spec, **form | {"target": text}).data.targets == targets


def test_the_untouched_form_gives_the_compiled_spec():
    settings = {"tune.space": {"depth": {"min": 1, "max": 3}}, "tune.trials": 5, "name": "My_Model"}
    pipeline, _ = compiled(**settings)
    form, spec = form_and_spec("pipeline.yaml")
    applied = apply_form(spec, **form)
    assert (applied.trials, applied.name, applied.space["depth"].whole) == (5, "My_Model", True)
    assert applied.train.resources.gpu is None
    resources = apply_form(spec, **form | {"gpus": 2}).train.resources
    assert (resources.gpu, resources.processes) == (2, 2)
    assert pipeline["pipelineInfo"]["name"] == "my-model"
    fields = pipeline["root"]["inputDefinitions"]["parameters"]
    assert all(field["description"].endswith(".") for field in fields.values())
    for name in ("search_space", "overrides"):
        example = re.search(r"\{.*\}", fields[name]["description"], re.S)[0]
        assert apply_form(spec, **form | {name: example}) != applied


def test_a_classifier_shows_its_confusion_matrix_and_roc():
    table = houses().assign(
        price=lambda t: (t["area"] > 100).map({True: "<b>big</b>", False: "a|b"})
    )
    summary = stepwell.run(save(table), target="price", trials=0, set=TINY, quiet=True)
    run, metrics, plots = (
        find_run(open_store(".stepwell"), "last"),
        dsl.Metrics(),
        dsl.ClassificationMetrics(),
    )
    outputs.show_test(run.uri, metrics, plots)
    assert metrics.metadata == {f"test_{name}": value for name, value in summary["test"].items()}
    matrix, curve = plots.metadata["confusionMatrix"], plots.metadata["confidenceMetrics"]
    assert [each["displayName"] for each in matrix["annotationSpecs"]] == ["<b>big</b>", "a|b"]
    cells = np.array([each["row"] for each in matrix["rows"]])
    assert cells.sum(axis=1).tolist() == run.manifest.splits["test"].class_counts
    assert cells.trace() / cells.sum() == pytest.approx(summary["test"]["accuracy"])
    area = auc([p["falsePositiveRate"] for p in curve], [p["recall"] for p in curve])
    assert area == pytest.approx(summary["test"]["auc"], abs=0.01)
    json.dumps(plots.metadata, allow_nan=False)
    page = MarkdownIt("commonmark").enable("table").render(pages.data_page(run))
    assert "<td>&lt;b&gt;big&lt;/b&gt;</td>" in page
    assert "<td>a|b</td>" in page


def test_tensorboard_reads_the_curves_from_kfps_store_with_what_its_pod_is_given(s3):
    settings = TINY | {"kubeflow": {"secret": "mlpipeline-minio-artifact", "endpoint": s3.url}}
    stepwell.run(save(houses()), target="price", until="train", set=settings, quiet=True)
    events = SimpleNamespace(path="events", uri=f"{s3.bucket}/curves".replace("s3:", "minio:"))
    outputs.show_curves(
        find_run(open_store(".stepwell"), "last").uri, events, SimpleNamespace(path="ui")
    )
    open_store(s3.bucket).upload("curves", Path("events"))  # as KFP's launcher does
    [viewer] = json.loads(Path("ui").read_text())["outputs"]
    secret = {"accesskey": servers.KEY, "secretkey": servers.SECRET}
    env = {
        each["name"]: each.get("value") or secret[each["valueFrom"]["secretKeyRef"]["key"]]
        for each in viewer["pod_template_spec"]["spec"]["containers"][0]["env"]
    }
    port, program = free_port(), Path(sys.executable).with_name("tensorboard")
    url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=baseline&tag=rmse"
    command = [program, f"--logdir={viewer['source']}", "--host=127.0.0.1", f"--port={port}"]
    with servers.running(command, Path.cwd(), lambda: servers.answers(url), NO_DEFAULT_HOSTS | env):
        assert [step for _, step, _ in requests.get(url, timeout=10).json()] == [1, 2]


@given(st.text(st.sampled_from("ab <>&;[]()!*_`|\\#~:/.@=\n-"), min_size=1).filter(str.strip))
def test_users_text_stays_text_in_markdown(text):
    rendered = MarkdownIt("commonmark").renderInline(pages.escape(text))
    assert rendered == html.escape(" ".join(text.split()), quote=False)


@pytest.mark.parametrize(
    "arguments",
    [["-c", "from stepwell.engines import kubeflow, outputs"], ["-m", "stepwell.katib.trial"]],
)
def test_a_task_or_a_pod_of_the_first_release_is_told_how_to_upgrade(arguments):
    result = subprocess.run([sys.executable, "-P", *arguments], capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert (result.returncode, "deploy/rbac.yaml, upload the pipeline" in line) == (1, True)


def test_the_engine_and_a_trainings_pod_import_nothing_slow():
    slow = {"kfp", "kubernetes", "kubeflow_katib_api", "pandas", "torch", "optuna", "numpy", "grpc"}
    modules = "stepwell.engines.kubeflow.engine, stepwell.engines.kubeflow.katib.trial"
    code = f"import sys, {modules}; print(*{slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_the_form_takes_any_kind_of_data_that_a_local_run_does(bucket):
    form, spec = compiled_form()
    files = sorted(pictures("photos").glob("*/*"))
    save(pd.DataFrame({"file": files, "price": range(len(files))}), "photos.csv")
    np.savez("arrays.npz", x=np.random.default_rng(0).random((60, 8, 8)), price=np.arange(60) / 2)
    open_store(bucket).upload_files({"arrays.npz": Path("arrays.npz")})
    sources = [*map(os.path.abspath, ("photos.csv", "arrays.npz")), f"{bucket}/arrays.npz"]
    for job, source in enumerate(sources):
        run = open_run(kubeflow.start(str(job), spec, **form | {"data_source": source}))
        assert (run.spec.model, run.step("preprocess").state) == ("cnn", "succeeded")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"overrides": "{tune.ramp: [1]}"}, "Compile it again"),
        ({"overrides": "{kubeflow.secret: other}"}, "built into this pipeline"),
        ({"gpus": -1}, "train.resources.gpu"),
        ({"overrides": "seed=1"}, "should be a mapping"),
        ({"search_space": "{lr: {min: 1, max: 0.1}}"}, "must be below max"),
        ({"target": "prise"}, "Did you mean 'price'"),
    ],
)
def test_a_mistake_in_the_form_is_named(change, reason, capsys):
    form, spec = compiled_form()
    with pytest.raises(SystemExit, match="2"):
        kubeflow.start("job", spec, **form | change)
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize("text", ["{{$.inputs.parameters['x']}}", "$(HOME)"])
def test_users_text_is_no_placeholder(text):
    stepwell.compile({"data": {"source": "/t.csv", "target": text, "missing": [text]}})
    form, spec = form_and_spec("pipeline.yaml")
    assert not re.search(r"\{\{|\$", spec + form["target"])
    applied = apply_form(spec, **form).data
    assert (applied.target, applied.missing) == (text, [text])


def test_the_data_need_not_be_on_the_machine_that_compiles():
    stepwell.compile({"data": {"source": "/mnt/lab/t.csv", "target": "y"}, "store": "/mnt/lab/s"})
    form, _ = form_and_spec("pipeline.yaml")
    assert (form["data_source"], form["store"]) == ("/mnt/lab/t.csv", "/mnt/lab/s")
