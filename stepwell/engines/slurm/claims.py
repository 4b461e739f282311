"""Which of an array's jobs runs which attempt. A job keeps its claims when it is requeued."""

from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


class Claims:
    def __init__(self, run: Run, prefix: str, element: int) -> None:
        self._store, self._prefix = run.store, prefix
        self._me = f"{element}\n".encode()
        self._known: dict[str, bool] = {}

    def take(self, trial: Trial) -> bool:
        """Its next attempt. One that seems to run was left by this job, or by an earlier array."""
        if trial.attempt and trial.state == "running" and not self._own(trial, trial.attempts):
            return False
        return self._own(trial, trial.attempts + 1)

    def _own(self, trial: Trial, attempt: int) -> bool:
        key = f"{self._prefix}/{trial.label}-{attempt}"
        if key not in self._known:
            # It is read only once it exists: a network's disk would remember that it was missing.
            self._known[key] = (
                self._store.create(key, self._me) or self._store.read(key) == self._me
            )
        return self._known[key]
