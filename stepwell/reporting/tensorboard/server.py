"""Running TensorBoard in a subprocess, on event files that a thread keeps up to date."""

import re
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from urllib.parse import urlsplit

from stepwell.errors import InputError, StepwellError
from stepwell.reporting.tensorboard.events import RunEvents
from stepwell.storage.run import Run

_RELOAD_SECONDS = 2
_START_TIMEOUT_SECONDS = 120
# TensorBoard exits when its stdin closes, so it never outlives this process.
_MAIN = (
    "import os, sys, threading; from tensorboard.main import run_main; "
    "threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start(); run_main()"
)


class Board:
    """What `stepwell.board` returns. It serves `url` until it is closed, or Python ends."""

    def __init__(self, run: Run, host: str, port: int | None) -> None:
        self._scratch = TemporaryDirectory(prefix="stepwell-")
        events, self._log = Path(self._scratch.name, "events"), Path(self._scratch.name, "log")
        events.mkdir()
        self._events, self._closed = RunEvents(run, events), threading.Event()
        self._sync_thread = threading.Thread(target=self._keep_syncing, daemon=True)
        self._events.sync()
        options = {"logdir": events, "host": host, "port": "default" if port is None else port}
        options |= {"reload_interval": _RELOAD_SECONDS, "window_title": run.id}
        options |= {"load_fast": "false", "reload_multifile": "true"}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, *(f"--{k}={v}" for k, v in options.items())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            self.url: str = self._wait_for_url(host, port)
        except BaseException:
            self.close()
            raise
        self._sync_thread.start()

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 0

    def __repr__(self) -> str:
        return f"<stepwell board at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the board is closed or interrupted."""
        self._process.wait()
        if not self._closed.is_set():
            raise StepwellError(f"TensorBoard has ended: {self._last_log_line()}")

    def close(self) -> None:
        self._closed.set()
        with self._process:
            self._process.kill()
        if self._sync_thread.is_alive():
            self._sync_thread.join()
        self._scratch.cleanup()

    def _wait_for_url(self, host: str, port: int | None) -> str:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if found := re.search(
                r"TensorBoard \S+ at (\S+)", self._log.read_text(errors="replace")
            ):
                return found[1]
            time.sleep(0.05)
        where = host if port is None else f"{host}, port {port}"
        raise InputError(f"TensorBoard did not start on {where}: {self._last_log_line()}")

    def _last_log_line(self) -> str:
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2]

    def _keep_syncing(self) -> None:
        pause = float(_RELOAD_SECONDS)
        while not self._closed.wait(pause):
            started = time.monotonic()
            try:
                self._events.sync()
            except (StepwellError, OSError) as error:
                warnings.warn(f"The board is behind, and tries again: {error}", stacklevel=1)
            pause = max(_RELOAD_SECONDS, 4 * (time.monotonic() - started))
