"""NVIDIA's GPUs, as NVML sees them. It needs no torch, and starts no CUDA."""

import os
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

VISIBLE = "CUDA_VISIBLE_DEVICES"


class GpuSample(NamedTuple):
    busy: float  # from 0 to 1
    memory: int
    capacity: int


def count_gpus() -> int:
    """Of those that this process may use, as in a Slurm allocation."""
    import pynvml

    try:
        pynvml.nvmlInit()
        count = int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError:
        return 0
    return len(_allowed()) if count and VISIBLE in os.environ else count


def ids_of(device: str) -> list[str]:
    """What the driver calls the GPUs of a job's device."""
    kind, _, places = device.partition(":")
    if kind != "cuda":
        return []
    return [_allowed()[int(at)] if VISIBLE in os.environ else at for at in places.split(",")]


def read_gpus(ids: list[str]) -> list[GpuSample]:
    """Empty if NVML cannot tell, as for a MIG slice."""
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        readings = []
        for id in ids:
            if id.isdecimal():
                handle = pynvml.nvmlDeviceGetHandleByIndex(int(id))
            else:
                handle = pynvml.nvmlDeviceGetHandleByUUID(id)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
            readings.append(GpuSample(busy, memory.used, memory.total))
        return readings
    return []


def _allowed() -> list[str]:
    """CUDA stops at the first entry that names no GPU, such as -1."""
    entries = (entry.strip() for entry in os.environ[VISIBLE].split(","))
    return list(takewhile(lambda id: id.isdecimal() or id.startswith(("GPU-", "MIG-")), entries))
