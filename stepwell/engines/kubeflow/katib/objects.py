"""Kubernetes's objects as JSON, in which whatever is empty is left out."""

from typing import Any

from stepwell.spec import Kubeflow
from stepwell.spec.kubeflow import QUEUE_LABEL
from stepwell.storage.runs import job_tag

Json = dict[str, Any]

RUN_LABEL = "stepwell/run"
_ENDINGS = ("Complete", "Succeeded", "Failed", "Killed", "EarlyStopped", "MetricsUnavailable")


def metadata(settings: Kubeflow, name: str, job: str, owner: Json | None = None) -> Json:
    """For an object of the run whose id in KFP is `job`."""
    fields = {
        "name": name,
        "labels": settings.labels | {RUN_LABEL: job_tag(job)},
        "annotations": settings.annotations,
        "ownerReferences": [owner] if owner else [],
    }
    return {key: value for key, value in fields.items() if value}


def queued(settings: Kubeflow, named: Json) -> Json:
    """A job's metadata, with its queue in Kueue."""
    queue = {QUEUE_LABEL: settings.queue} if settings.queue else {}
    return named | {"labels": named["labels"] | queue}


def queue_of(job: Json) -> str | None:
    """Kueue may have given it a namespace's default."""
    return dict(job["metadata"].get("labels", {})).get(QUEUE_LABEL)


def name_of(thing: Json) -> str:
    return str(thing["metadata"]["name"])


def reference_to(thing: Json) -> Json:
    """For the `ownerReferences` of what should be deleted with it."""
    fields = thing | thing.get("metadata", {})
    return {key: fields[key] for key in ("apiVersion", "kind", "name", "uid")}


def conditions(thing: Json | None) -> list[Json]:
    return list(((thing or {}).get("status") or {}).get("conditions") or [])


def condition(thing: Json | None, *kinds: str, status: str = "True") -> Json | None:
    held = (each for each in conditions(thing) if each["status"] == status)
    return next((each for each in held if each["type"] in kinds), None)


def ending(job_or_trial: Json) -> Json | None:
    return condition(job_or_trial, *_ENDINGS)


def ended_well(last: Json) -> bool:
    """Whether this condition says that its pods exited with 0."""
    return last.get("type") in ("Complete", "Succeeded", "MetricsUnavailable")


def with_digest(image: str, pods: list[Json]) -> str:
    """A tag can move, so add the digest that the first of these pods to run it has pulled."""
    for pod in [] if "@" in image else pods:
        names = {each["name"] for each in pod["spec"]["containers"] if each["image"] == image}
        for status in pod.get("status", {}).get("containerStatuses", []):
            if status["name"] in names and "@" in status.get("imageID", ""):
                return f"{image}@{status['imageID'].rpartition('@')[2]}"
    return image
