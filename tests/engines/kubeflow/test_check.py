"""`check`, against a real API server."""

import re

import pytest
import yaml

import stepwell
from rig.kubernetes import LABEL, katib_crd, open_crd
from rig.proxy import as_older_s3
from rig.servers import until
from support import ROOT, cli, houses, save


@pytest.fixture
def check(cluster, kfp_server, monkeypatch):
    monkeypatch.delenv("KFP_POD_NAME")
    monkeypatch.setenv("KUBECONFIG", cluster.namespace.as_admin)
    monkeypatch.setenv("KUBEFLOW_NAMESPACE", cluster.namespace.name)
    cluster.namespace.api.add_node(
        "any", {"cpu": "64", "memory": "1Ti", "ephemeral-storage": "1Ti"}
    )
    usual = cluster.settings | {
        "kubeflow.image": "lab/app:1",
        "kubeflow.service_account": "stepwell",
    }

    def objections(**settings):
        found = stepwell.check(save(houses()), target="price", on="kubeflow", set=usual | settings)
        return {
            each["check"]: f"{each['result']}: {each['message']}"
            for each in found
            if each["result"] != "ok"
        }

    return objections


def test_a_sound_set_up_passes_and_nothing_is_left(check, cluster, s3):
    cluster.namespace.apply(ROOT / "deploy/secret.example.yaml")
    assert (
        check() == check(**{"kubeflow.secret": "stepwell-store", "kubeflow.endpoint": None}) == {}
    )
    placed = {"kubeflow.shm": "2048Mi", "kubeflow.tolerations": [{"key": "gpu", "value": ""}]}
    assert check(**placed, **{"train.resources": {"memory": "1.5G", "disk": "20Gi"}}) == {}
    assert (cluster.namespace.all("experiments"), len(cluster.namespace.all("pods"))) == ([], 1)


def test_each_fault_is_named_with_its_cure(check, cluster, s3, kfp_server):
    kfp_server.multi_user = False
    namespace = cluster.namespace
    namespace.revoke("patch", "experiments")
    namespace.revoke("create", "trials")
    namespace.api.must(
        "PATCH", f"/api/v1/namespaces/{namespace.name}", {"metadata": {"labels": {LABEL: None}}}
    )
    s3.intercept = as_older_s3(s3)
    found = check(
        **{"kubeflow.secret": "lost", "kubeflow.volumes": {"eos": "/eos"}, "kubeflow.image": None}
    )
    assert (
        f"patch experiments, create trials in {namespace.name}. Apply this release's deploy/"
        in found.pop("rbac")
    )
    labelling = re.search(r"kubectl label namespace (\S+) (\S+)=(\S+)", found.pop("namespace"))
    assert "failed: There is no Secret lost" in found.pop("secret")
    assert "failed: There is no claim eos" in found.pop("volumes")
    assert "ignores conditional writes" in found.pop("store")
    assert "kubeflow.image" in found.pop("image")
    assert "denied the request" in found.pop("admission")
    assert "its own namespace" in found.pop("pipelines")
    assert found == {}

    name, label, value = labelling.groups()
    namespace.api.must(
        "PATCH", f"/api/v1/namespaces/{name}", {"metadata": {"labels": {label: value}}}
    )
    _, role, _ = yaml.safe_load_all((ROOT / "deploy/rbac.yaml").read_text())
    namespace.patch("roles/stepwell", role)
    assert set(check()) == {"store", "pipelines"}
    assert "pipelines" not in check(**{"kubeflow.namespace": "kubeflow"})


