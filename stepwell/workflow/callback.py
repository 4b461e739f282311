"""What steps tell whoever is watching. Nothing depends on it: the records are the truth."""

from stepwell.storage.records.run import Run
from stepwell.storage.records.step import StepRecord
from stepwell.storage.records.trial import Trial


class Callback:
    """Ignores everything. The terminal's displays override what they show."""

    def run_started(self, run: Run) -> None:
        pass

    def step_ended(self, run: Run, step: StepRecord) -> None:
        """It succeeded or was stopped. An error is reported by whoever catches it."""

    def preprocessing(self, activity: str, fraction: float) -> None:
        pass

    def trial_started(self, run: Run, trial: Trial) -> None:
        pass

    def trial_ended(self, run: Run, trial: Trial) -> None:
        pass

    def waiting(self, reason: str) -> None:
        """The cluster has not started a trial, and says why."""

    def close(self) -> None:
        pass
