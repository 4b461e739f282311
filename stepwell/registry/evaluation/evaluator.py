"""Scoring a run's best model. There is a subclass for each workload."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from stepwell.errors import StepwellError
from stepwell.storage.records.base import Finding
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import BaselineScore, ChampionScore, Evaluation, RowComparison
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

if TYPE_CHECKING:
    from stepwell.training.metrics import Array

RunTrial = Callable[[Trial], Trial]  # runs a scoring trial to its end, on the run's engine


class IncomparableError(StepwellError):
    """Its message completes the sentence "They cannot be compared: ..."."""


class Evaluator(ABC):
    def __init__(self, run: Run, best: Trial, run_trial: RunTrial) -> None:
        self._run, self._best, self._run_trial = run, best, run_trial
        self._objective = run.spec.evaluate.objective(run.objective)
        self.findings: list[Finding] = []

    @abstractmethod
    def evaluate(self) -> Evaluation | None:
        """Score the model on the test split. If that fails, return None and add a finding."""

    @abstractmethod
    def score_baseline(self, baseline: Trial) -> BaselineScore | None:
        """Score it on the test split too. If that fails, return None and add a finding."""

    def compare_outputs(self, outputs: "Array") -> RowComparison | None:
        """With another model's outputs on the whole test split, if ours are known."""
        return None

    @abstractmethod
    def compare(self, champion: VersionRecord) -> ChampionScore | None:
        """Score both on the test rows that neither has trained on. May raise IncomparableError."""
