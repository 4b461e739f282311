"""NVIDIA's GPUs, as NVML sees them. It needs no torch, and starts no CUDA."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from stepwell.runner.image_variables import is_in_image

VISIBLE, ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
AS_IN_NVML = "PCI_BUS_ID"


class GpuSample(NamedTuple):
    busy: float  # from 0 to 1
    memory: int
    capacity: int


def count_gpus() -> int:
    """Of those that this process may use, as in a Slurm allocation. A MIG slice counts as one."""
    found = _found()
    return len(_allowed() if found and is_restricted() else found)


def is_restricted() -> bool:
    """In a pod, an image's own setting says nothing of what was granted."""
    return VISIBLE in os.environ and not is_in_image()


def ids_of(device: str) -> list[str]:
    """What the driver calls the GPUs of a job's device."""
    kind, _, places = device.partition(":")
    if kind != "cuda":
        return []
    if not (ids := _allowed() if is_restricted() else _found()):
        return [] if is_restricted() else places.split(",")
    # Two time slices may be of one GPU, and there are then fewer than were granted.
    return [ids[place] for place in map(int, places.split(",")) if place < len(ids)]


def read_gpus(ids: list[str]) -> list[GpuSample]:
    """Of each whole GPU. Empty if NVML cannot tell."""
    import pynvml

    with suppress(pynvml.NVMLError):
        readings = []
        for handle in _handles(ids):
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
            readings.append(GpuSample(busy, memory.used, memory.total))
        return readings
    return []


def model_of(ids: list[str]) -> str | None:
    """Such as "NVIDIA H100". None without a GPU, or if NVML cannot tell."""
    if not ids:
        return None
    import pynvml

    with suppress(pynvml.NVMLError):
        if not any(map(str.isdecimal, ids)) or _is_numbered_as_in_cuda():
            return ", ".join(dict.fromkeys(map(pynvml.nvmlDeviceGetName, _handles(ids))))
    return None


def are_attributable(ids: list[str]) -> bool:
    """Whether their readings would be a trial's own. Ask while none of its processes runs."""
    import pynvml

    if any(id.startswith("MIG-") for id in ids):
        return False
    with suppress(pynvml.NVMLError):
        handles = _handles(ids)
        if any(map(str.isdecimal, ids)) and not _is_numbered_as_in_cuda():
            return False
        return not any(map(pynvml.nvmlDeviceGetComputeRunningProcesses, handles))
    return False


def _is_numbered_as_in_cuda() -> bool:
    """Unless it is told otherwise, CUDA puts the fastest model first."""
    import pynvml

    if not is_restricted() or os.environ.get(ORDER) == AS_IN_NVML:
        return True
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return len(set(map(pynvml.nvmlDeviceGetName, handles))) == 1


def _handles(ids: list[str]) -> list[Any]:
    import pynvml

    pynvml.nvmlInit()
    by_index, by_uuid = pynvml.nvmlDeviceGetHandleByIndex, pynvml.nvmlDeviceGetHandleByUUID
    return [by_index(int(id)) if id.isdecimal() else by_uuid(id) for id in ids]


def _found() -> list[str]:
    """Each GPU's number or, if it is divided, the UUIDs of its slices."""
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        numbers = range(pynvml.nvmlDeviceGetCount())
        return [id for number in numbers for id in list(_slices(number)) or [str(number)]]
    return []


def _slices(number: int) -> Iterator[str]:
    import pynvml

    with suppress(pynvml.NVMLError):  # most models have no MIG
        gpu = pynvml.nvmlDeviceGetHandleByIndex(number)
        for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            with suppress(pynvml.NVMLError):  # none is there, or it is someone else's
                handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, place)
                yield pynvml.nvmlDeviceGetUUID(handle)


def _allowed() -> list[str]:
    """CUDA stops at the first entry that names no GPU, such as -1."""
    entries = (entry.strip() for entry in os.environ[VISIBLE].split(","))
    return list(takewhile(lambda id: id.isdecimal() or id.startswith(("GPU-", "MIG-")), entries))
