"""The InferenceService that serves a version's ONNX graph."""

from pathlib import PurePosixPath

import yaml

from stepwell.registry.exporting import service_name
from stepwell.spec import Kubeflow
from stepwell.spec.paths import is_url
from stepwell.storage import Store
from stepwell.storage.records.model import CARD_FILE, VersionRecord

SERVING_ACCOUNT = "stepwell-serving"


def inference_service(store: Store, version: VersionRecord, settings: Kubeflow) -> str:
    """It is named after the model, so applying a new version's replaces the old one."""
    uri = storage_uri(store.uri(f"{version.extras}/onnx"), settings)
    model = {"modelFormat": {"name": "onnx"}, "protocolVersion": "v2", "storageUri": uri}
    account = {"serviceAccountName": SERVING_ACCOUNT} if uri.startswith(("s3:", "gs:")) else {}
    service = {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": service_name(version.name),
            "annotations": {"stepwell/version": version.reference},
        },
        "spec": {"predictor": {**account, "model": model}},
    }
    notes = [f"{CARD_FILE}, beside this file, says what input it takes."]
    if account:
        notes.append(f"The ServiceAccount {SERVING_ACCOUNT} must be able to read storageUri.")
    if uri.startswith("file:"):
        notes.append("No pod sees this folder. Copy it to a bucket, and name that as storageUri.")
    return "".join([*(f"# {each}\n" for each in notes), yaml.safe_dump(service, sort_keys=False)])


def storage_uri(location: str, settings: Kubeflow) -> str:
    """The location as a URI that KServe understands."""
    for claim, mount in settings.volumes.items():
        if PurePosixPath(location).is_relative_to(mount):
            return f"pvc://{claim}/{PurePosixPath(location).relative_to(mount)}"
    return location if is_url(location) else PurePosixPath(location).as_uri()
