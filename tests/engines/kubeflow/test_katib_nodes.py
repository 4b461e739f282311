"""Trainings on several nodes, against the CRDs of Kubeflow Trainer and of the Training Operator."""

import json

import pytest

import stepwell
from rig.kubernetes import trainer_crd
from rig.node import BUSY, terminated, waiting
from rig.servers import until
from rig.tasks import LOSS, Tasks, write_project
from rig.trainer import PyTorchJobs, TrainJobs, pod_template
from rig.webhooks import job_of, objections, survives
from stepwell.engines.kubeflow.katib import gangs
from stepwell.engines.kubeflow.katib.cluster import TRAIN_JOBS, Cluster
from stepwell.engines.kubeflow.katib.controllers import controller_for
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.katib.pod_spec import Identity
from stepwell.spec import load_spec
from support import upstream

OLD, NEW, OPERATOR = "trainjobs-v2.1.0", "trainjobs-v2.3.0", "pytorchjobs-v1.9.2"
# In the place of torchrun, whose rendezvous would listen on every address of this machine.
TORCHRUN = """
    here=$MEETING/$SUBID-$(ls $CHECKPOINT_DIR)
    touch $here-$PET_NODE_RANK
    until [ -e $here-0 ] && [ -e $here-1 ]; do sleep 0.1; done
    if [ $SUBID = 0 ] && [ ! -e $CHECKPOINT_DIR/saved ]; then
        trap 'touch $here-gone; exit' TERM
        touch $CHECKPOINT_DIR/saved $MEETING/ready-$PET_NODE_RANK
        until [ -e $here-gone ]; do sleep 0.1; done
        echo "RuntimeError: Connection closed by peer"
        exit 1
    fi
    echo loss=$PET_NNODES$PET_NODE_RANK
"""


@pytest.fixture(autouse=True)
def needs_the_crds():
    upstream("trainer")


@pytest.mark.parametrize(
    ("kind", "stand_ins"), [("TrainJob", [TrainJobs]), ("PyTorchJob", [PyTorchJobs]), ("Job", [])]
)
def test_two_nodes_train_and_go_on_together_when_one_is_drained(cluster, tmp_path, kind, stand_ins):
    def drain():
        until(lambda: len(list(meeting.glob("ready-*"))) == 2)
        [second] = (
            name
            for name in list(cluster.node.processes)
            if name.startswith("a-") and ("-0-1-" in name or "-worker-" in name)
        )
        cluster.node.evict(second)

    cluster.controllers.extend(each(cluster.namespace) for each in stand_ins)
    (meeting := tmp_path / "meeting").mkdir()
    write_project({"torchrun": TORCHRUN})
    train = {"command": "bash torchrun {x}", "env": {"MEETING": str(meeting)}}
    settings = {"name": "a-" + "long" * 9, "train": train | {"resources": {"nodes": 2}}}
    search = {"tune.ramp": [], "tune.trials": 1, "kubeflow.trainer": kind}
    tasks = Tasks.of(cluster.settings | settings | search)
    with cluster.node.meanwhile(drain):
        assert tasks.all() == 0
    baseline, trial = tasks.run.trials.trainings()
    assert [(each.value, each.attempts) for each in (baseline, trial)] == [(20, 1), (20, 2)]
    assert cluster.katib.metrics[cluster.katib.trial_name(0)]["loss"] == ["20.0"]
    assert cluster.node.falls_idle()


def test_a_first_node_that_is_killed_in_place_ran_out_of_memory(cluster):
    def kill():
        until(lambda: (baseline := run.trials.baseline()) and baseline.attempt)
        cluster.node.kill(next(name for name in list(cluster.node.processes) if "master" in name))

    cluster.controllers.append(PyTorchJobs(cluster.namespace))
    write_project({"torchrun": "sleep 900"})
    train = {"train.command": "bash torchrun", "train.resources.nodes": 2}
    tasks = Tasks.of(cluster.settings | train | {"kubeflow.trainer": "PyTorchJob"})
    assert tasks("preprocess") == 0
    run = tasks.run
    with cluster.node.meanwhile(kill):
        assert tasks("train") == 3
    assert (run.trials.baseline().cause, run.trials.baseline().attempts) == ("out-of-memory", 1)
    assert cluster.node.falls_idle()


