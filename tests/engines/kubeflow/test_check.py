"""`check`, against a real API server."""

import pytest

import stepwell
from rig.kubernetes import LABEL, katib_crd
from rig.proxy import as_older_s3
from support import ROOT, cli, houses, save


@pytest.fixture
def check(cluster, kfp_server, monkeypatch):
    monkeypatch.delenv("KFP_POD_NAME")
    monkeypatch.setenv("KUBECONFIG", cluster.namespace.as_admin)
    monkeypatch.setenv("KUBEFLOW_NAMESPACE", cluster.namespace.name)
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
    assert f"kubectl label namespace {namespace.name} {LABEL}=enabled" in found.pop("namespace")
    assert "failed: There is no Secret lost" in found.pop("secret")
    assert "failed: There is no claim eos" in found.pop("volumes")
    assert "ignores conditional writes" in found.pop("store")
    assert "kubeflow.image" in found.pop("image")
    assert "denied the request" in found.pop("admission")
    assert "its own namespace" in found.pop("pipelines")
    assert found == {}


def test_katib_is_asked_whether_it_has_the_algorithm(check):
    assert check(**{"tune.algorithm": "katib/multivariate-tpe"}) == {}
    assert "invalid: ['algorithm']" in check(**{"tune.algorithm": "katib/magic"})["admission"]


def test_a_secret_must_lead_pods_to_the_store(check, cluster):
    cluster.namespace.add_secret("wrong", {"user": "x"})
    cluster.namespace.add_secret("bare", {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "y"})
    assert "needs AWS_ACCESS_KEY_ID" in check(**{"kubeflow.secret": "wrong"})["secret"]
    assert "on AWS" in check(**{"kubeflow.secret": "bare", "kubeflow.endpoint": None})["secret"]


def test_what_the_user_may_not_see_is_skipped_and_not_passed(check, cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", cluster.namespace.as_task)
    found = check()
    assert set(found) == {"namespace", "rbac", "secret", "admission"}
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
