"""Writing an attempt's log and its record to the store."""

import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from functools import cache
from typing import Any

from stepwell.errors import StorageError
from stepwell.runner.masking import Masker
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.records.trial import Scores, TrialState
from stepwell.storage.trial import Failure, Trial, progress_interval

_MAX_LOG_BYTES = 1 << 20
_LAST_LINES, _LINE_LENGTH = 8, 240
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Recorder:
    """Progress is saved in a thread, so that a training goes on while the store is away."""

    def __init__(self, trial: Trial, masker: Masker, on_output: Callable[[bytes], object]) -> None:
        self.trial, self.masker, self._on_output = trial, masker, on_output
        self.interval = progress_interval(trial.store)
        self.is_asked_to_cancel = self.has_missed_the_store = False
        self._log, self._saved_at = bytearray(), 0.0
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._ended: datetime | None = None

    @property
    def log(self) -> bytes:
        return bytes(self._log)

    def write(self, output: bytes) -> None:
        self._log += output
        del self._log[:-_MAX_LOG_BYTES]
        self._on_output(output)

    def say(self, line: str) -> None:
        self.write(self.masker.mask(f"stepwell: {line}\n".encode(errors="replace")))

    def is_due(self, seconds: float, force: bool) -> bool:
        """Whether to save the progress now."""
        if due := force or seconds - self._saved_at > progress_interval(self.trial.store, seconds):
            self._saved_at = seconds
        return due

    def save_progress(self, also: Callable[[], object], **progress: object) -> None:
        """It returns at once. Of the saves that wait for a slow store, only the last is made."""
        if self._saving and not self._saving.cancel() and self._saving.done():
            self._saving.result()
        self._saving = self._thread.submit(self._try_to_save, also, self.log, progress)

    def stop(self) -> None:
        """The training has ended, however long the store now takes. No save may come late."""
        self._ended = now()
        self._thread.shutdown(cancel_futures=True)

    def save(self, **changes: Any) -> None:
        self.trial = self.trial.save(**changes | _masked(changes, self.masker))

    def save_log(self) -> None:
        self.trial.store.write(self.trial.log_key, self.log)

    def end(self, state: TrialState, **outcome: object) -> Trial:
        ending = {"state": state, "ended": self._ended or now(), "last_lines": last_lines(self.log)}
        self.save(**outcome | ending)
        return self.trial

    def fail(self, failure: Failure, restarts: int = 0, **progress: Any) -> Trial:
        assert self.trial.attempt is not None
        return self.end(**failure.as_fields(self.trial.attempt, restarts), **progress)

    def _try_to_save(
        self, also: Callable[[], object], log: bytes, progress: dict[str, object]
    ) -> None:
        try:
            with retry.once():  # the next save is the next try
                self.trial.store.write(self.trial.log_key, log)
                self.save(**progress)
                self.is_asked_to_cancel = self.trial.is_asked_to_cancel()
                also()
        except (StorageError, OSError):
            self.has_missed_the_store = True


def _masked(fields: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """Those of a record that may quote a file, and not the log. So may a metric's name."""
    mask, mask_name = masker.mask_text, cache(masker.certain().mask_text)

    def renamed(scores: Scores) -> Scores:
        return {mask_name(name): value for name, value in scores.items()}

    masked: dict[str, Any] = {}
    if error := fields.get("error"):
        masked["error"] = mask(error)
    if origins := fields.get("origins"):
        masked["origins"] = {mask_name(name): mask(line) for name, line in origins.items()}
    if metrics := fields.get("metrics"):
        masked["metrics"] = renamed(metrics)
    if curve := fields.get("curve"):
        masked["curve"] = [point.replace(metrics=renamed(point.metrics)) for point in curve]
    return masked


def last_lines(log: bytes) -> list[str]:
    """The end of a log as a terminal would show it, without colours or overwritten lines."""
    text = _ESCAPE_CODE.sub("", log[-(1 << 15) :].decode(errors="replace"))
    lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    return [line.expandtabs()[:_LINE_LENGTH] for line in lines if line][-_LAST_LINES:]
