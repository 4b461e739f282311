"""A Deployment that serves a run's board from inside the cluster."""

import hashlib

import yaml

from stepwell.engines.kubeflow.tasks import require_shared_store
from stepwell.registry.exporting import service_name
from stepwell.storage.access import ENDPOINT_VARIABLE, SECRETS_FOLDER
from stepwell.storage.run import Run

_PORT = 6006


def board_manifest(run: Run) -> str:
    """TensorBoard has no sign-in, so it listens on its pod's loopback: kubectl is the way in."""
    settings, store = run.spec.kubeflow, run.store.uri()
    require_shared_store(run.spec.model_copy(update={"store": store}))
    name = f"board-{service_name(run.id)}-{hashlib.sha256(run.id.encode()).hexdigest()[:6]}"
    volumes: dict[str, dict[str, object]] = {"/tmp": {"emptyDir": {}}}
    volumes |= {
        path: {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
        for claim, path in settings.volumes.items()
        if path == settings.mount_of(store)
    }
    if settings.secret:
        volumes[f"{SECRETS_FOLDER}/store"] = {"secret": {"secretName": settings.secret}}
    names = {path: f"volume-{place}" for place, path in enumerate(volumes)}
    command = [
        "python3",
        "-P",
        "-m",
        "stepwell",
        "board",
        run.id,
        f"--store={store}",
        f"--port={_PORT}",
    ]
    container = {
        "name": "board",
        "image": settings.image_for(gpus=0),
        "command": [word.replace("$", "$$") for word in command],  # or $(NAME) would be replaced
        "env": [{"name": ENDPOINT_VARIABLE, "value": settings.endpoint}] * bool(settings.endpoint),
        "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}},
        "volumeMounts": [{"name": names[path], "mountPath": path} for path in volumes],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "serviceAccountName": settings.service_account,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": secret} for secret in settings.pull_secrets],
        "containers": [container],
        "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
    }
    namespace = settings.find_namespace()
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": {
            "selector": {"matchLabels": {"stepwell/board": name}},
            "template": {
                "metadata": {
                    "labels": {"stepwell/board": name, "sidecar.istio.io/inject": "false"}
                },
                "spec": {key: value for key, value in pod.items() if value},
            },
        },
    }
    kubectl = f"kubectl -n {namespace}" if namespace else "kubectl"
    return (
        f"# To look: {kubectl} port-forward deployment/{name} {_PORT}\n"
        f"# To end it: {kubectl} delete deployment/{name}\n"
        f"{yaml.safe_dump(deployment, sort_keys=False)}"
    )