def test_what_a_namespace_lacks_is_made_or_named_as_advised(check, cluster):
    namespace = cluster.namespace
    lacking = {
        "kubeflow.service_account": None,
        "kubeflow.secret": None,
        "kubeflow.volumes": {"eos": "/eos"},
        "train.resources.gpu": 1,
    }
    found = check(**lacking)
    assert "Create it" in found["volumes"]
    for name, mode in (("eos", "ReadWriteOnce"), ("shared", "ReadWriteMany")):
        claim = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        namespace.create("persistentvolumeclaims", {"metadata": {"name": name}, "spec": claim})
    assert "Use ReadWriteMany" in check(**lacking)["volumes"]
    mended = lacking | {
        re.search(r"its account in (\S+)\.", found["rbac"])[1]: "stepwell",
        re.search(r"Without (\S+),", found["secret"])[1]: "store",
        re.search(r"has in (\S+)\.", found["image"])[1]: "lab/cuda:1",
        "kubeflow.volumes": {"shared": "/eos"},
    }
    assert set(check(**mended)) <= {"placement"}
    assert (
        "Name your own in kubeflow.namespace" in check(**{"kubeflow.namespace": "a"})["namespace"]
    )
    assert check(**{"kubeflow.namespace": namespace.name}) == {}


@pytest.mark.parametrize(("key", "kind"), [("pull", "docker-registry"), ("env", "generic")])
def test_a_missing_secret_is_to_be_made_of_its_own_kind(check, cluster, key, kind):
    named = {f"kubeflow.{key}_secrets": "lab"}
    command = f"kubectl create secret -n {cluster.namespace.name} {kind} lab "
    assert command in check(**named)["secret"]
    cluster.namespace.add_secret("lab", {"VARIABLE": "VALUE"})
    assert check(**named) == {}


@pytest.mark.parametrize("section", ["train", "evaluate"])
def test_a_pod_that_is_too_large_names_the_keys_that_size_it(check, cluster, section):
    def objections(**asked):
        scored = {"train.command": "true", "tune.metric": "loss", "evaluate.command": "true"}
        return check(**scored | asked)

    limit = {"type": "Container", "default": {"cpu": "1"}, "max": {"cpu": "8"}}
    cluster.namespace.create(
        "limitranges", {"metadata": {"name": "a"}, "spec": {"limits": [limit]}}
    )
    cluster.namespace.add_quota({"requests.cpu": "8"})
    found = until(
        lambda: (
            (said := objections(**{f"{section}.resources.cpu": 9})).keys() >= {"admission"} and said
        )
    )
    keys = [re.search(r" in (\S+)\.$", found[name])[1] for name in ("admission", "quota")]
    assert keys == [f"{section}.resources"] * 2
    assert objections(**{f"{keys[0]}.cpu": 2}) == {}


def test_katib_is_asked_whether_it_has_the_algorithm(check):
    assert check(**{"tune.algorithm": "katib/multivariate-tpe"}) == {}
    assert "invalid: ['algorithm']" in check(**{"tune.algorithm": "katib/magic"})["admission"]


def test_a_secret_must_lead_pods_to_the_store(check, cluster):
    cluster.namespace.add_secret("wrong", {"user": "x"})
    cluster.namespace.add_secret("bare", {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "y"})
    assert "needs AWS_ACCESS_KEY_ID" in check(**{"kubeflow.secret": "wrong"})["secret"]
    assert "on AWS" in check(**{"kubeflow.secret": "bare", "kubeflow.endpoint": None})["secret"]
    assert check(**{"kubeflow.secret": "bare"}) == {}


