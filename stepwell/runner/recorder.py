"""Writing an attempt's log and its record to the store."""

from collections.abc import Callable

from stepwell.storage.records.base import now
from stepwell.storage.records.trial import TrialState
from stepwell.storage.trial import Trial

_MAX_LOG_BYTES = 1 << 20
_INTERVAL_IN_FOLDER, _INTERVAL_IN_BUCKET, _MAX_INTERVAL = 0.5, 5, 30


class Recorder:
    def __init__(self, trial: Trial, on_output: Callable[[bytes], object]) -> None:
        self.trial, self._on_output = trial, on_output
        self.interval = _INTERVAL_IN_FOLDER if trial.store.path() else _INTERVAL_IN_BUCKET
        self._log, self._saved_at = bytearray(), 0.0

    @property
    def log(self) -> bytes:
        return bytes(self._log)

    def write(self, output: bytes) -> None:
        self._log += output
        del self._log[:-_MAX_LOG_BYTES]
        self._on_output(output)

    def say(self, line: str) -> None:
        self.write(f"stepwell: {line}\n".encode(errors="replace"))

    def is_due(self, seconds: float, force: bool) -> bool:
        """Whether to save the progress now. The longer a training runs, the less often."""
        interval = min(max(self.interval, seconds / 100), _MAX_INTERVAL)
        if due := force or seconds - self._saved_at > interval:
            self._saved_at = seconds
        return due

    def save(self, **changes: object) -> Trial:
        self.trial.store.write(self.trial.log_key, self.log)
        self.trial = self.trial.update(**changes)
        return self.trial

    def end(self, state: TrialState, **outcome: object) -> Trial:
        return self.trial.update(state=state, ended=now(), **outcome)
