"""Slurm's own programs, which are the one interface that every site has."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from stepwell.errors import InputError, StepwellError

_SECONDS_TO_ANSWER = 120
_ID = re.compile(r"\d+(_\d+)?")
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_OF_A_JOB = ("SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_", "CUDA_VISIBLE_DEVICES")
_FILTERS = ("SQUEUE_", "SACCT_", "SCANCEL_")
# A variable wins over a script's directive. Most are named after their option.
_VARIABLES = {"time": "SBATCH_TIMELIMIT", "requeue": "SBATCH_NO_REQUEUE"}


class SlurmError(StepwellError):
    """One of Slurm's programs failed, or is not on this machine."""


class JobInfo(NamedTuple):
    """A job, in Slurm's words."""

    id: str  # as in 17_3 for a job of an array
    name: str
    state: str
    reason: str
    nodes: str
    elapsed: str
    requeues: str = "0"
    start: str = ""

    @property
    def number(self) -> int:
        return number_of(self.id)

    @property
    def element(self) -> int | None:
        return int(index) if (index := self.id.partition("_")[2]) else None


def number_of(id: str | None) -> int:
    """Of the job, or of its array. Later ones have higher numbers."""
    return int((id or "0").partition("_")[0])


def submit(script: str, *options: str) -> str:
    """Returns the job's id."""
    told = _sbatch(script, "--parsable", *options)
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", told, re.MULTILINE)):
        raise SlurmError(f"sbatch gave no job's id, but said: {told.strip()}")
    return str(ids[-1])


def test_only(script: str) -> None:
    _sbatch(script, "--test-only")


def release(job: str) -> None:
    _call("scontrol", "release", job)


def cancel(jobs: Iterable[str]) -> None:
    if jobs := list(jobs):
        _call("scancel", "--quiet", *jobs)


def cluster_name() -> str:
    found = re.search(r"^ClusterName\s*= (.*)", _call("scontrol", "show", "config"), re.MULTILINE)
    return found[1].strip() if found else ""


def queued(user: str, names: Collection[str]) -> list[JobInfo]:
    """Also those that ended in the last few minutes."""
    fields = ["JobArrayID", "Name", "State", "Reason", "NodeList", "TimeUsed"]
    fields += ["RestartCnt", "StartTime"]
    layout = f"--Format={','.join(f'{field}:|' for field in fields)}"
    rows = _call("squeue", "--all", "--array", "--states=all", layout, *_chosen(user, names))
    return _parsed(rows, len(fields))


def accounted(user: str, names: Collection[str], since: datetime) -> list[JobInfo]:
    """Nothing where the cluster keeps no accounts, or they are out of reach."""
    fields = ("JobID", "JobName", "State", "Reason", "NodeList", "Elapsed")
    start = f"--starttime={since - timedelta(days=1):%Y-%m-%d}"  # in any time zone
    layout = ("--parsable", f"--format={','.join(fields)}")
    try:
        rows = _call("sacct", "--allocations", start, *layout, *_chosen(user, names))
    except SlurmError:
        return []
    return _parsed(rows, len(fields))


def overruled_variables(script: str) -> list[str]:
    """Those that are set, and would win over one of its directives."""
    options = re.findall(r"^#SBATCH --([\w-]+)", script, re.MULTILINE)
    names = (_VARIABLES.get(o, f"SBATCH_{o.upper().replace('-', '_')}") for o in options)
    return [name for name in names if name in os.environ]


def foreign_variables() -> list[str]:
    """A user's filters and, inside a job, its variables, which would pass for settings."""
    prefixes = (*_FILTERS, *(_OF_A_JOB if "SLURM_JOB_ID" in os.environ else ()))
    return [name for name in os.environ if name.startswith(prefixes) and name not in _KEPT]


def _chosen(user: str, names: Collection[str]) -> list[str]:
    return ["--noheader", f"--user={user}", f"--name={','.join(names)}"]


def _parsed(rows: str, fields: int) -> list[JobInfo]:
    """Oldest first."""
    cells = ([cell.strip() for cell in row.split("|")[:-1]] for row in rows.splitlines())
    seen = (JobInfo(*row) for row in cells if len(row) == fields and _ID.fullmatch(row[0]))
    return sorted(seen, key=lambda job: (job.number, job.element or 0))


def _sbatch(script: str, *options: str) -> str:
    try:
        return _call("sbatch", *options, text=script, without=overruled_variables(script))
    except SlurmError as error:
        if isinstance(error.__cause__, subprocess.CalledProcessError):
            raise InputError(str(error)) from None
        raise


def _call(*command: str, text: str = "", without: Collection[str] = ()) -> str:
    dropped = {*foreign_variables(), *without}
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
    try:
        return subprocess.run(
            command,
            input=text,
            env=variables,
            capture_output=True,
            check=True,
            errors="surrogateescape",
            timeout=_SECONDS_TO_ANSWER,
        ).stdout
    except FileNotFoundError:
        raise SlurmError(
            f"There is no {command[0]} on this machine. Work on a login node of the cluster."
        ) from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {_SECONDS_TO_ANSWER} s.") from None
    except subprocess.CalledProcessError as error:
        said = (error.stderr or error.stdout).strip()
        raise SlurmError(said or f"{command[0]} exited with status {error.returncode}.") from error
