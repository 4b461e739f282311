"""What steps tell whoever is watching. Nothing depends on it: the records are the truth."""

from stepwell.storage.records.step import StepRecord
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


class Callback:
    """Ignores everything. The displays in `progress` override what they show."""

    def on_run_start(self, run: Run) -> None:
        pass

    def on_step_end(self, run: Run, step: StepRecord) -> None:
        """It succeeded or was stopped. An error is reported by whoever catches it."""

    def on_preprocess(self, activity: str, fraction: float) -> None:
        pass

    def on_trial(self, run: Run, trial: Trial) -> None:
        """It has started, or has finished."""

    def on_wait(self, reason: str) -> None:
        """The cluster has not started a trial, or the store is away. Any thread may call it."""

    def close(self) -> None:
        pass
