"""The trials that a process has handed to its executor. They may outlast a step."""

import math
import time
from collections.abc import Callable, Iterable

from stepwell.storage import in_parallel
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, progress_interval
from stepwell.tuning.executor import Executor


class TrialPool:
    """`on_trial` hears of each trial when it starts, and when it has finished."""

    def __init__(self, run: Run, executor: Executor, on_trial: Callable[[Trial], object]) -> None:
        self._run, self._executor, self._on_trial = run, executor, on_trial
        self._latest: dict[str, Trial] = {}  # by prefix
        self._running: set[str] = set()
        self._began = self._looked = time.monotonic()

    def latest(self, trial: Trial) -> Trial:
        """One that runs here has not finished until the executor says so."""
        return self._latest.get(trial.prefix, trial)

    def is_running(self, trial: Trial) -> bool:
        return trial.prefix in self._running

    def start(self, trial: Trial) -> None:
        self._executor.start(trial)
        self._latest[trial.prefix] = trial
        self._running.add(trial.prefix)
        self._on_trial(trial)

    def start_waiting(self, trials: Iterable[Trial]) -> None:
        """Those that have not begun, or were interrupted, as far as there is room."""
        for trial in trials:
            if not (trial.finished or self.is_running(trial)) and self._executor.has_room:
                self.start(trial)

    def poll(self, timeout: float, looks: int = 0) -> None:
        """Wait for a trial to end. Those that run are read `looks` times between two saves."""
        interval = progress_interval(self._run.store, time.monotonic() - self._began)
        due = self._looked + interval / looks if looks else math.inf
        ended = self._executor.poll(min(timeout, max(due - time.monotonic(), 0)))
        self._run.trials.remember(ended)
        for trial in ended:
            self._latest[trial.prefix] = trial
            self._running.remove(trial.prefix)
            if trial.finished:
                self._on_trial(trial)
        if time.monotonic() >= due:
            read = in_parallel(Trial.reread, [self._latest[prefix] for prefix in self._running])
            self._latest |= {trial.prefix: trial for trial in read if not trial.finished}
            self._looked = time.monotonic()

    def cancel(self, trials: Iterable[Trial]) -> None:
        """End all that runs, and record the end of those trials that have none."""
        self._executor.cancel()
        self._running.clear()
        for trial in (each.reread() for each in trials if not each.finished):
            self._latest[trial.prefix] = ended = trial if trial.finished else trial.cancel()
            self._on_trial(ended)