def test_what_the_user_may_not_see_is_skipped_and_not_passed(check, cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", cluster.namespace.as_task)
    found = check()
    assert set(found) == {"namespace", "rbac", "secret", "admission", "tasks", "quota", "placement"}
    assert all(text.startswith("skipped") for text in found.values())


def test_without_a_cluster_the_command_says_so_and_guesses_no_address():
    result = cli("check", save(houses()), "--target=price", "--on=kubeflow")
    assert result.returncode == 1
    assert "KUBEFLOW_HOST" in result.stdout
    assert "There is no way into a cluster" in result.stdout
    assert cli("check", "table.csv", "--target=price").returncode == 0
    assert "Did you mean 'price'" in cli("check", "table.csv", "--target=prise").stdout


def test_missing_crds_are_named(check, cluster):
    unserved = katib_crd("suggestion")
    unserved["spec"]["versions"][0]["served"] = False
    cluster.namespace.api.install(unserved)
    try:
        assert "no CRDs for suggestions" in check()["katib"]
    finally:
        cluster.namespace.api.install(katib_crd("suggestion"))
    assert "katib" not in check()


def test_pod_security_and_a_quota_admit_a_training_and_say_what_the_tasks_need(check, cluster):
    cluster.namespace.enforce("restricted")
    [(name, said)] = check().items()
    assert (name, "Set kubeflow.tasks.run_as_non_root: true" in said) == ("tasks", True)
    mended = {"kubeflow.tasks.run_as_non_root": True}
    assert check(**mended) == {}
    assert "Remove kubeflow.run_as_user" in check(**{"kubeflow.run_as_user": 0})["admission"]

    if "PyTorchJob" in cluster.namespace.api.call("GET", "/apis/kubeflow.org/v1").text:
        for trainer in ("TrainJob", "PyTorchJob", "Job"):
            found = check(**mended, **{"train.resources.nodes": 2, "kubeflow.trainer": trainer})
            assert ("trainer to Job" in found.get("admission", "")) == (trainer != "Job")

    hard = {
        "requests.cpu": "8",
        "limits.cpu": "8",
        "limits.memory": "64Gi",
        "requests.memory": "9Gi",
    }
    cluster.namespace.add_quota(hard | {"requests.nvidia.com/gpu": "3"})
    assert "needs a LimitRange" in check(**mended)["tasks"]
    defaults = {"type": "Container", "default": {"cpu": "100m", "memory": "64Mi"}}
    limits = {"metadata": {"name": "lab"}, "spec": {"limits": [defaults]}}
    cluster.namespace.create("limitranges", limits)
    until(lambda: check(**mended) == {})
    assert "allows 8 of limits.cpu" in check(**{"train.resources.cpu": 8})["quota"]
    too_many = {"train.resources": {"gpu": 2, "processes": 2, "nodes": 2}}
    assert "allows 3 of requests.nvidia.com/gpu" in check(**too_many)["quota"]


def test_rules_under_which_a_task_or_the_search_never_starts_are_named(check, cluster):
    namespace = cluster.namespace
    limit = {
        "type": "Container",
        "default": {"cpu": "250m", "memory": "64Mi"},
        "min": {"cpu": "250m"},
    }
    namespace.create("limitranges", {"metadata": {"name": "lab"}, "spec": {"limits": [limit]}})
    assert "Raise kubeflow.tasks.min_cpu" in until(lambda: check().get("tasks"))
    mended = {"kubeflow.tasks.min_cpu": 0.25}
    namespace.add_quota({"limits.cpu": "4"})
    assert "Lower kubeflow.tasks.cpu" in check(**mended)["tasks"]
    mended |= {"kubeflow.tasks.cpu": 2, "kubeflow.tasks.memory": "500Mi"}
    bare = {"spec": {"containers": [{"name": "training", "resources": None}]}}
    assert check(**mended) == check(**mended, **{"kubeflow.pod_template": bare}) == {}

    namespace.patch("resourcequotas/lab", {"spec": {"hard": {"count/deployments.apps": "0"}}})
    assert "count/deployments.apps=0" in until(lambda: check(**mended).get("admission"))


def test_a_policys_refusal_is_not_taken_for_a_missing_right(check, cluster):
    cluster.namespace.require_label("team")
    assert re.match("failed: .* cannot be admitted, since it lacks", check()["admission"])


def test_a_class_a_queue_or_a_field_that_the_cluster_lacks_is_named(check, cluster):
    def refusal(key, value):
        return check(**{f"kubeflow.{key}": value})["admission"]

    assert "Correct kubeflow.priority_class" in refusal("priority_class", "urgent")
    assert "Correct kubeflow.runtime_class" in refusal("runtime_class", "gvisor")
    assert re.search("hostIPc.*pod_template", refusal("pod_template", {"spec": {"hostIPc": True}}))
    api, name = cluster.namespace.api, cluster.namespace.name
    named = {"metadata": {"name": name}}
    api.must("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", named | {"value": 7})
    api.must("POST", "/apis/node.k8s.io/v1/runtimeclasses", named | {"handler": "nvidia"})
    corrected = {"kubeflow.priority_class": name, "kubeflow.runtime_class": name}
    assert "Take what is false" in refusal("pod_template", {"spec": {"hostIPC": False}})
    assert check(**corrected, **{"kubeflow.pod_template.spec.dnsPolicy": "Default"}) == {}
    assert "has no Kueue" in check(**{"kubeflow.queue": "gpu"})["queue"]
    cluster.namespace.api.install(open_crd("kueue.x-k8s.io", "LocalQueue"))
    queue = {"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "LocalQueue"}
    cluster.namespace.create("localqueues", queue | {"metadata": {"name": "gpus"}})
    assert "Did you mean 'gpus'" in check(**{"kubeflow.queue": "gpu"})["queue"]
    assert check(**{"kubeflow.queue": "gpus"}) == {}


def test_a_pod_that_no_node_would_take_is_warned_of(check, cluster):
    def said(gpus=1, **keys):
        resources = {"train.resources": {"gpu": gpus, "processes": gpus}}
        own = {f"kubeflow.{key}": value for key, value in keys.items()}
        return check(**resources, **own).get("placement")

    mig, has = "nvidia.com/mig-1g.5gb", {"cpu": "8", "memory": "64Gi", "ephemeral-storage": "1Ti"}
    taints = [{"key": "lab", "value": "vision", "effect": "NoSchedule"}]
    cluster.namespace.api.add_node("sliced", has | {mig: "7"}, {"pool": "a"}, taints)
    assert f"They offer {mig}" in said()
    assert "the taint lab" in said(gpu_resource=mig)
    fitting = {"gpu_resource": mig, "tolerations": [{"key": "lab", "value": "vision"}]}
    assert said(**fitting, node_selector={"pool": "a"}) is None
    assert "kubeflow.node_selector" in said(**fitting, node_selector={"pool": "b"})
    assert "NCCL cannot join" in said(2, **fitting)
    cluster.namespace.api.add_node("whole", has | {"lab.example/gpu": "2"})
    assert said(2, gpu_resource="lab.example/gpu") is None


def test_an_address_inside_the_cluster_needs_its_service(check, cluster):
    ports = {"clusterIP": "None", "ports": [{"port": 8333}]}
    cluster.namespace.create("services", {"metadata": {"name": "seaweedfs"}, "spec": ports})
    assert (
        check(**{"kubeflow.endpoint": f"http://seaweedfs.{cluster.namespace.name}.svc:8333"}) == {}
    )
    found = check(**{"kubeflow.endpoint": "http://minio-service.kubeflow:9000"})
    assert found["services"].startswith("failed: No Service answers at http://minio-service")
    assert "no metrics" in check(**{"kubeflow.katib_db": None})["services"]
    assert check(**{"kubeflow.katib_db": f"seaweedfs.{cluster.namespace.name}.svc:8333"}) == {}


@pytest.mark.parametrize(
    ("limit", "advice", "value"),
    [
        ({"max": {"cpu": "1"}}, r"Lower (\S+) or", 1),
        ({"maxLimitRequestRatio": {"cpu": "2"}}, r"Raise (\S+) or", 2),
    ],
    ids=["maximum", "ratio"],
)
def test_a_task_is_fitted_to_a_limit_range_by_the_key_that_is_named(
    check, cluster, limit, advice, value
):
    limits = [{"type": "Container", "default": {"cpu": "1"}} | limit]
    cluster.namespace.create("limitranges", {"metadata": {"name": "a"}, "spec": {"limits": limits}})
    tasks = {"kubeflow.tasks.cpu": 2}
    key = re.search(advice, until(lambda: check(**tasks).get("tasks")))[1]
    assert "tasks" not in check(**tasks | {key: value})


def test_the_way_into_a_cluster_is_given_as_advised(check, cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "none")
    variable = re.search(r"Set (\w+), or work", check()["cluster"])[1]
    monkeypatch.setenv(variable, cluster.namespace.api.kubeconfig("admin", "admin", namespace=""))
    monkeypatch.delenv("KUBEFLOW_NAMESPACE")
    key = re.search(r"namespace in (\S+) or", check()["cluster"])[1]
    assert check(**{key: cluster.namespace.name}) == {}
