"""Showing a run that goes on elsewhere."""

from stepwell.reporting.summary import Progress
from stepwell.storage.records.run import Run
from stepwell.workflow.callback import Callback


class Relay:
    """Tells a watcher what has changed in the store."""

    def __init__(self, run: Run, watcher: Callback) -> None:
        self._run, self._watcher = run, watcher
        self._told: set[object] = set()

    def catch_up(self) -> bool:
        """Whether a step is at work."""
        run, watcher = self._run, self._watcher
        steps, trials = Progress.of(run).steps, run.trainings()
        for step in steps.values():
            for trial in (trial for trial in trials if trial.step == step.step):
                if self._is_news(trial.prefix, trial.finished):
                    (watcher.trial_ended if trial.finished else watcher.trial_started)(run, trial)
            if step.state in ("succeeded", "stopped") and self._is_news(step.step):
                watcher.step_ended(run, step)
            if step.waiting:
                self.waiting(step.waiting)
        return any(step.state == "running" for step in steps.values())

    def waiting(self, reason: str) -> None:
        if self._is_news(reason):
            self._watcher.waiting(reason)

    def _is_news(self, *event: object) -> bool:
        new = event not in self._told
        self._told.add(event)
        return new