def test_nodes_that_crash_over_and_over_cannot_start(cluster):
    crashing = waiting("CrashLoopBackOff", "back-off 10s")
    [ended] = terminated(127)["containerStatuses"]
    crashing["containerStatuses"][0]["lastState"] = ended["state"]
    cluster.node.fate = lambda *_: crashing
    cluster.controllers.append(TrainJobs(cluster.namespace))
    tasks = Tasks.of(cluster.settings | {"train.resources.nodes": 2})
    assert tasks("preprocess", "train") == 3
    assert tasks.run.trials.baseline().cause == "cannot-start"


def test_no_node_is_left_when_a_run_is_terminated(cluster):
    cluster.controllers.append(TrainJobs(cluster.namespace))
    tasks = Tasks.of(cluster.settings | {"train.resources.nodes": 2})
    assert tasks("preprocess") == 0
    cluster.node.fate = lambda *_: BUSY
    with tasks.killed_in("train"):
        until(lambda: len(cluster.node.pods) == 2)
    assert tasks("finish") == 0
    assert cluster.node.falls_idle()
    assert cluster.namespace.all("trainjobs") == []


def test_trials_never_share_out_the_nodes_and_give_back_those_that_are_too_few(
    cluster, monkeypatch
):
    """One node is free at first, and two once a trial has given it back."""

    def fate(_, pod):
        holders = [job_of(cluster.node.pods[name]) for name in cluster.node.processes]
        is_again = len(cluster.node.pods) > 2
        return None if len(holders) < 1 + is_again and set(holders) <= {job_of(pod)} else BUSY

    monkeypatch.setattr(gangs, "FIRST_WAIT", 2)
    write_project({"torchrun": "echo loss=$PET_NNODES"})
    search = {"tune.ramp": [], "tune.trials": 2, "train.restarts": 0, "kubeflow.trainer": "Job"}
    train = {"train.command": "bash torchrun {x}", "train.resources.nodes": 2}
    tasks = Tasks.of(cluster.settings | search | train).without_baseline()
    cluster.node.fate = fate
    assert tasks("tune-1") == 0
    assert [(trial.value, trial.attempts) for trial in tasks.run.trials.search()] == [(2, 1)] * 2
    jobs = [job_of(pod)[-1] for pod in cluster.node.pods.values()]
    assert jobs == sorted(jobs)
    assert jobs.count("0") >= 4

    [service], pod = cluster.namespace.all("services"), next(iter(cluster.node.pods.values()))
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    master = f"{job_of(pod)}-0.{service['metadata']['name']}"
    assert {"name": "PET_MASTER_ADDR", "value": master} in pod["spec"]["containers"][0]["env"]
    assert f"{pod['spec']['hostname'][:-1]}0.{pod['spec']['subdomain']}" == master


def test_a_node_does_not_wait_for_ever_for_a_pod_that_the_cluster_never_makes(
    cluster, time_out_once_shown
):
    time_out_once_shown("events", "exceeded quota")
    cluster.controllers.append(TrainJobs(cluster.namespace))
    cluster.namespace.add_quota({"pods": "2"})  # one is the task's
    tasks = Tasks.of(cluster.settings | {"train.resources.nodes": 2, "tune.queue_timeout": "4s"})
    assert tasks("preprocess", "train") == 3
    assert "exceeded quota" in tasks.run.step("train").findings[0].message
    assert (len(cluster.node.pods), cluster.node.falls_idle()) == (1, True)


def test_a_job_is_made_anew_if_one_node_alone_has_seen_the_lease_end(cluster):
    cluster.node.fate = lambda index, _: None if index else terminated(0)
    write_project({"torchrun": "echo loss=$PET_NNODES"})
    train = {"train.command": "bash torchrun", "train.resources.nodes": 2, "train.restarts": 0}
    tasks = Tasks.of(cluster.settings | train | {"kubeflow.trainer": "Job"})
    assert tasks("preprocess", "train") == 0
    assert (tasks.run.trials.baseline().value, tasks.run.trials.baseline().attempts) == (2, 1)


