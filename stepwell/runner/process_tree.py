"""A program and all that it starts. On Linux not even a daemon gets away."""

import ctypes
import fcntl
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_FILTERS = ("tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "tr", "ts", "cut")
_MOUNTS = ("squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs")  # of an Apptainer image
_CHUNK = 1 << 20
_MAX_KILL_SECONDS = 10  # a process that waits for a dead disk cannot be killed


def adopt_orphans() -> None:
    """A descendant that loses its parent becomes this process's child, and not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def send_signal(processes: Iterable[psutil.Process], which: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(which)


class ProcessTree:
    """All the descendants of this process, which therefore must start nothing else."""

    def __init__(self, program: Callable[[], int], on_output: Callable[[bytes], object]) -> None:
        adopt_orphans()
        self._on_output = on_output
        self.exit_code: int | None = None
        reader, writer = os.pipe()
        with suppress(
            AttributeError, OSError
        ):  # on Linux, so that a burst never blocks the program
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _CHUNK)
        sys.stdout.flush()
        self._pid = os.fork()
        if self._pid == 0:
            os.close(reader)
            _run_in_child(program, writer)
        os.close(writer)
        self._output: int | None = reader

    def processes(self) -> list[psutil.Process]:
        return psutil.Process().children(recursive=True)

    def wait(self, seconds: float) -> None:
        """Return early with output, or when the program ends."""
        if self._output is None:
            time.sleep(min(seconds, 0.003))
        else:
            self._forward_output(seconds)
        self._reap()

    def terminate(self, grace: float) -> None:
        """Ask all of them to end, and after `grace` seconds make them."""
        deadline = time.monotonic() + grace
        if self._reap():
            send_signal(filter(_is_no_helper, self.processes()), signal.SIGTERM)
        while self._reap() and time.monotonic() < deadline:
            self.wait(0.02)
        while self._reap() and time.monotonic() < deadline + _MAX_KILL_SECONDS:
            send_signal(self.processes(), signal.SIGKILL)
            self.wait(0.02)
        with suppress(ProcessLookupError, PermissionError):  # where orphans are not adopted
            os.killpg(self._pid, signal.SIGKILL)
        while self._forward_output(0) and time.monotonic() < deadline + _MAX_KILL_SECONDS:
            pass

    def _forward_output(self, seconds: float) -> bool:
        if self._output is None or not select.select([self._output], [], [], seconds)[0]:
            return False
        if data := os.read(self._output, _CHUNK):
            self._on_output(data)
        else:
            os.close(self._output)
            self._output = None
        return bool(data)

    def _reap(self) -> bool:
        """Whether any process is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self.exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True


def _is_no_helper(process: psutil.Process) -> bool:
    """Without its `| tee` or its image, a script would die before it has saved."""
    with suppress(psutil.Error):
        return process.name() not in (*_FILTERS, *_MOUNTS)
    return False


def _run_in_child(program: Callable[[], int], output: int) -> None:
    code = 1
    try:
        os.setsid()  # or a script's `kill 0` would reach the harness
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a prompt fails, and does not wait
        for stream in (1, 2):
            os.dup2(output, stream)
        sys.stdout = os.fdopen(1, "w", buffering=1, errors="replace", closefd=False)
        code = program()
    except SystemExit as exit:
        code = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
