"""What the pipeline's own pods ask for. Each request has a limit, for a ResourceQuota."""

from stepwell.spec import Spec
from stepwell.spec.values import kubernetes_size

_WAITING = {"requests": {"cpu": "100m", "memory": "512Mi"}, "limits": {"cpu": "1", "memory": "2Gi"}}
_WORKING = {"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"cpu": "4", "memory": "8Gi"}}


def does_own_work(task: str, spec: Spec) -> bool:
    """The others wait for trainings."""
    return task in ("preprocess", "register") or (task == "evaluate" and spec.workload.is_network)


def task_resources(task: str, spec: Spec) -> dict[str, dict[str, str]]:
    """Its requests, and its limits."""
    asked = spec.kubeflow.tasks
    given = {"cpu": str(asked.cpu)} if asked.cpu else {}
    given |= {"memory": kubernetes_size(asked.memory)} if asked.memory else {}
    if does_own_work(task, spec):
        return {bound: usual | given for bound, usual in _WORKING.items()}
    return _WAITING | {"limits": _WAITING["limits"] | given}
