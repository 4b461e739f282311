"""How many trials this machine runs at once, and on which devices."""

from itertools import cycle, islice

import joblib
import psutil

from stepwell.errors import InputError
from stepwell.spec import Resources


def plan_slots(resources: Resources, parallel: int | None) -> list[str]:
    """The device of each trial that may run side by side."""
    gpus = [] if resources.gpu == 0 else _gpus()
    if resources.gpu and not gpus:
        raise InputError(
            "train.resources.gpu asks for a GPU, but torch finds none here. "
            "Set it to 0, or install a build of torch for this machine's GPU."
        )
    # joblib, unlike os.cpu_count, knows a container's or a batch job's share of the cores.
    limits = [joblib.cpu_count() // resources.cpu]
    if gpus:
        limits.append(len(gpus))
    if resources.memory_bytes:
        limits.append(psutil.virtual_memory().available // resources.memory_bytes)
    return list(islice(cycle(gpus or ["cpu"]), parallel or max(min(limits), 1)))


def _gpus() -> list[str]:
    import torch

    if count := torch.cuda.device_count():
        return [f"cuda:{index}" for index in range(count)]
    return ["mps"] if torch.backends.mps.is_available() else []
