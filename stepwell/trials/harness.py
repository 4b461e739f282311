"""The harness: runs one attempt of a trial in a child process, and records what became of it."""

import gc
import math
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path

from stepwell.errors import StorageError
from stepwell.records.base import now
from stepwell.records.run import Run
from stepwell.records.trial import Point, Trial
from stepwell.spec import in_seconds
from stepwell.trials.exits import explain_exit
from stepwell.trials.messages import Failed, Job, Trained

_LOG_BYTES = 1 << 20
_SAVE_SECONDS_IN_FOLDER = 0.5
_SAVE_SECONDS_IN_BUCKET = 5


def preload() -> None:
    """Import all that a training needs, once, in the process from which it is forked."""
    gc.disable()  # it would walk torch's objects over and over as they come
    import_module("stepwell.trials.trainer")
    import_module("torch._dynamo")  # the first optimizer would import it
    gc.freeze()  # or each child's collector would copy the pages that it shares
    gc.enable()


class Harness:
    def __init__(
        self,
        job: Job,
        scratch: Path,
        on_point: Callable[[Point], object] = lambda _: None,
        on_output: Callable[[bytes], object] = lambda _: None,
    ) -> None:
        self._job, self._on_point, self._on_output = job, on_point, on_output
        self._result = scratch / "result"
        self._parent = os.getppid()
        self._terminated = self._timed_out = False
        self._curve: list[Point] = []
        self._log = b""
        self._outcome: Trained | Failed | None = None

    def run(self) -> Trial:
        """SIGTERM, or the death of the parent, ends the attempt as interrupted."""
        signal.signal(signal.SIGTERM, self._on_sigterm)
        run = Run.at(self._job.run)
        trial, self._timeout = run.trial(self._job.trial), run.spec.train.timeout
        assert trial is not None
        self._trial = trial.begin_attempt(host=socket.gethostname(), device=self._job.device)
        self._finish(self._supervise())
        return self._trial

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True

    @property
    def _interrupted(self) -> bool:
        return self._terminated or os.getppid() != self._parent

    def _supervise(self) -> int:
        from stepwell.trials import trainer  # not at the top, so that `preload` comes first

        # Apple's frameworks, MPS among them, do not survive a fork.
        spawn = sys.platform == "darwin"
        context = multiprocessing.get_context("spawn" if spawn else "fork")
        events, their_events = context.Pipe(duplex=False)
        output, their_output = context.Pipe(duplex=False)
        child = context.Process(  # type: ignore[attr-defined]
            target=trainer.main, args=(self._job, self._result, their_events, their_output)
        )
        child.start()
        their_events.close()
        their_output.close()
        try:
            self._listen(events, output)
        except BaseException:
            child.kill()
            raise
        if self._interrupted or self._timed_out:
            child.kill()
        child.join()
        return int(child.exitcode)

    def _listen(self, events: Connection, output: Connection) -> None:
        readers = {events: self._read_event, output: self._read_output}
        saved_at, saved_points = time.monotonic(), 0
        deadline = saved_at + in_seconds(self._timeout) if self._timeout else math.inf
        pause = _SAVE_SECONDS_IN_FOLDER if self._trial.store.path() else _SAVE_SECONDS_IN_BUCKET
        while readers and not self._interrupted and not self._timed_out:
            ready = wait(list(readers), timeout=0.1)
            readers = {
                pipe: read for pipe, read in readers.items() if pipe not in ready or read(pipe)
            }
            if len(self._curve) > saved_points and time.monotonic() - saved_at > pause:
                with suppress(StorageError):  # the store may be back by the end
                    self._save()
                saved_at, saved_points = time.monotonic(), len(self._curve)
            self._timed_out = not self._outcome and time.monotonic() > deadline

    def _read_event(self, events: Connection) -> bool:
        try:
            event = events.recv()
        except (EOFError, OSError):
            return False
        if isinstance(event, Point):
            self._curve.append(event)
            self._on_point(event)
        else:
            self._outcome = event
        return True

    def _read_output(self, output: Connection) -> bool:
        data = os.read(output.fileno(), 1 << 16)
        self._log = (self._log + data)[-_LOG_BYTES:]
        self._on_output(data)
        return bool(data)

    def _finish(self, exit_code: int) -> None:
        match self._outcome:
            case Trained() as trained:
                self._trial.store.upload(self._trial.result_key, self._result)
                self._save(state="succeeded", ended=now(), **trained._asdict())
            case None if self._interrupted:
                self._save(state="interrupted", ended=now())
            case None if self._timed_out:
                error = f"it was still training after {self._timeout}"
                self._save(state="failed", ended=now(), cause="timeout", error=error)
            case _:
                failed = self._outcome or Failed("crashed", f"it {explain_exit(exit_code)}")
                self._save(state="failed", ended=now(), **failed._asdict())

    def _save(self, **changes: object) -> None:
        self._trial.store.write(self._trial.log_key, self._log)
        self._trial = self._trial.update(curve=list(self._curve), **changes)
