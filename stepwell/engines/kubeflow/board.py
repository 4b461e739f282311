"""A Deployment that serves a run's board from inside the cluster."""

import yaml

from stepwell.engines.kubeflow.katib.objects import Json
from stepwell.engines.kubeflow.katib.pod_spec import Identity, placed_on, pod_metadata, pod_spec
from stepwell.engines.kubeflow.staging import require_shared_store
from stepwell.registry.exporting import service_name
from stepwell.storage.access import ENDPOINT_VARIABLE, SECRETS_FOLDER
from stepwell.storage.run import Run

_PORT = 6006


def board_manifest(run: Run) -> str:
    """TensorBoard has no sign-in, so it listens on its pod's loopback: kubectl is the way in."""
    settings, store = run.spec.kubeflow, run.store.uri()
    require_shared_store(run.spec.model_copy(update={"store": store}))
    name = service_name(f"board-{run.id}")
    volumes: dict[str, Json] = {"/tmp": {"emptyDir": {}}}
    for claim, path in settings.volumes.items():
        if path == settings.mount_of(store):
            volumes[path] = {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
    if settings.secret:
        volumes[f"{SECRETS_FOLDER}/store"] = {"secret": {"secretName": settings.secret}}
    words = ["-P", "-m", "stepwell", "board", run.id, f"--store={store}", f"--port={_PORT}"]
    container = {
        "name": "board",
        "image": settings.image_for(gpus=0),
        "command": ["python3", *(word.replace("$", "$$") for word in words)],  # $(NAME) stays text
        "env": [{"name": ENDPOINT_VARIABLE, "value": settings.endpoint}] * bool(settings.endpoint),
        "resources": {
            "requests": {"cpu": "100m", "memory": "1Gi"},
            "limits": {"cpu": "1", "memory": "4Gi"},
        },
    }
    identity = Identity(settings.service_account)
    pod = pod_spec(settings, identity, [container], volumes, **placed_on(settings.tasks))
    labels, namespace = {"stepwell/board": name}, settings.find_namespace()
    template = {"metadata": pod_metadata(settings, labels), "spec": pod}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    kubectl = f"kubectl -n {namespace}" if namespace else "kubectl"
    return (
        f"# To look: {kubectl} port-forward deployment/{name} {_PORT}\n"
        f"# To end it: {kubectl} delete deployment/{name}\n"
        f"{yaml.safe_dump(deployment, sort_keys=False)}"
    )
