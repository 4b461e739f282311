"""The share of this machine that a Slurm job has, also where Slurm does not enforce it."""

import os

from stepwell.runner.gpus import VISIBLE

_GPUS = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def allocated_cpus() -> int | None:
    """None outside a job, and in the shell of salloc if that is not on one of the job's nodes."""
    count = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return int(count) if count.isdecimal() else None


def has_allocated_gpus() -> bool:
    return any(map(os.environ.get, (VISIBLE, *_GPUS)))


def memory_of(cpus: int) -> int | None:
    """The bytes that come with so many of the job's CPUs, if Slurm counts memory."""
    each = int(os.environ.get("SLURM_MEM_PER_CPU") or 0)
    whole = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    return (each * cpus or whole * cpus // (allocated_cpus() or cpus)) << 20 or None


def keep_to(cpus: int, has_gpus: bool) -> None:
    """For this process, and all that it starts."""
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cpus)  # joblib.cpu_count reads it
    os.environ.setdefault("OMP_NUM_THREADS", str(cpus))
    if not has_gpus:
        os.environ[VISIBLE] = ""
