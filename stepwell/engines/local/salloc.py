"""A local run inside a Slurm allocation uses that allocation, and nothing beside it."""

import os
import re
import shutil
import sys
import warnings

from stepwell.engines.local.allocation import allocated_cpus, has_allocated_gpus, keep_to


def keep_to_allocation() -> None:
    if cpus := allocated_cpus():
        keep_to(cpus, has_allocated_gpus())
    elif cpus_elsewhere():
        warnings.warn(
            "This process is not on a node of your allocation. Start it with srun.", stacklevel=2
        )


def move_into_allocation() -> None:
    """The shell of salloc may be on the login node. From there, this command begins anew."""
    if os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1":
        warnings.warn("A local run uses one node. --on slurm uses several.", stacklevel=2)
    one_task = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={cpus_elsewhere()}"]
    terminal = ["--pty"] if sys.stdin.isatty() and sys.stdout.isatty() else ["--disable-status"]
    again = [sys.executable, "-P", "-m", "stepwell", *sys.argv[1:]]
    os.execvp("srun", ["srun", *one_task, "--export=ALL", "--quiet", *terminal, *again])


def cpus_elsewhere() -> int | None:
    """Those of the allocation's first node, if this process is on none of them."""
    found = re.match(r"\d+", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return int(found[0]) if found and not allocated_cpus() and shutil.which("srun") else None
