"""Showing a run that goes on elsewhere."""

from stepwell.storage.run import Run
from stepwell.storage.status import RunState
from stepwell.workflow.callback import Callback


class Relay:
    """Tells a callback what has changed in the store."""

    def __init__(self, run: Run, callback: Callback) -> None:
        self._run, self._callback = run, callback
        self._shown: set[object] = set()

    def catch_up(self) -> bool:
        """Whether a step is at work."""
        run, callback = self._run, self._callback
        steps, trials = RunState.of(run).steps, run.trials.trainings()
        trials += run.trials.confirmations() if "confirm" in steps else []
        for step in steps.values():
            # While it runs, the stages after it may have opened.
            for trial in (t for t in trials if t.step == step.step or step.state == "running"):
                if self._is_new(trial.prefix, trial.finished):
                    callback.on_trial(run, trial)
            if step.state in ("succeeded", "stopped") and self._is_new(step.step):
                callback.on_step_end(run, step)
            if step.waiting:
                self.waiting(step.waiting)
        return any(step.state == "running" for step in steps.values())

    def waiting(self, reason: str) -> None:
        if self._is_new(reason):
            self._callback.on_wait(reason)

    def _is_new(self, *event: object) -> bool:
        new = event not in self._shown
        self._shown.add(event)
        return new
