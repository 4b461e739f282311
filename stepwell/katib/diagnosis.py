"""Why a training has not begun, or why it ended without a record, as its pod tells it."""

from typing import NamedTuple

from stepwell.katib.manifests import CONTAINER, STORAGE_EXIT
from stepwell.katib.objects import Json, condition
from stepwell.trials.exits import explain_exit

_IMAGE_CURE = "Check kubeflow.image and kubeflow.pull_secrets"
_DEAD_ENDS = {
    "ErrImagePull": _IMAGE_CURE,
    "ImagePullBackOff": _IMAGE_CURE,
    "ErrImageNeverPull": _IMAGE_CURE,
    "InvalidImageName": _IMAGE_CURE,
    "CreateContainerConfigError": "Check the image's user, and kubeflow.secret",
    "CreateContainerError": "Check that the image has sh and python3",
}


class Obstacle(NamedTuple):
    reason: str
    dead_end: bool = False  # unlike a queue, it will not clear by itself


class Death(NamedTuple):
    cause: str
    error: str
    log: str = ""


def is_training(pod: Json | None) -> bool:
    return "running" in _state(pod)


def obstacle(pod: Json | None) -> Obstacle | None:
    for container in (pod or {}).get("status", {}).get("containerStatuses", []):
        waiting = container["state"].get("waiting", {})
        if cure := _DEAD_ENDS.get(waiting.get("reason")):
            cure = cure if container["name"] == CONTAINER else "That is Katib's own container"
            return Obstacle(f"{_words(waiting)}. {cure}", dead_end=True)
    unscheduled = condition(pod, "PodScheduled", status="False")
    return Obstacle(_words(unscheduled)) if unscheduled else None


def death(ending: Json, pod: Json | None, began: bool) -> Death:
    """`ending` is its Job's or Trial's last condition. `began` is whether its harness did."""
    status, exit = (pod or {}).get("status", {}), _state(pod).get("terminated", {})
    log, code = exit.get("message", ""), exit.get("exitCode", 0)
    last_line = log.strip().rpartition("\n")[2].removeprefix("Error: ")[:400]
    if "DeadlineExceeded" in ending.get("reason", ""):
        return Death("timeout" if began else "evicted", "its Job passed its deadline", log)
    if exit.get("reason") == "OOMKilled":
        return Death("out-of-memory", "its pod was OOMKilled", log)
    if disruption := (status if status.get("reason") else condition(pod, "DisruptionTarget")):
        return Death("evicted", f"its pod was ended ({_words(disruption)})", log)
    if pod is None or pod["metadata"].get("deletionTimestamp"):
        return Death("evicted", "its pod was deleted, as on preemption or a node's drain", log)
    if code == STORAGE_EXIT:
        return Death("storage", last_line, log)
    killed = code in (128 + 9, 128 + 15)
    how = f"its container {explain_exit(128 - code if killed else code)}"
    cause = "crashed" if began or killed else "cannot-start"
    return Death(cause, f"{how}: {last_line}" if last_line else how, log)


def _state(pod: Json | None) -> Json:
    containers = (pod or {}).get("status", {}).get("containerStatuses", [])
    return next((each["state"] for each in containers if each["name"] == CONTAINER), {})


def _words(status: Json) -> str:
    return ": ".join(filter(None, map(status.get, ("reason", "message")))).strip().rstrip(".")
