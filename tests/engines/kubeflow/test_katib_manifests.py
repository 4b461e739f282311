"""The manifests say what the spec says, and Katib admits them."""

import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.webhooks import objections
from stepwell import InputError
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.katib.metrics import Columns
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


def test_a_trial_assigns_only_its_active_parameters():
    made = manifests({"act": ["relu", "elu"], "alpha": {"choices": [1, 2], "when": {"act": "elu"}}})
    experiment = made.experiment(3)
    assert [each["name"] for each in experiment["spec"]["parameters"]] == ["act", "alpha"]
    experiment["metadata"] |= {"uid": "u", "namespace": "lab"}
    trial = made.trial("t", "0", {"act": "relu"}, experiment)
    assert trial["spec"]["parameterAssignments"] == [{"name": "act", "value": "relu"}]


@given(st.text(min_size=1).filter(str.strip) | st.sampled_from(["stopped_at", "train_loss", "a,b"]))
def test_a_commands_metric_has_columns_of_its_own_whatever_its_name(metric):
    keys = {"train": {"command": "x"}, "tune": {"metric": "loss", "space": {"x": [1]}}}
    made = Manifests(load_spec(keys), "r", "job", Objective(metric, "minimize"), 0)
    objective = made.experiment(1)["spec"]["objective"]
    declared = [objective["objectiveMetricName"], *objective["additionalMetricNames"]]
    assert len(set(declared)) == 3
    assert all(re.fullmatch(r"[^,\n]{1,255}", name) for name in declared)
    point = Point(step=1, metrics={"another": 1.0} | {metric: 0.5})
    assert Columns.of(made.spec, made.objective).of_point(point) == {declared[2]: "0.5"}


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


def test_a_trial_asks_for_the_disk_that_its_copy_takes_and_may_use_more():
    def disk(**keys):
        resources = container(manifests(data_bytes=200 << 30, **keys))["resources"]
        return [resources[bound]["ephemeral-storage"] for bound in ("requests", "limits")]

    assert disk() == ["201Gi", "300Gi"]
    assert disk(data={"access": "mount"}) == ["1Gi", "100Gi"]
    assert disk(train={"resources": {"disk": "300Gi"}}) == ["300Gi"] * 2
    assert "ephemeral" not in json.dumps(baseline(manifests(kubeflow={"queue": "gpus"})))


def test_a_gpu_or_a_slice_of_one_brings_its_limit_and_its_image():
    images = {"image": "lab/cpu", "gpu_image": "lab/cuda"}
    usual = {"cpu": "1", "memory": "8Gi", "ephemeral-storage": "100Gi"}
    plain = container(manifests(kubeflow=images))
    assert (plain["image"], plain["resources"]["limits"]) == ("lab/cpu", usual)
    mig, train = "nvidia.com/mig-1g.5gb", {"resources": {"gpu": 1, "memory": "4Gi"}}
    with_gpu = container(manifests(kubeflow=images | {"gpu_resource": mig}, train=train))
    assert with_gpu["image"] == "lab/cuda"
    assert with_gpu["resources"]["limits"] == usual | {"memory": "4Gi", mig: "1"}


def test_a_training_of_one_process_has_shared_memory_for_its_loaders_workers():
    pod = baseline(manifests())["spec"]["template"]["spec"]
    [mount] = (m for m in pod["containers"][0]["volumeMounts"] if m["mountPath"] == "/dev/shm")
    assert {"name": mount["name"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]


def test_a_pod_template_adds_changes_and_removes():
    training = {"name": "training", "env": [{"name": "NCCL_DEBUG", "value": "INFO"}]}
    training["resources"] = {"limits": {"cpu": None, "rdma/hca": 1}}
    spec = {"containers": [training], "tolerations": [{"key": "b", "operator": "Exists"}]}
    template = {"metadata": {"labels": {"team": "vision"}}, "spec": spec | {"hostIPC": True}}
    ours = {"tolerations": [{"key": "a", "operator": "Exists"}]}
    before, after = (
        baseline(manifests(kubeflow=ours | more))["spec"]["template"]
        for more in ({}, {"pod_template": template})
    )
    before["metadata"]["labels"]["team"], before["spec"]["hostIPC"] = "vision", True
    before["spec"]["tolerations"] += spec["tolerations"]
    [expected] = before["spec"]["containers"]
    expected["env"] += training["env"]
    expected["resources"]["limits"]["rdma/hca"] = 1
    del expected["resources"]["limits"]["cpu"]
    assert after == before


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"labels": {"kueue.x-k8s.io/queue-name": "a"}}, "Set kubeflow.queue"),
        ({"labels": {"stepwell/run": "a"}}, "is set by Stepwell"),
        ({"annotations": {"a": "{{$.inputs}}"}}, "text without"),
        ({"affinity": {"nodeAfinity": {}}}, "Did you mean 'nodeAffinity'"),
        ({"pod_template": {"hostIPC": True}}, "unknown key"),
        ({"pod_template": {"spec": {"containers": [{"env": []}]}}}, "may name only training"),
        (
            {"pod_template": {"spec": {"containers": [{"name": "main", "image": "a"}]}}},
            "a sidecar into",
        ),
        ({"pod_template": {"spec": {"initContainers": [{"name": "main"}]}}}, "needs an image"),
        ({"pod_template": {"metadata": {"labels": {"stepwell/run": "x"}}}}, "is set by Stepwell"),
        ({"pod_template": {"spec": {"hostname": "${trialParameters.p0}"}}}, "Katib would replace"),
    ],
)
def test_a_setting_that_would_break_a_run_is_refused(settings, reason):
    with pytest.raises(InputError, match=reason):
        manifests(kubeflow=settings)


def test_a_trials_pod_has_a_deadline_no_proxy_and_no_secret_or_placeholder_in_its_text(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "hunter1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    job = baseline(manifests(run='/mnt/$(HOME) "${trialParameters.p0}"/runs/r'))
    assert job["spec"]["activeDeadlineSeconds"] > 0
    for marks in job["spec"]["template"]["metadata"].values():
        assert marks["sidecar.istio.io/inject"] == "false"
    assert not re.search(r"\$[({$]|hunter", json.dumps(job))


def test_a_jobs_deadline_has_the_timeout_once_however_often_it_may_restart():
    def deadline(timeout, restarts):
        made = manifests(train={"timeout": timeout, "restarts": restarts})
        return baseline(made)["spec"]["activeDeadlineSeconds"]

    assert deadline("9h", 3) - deadline("6h", 3) == deadline("9h", 0) - deadline("6h", 0) > 0
