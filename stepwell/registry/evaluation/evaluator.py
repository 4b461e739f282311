"""Scoring a run's best model. There is a subclass for each workload."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from stepwell.errors import StepwellError
from stepwell.storage.records.base import Finding
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Evaluation
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

RunTrial = Callable[[Trial], Trial]  # takes a scoring to its end, on the run's engine


class IncomparableError(StepwellError):
    """Its message goes on from "they cannot be compared:"."""


class Evaluator(ABC):
    def __init__(self, run: Run, best: Trial, run_trial: RunTrial) -> None:
        self._run, self._best, self._run_trial = run, best, run_trial
        self.findings: list[Finding] = []

    @abstractmethod
    def evaluate(self) -> Evaluation | None:
        """On the test split. None if that fails, and then `findings` say why."""

    @abstractmethod
    def compare(self, champion: VersionRecord) -> ChampionScore | None:
        """On the test rows that are new to both. May raise IncomparableError."""
