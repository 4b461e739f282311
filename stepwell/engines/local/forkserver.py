"""A process that does the slow imports once, and forks a harness for each trial.

It is not multiprocessing's forkserver, because that would import the caller's script again.
It must never compute with torch: thread pools and CUDA do not survive a fork.
"""

import gc
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkProcess
from pathlib import Path
from typing import NamedTuple

import psutil

from stepwell.engines.local.processes import Exited
from stepwell.errors import StorageError, exit_on_error
from stepwell.runner.harness import PROGRAMS, run_attempt
from stepwell.runner.process_tree import adopt_orphans, send_signal
from stepwell.runner.request import TrialRequest
from stepwell.runner.supervisor import SECONDS_TO_CHECKPOINT
from stepwell.runner.worker_node import run_worker_node
from stepwell.spec import Spec
from stepwell.storage.run import Run
from stepwell.text import printable
from stepwell.tuning.pruning import Pruner

_GRACE_SECONDS = SECONDS_TO_CHECKPOINT + 40  # and to store it


class _Child(NamedTuple):
    process: ForkProcess
    scratch: Path


def preload(spec: Spec) -> None:
    """Import all that a training needs, once, in the process from which it is forked."""
    gc.disable()  # it would walk torch's objects over and over as they come
    PROGRAMS[type(spec.workload)].preload(spec)
    gc.freeze()  # or each child's collector would copy the pages that it shares
    gc.enable()


class ForkServer:
    """It is sent a TrialRequest and its Run to start a trial, or a label to interrupt one."""

    def __init__(self, pool: Connection) -> None:
        self._pool = pool
        self._children: dict[str, _Child] = {}
        self._terminated = False
        # A harness sends its pid once all is recorded: the kernel takes 15 ms more to end it.
        self._done, self._announce = multiprocessing.Pipe(duplex=False)

    def serve(self) -> None:
        """Serve until the pool hangs up or dies, and leave no process behind."""
        signal.signal(signal.SIGTERM, self._on_sigterm)
        adopt_orphans()
        try:
            while not self._terminated:
                self._handle_events()
        except (EOFError, ConnectionError):
            pass
        finally:
            self._end_all()

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True

    def _handle_events(self) -> None:
        sentinels = [child.process.sentinel for child in self._children.values()]
        # The timeout finds a harness that was killed: its child keeps the sentinel open.
        if self._pool in wait([self._pool, self._done, *sentinels], timeout=0.5):
            request = self._pool.recv()
            if isinstance(request, tuple):
                self._start(*request)
            elif request in self._children:
                self._children[request].process.terminate()
        done = self._done.recv() if self._done.poll() else None
        for trial, child in list(self._children.items()):
            if child.process.pid == done:
                del self._children[trial]  # multiprocessing reaps it at the next start
                self._pool.send(Exited(trial, 0))
            elif (exit_code := child.process.exitcode) is not None:
                self._clean_up(trial)
                self._pool.send(Exited(trial, exit_code))

    def _start(self, request: TrialRequest, run: Run) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="stepwell-"))
        process = ForkProcess(target=self._run_child, args=(request, run, scratch))
        process.start()
        self._children[request.trial] = _Child(process, scratch)

    def _run_child(self, request: TrialRequest, run: Run, scratch: Path) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._terminated:  # the signal was meant for this child, and came before that line
            return
        self._pool.close()
        try:
            with exit_on_error():
                _run_trial(request, run, scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)  # the server may have been killed
        self._announce.send(os.getpid())

    def _clean_up(self, trial: str) -> None:
        process, scratch = self._children.pop(trial)
        process.join()
        if process.exitcode:
            self._kill_orphans()
        process.close()
        shutil.rmtree(scratch, ignore_errors=True)

    def _kill_orphans(self) -> None:
        """What a killed harness leaves becomes this process's, a generation at a time."""
        harnesses = {process.pid for process in multiprocessing.active_children()}
        deadline = time.monotonic() + SECONDS_TO_CHECKPOINT
        while orphans := [p for p in psutil.Process().children() if p.pid not in harnesses]:
            send_signal(orphans, signal.SIGKILL)
            psutil.wait_procs(orphans, timeout=1)
            if time.monotonic() > deadline:
                break

    def _end_all(self) -> None:
        for child in self._children.values():
            child.process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for trial, child in list(self._children.items()):
            child.process.join(max(deadline - time.monotonic(), 0))
            child.process.kill()
            self._clean_up(trial)
        for process in multiprocessing.active_children():
            process.join(1)


def _run_trial(request: TrialRequest, run: Run, scratch: Path) -> None:
    try:
        if request.rank:
            sys.exit(run_worker_node(request, scratch, partial(os.write, 2)))
        run_attempt(request, scratch, Pruner, run=run)
    except (StorageError, OSError) as error:
        with suppress(OSError):  # stderr may be a file on the same disk
            print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(os.EX_IOERR)


if __name__ == "__main__":
    connection = Connection(int(sys.argv[1]))
    with exit_on_error(), suppress(EOFError):
        preload(Spec.model_validate(connection.recv()))
        ForkServer(connection).serve()
    os._exit(0)  # unloading torch takes a second, and the pool is waiting
