"""The manifests say what the spec says, and Katib admits them."""

import json
import re
from pathlib import Path

import jsonschema
from hypothesis import given
from hypothesis import strategies as st

from rig.katib import collect
from rig.webhooks import objections
from stepwell.engines.kubeflow.katib.collector import Collector, katib_names
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.spec import Objective, load_spec
from stepwell.storage.records.trial import Point
from support import upstream


def manifests(space=None, algorithm="tpe", data_bytes=0, run="s3://bucket/runs/r", **keys):
    document = {
        "data": {"source": "/t.csv", "target": "y", **keys.pop("data", {})},
        "train": {"model": "model.py:build", **keys.pop("train", {})},
        "tune": {"space": space, "algorithm": algorithm},
    }
    return Manifests(
        load_spec(document | keys), run, "job", Objective("rmse", "minimize"), data_bytes
    )


def baseline(made):
    return made.training("baseline", made.spec.train.resources)


def container(made):
    return baseline(made)["spec"]["template"]["spec"]["containers"][0]


def test_parameters_keep_their_names_and_ranges():
    space = {
        "lr": {"min": 1e-4, "max": 0.1, "log": True},
        "depth": {"min": 1, "max": 4},
        "act": ["relu", "gelu"],
    }
    assert {
        p["name"]: p["feasibleSpace"] for p in manifests(space).experiment(1)["spec"]["parameters"]
    } == {
        "act": {"list": ["relu", "gelu"]},
        "depth": {"min": "1", "max": "4"},
        "lr": {"min": "0.0001", "max": "0.1", "distribution": "logUniform"},
    }


@given(st.text(min_size=1).filter(str.strip) | st.sampled_from(["timestamp", "a;b", "$(HOME)"]))
def test_a_commands_metric_survives_the_collector_whatever_its_name(metric):
    keys = {"train": {"command": "x"}, "tune": {"metric": "loss", "space": {"x": [1]}}}
    made = Manifests(load_spec(keys), "r", "job", Objective(metric, "minimize"), 0)
    name = made.experiment(1)["spec"]["objective"]["objectiveMetricName"]
    assert re.fullmatch(r"[^;$]{1,255}", name)
    Path("metrics").write_text("")
    collector = Collector(Path("metrics"), "job", katib_names(made.spec, made.objective))
    collector.report(Point(step=1, metrics={"timestamp": 1.0} | {metric: 0.5}))
    assert collect(Path("metrics").read_text(), [name]) == {name: ["0.5"]}


@given(st.from_regex(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", fullmatch=True))
def test_any_model_name_gives_a_valid_experiment_name(name):
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,38}[a-z0-9]", manifests(name=name).name)


def test_the_experiment_and_a_trial_fit_katibs_own_schema():
    description = json.loads(upstream("katib/openapi-with-kubernetes-types.json").read_text())
    schemas = description["components"]["schemas"]
    for schema in schemas.values():
        if schema.get("properties"):
            schema["additionalProperties"] = False
    placement = {
        "shm": "1Gi",
        "secret": "s",
        "volumes": {"eos": "/eos"},
        "tolerations": [{"operator": "Exists"}],
    }
    made = manifests(kubeflow=placement)
    experiment = made.experiment(1)
    stored = experiment | {"metadata": {"name": made.name, "namespace": "lab", "uid": "1"}}
    for thing in (experiment, made.trial("trial-0", "0", {"lr": 0.1}, stored)):
        [name] = (name for name in schemas if name.endswith(f"v1beta1.{thing['kind']}"))
        schema = {"$ref": f"#/components/schemas/{name}", **description}
        jsonschema.Draft202012Validator(schema).validate(thing)


@given(st.lists(st.text(max_size=6), min_size=1, max_size=4, unique=True))
def test_a_space_of_any_names_and_texts_is_admitted_and_has_no_commas(texts):
    experiment = manifests(dict.fromkeys(texts, texts)).experiment(1)
    assert objections(experiment) == []
    for parameter in experiment["spec"]["parameters"]:
        assert "," not in "".join([parameter["name"], *parameter["feasibleSpace"]["list"]])


def test_a_trial_asks_for_the_disk_that_its_copy_takes():
    def disk(**keys):
        return container(manifests(data_bytes=200 << 30, **keys))["resources"]["requests"][
            "ephemeral-storage"
        ]

    assert disk() == "201Gi"
    assert disk(data={"access": "mount"}) == "1Gi"
    assert disk(train={"resources": {"disk": "300Gi"}}) == "300Gi"


def test_a_gpu_brings_its_limit_and_its_image():
    images = {"image": "lab/cpu", "gpu_image": "lab/cuda"}
    plain = container(manifests(kubeflow=images))
    assert (plain["image"], "limits" in plain["resources"]) == ("lab/cpu", False)
    with_gpu = container(
        manifests(kubeflow=images, train={"resources": {"gpu": 1, "memory": "4Gi"}})
    )
    assert with_gpu["image"] == "lab/cuda"
    assert with_gpu["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": "1"}


def test_a_trials_pod_has_a_deadline_no_proxy_and_no_secret_or_placeholder_in_its_text(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "hunter1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    job = baseline(manifests(run='/mnt/$(HOME) "${trialParameters.p0}"/runs/r'))
    assert job["spec"]["activeDeadlineSeconds"] > 0
    for marks in job["spec"]["template"]["metadata"].values():
        assert marks["sidecar.istio.io/inject"] == "false"
    assert not re.search(r"\$[({$]|hunter", json.dumps(job))
