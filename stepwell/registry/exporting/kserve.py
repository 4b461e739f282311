"""The InferenceServices of a version: Stepwell's server for raw rows, and Triton for its graph.

Both are named after the model, so applying any version's file replaces the service before it.
"""

from pathlib import PurePosixPath
from typing import Any

import yaml

from stepwell.registry.exporting import service_name
from stepwell.spec import Kubeflow
from stepwell.spec.paths import is_url
from stepwell.storage import Store
from stepwell.storage.records.model import CARD_FILE, VersionRecord

SERVING_ACCOUNT = "stepwell-serving"
_MOUNT, _PORT = "/mnt/models", 8080  # where KServe puts the files, and where it sends requests


def inference_service(store: Store, version: VersionRecord, settings: Kubeflow) -> str:
    """`stepwell serve` in the project's image, which has what the network imports."""
    uri = storage_uri(store.uri(version.files), settings)
    # torch would count the node's cores, and the pod has one.
    variables = {"STORAGE_URI": uri, "PROTOCOL": "v2", "OMP_NUM_THREADS": "1"}
    uid = 1000 if settings.run_as_user is None else settings.run_as_user
    container = {
        "name": "kserve-container",
        "image": settings.image_for(gpus=0),
        "command": ["python3", "-P", "-m", "stepwell", "serve"],
        "args": [version.reference, f"--files={_MOUNT}", "--host=0.0.0.0", f"--port={_PORT}"],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "ports": [{"containerPort": _PORT, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/v2/health/ready", "port": _PORT}},
        "resources": {key: {"cpu": "1", "memory": "2Gi"} for key in ("requests", "limits")},
        "securityContext": {
            "runAsUser": uid,
            "runAsGroup": 100,
            "runAsNonRoot": uid != 0,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    predictor: dict[str, Any] = {"containers": [container]}
    if settings.pull_secrets:
        predictor["imagePullSecrets"] = [{"name": name} for name in settings.pull_secrets]
    notes = [] if settings.image else ["No cluster has this image. Name one with Stepwell in it."]
    return _manifest(version, predictor, uri, notes)


def triton_service(store: Store, version: VersionRecord, settings: Kubeflow) -> str:
    uri = storage_uri(store.uri(f"{version.extras}/onnx"), settings)
    model = {"modelFormat": {"name": "onnx"}, "protocolVersion": "v2", "storageUri": uri}
    return _manifest(version, {"model": model}, uri, [])


def _manifest(version: VersionRecord, predictor: dict[str, Any], uri: str, more: list[str]) -> str:
    account = {"serviceAccountName": SERVING_ACCOUNT} if uri.startswith(("s3:", "gs:")) else {}
    service = {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": service_name(version.name),
            "annotations": {"stepwell/version": version.reference},
        },
        "spec": {"predictor": account | predictor},
    }
    notes = [f"{CARD_FILE}, beside this file, says what input it takes.", *more]
    if account:
        notes.append(f"The ServiceAccount {SERVING_ACCOUNT} must be able to read the bucket.")
    if uri.startswith("file:"):
        notes.append("No pod sees the folder at file://. Copy it to a bucket, and name that.")
    return "".join([*(f"# {each}\n" for each in notes), yaml.safe_dump(service, sort_keys=False)])


def storage_uri(location: str, settings: Kubeflow) -> str:
    """The location as a URI that KServe understands."""
    for claim, mount in settings.volumes.items():
        if PurePosixPath(location).is_relative_to(mount):
            return f"pvc://{claim}/{PurePosixPath(location).relative_to(mount)}"
    return location if is_url(location) else PurePosixPath(location).as_uri()
