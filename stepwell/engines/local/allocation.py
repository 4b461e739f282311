"""The share of this machine that a Slurm job has, also where Slurm does not enforce it."""

import os
import re
import shutil
import sys
import warnings

from stepwell.runner.gpus import VISIBLE

_GPUS = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def allocated_cpus() -> int | None:
    """None outside a job, and in the shell of salloc if that is not on one of the job's nodes."""
    count = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return int(count) if count.isdecimal() else None


def signal_delay() -> float:
    """Slurm may signal a program before its harness."""
    return 0.25 if "SLURM_JOB_ID" in os.environ else 0


def memory_of(cpus: int) -> int | None:
    """The bytes that come with so many of the job's CPUs, if Slurm counts memory."""
    each = int(os.environ.get("SLURM_MEM_PER_CPU") or 0)
    whole = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    return (each * cpus or whole * cpus // (allocated_cpus() or cpus)) << 20 or None


def limit_to(cpus: int, has_gpus: bool) -> None:
    """For this process, and all that it starts."""
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cpus)  # joblib.cpu_count reads it
    os.environ.setdefault("OMP_NUM_THREADS", str(cpus))
    if not has_gpus:
        os.environ[VISIBLE] = ""


def limit_to_allocation() -> None:
    if cpus := allocated_cpus():
        limit_to(cpus, any(map(os.environ.get, (VISIBLE, *_GPUS))))
    elif _cpus_elsewhere():
        warnings.warn(
            "This process is not on a node of your allocation. Start it with srun.", stacklevel=2
        )


def relaunch_in_allocation() -> None:
    """The shell of salloc may be on the login node. From there, this command begins anew."""
    if not (cpus := _cpus_elsewhere()):
        return
    if os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1":
        warnings.warn("A local run uses one node. --on slurm uses several.", stacklevel=2)
    one_task = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={cpus}"]
    terminal = ["--pty"] if sys.stdin.isatty() and sys.stdout.isatty() else ["--disable-status"]
    again = [sys.executable, "-P", "-m", "stepwell", *sys.argv[1:]]
    os.execvp("srun", ["srun", *one_task, "--export=ALL", "--quiet", *terminal, *again])


def _cpus_elsewhere() -> int | None:
    """Those of the allocation's first node, if this process is on none of them."""
    found = re.match(r"\d+", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return int(found[0]) if found and not allocated_cpus() and shutil.which("srun") else None
