"""A command's data on a volume is mounted read-only."""

import pytest

from stepwell.engines.kubeflow.katib.pod_spec import Identity
from stepwell.engines.kubeflow.katib.pods import Pod
from stepwell.spec import load_spec


def template(data, store="/lab/store"):
    keys = {"train": {"command": "x"}, "tune": {"metric": "loss"}, "data": data, "store": store}
    spec = load_spec(keys | {"kubeflow": {"volumes": {"lab": "/lab"}}})
    return Pod(spec, "run", "job", spec.train.resources, 0, {}, Identity()).template()


@pytest.mark.parametrize(
    ("data", "store", "expected"),
    [
        ({"source": "/lab/a b/images"}, "/lab/store", [("/lab/a b/images", "a b/images")]),
        ({"source": "/lab", "access": "mount"}, "s3://lab/store", [("/lab", None)]),
        ({"source": "/t.csv", "target": "y"}, "/lab/s", [("/lab/s/datasets", "s/datasets")]),
        ({"source": "/lab"}, "/lab/store", []),
        ({"source": "/lab/*.npy"}, "s3://lab/store", []),
        ({"source": "s3://lab/data"}, "/lab/store", []),
    ],
)
def test_unless_that_would_take_in_more_than_the_data(data, store, expected):
    mounts = template(data, store)["spec"]["containers"][0]["volumeMounts"]
    assert [(m["mountPath"], m.get("subPath")) for m in mounts if m.get("readOnly")] == expected


def test_kubernetes_takes_such_a_pod(cluster):
    pod = template({"source": "/lab/images"})
    job = {"metadata": {"name": "j"}, "spec": {"template": pod, "suspend": True}}
    pod["spec"]["restartPolicy"] = "Never"
    path = f"/apis/batch/v1/namespaces/{cluster.namespace.name}/jobs?dryRun=All"
    made = cluster.namespace.api.must("POST", path, job)
    assert made["spec"]["template"]["spec"]["containers"][0]["volumeMounts"][-1]["readOnly"]
