"""What one job of an array runs: the attempts that it has claimed, for as long as it has time."""

import math
import time
from collections.abc import Callable

from stepwell.engines.local.srun.executor import Signalled
from stepwell.engines.slurm.attempts import Ending
from stepwell.engines.slurm.claims import Claims
from stepwell.engines.slurm.requeues import record_interruption
from stepwell.spec.slurm import in_minutes
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.tuning.executor import Executor
from stepwell.workflow.callback import Callback

_USABLE_SHARE = 0.9  # of a job's time


class Slots:
    def __init__(self, run: Run, claims: Claims, executor: Executor, callback: Callback) -> None:
        self._run, self._claims, self._executor, self._callback = run, claims, executor, callback
        self._usual, self._has_trained = run.trials.usual_training(), False
        self.running: set[str] = set()
        self.began = self.idle_since = time.monotonic()

    @property
    def has_time(self) -> bool:
        """A trial that the limit would cut off is better begun after a requeue."""
        if not ((limit := self._run.spec.slurm.time) and self._usual and self._has_trained):
            return True
        needed = time.monotonic() - self.began + self._usual.seconds
        return needed < _USABLE_SHARE * 60 * in_minutes(limit)

    @property
    def may_start(self) -> bool:
        return self._executor.has_room and self.has_time

    def take(self, trial: Trial) -> Trial | None:
        """Start it, unless it turns out to have finished. None if another job has it."""
        if not self._claims.take(trial):
            return None
        if not (trial := record_interruption(self._run, trial)).finished:
            self._executor.start(trial)
            self.running.add(trial.label)
        return trial

    def poll(self, timeout: float) -> list[Trial]:
        for trial in (ended := self._executor.poll(timeout)):
            self.running.remove(trial.label)
            self._has_trained, self.idle_since = True, time.monotonic()
            self._callback.on_trial(self._run, trial)
        return ended

    def share_out(
        self, trials: list[Trial], seconds_left: Callable[[list[Trial]], float] = lambda _: math.inf
    ) -> Ending:
        """Run those that no other job does. They are given, as the confirmations are."""
        while True:
            trials = [trial if trial.finished else trial.reread() for trial in trials]
            waiting = [t for t in trials if not (t.finished or t.label in self.running)]
            if not (waiting or self.running):
                return "complete"
            if not (timeout := seconds_left([trial for trial in trials if trial.attempt])):
                return "stop"
            for trial in waiting:
                if self.may_start:
                    self.take(trial)
            if self.running:
                self.poll(timeout)
            elif self.has_time or all(t.attempt and t.state == "running" for t in waiting):
                return "spare"
            else:
                raise Signalled
