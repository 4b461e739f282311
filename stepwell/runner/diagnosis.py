"""Saying why a process ended, from its exit status and the end of its output."""

import errno
import os
import re
import resource
import shutil
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path

from stepwell.errors import Cause, NoRoomError, no_room_in
from stepwell.runner.metrics import Metrics
from stepwell.runner.metrics.printed import plain
from stepwell.runner.workspace import Workspace
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.trial import Failure

ONLY_A_COPY = (
    "It runs in a copy of the project, without what .gitignore names, hidden files such as .venv, "
    "secrets, links to outside, and the data's test/. Name data in data.source, or take a file in "
    "with a line !NAME in .stepwellignore"
)

_TAIL = 1 << 15
_EXCEPTION = re.compile(r"(?:\[\w+\]: *)?((?!\S*ChildFailed)[\w.]*(?:Error|Exception)(?::.*)?)")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|can(no|')t allocate|unable to allocate|bad_alloc"
    r"|resource_?exhausted|ALLOC_FAILED",
    re.IGNORECASE,
)
_NO_START = re.compile(
    r"ModuleNotFoundError|ImportError|SyntaxError|IndentationError|No module named|can't open file"
    r"|error: (unrecognized arguments|the following arguments|argument )|syntax error"
    r"|error while loading shared libraries"
)
_WORKER_SIGNAL = re.compile(r"Signal (\d+) \(SIG\w+\) received by PID")  # in torchrun's words
_WORKER_STATUS = re.compile(r"exitcode +: (\d+) \(pid")
_LOST_PEER = re.compile(r"(closed|reset) by peer|ncclRemoteError|DistNetworkError|Broken pipe")
_AFTER_HYDRAS_ERROR = "Set the environment variable HYDRA_FULL_ERROR=1"
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_FULL_DISK = 1 << 16  # free bytes


def explain_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    if -code == signal.SIGKILL:
        return "was killed by SIGKILL, which is what the kernel sends when memory runs out"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def signal_of(code: int, log: bytes) -> int | None:
    """The one that ended the program, or the process that its shell or torchrun waited for."""
    if worker := _WORKER_SIGNAL.findall(plain(log[-_TAIL:])):
        return int(worker[-1])  # the root cause stands last
    code = int([code, *_WORKER_STATUS.findall(plain(log[-_TAIL:]))][-1])
    return -code if code < 0 else code - 128 if 128 < code <= 128 + signal.SIGSYS else None


def last_error(log: bytes) -> str:
    """The last exception or, without one, the last line."""
    lines = [line.strip() for line in plain(log[-_TAIL:]).splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith(_AFTER_HYDRAS_ERROR)]
    raised = [found[1] for line in lines[-150:] if (found := _EXCEPTION.fullmatch(line))]
    by_torchrun = any("ChildFailedError" in line for line in lines)
    # A warning long ago may have quoted an exception that the script got over.
    recent = any(map(_EXCEPTION.fullmatch, lines[-12:])) or by_torchrun
    return (raised if raised and recent else lines or [""])[-1][:400]


def diagnose(
    space: Workspace,
    metrics: Metrics,
    code: int,
    log: bytes,
    said: Failure | None,
    oom_kills_before: int,
    restored: bool,
) -> Failure:
    """Why a program that ended by itself has failed. `said` is its own account, if it gave one."""
    ended_by = signal_of(code, log)
    if ended_by == signal.SIGKILL:  # without proof that it was the kernel, it gets another try
        proven = oom_kills() > oom_kills_before
        return Failure(Cause.OUT_OF_MEMORY, f"it {explain_exit(-ended_by)}", not proven)
    if ended_by == signal.SIGTERM and not said:
        return Failure(Cause.EVICTED, f"it {explain_exit(-ended_by)}", from_outside=True)
    failure = said or _from_log(code, log, partial(_has_started, space, metrics, restored))
    if failure.cause != Cause.STORAGE and (lack := _lack_of_room(space, failure.error, ended_by)):
        return Failure(Cause.STORAGE, f"{failure.error.rstrip('.')}. {lack}")
    if space.request.nodes > 1 and _LOST_PEER.search(failure.error):
        return Failure(Cause.EVICTED, f"it lost another node: {failure.error}", from_outside=True)
    if failure.cause == Cause.CRASHED and metrics.curve.reports and metrics.curve.value is None:
        error = f"its {metrics.name} was no longer finite, and {failure.error}"
        return Failure(Cause.DIVERGED, error)
    return failure


def _lack_of_room(space: Workspace, error: str, ended_by: int | None) -> NoRoomError | None:
    """Not every library says why its write failed, as torch.save does not, so the disk is asked."""
    scratch = f"its scratch folder in {space.root.parent}"
    if ended_by == signal.SIGXFSZ or _has_file_at_size_limit(space.root):
        return NoRoomError(errno.EFBIG, scratch)
    if shutil.disk_usage(space.root).free < _FULL_DISK:
        return NoRoomError(errno.ENOSPC, scratch)
    return NoRoomError(code, "the place where it saves") if (code := no_room_in(error)) else None


def _has_file_at_size_limit(folder: Path) -> bool:
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    paths = (Path(above, name) for above, _, names in os.walk(folder) for name in names)
    return limit != resource.RLIM_INFINITY and any(p.lstat().st_size == limit for p in paths)


def _from_log(code: int, log: bytes, has_started: Callable[[], bool]) -> Failure:
    """Once the code is known to start, a failing import is the fault of a trial's parameters."""
    said, ended_by = last_error(log), signal_of(code, log)
    error = f"it {explain_exit(-ended_by if ended_by else code)}" + (f": {said}" if said else "")
    if _OUT_OF_MEMORY.search(said):
        return Failure(Cause.OUT_OF_MEMORY, error)
    no_start = code in (_NOT_EXECUTABLE, _NOT_FOUND) or _NO_START.search(said)
    cause = Cause.CANNOT_START if no_start and not has_started() else Cause.CRASHED
    return Failure(cause, with_hint(error))


def _has_started(space: Workspace, metrics: Metrics, restored: bool) -> bool:
    """Whether this code has, since the last resume, which may have brought another environment."""
    run = space.run
    if metrics.has_reported:
        return True
    if not run.resumes:
        return restored or space.trial.kind in (TrialKind.SEARCH, TrialKind.CONFIRMATION)
    ended = (trial.attempt for trial in run.trials.trainings() if trial.state == "succeeded")
    return any(attempt and attempt.resume == run.resumes for attempt in ended)


def with_hint(error: str) -> str:
    elsewhere = re.search(r"['\"]/(?!.*/stepwell-)", error)  # by an absolute path
    if elsewhere or not re.search("No such file|does not exist|ENOENT", error):
        return error
    return f"{error.rstrip('.')}. {ONLY_A_COPY}"


def oom_kills() -> int:
    """How many processes the kernel has killed for memory: in this cgroup, or else anywhere."""
    files = [Path("/proc/vmstat")]
    if (groups := Path("/proc/self/cgroup")).exists():
        own = groups.read_text().rpartition("0::/")[2].strip()
        files.insert(0, Path("/sys/fs/cgroup", own, "memory.events"))
    for file in filter(Path.is_file, files):
        if found := re.search(r"^oom_kill (\d+)", file.read_text(), re.MULTILINE):
            return int(found[1])
    return 0