def test_a_train_job_is_passed_over_for_a_pod_that_it_cannot_make(cluster):
    def chosen(train=(), **kubeflow):
        own = {"command": "x", "resources": {"nodes": 2}} | dict(train)
        spec = load_spec({"train": own, "tune": {"metric": "loss"}, "kubeflow": kubeflow})
        return controller_for(spec, Cluster.connect(None)).NAME

    assert chosen(queue="gpus", labels={"team": "a"}, node_selector={"pool": "a"}) == "TrainJob"
    assert chosen(priority_class="low") == chosen(run_as_user=5) == "PyTorchJob"
    assert chosen({"image": "lab/own:1"}) == "PyTorchJob"
    with pytest.raises(stepwell.InputError, match=r"spec\.schedulerName\. Set kubeflow\.trainer"):
        chosen(scheduler="volcano", trainer="TrainJob")
    assert chosen(scheduler="volcano", trainer="Job") == "Job"


def test_the_api_server_takes_whole_what_each_release_is_sent(cluster, kfp_server, monkeypatch):
    placed = {"secret": "store", "env_secrets": ["tokens"], "volumes": {"eos": "/eos"}}
    placed |= {"pull_secrets": ["registry"], "node_selector": {"pool": "a"}, "image": "lab/app:1"}
    placed["tolerations"] = [{"key": "gpu", "operator": "Exists"}]
    resources = {"nodes": 3, "processes": 2, "gpu": 2, "memory": "4Gi"}
    train = {"command": "x", "resources": resources}
    tune = {"metric": "loss", "space": {"x": [1, 2]}}
    spec, api = load_spec({"train": train, "tune": tune, "kubeflow": placed}), cluster.namespace.api

    def sent():
        """Both the baseline and a trial, as the task's own account finds that they should be."""
        controller = controller_for(spec, Cluster.connect(None))
        objective, identity = spec.objective(), Identity("stepwell")
        made = Manifests(spec, "s3://b/runs/r", "job", objective, 0, identity, None, controller)
        baseline, experiment = made.training("baseline", spec.train.resources), made.experiment(1)
        assert objections(experiment) == []
        trial = experiment["spec"]["trialTemplate"]["trialSpec"] | {"metadata": {"name": "trial"}}
        for manifest in (baseline, trial):
            path = cluster.namespace.path(controller.KIND.plural)
            kept = api.must("POST", path, manifest, fieldValidation="Strict", dryRun="All")
            assert survives(manifest, kept)
            assert json.dumps(kept).count('"nvidia.com/gpu": "2"') in (1, 2)
        return baseline["spec"]

    def assert_placed(template):
        pod = template["spec"]
        assert template["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
        assert {"nodeSelector", "tolerations", "imagePullSecrets", "serviceAccountName"} < set(pod)
        assert len(pod["volumes"]) == len(pod["containers"][0]["volumeMounts"]) == 5

    try:
        old = sent()
        api.install(trainer_crd(NEW))
        until(lambda: "runtimePatches" in api.call("GET", f"/openapi/v3{TRAIN_JOBS.api}").text)
        new = sent()
        assert ("podTemplateOverrides" in old, "runtimePatches" in new) == (True, True)
        assert pod_template(new)["spec"]["terminationGracePeriodSeconds"] > 30
        for each in (old, new):
            assert (each["trainer"]["numNodes"], each["trainer"]["numProcPerNode"]) == (3, 2)
            assert_placed(pod_template(each))

        api.install(trainer_crd(NEW, served=False))
        replicas = sent()["pytorchReplicaSpecs"]
        assert {role: each["replicas"] for role, each in replicas.items()} == {
            "Master": 1,
            "Worker": 2,
        }
        for each in replicas.values():
            assert_placed(each["template"])

        two_nodes = cluster.settings | {"train.resources.nodes": 2}
        cluster.namespace.revoke("delete", "pytorchjobs")
        assert (tasks := Tasks.of(two_nodes)).all() == 2
        assert "may not delete pytorchjobs" in tasks.page("finish")
        api.install(trainer_crd(OPERATOR, served=False))
        assert sent()["completionMode"] == "Indexed"
        two_nodes["kubeflow.trainer"] = "PyTorchJob"
        assert (tasks := Tasks.of(two_nodes, "other")).all() == 2
        assert "has no PyTorchJob" in tasks.page("finish")
        monkeypatch.setenv("KUBEFLOW_NAMESPACE", cluster.namespace.name)
        checks = stepwell.check("project", on="kubeflow", set=LOSS | two_nodes)
        assert [each["result"] for each in checks if each["check"] == "nodes"] == ["failed"]
        assert Tasks.of(two_nodes | {"kubeflow.trainer": "Job"}, "plain")("preprocess") == 0
    finally:
        api.install(trainer_crd(OLD))
        api.install(trainer_crd(OPERATOR))
