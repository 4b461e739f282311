"""Scoring a run's best model. There is a subclass for each workload."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from stepwell.errors import StepwellError
from stepwell.storage.records.base import Finding
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Evaluation
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

RunTrial = Callable[[Trial], Trial]  # runs a scoring trial to its end, on the run's engine


class IncomparableError(StepwellError):
    """Its message completes the sentence "They cannot be compared: ..."."""


class Evaluator(ABC):
    def __init__(self, run: Run, best: Trial, run_trial: RunTrial) -> None:
        self._run, self._best, self._run_trial = run, best, run_trial
        self.findings: list[Finding] = []

    @abstractmethod
    def evaluate(self) -> Evaluation | None:
        """Score the model on the test split. If that fails, return None and add a finding."""

    @abstractmethod
    def compare(self, champion: VersionRecord) -> ChampionScore | None:
        """Score both on the test rows that neither has trained on. May raise IncomparableError."""
