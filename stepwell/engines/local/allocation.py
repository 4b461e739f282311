"""The nodes that a Slurm job has, and its share of this one, even if that is not enforced."""

import json
import os
import re
import shutil
import sys
import warnings
from typing import NamedTuple

from stepwell.runner.gpus import VISIBLE

_SPREAD = "STEPWELL_SPREAD"  # for a command that has begun anew, in a step of one task
_DROPPED = ("SLURM_", "SLURMD_", "SRUN_", VISIBLE, _SPREAD)
_KEPT = ("SLURM_CONF", "SLURM_JWT", "SLURM_MEM_PER_", "SLURM_CLUSTER")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # such as the one in which some sites start the shell of salloc
_GPUS = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def allocated_cpus() -> int | None:
    """None outside a job, and in the shell of salloc if that is not on one of the job's nodes."""
    count = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return int(count) if count.isdecimal() else None


class Spread(NamedTuple):
    """What a step asks for, to have one task on each node with all of the job's share of it."""

    nodes: int = 1
    gpus: str | None = None  # unless a step gets them all unasked


def allocated_spread() -> Spread:
    """A command that the user starts with srun keeps to its own node."""
    if passed_on := os.environ.get(_SPREAD):
        return Spread(*json.loads(passed_on))
    in_step = int(os.environ.get("SLURM_STEP_ID") or _FIRST_SPECIAL_STEP) < _FIRST_SPECIAL_STEP
    if in_step or not shutil.which("srun"):
        return Spread()
    nodes = int(os.environ.get("SLURM_JOB_NUM_NODES") or 1)
    if not (found := re.fullmatch(r"(.*?)(\d+)", os.environ.get("SLURM_GPUS_PER_TASK", ""))):
        return Spread(nodes)
    return Spread(nodes, f"{found[1]}{int(found[2]) * int(os.environ.get('SLURM_NTASKS', nodes))}")


def variables_for_srun() -> dict[str, str]:
    """Without those of the job's own tasks and of this node, which srun would take for options."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_KEPT) or not name.startswith(_DROPPED)
    }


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
    elif cpus := _cpus_elsewhere():
        warnings.warn(
            "This process is not on a node of your allocation. "
            f"Start it with srun {' '.join(_one_task(cpus))}.",
            stacklevel=2,
        )


def relaunch_in_allocation() -> None:
    """The shell of salloc may be on the login node. From there, this command begins anew."""
    if not (cpus := _cpus_elsewhere()):
        return
    one_task, variables = _one_task(cpus), dict(os.environ)
    if (spread := allocated_spread()).nodes > 1:  # it must leave everything to the trials' step
        one_task += [f"--jobid={os.environ['SLURM_JOB_ID']}", "--overlap", "--gres=none"]
        variables = variables_for_srun() | {_SPREAD: json.dumps(spread)}
    terminal = ["--pty"] if sys.stdin.isatty() and sys.stdout.isatty() else ["--disable-status"]
    again = [sys.executable, "-P", "-m", "stepwell", *sys.argv[1:]]
    os.execvpe("srun", ["srun", *one_task, "--export=ALL", "--quiet", *terminal, *again], variables)


def _one_task(cpus: int) -> list[str]:
    """A plain srun would start one copy for each of the allocation's tasks."""
    return ["--nodes=1", "--ntasks=1", f"--cpus-per-task={cpus}"]


def _cpus_elsewhere() -> int | None:
    """Those of the allocation's first node, if this process is on none of them."""
    found = re.match(r"\d+", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return int(found[0]) if found and not allocated_cpus() and shutil.which("srun") else None
