"""A stand-in for NVML, found through PYTHONPATH.

FAKE_GPUS lists how busy each GPU is, in percent: "0,80" is an idle one and a working one.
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
    return int(os.environ["FAKE_GPUS"].split(",")[index])


def nvmlDeviceGetUtilizationRates(busy):
    return SimpleNamespace(gpu=busy)


def nvmlDeviceGetMemoryInfo(busy):
    return SimpleNamespace(used=(8 << 30) * busy // 100, total=16 << 30)
