"""Why a training has not begun, or why it ended without a record, as its pods tell it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from stepwell.engines.kubeflow.katib.controllers import (
    CONTROLLERS,
    INDEX_LABEL,
    Controller,
    PyTorchJob,
)
from stepwell.engines.kubeflow.katib.failures import eviction
from stepwell.engines.kubeflow.katib.objects import Json, condition, name_of
from stepwell.engines.kubeflow.katib.pods import INTERRUPTED_EXIT, STORAGE_EXIT
from stepwell.errors import Cause
from stepwell.runner.diagnosis import explain_exit
from stepwell.spec.kubeflow import INIT_CONTAINER
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.trial import Failure

_OURS = {controller.CONTAINER for controller in CONTROLLERS}
_IMAGE_CURE = "Check {image} and kubeflow.pull_secrets"
_DEAD_ENDS = {
    "ErrImagePull": _IMAGE_CURE,
    "ImagePullBackOff": _IMAGE_CURE,
    "ErrImageNeverPull": _IMAGE_CURE,
    "InvalidImageName": _IMAGE_CURE,
    "CreateContainerConfigError": (
        "Check kubeflow.run_as_user, kubeflow.secret, kubeflow.env_secrets and data.secret"
    ),
    "CreateContainerError": "Check {image}",
}
# A quota that is used up is a queue. Any other refusal lasts.
_REFUSAL = re.compile(r"(is forbidden|is invalid|denied (the )?request)(?!: exceeded quota)")


class Obstacle(NamedTuple):
    reason: str
    dead_end: bool = False  # unlike a queue, it will not clear by itself


def by_job(pods: Iterable[Json]) -> dict[str, list[Json]]:
    """For each job, the newest pod of each of its nodes."""
    nodes: dict[str, dict[str, Json]] = defaultdict(dict)
    for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
        if controller := _controller(pod):
            labels = pod["metadata"]["labels"]
            # A Job's next pod has a new name and any index again, a PyTorchJob's the same name.
            node = labels.get(INDEX_LABEL, name_of(pod) if controller.FIRST_NODE else "")
            nodes[labels[controller.JOB_LABEL]][node] = pod
    return {job: list(pods.values()) for job, pods in nodes.items()}


def most_telling(nodes: Iterable[Json]) -> Json | None:
    """The pod of a node in trouble, or else that of the first node."""
    return max(nodes, key=_trouble, default=None)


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


def refusal(event: str) -> Obstacle | None:
    """From the last warning about a job that has no pod."""
    cure = "stepwell check --on kubeflow finds such refusals"
    return Obstacle(f"{event}. {cure}", dead_end=True) if _REFUSAL.search(event) else None


def obstacle(pod: Json | None) -> Obstacle | None:
    containers = _containers(pod)
    is_injected = any(each["name"] == INIT_CONTAINER for each in containers)
    usual = "kubeflow.gpu_image, kubeflow.image" if _has_gpu(pod) else "kubeflow.image"
    images = dict.fromkeys(_OURS, "train.image" if is_injected else usual)
    images[INIT_CONTAINER] = "kubeflow.image"
    for container in containers:
        waiting = container["state"].get("waiting", {})
        if cure := _DEAD_ENDS.get(waiting.get("reason")):
            image = images.get(container["name"], f"the container {container['name']}")
            return Obstacle(f"{_reason(waiting)}. {cure.format(image=image)}", dead_end=True)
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
    labels = pod["metadata"]["labels"]
    first = controller.FIRST_NODE.items() <= labels.items() and labels.get(INDEX_LABEL, "0") == "0"
    well = is_training(pod) or pod["status"].get("phase") == "Succeeded"
    return _exit(pod).get("reason") == "OOMKilled", is_lost(pod), not well, first


def _containers(pod: Json | None) -> list[Json]:
    status = (pod or {}).get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _container(pod: Json | None) -> Json:
    """The training's, unless an init container has failed before it."""
    first = (pod or {}).get("spec", {}).get("initContainers", [])
    sidecars = {each["name"] for each in first if each.get("restartPolicy") == "Always"}
    for each in (containers := _containers(pod)):
        last = each.get("lastState") if "waiting" in each["state"] else each["state"]
        is_init = each in (pod or {})["status"].get("initContainerStatuses", [])
        is_init = is_init and each["name"] not in (PyTorchJob.INIT_CONTAINER, *sidecars)
        if is_init and (last or {}).get("terminated", {}).get("exitCode"):
            return each
    return next((each for each in containers if each["name"] in _OURS), {})


def _has_gpu(pod: Json | None) -> bool:
    """Unlike those of CPU and memory, a GPU's name has a domain, as nvidia.com/gpu has."""
    containers = (pod or {}).get("spec", {}).get("containers", [])
    limits = (each.get("resources", {}).get("limits", {}) for each in containers)
    return any("/" in name for names in limits for name in names)


def _exit(pod: Json | None) -> Json:
    states = (_container(pod).get(key, {}).get("terminated") for key in ("state", "lastState"))
    return next(filter(None, states), {})


def _reason(status: Json) -> str:
    return ": ".join(filter(None, map(status.get, ("reason", "message")))).strip().rstrip(".")
