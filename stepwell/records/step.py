"""How a step went, and what it found."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from stepwell.records.base import Finding, Part, Record, now
from stepwell.records.model import Backbone
from stepwell.records.trial import Scores
from stepwell.spec import Objective

Status = Literal["running", "succeeded", "stopped", "failed", "cancelled"]


class Forecast(Part):
    """What the trials that are left will take, judged by the trainings so far."""

    trials: int
    hours: float
    gpu_hours: float


class Files(Part):
    """Raw data, which stays where it is."""

    count: int
    bytes: int
    fingerprint: str


class RowComparison(Part):
    """How this run's model did beside the champion, on each test row."""

    rows: int
    better: int
    worse: int
    is_clear: bool  # whether it leads by more than the luck of these rows


class Rival(Part):
    """The champion, as `evaluate.command` scored it beside this run's model."""

    version: int
    test: Scores
    by_row: RowComparison | None = None  # None if they were compared by their values alone


class Yardstick(Part):
    """Default gradient boosting, trained and scored on the same splits."""

    test: Scores
    rows: int  # fewer than the training split's, if that is very large
    seconds: float


class Evaluation(Part):
    """The chosen training, and its one score on the test split."""

    trial: int | None  # None for the baseline
    test: Scores  # empty for a command that has no evaluate.command
    by_target: dict[str, Scores] | None = None  # if there are several
    boosting: Yardstick | None = None
    champion: Rival | None = None
    confusion: list[list[int]] | None = None  # a row for each true class
    roc: list[tuple[float, float, float]] | None = None  # false and true positive rate, threshold


class Registration(Part):
    name: str
    version: int
    promoted: bool
    reason: str


class StepRecord(Record):
    """Written by the process that runs the step. Each step fills in the outcome that it has."""

    KIND = "step"

    step: str
    resume: int = 0  # which of the run's resumes it ran under
    state: Status = "running"
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    findings: list[Finding] = Field(default_factory=list)
    error: str | None = None
    waiting: str | None = None  # why its trials have not started
    dataset: str | None = None
    reused: bool | None = None
    files: Files | None = None
    code: str | None = None  # the key of the project's snapshot
    backbone: Backbone | None = None
    objective: Objective | None = None
    epochs: int | None = None
    stage: int | None = None
    trials: int | None = None
    forecast: Forecast | None = None
    evaluation: Evaluation | None = None
    registration: Registration | None = None
