"""What the pipeline's own pods ask for. Each request has a limit, for a ResourceQuota."""

import math

from stepwell.spec import Spec, size_in_bytes
from stepwell.spec.values import kubernetes_size

# The request and the limit.
_WAITING: dict[str, tuple[float, float]] = {"cpu": (0.1, 1), "memory": (512 << 20, 2 << 30)}
_WORKING: dict[str, tuple[float, float]] = {"cpu": (1, 4), "memory": (2 << 30, 8 << 30)}


def does_own_work(task: str, spec: Spec) -> bool:
    """The others wait for trainings."""
    return task in ("preprocess", "register") or (task == "evaluate" and spec.workload.is_network)


def task_resources(task: str, spec: Spec) -> dict[str, dict[str, str]]:
    """Its requests, and its limits."""
    asked, works = spec.kubeflow.tasks, does_own_work(task, spec)

    def bounds(name: str, given: float | None, least: float | None) -> tuple[float, float]:
        request, limit = (_WORKING if works else _WAITING)[name]
        if given:
            request, limit = given if works else min(request, given), given
        return max(request, least or 0), max(limit, least or 0)

    cpu = bounds("cpu", asked.cpu, asked.min_cpu)
    memory = bounds(
        "memory",
        *(size_in_bytes(each) if each else None for each in (asked.memory, asked.min_memory)),
    )
    return {
        bound: {"cpu": _cores(cores), "memory": kubernetes_size(int(size))}
        for bound, cores, size in zip(("requests", "limits"), cpu, memory, strict=True)
    }


def _cores(amount: float) -> str:
    return f"{amount:.0f}" if amount == int(amount) else f"{math.ceil(amount * 1000)}m"
