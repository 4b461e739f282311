"""How many trials this machine runs at once, and on which devices."""

from itertools import cycle, islice

import psutil

from stepwell.engines.local.allocation import allocated_cpus, memory_of
from stepwell.errors import InputError
from stepwell.runner.gpus import count_gpus
from stepwell.spec import Resources
from stepwell.text import counted


def plan_devices(
    resources: Resources, parallel: int | None, any_framework: bool = False, section: str = "train"
) -> list[str]:
    """The device of each trial that may run side by side. GPUs that are asked for are its own."""
    devices = [] if resources.gpu == 0 else _devices(resources, any_framework, section)
    allocated = allocated_cpus()
    if not (slots := parallel):
        import joblib  # unlike os.cpu_count, it knows a container's or a job's share of the cores

        limits = [joblib.cpu_count() // resources.cores]
        if devices:
            limits.append(len(devices))
        if resources.memory_bytes:
            memory = (allocated and memory_of(allocated)) or psutil.virtual_memory().available
            limits.append(memory // resources.memory_bytes)
        slots = max(min(limits), 1)
    if allocated:  # the rest of the machine is other people's
        slots = max(min(slots, allocated // resources.cores), 1)
    return list(islice(devices if resources.gpu else cycle(devices or ["cpu"]), slots))


def _devices(resources: Resources, any_framework: bool, section: str) -> list[str]:
    # A command may bring another framework, so this torch need not be able to use its GPU.
    gpus = [f"cuda:{index}" for index in range(count_gpus())] if any_framework else []
    gpus = gpus or (_gpus() if resources.gpu or not any_framework else [])
    each = resources.whole_gpus or resources.processes
    if resources.gpu and len(gpus) < each:
        keys = ["gpu", "processes"] if gpus and resources.processes == each else ["gpu"]
        less = " ".join(f"--set {section}.resources.{key}={len(gpus)}" for key in keys)
        raise InputError(
            f"{section}.resources.gpu asks for {counted(each, 'GPU')}, but torch finds "
            f"{len(gpus) or 'none'} here. Install a build of torch for this machine's GPU, or ask "
            f"for less: {less}"
        )
    groups = [gpus[start : start + each] for start in range(0, len(gpus) - each + 1, each)]
    devices = [
        ",".join([first, *(g.removeprefix("cuda:") for g in rest)]) for first, *rest in groups
    ]
    return devices * resources.per_gpu


def _gpus() -> list[str]:
    import torch

    if count := torch.cuda.device_count():
        return [f"cuda:{index}" for index in range(count)]
    return ["mps"] if torch.backends.mps.is_available() else []
