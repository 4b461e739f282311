"""Kubernetes's objects as JSON, in which whatever is empty is left out."""

from typing import Any

from stepwell.storage.runs import job_tag

Json = dict[str, Any]

RUN_LABEL = "stepwell/run"
_ENDINGS = ("Complete", "Succeeded", "Failed", "Killed", "EarlyStopped", "MetricsUnavailable")


def metadata(name: str, job: str, owner: Json | None = None) -> Json:
    """For an object of the run whose id in KFP is `job`."""
    owners = {"ownerReferences": [owner]} if owner else {}
    return {"name": name, "labels": {RUN_LABEL: job_tag(job)}, **owners}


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


def with_digest(image: str, pods: list[Json]) -> str:
    """A tag can move, so add the digest that the first of these pods to run it has pulled."""
    for pod in [] if "@" in image else pods:
        names = {each["name"] for each in pod["spec"]["containers"] if each["image"] == image}
        for status in pod.get("status", {}).get("containerStatuses", []):
            if status["name"] in names and "@" in status.get("imageID", ""):
                return f"{image}@{status['imageID'].rpartition('@')[2]}"
    return image
