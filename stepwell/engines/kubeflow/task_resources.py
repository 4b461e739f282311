"""What the pipeline's own pods ask for. Each request has a limit, for a ResourceQuota."""

import math
from typing import NamedTuple

from stepwell.spec import Spec, size_in_bytes
from stepwell.spec.values import kubernetes_size


class _Amounts(NamedTuple):
    cpu: float
    memory: int


# The requests, and the limits.
_WAITING = _Amounts(0.1, 512 << 20), _Amounts(1, 2 << 30)
_WORKING = _Amounts(1, 2 << 30), _Amounts(4, 8 << 30)


def does_own_work(task: str, spec: Spec) -> bool:
    """The others wait for trainings."""
    kind = task.partition("-")[0]
    is_scoring = kind == "evaluate" and spec.workload.is_network
    return kind in ("read", "preprocess", "register") or is_scoring


def task_resources(task: str, spec: Spec) -> dict[str, dict[str, str]]:
    """Its requests, and its limits."""
    asked, works = spec.kubeflow.tasks, does_own_work(task, spec)
    requests, limits = _WORKING if works else _WAITING
    limits = _replaced(limits, asked.cpu, asked.memory)
    if works:
        requests = _replaced(requests, asked.cpu, asked.memory)
    requests = _Amounts(min(requests.cpu, limits.cpu), min(requests.memory, limits.memory))
    least = _replaced(_Amounts(0, 0), asked.min_cpu, asked.min_memory)
    return {"requests": _spelt(requests, least), "limits": _spelt(limits, least)}


def _replaced(usual: _Amounts, cpu: float | None, memory: str | None) -> _Amounts:
    return _Amounts(cpu or usual.cpu, size_in_bytes(memory) if memory else usual.memory)


def _spelt(amounts: _Amounts, least: _Amounts) -> dict[str, str]:
    millicores = math.ceil(1000 * max(amounts.cpu, least.cpu))
    cpu = f"{millicores}m" if millicores % 1000 else str(millicores // 1000)
    return {"cpu": cpu, "memory": kubernetes_size(max(amounts.memory, least.memory))}
