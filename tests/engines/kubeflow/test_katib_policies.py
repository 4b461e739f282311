"""A run in a namespace that has an administrator's rules, and in a user's own image."""

import os

import pytest

import stepwell
from rig.node import terminated, waiting
from rig.tasks import LOSS, Tasks, write_project
from stepwell.engines.kubeflow.katib.diagnosis import explain
from stepwell.spec.kubeflow import INIT_CONTAINER, QUEUE_LABEL

pytestmark = pytest.mark.filterwarnings("ignore:kubeflow.image is not set")
ONE_TRIAL = {"tune.ramp": [], "tune.trials": 1}


def test_a_run_passes_restricted_pod_security_a_quota_and_a_policy_on_labels(cluster, monkeypatch):
    namespace, api = cluster.namespace, cluster.namespace.api
    namespace.enforce("restricted")
    namespace.add_quota({"limits.cpu": "2", "limits.memory": "8Gi", "requests.nvidia.com/gpu": "1"})
    namespace.require_label("team")
    priority = {"metadata": {"name": namespace.name}, "value": 7}
    api.must("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority)
    runtime = {"metadata": {"name": namespace.name}, "handler": "nvidia"}
    api.must("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    terms = [{"matchExpressions": [{"key": "gpu", "operator": "In", "values": ["a100"]}]}]
    near = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    rules = {"priority_class": namespace.name, "runtime_class": namespace.name, "queue": "gpus"}
    rules |= {"scheduler": "volcano", "affinity": {"nodeAffinity": near}}
    rules |= {"annotations": {"billing.example/owner": "Lab 4"}}
    search = {"tune.ramp": [], "tune.trials": 2, "train.resources.gpu": 1}
    search["train.command"] = "test $CUDA_VISIBLE_DEVICES = 0; echo loss={x}"
    monkeypatch.setattr(os, "getuid", lambda: 4711)  # as KFP can be told to run its tasks

    unlabelled = Tasks.of({"kubeflow": rules} | cluster.settings | search, "unlabelled")
    assert unlabelled.all() == 1
    assert "lacks the label team" in unlabelled.page("finish")
    tasks = Tasks.of({"kubeflow": rules | {"labels": {"team": "a"}}} | cluster.settings | search)
    assert tasks.all() == 0
    assert [(t.state, t.attempts) for t in tasks.run.trials.trainings()] == [("succeeded", 1)] * 3
    assert {job["metadata"]["labels"][QUEUE_LABEL] for job in namespace.all("jobs")} == {"gpus"}
    for pod in cluster.node.pods.values():
        spec = pod["spec"]
        assert (spec["priority"], spec["runtimeClassName"]) == (7, namespace.name)
        assert (spec["schedulerName"], spec["affinity"]) == ("volcano", rules["affinity"])
        assert (spec["securityContext"]["runAsUser"], len(spec["containers"])) == (4711, 1)
        assert pod["metadata"]["annotations"]["billing.example/owner"] == "Lab 4"


def test_a_training_on_several_nodes_waits_for_kueue_and_says_so(cluster):
    settings = {"kubeflow.queue": "gpus", "kubeflow.trainer": "Job", "train.resources.nodes": 2}
    tasks = Tasks.of(cluster.settings | settings | {"tune.queue_timeout": "2s"})
    assert tasks("preprocess", "train") == 3
    assert "from the queue gpus" in tasks.run.step("train").findings[0].message
    assert cluster.node.pods == {}


def test_the_runner_is_copied_from_stepwells_image_into_the_users(cluster):
    images = {"train.image": "lab/own:1", "kubeflow.image": "lab/stepwell:1"}
    command = {"train.command": "echo saved > $RESULT_DIR/model/m; echo loss={x}"}
    tasks = Tasks.of(cluster.settings | images | command | ONE_TRIAL).without_baseline()
    assert tasks("tune-1", "evaluate", "register") == 0
    [pod] = cluster.node.pods.values()
    containers = [*pod["spec"]["initContainers"], *pod["spec"]["containers"]]
    assert [each["image"] for each in containers] == ["lab/stepwell:1", "lab/own:1"]
    assert [its["loss"] for its in cluster.katib.metrics.values()] == [
        [repr(tasks.run.trials.get(0).value)]
    ]
    assert stepwell.models(store=cluster.store)[0]["lineage"]["image"] == "lab/own:1"


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (waiting("ErrImagePull", "denied"), waiting("PodInitializing", ""), "Check kubeflow.image"),
        (terminated(0), waiting("ErrImagePull", "denied"), "Check train.image"),
        (terminated(1, message="No module"), waiting("PodInitializing", ""), "status 1: No module"),
    ],
)
def test_the_image_that_fails_is_the_one_that_is_named(cluster, monkeypatch, first, second, words):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "1")
    status = {"initContainerStatuses": [first["containerStatuses"][0] | {"name": INIT_CONTAINER}]}
    status |= {"phase": "Failed"} if first.get("phase") == "Failed" else {}
    cluster.node.fate = lambda *_: second | status
    tasks = Tasks.of(cluster.settings | {"train.image": "lab/own:1", "train.restarts": 0})
    assert tasks("preprocess", "train") == 3
    [finding] = tasks.run.step("train").findings
    assert (finding.code, words in finding.message) == ("cannot-start", True)


def test_a_sidecar_that_is_ended_with_its_pod_is_not_blamed_for_the_training():
    sidecar = {"name": "proxy", "image": "lab/proxy:1", "restartPolicy": "Always"}
    ended = terminated(143)["containerStatuses"][0] | {"name": "proxy"}
    status = terminated(137, "OOMKilled") | {"initContainerStatuses": [ended]}
    pod = {"metadata": {}, "spec": {"initContainers": [sidecar]}, "status": status}
    assert explain({}, pod, began=True)[0].cause == "out-of-memory"


def test_a_file_is_no_image_for_a_pod(cluster):
    write_project({"own.sif": ""})
    settings = LOSS | cluster.settings | {"train.image": "project/own.sif", "kubeflow.image": "a"}
    checks = stepwell.check("project", on="kubeflow", set=settings)
    assert "a pod cannot run the file" in next(
        c["message"] for c in checks if c["check"] == "image"
    )
    assert Tasks.of(settings)("preprocess") == 2
