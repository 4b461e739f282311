"""A stand-in for NVML, found through PYTHONPATH.

FAKE_GPUS lists how busy each GPU is, in percent: "0,80" is an idle one and a working one. After a
figure may stand "+slices", for a GPU with two MIG slices, "+shared", for one on which another
process computes, or "+small", for another model.
"""

import os
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def nvmlInit():
    if not os.environ.get("FAKE_GPUS"):
        raise NVMLError("NVML Shared Library Not Found")


def nvmlDeviceGetCount():
    return len(os.environ["FAKE_GPUS"].split(","))


def nvmlDeviceGetHandleByIndex(index):
    if index >= nvmlDeviceGetCount():
        raise NVMLError("Invalid Argument")
    busy, _, trait = os.environ["FAKE_GPUS"].split(",")[index].partition("+")
    return SimpleNamespace(uuid=f"GPU-{index}", busy=int(busy), trait=trait)


def nvmlDeviceGetHandleByUUID(uuid):
    return nvmlDeviceGetHandleByIndex(int(uuid.split("-")[1]))


def nvmlDeviceGetUUID(gpu):
    return gpu.uuid


def nvmlDeviceGetName(gpu):
    return "T400" if gpu.trait == "small" else "A100"


def nvmlDeviceGetMaxMigDeviceCount(gpu):
    return 7 if gpu.trait == "slices" else 0


def nvmlDeviceGetMigDeviceHandleByIndex(gpu, index):
    if index not in (1, 4):
        raise NVMLError("Not Found")
    return SimpleNamespace(uuid=f"MIG-{gpu.uuid.removeprefix('GPU-')}-{index}")


def nvmlDeviceGetComputeRunningProcesses(gpu):
    return [SimpleNamespace(pid=1)] * (gpu.trait == "shared")


def nvmlDeviceGetUtilizationRates(gpu):
    if gpu.trait == "slices":
        raise NVMLError("Not Supported")
    return SimpleNamespace(gpu=gpu.busy)


def nvmlDeviceGetMemoryInfo(gpu):
    return SimpleNamespace(used=(8 << 30) * gpu.busy // 100, total=16 << 30)
