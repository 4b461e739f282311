"""Why a training has not begun, or why it ended without a record, as its pods tell it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from stepwell.engines.kubeflow.katib.controllers import CONTROLLERS, INDEX_LABEL, Controller
from stepwell.engines.kubeflow.katib.failures import eviction
from stepwell.engines.kubeflow.katib.objects import Json, condition, name_of
from stepwell.engines.kubeflow.katib.pods import INTERRUPTED_EXIT, STORAGE_EXIT
from stepwell.errors import Cause
from stepwell.runner.diagnosis import explain_exit
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.trial import Failure

_OURS = {controller.CONTAINER for controller in CONTROLLERS}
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


def by_job(pods: Iterable[Json]) -> dict[str, Json]:
    """For each job, the newest pod of a node in trouble, or else that of its first node."""
    nodes: dict[str, dict[str, Json]] = defaultdict(dict)
    for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
        if controller := _controller(pod):
            labels = pod["metadata"]["labels"]
            # A Job's next pod has a new name, a TrainJob's the same index, a PyTorchJob's the name.
            node = labels.get(INDEX_LABEL, name_of(pod)) if controller.FIRST_NODE else ""
            nodes[labels[controller.JOB_LABEL]][node] = pod
    return {job: max(pods.values(), key=_trouble) for job, pods in nodes.items()}


def is_training(pod: Json | None) -> bool:
    return "running" in _container(pod).get("state", {}) and not is_lost(pod)


def is_lost(pod: Json | None) -> bool:
    """Whether it should have ended long ago. Its node is then gone, but Kubernetes would wait."""
    due = (pod or {}).get("metadata", {}).get("deletionTimestamp")
    limit = now() - timedelta(seconds=retry.timeout())
    running = "running" in _container(pod).get("state", {})
    return running and bool(due) and datetime.fromisoformat(due) < limit


def is_crashing(pod: Json | None) -> bool:
    """Whether its container, which is restarted in place, has failed by itself."""
    waits = "waiting" in _container(pod).get("state", {})
    return waits and _exit(pod).get("exitCode", 0) not in (0, INTERRUPTED_EXIT)


def obstacle(pod: Json | None) -> Obstacle | None:
    for container in (pod or {}).get("status", {}).get("containerStatuses", []):
        waiting = container["state"].get("waiting", {})
        if cure := _DEAD_ENDS.get(waiting.get("reason")):
            cure = cure if container["name"] in _OURS else "That is Katib's own container"
            return Obstacle(f"{_reason(waiting)}. {cure}", dead_end=True)
    unscheduled = condition(pod, "PodScheduled", status="False")
    return Obstacle(_reason(unscheduled)) if unscheduled else None


def explain(ending: Json, pod: Json | None, began: bool) -> tuple[Failure, str]:
    """The failure and the end of its log. `ending` is its job's or Trial's last condition."""
    status, exit = (pod or {}).get("status", {}), _exit(pod)
    log, code = exit.get("message", ""), exit.get("exitCode", 0)
    last_line = log.strip().rpartition("\n")[2].removeprefix("Error: ")[:400]
    if "DeadlineExceeded" in ending.get("reason", ""):
        error = "its Job passed its deadline"
        return Failure(Cause.TIMEOUT, error) if began else eviction(error), log
    if exit.get("reason") == "OOMKilled":
        return Failure(Cause.OUT_OF_MEMORY, "its pod was OOMKilled"), log
    if disruption := (status if status.get("reason") else condition(pod, "DisruptionTarget")):
        return eviction(f"its pod was ended ({_reason(disruption)})"), log
    if pod is None or pod["metadata"].get("deletionTimestamp"):
        return eviction("its pod was deleted, as on preemption or a node's drain"), log
    if code == INTERRUPTED_EXIT:
        return eviction("its container was ended from outside"), log
    if code == STORAGE_EXIT:
        return Failure(Cause.STORAGE, last_line or "its pod could not use the store"), log
    killed = code == 128 + 9
    how = f"its container {explain_exit(128 - code if killed else code)}"
    cause = Cause.CRASHED if began or killed else Cause.CANNOT_START
    return Failure(cause, f"{how}: {last_line}" if last_line else how), log


def _controller(pod: Json) -> type[Controller] | None:
    """A TrainJob's pods have a Job's label too."""
    labels = pod["metadata"]["labels"]
    return next((each for each in reversed(CONTROLLERS) if each.JOB_LABEL in labels), None)


def _trouble(pod: Json) -> tuple[bool, ...]:
    controller = _controller(pod)
    assert controller is not None
    first = controller.FIRST_NODE.items() <= pod["metadata"]["labels"].items()
    well = is_training(pod) or pod["status"].get("phase") == "Succeeded"
    return _exit(pod).get("reason") == "OOMKilled", is_lost(pod), not well, first


def _container(pod: Json | None) -> Json:
    containers = (pod or {}).get("status", {}).get("containerStatuses", [])
    return next((each for each in containers if each["name"] in _OURS), {})


def _exit(pod: Json | None) -> Json:
    states = (_container(pod).get(key, {}).get("terminated") for key in ("state", "lastState"))
    return next(filter(None, states), {})


def _reason(status: Json) -> str:
    return ": ".join(filter(None, map(status.get, ("reason", "message")))).strip().rstrip(".")
