"""A process that does the slow imports once, and forks a harness for each trial.

It is not multiprocessing's forkserver, because that would import the caller's script again.
It must never compute with torch: thread pools and CUDA do not survive a fork.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkProcess
from pathlib import Path
from typing import NamedTuple

import psutil

from stepwell.errors import exit_on_error
from stepwell.runner.harness import SECONDS_TO_CHECKPOINT, Harness, preload
from stepwell.runner.messages import Ended, Interrupt, Job
from stepwell.runner.process_tree import adopt_orphans, send
from stepwell.runner.worker_node import follow
from stepwell.storage.records.run import Run

_GRACE_SECONDS = SECONDS_TO_CHECKPOINT + 40  # and to store it


class _Child(NamedTuple):
    process: ForkProcess
    scratch: Path


class Server:
    def __init__(self, launcher: Connection) -> None:
        self._launcher = launcher
        self._children: dict[str, _Child] = {}
        self._terminated = False
        # A harness sends its pid once all is recorded: the kernel takes 15 ms more to end it.
        self._done, self._announce = multiprocessing.Pipe(duplex=False)

    def serve(self) -> None:
        """Serve until the launcher hangs up or dies, and leave no process behind."""
        signal.signal(signal.SIGTERM, self._on_sigterm)
        adopt_orphans()
        try:
            while not self._terminated:
                self._take_turn()
        except (EOFError, ConnectionError):
            pass
        finally:
            self._end_all()

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True

    def _take_turn(self) -> None:
        sentinels = [child.process.sentinel for child in self._children.values()]
        # The timeout finds a harness that was killed: its child keeps the sentinel open.
        if self._launcher in wait([self._launcher, self._done, *sentinels], timeout=0.5):
            request = self._launcher.recv()
            if not isinstance(request, Interrupt):
                self._start(request)
            elif request.trial in self._children:
                self._children[request.trial].process.terminate()
        done = self._done.recv() if self._done.poll() else None
        for trial, child in list(self._children.items()):
            if child.process.pid == done:
                del self._children[trial]  # multiprocessing reaps it at the next start
                self._launcher.send(Ended(trial, 0))
            elif (exit_code := child.process.exitcode) is not None:
                self._clear_away(trial)
                self._launcher.send(Ended(trial, exit_code))

    def _start(self, job: Job) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="stepwell-"))
        process = multiprocessing.get_context("fork").Process(target=self._be, args=(job, scratch))
        process.start()
        self._children[job.trial] = _Child(process, scratch)

    def _be(self, job: Job, scratch: Path) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._terminated:  # the signal was meant for this child, and came before that line
            return
        self._launcher.close()
        try:
            with exit_on_error():
                if job.rank:
                    sys.exit(follow(job, scratch, partial(os.write, 2)))
                Harness(job, scratch).run()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)  # the server may have been killed
        self._announce.send(os.getpid())

    def _clear_away(self, trial: str) -> None:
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
            send(orphans, signal.SIGKILL)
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
            self._clear_away(trial)
        for process in multiprocessing.active_children():
            process.join(1)


if __name__ == "__main__":
    with exit_on_error():
        preload(Run.at(sys.argv[2]).spec)
    Server(Connection(int(sys.argv[1]))).serve()
    os._exit(0)  # unloading torch takes a second, and the launcher is waiting
