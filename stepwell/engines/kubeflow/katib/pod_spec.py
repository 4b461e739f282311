"""What all of Stepwell's pods have in common, so that an administrator's rules admit them."""

from pathlib import Path
from typing import Any, NamedTuple

from stepwell.engines.kubeflow.katib.objects import Json
from stepwell.spec import Kubeflow
from stepwell.spec.kubeflow import Placement

NO_ISTIO = {"sidecar.istio.io/inject": "false"}  # a Job would wait for the proxy to end
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


class Identity(NamedTuple):
    """By default that of Stepwell's image, whose group may write to a notebook's volumes."""

    service_account: str | None = None
    uid: int = 1000
    gid: int = 100


def pod_spec(
    settings: Kubeflow, identity: Identity, containers: list[Json], volumes: Json, **more: object
) -> Json:
    """It meets Pod Security `restricted`, unless its user is root.

    `volumes` are by their paths. The last container is the main one, and gets them all.
    """
    *first, main = (each | {"securityContext": _UNPRIVILEGED} for each in containers)
    names = {path: f"volume-{place}" for place, path in enumerate(volumes)}
    main["volumeMounts"] = list(names)
    for each in (*first, main):
        if paths := each.pop("volumeMounts", None):
            each["volumeMounts"] = [{"name": names[path], "mountPath": path} for path in paths]
    spec = {
        "serviceAccountName": identity.service_account,
        "securityContext": {
            "runAsUser": identity.uid,
            "runAsGroup": identity.gid,
            "runAsNonRoot": identity.uid != 0,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "initContainers": first,
        "containers": [main],
        "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
    }
    return {key: value for key, value in (spec | more).items() if value}


def mount_read_only(spec: Json, path: Path, volume: str) -> None:
    """A part of the volume that the main container has mounted at `volume`, or all of it."""
    mounts = spec["containers"][0]["volumeMounts"]
    [whole] = (mount for mount in mounts if mount["mountPath"] == volume)
    if path == Path(volume):
        whole["readOnly"] = True
    else:
        part = {"mountPath": str(path), "subPath": str(path.relative_to(volume)), "readOnly": True}
        mounts.append(whole | part)


def placed_on(placement: Placement) -> Json:
    tolerations = [t.model_dump(by_alias=True, exclude_none=True) for t in placement.tolerations]
    return {"nodeSelector": placement.node_selector, "tolerations": tolerations}


def pod_metadata(settings: Kubeflow, labels: dict[str, str]) -> Json:
    return {
        "labels": settings.labels | labels | NO_ISTIO,
        "annotations": settings.annotations | NO_ISTIO,
    }


def unused_template(settings: Kubeflow, labels: dict[str, str], **more: object) -> Json:
    """For an object that never has a pod. A policy engine judges its template all the same."""
    least = {"cpu": "10m", "memory": "16Mi"}
    container = {
        "name": "none",
        "image": settings.image_for(gpus=0),
        "resources": {"requests": least, "limits": least},
    }
    spec = pod_spec(settings, Identity(), [container], {}, **more)
    return {"metadata": pod_metadata(settings, labels), "spec": spec}


def patched(base: Any, patch: Any) -> Any:
    """Much as `kubectl patch` merges: null removes a field, and a list's entries go by name."""
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = base | {key: patched(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(patch, list) and all(map(_is_object, base + patch)):
        entries = {_merge_key(each): each for each in base}
        for each in patch:
            entries[_merge_key(each)] = patched(entries.get(_merge_key(each)), each)
        return list(entries.values())
    return patched({}, patch) if isinstance(patch, dict) else patch


def _is_object(entry: object) -> bool:
    return isinstance(entry, dict)


def _merge_key(entry: Json) -> str:
    """One volume may be mounted twice, and a toleration has no name."""
    return str(entry.get("mountPath") or entry.get("name") or sorted(entry.items()))
