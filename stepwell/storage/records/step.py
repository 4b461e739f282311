"""How a step went, and what it found."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, SerializeAsAny, model_serializer, model_validator

from stepwell.spec import Objective, Params
from stepwell.storage.records.base import Finding, Part, Record, now
from stepwell.storage.records.model import Backbone
from stepwell.storage.records.trial import Interval, Scores, SeriesName

Status = Literal["running", "succeeded", "stopped", "failed", "cancelled"]
Unit = Literal["row", "group", "period"]
Grounds = Literal["rows", "seeds", "values"]  # on which two models were compared


class Forecast(Part):
    """What the trials that are left will take, judged by the trainings so far."""

    trials: int
    confirmations: int = 0  # the trainings of tune.confirm, which the hours include
    hours: float
    gpu_hours: float


class Files(Part):
    """Raw data, which stays where it is."""

    count: int
    bytes: int
    fingerprint: str


class RowComparison(Part):
    """How this run's model did beside another, on the same test rows."""

    rows: int
    better: int
    worse: int
    lead: float | None = None  # in the metric's units, and positive if it is the better one
    interval: Interval | None = None  # 95%. None if no row differs, or all belong together
    unit: Unit = "row"  # what counts as one piece of evidence
    units: int | None = None
    is_clear: bool  # whether it leads by more than the luck of these rows
    is_behind: bool = False  # whether it trails by more than that


class BaselineScore(Part):
    """The baseline's model, scored on the test split too."""

    test: Scores
    by_row: RowComparison | None = None  # None if a command has written no predictions


class ChampionScore(Part):
    """The champion, scored beside this run's model on the same test rows."""

    version: int
    test: Scores  # empty if there is an obstacle
    ours: Scores | None = None  # this run's model on those rows, unless that is its test score
    left_out: int = 0  # test rows that either of them had learnt from
    by_row: RowComparison | None = None  # None if they were compared by their values alone
    obstacle: str | None = None  # why the two cannot be compared


class Shift(Part):
    column: str
    distance: float  # the share of the rows that would have to change, for the two to be alike
    before: str  # a few words, such as "median 3.5"
    now: str


class Drift(Part):
    """How the rows that the champion has not seen differ from those that it learnt from."""

    version: int
    rows: int
    shifts: list[Shift]  # the largest first. Empty if no column has drifted


class BoostingBaseline(Part):
    """Default gradient boosting, trained and scored on the same splits."""

    test: Scores
    rows: int  # fewer than the training split's, if that is very large
    seconds: float
    by_row: RowComparison | None = None  # None for a command's model


class Fit(Part):
    """One target's predictions beside its true values. Counts, so that no row is stored."""

    target: str
    edges: list[float]  # of a grid's cells, on both axes
    cells: list[tuple[int, int, int]]  # a cell's place by true and by predicted value, and its rows
    error_edges: list[float]
    errors: list[int]  # rows between those edges, by prediction minus true value


class Evaluation(Part):
    """The chosen training, and its one score on the test split."""

    trial: int | None  # None for the baseline
    test: Scores  # empty for a command that has no evaluate.command
    intervals: dict[str, Interval] | None = None  # 95%
    by_target: dict[str, Scores] | None = None  # if there are several
    baseline: BaselineScore | None = None  # None if it is the chosen one, or has no model
    boosting: BoostingBaseline | None = None
    champion: ChampionScore | None = None
    confusion: list[list[int]] | None = None  # a row for each true class
    roc: list[tuple[float, float, float]] | None = None  # false and true positive rate, threshold
    # The mean probability, the share that came true, and the rows. Of the second class if there
    # are two, and else of the predicted one.
    calibration: list[tuple[float, float, int]] | None = None
    fits: list[Fit] | None = None


class Registration(Part):
    name: str
    version: int
    promoted: bool
    reason: str
    champion: ChampionScore | None = None  # the last with which it was compared
    evidence: Grounds | None = None


class Precedent(Part):
    """How a run's baseline went, and so how a training with its code and resources usually goes."""

    run: str
    seconds: float
    reports: int
    series: SeriesName | None = None


class WarmStart(Part):
    runs: list[str]  # those that the search learns from, newest first
    seed: int  # added to the sampler's, so that it does not begin as they did


class Candidate(Part):
    """One of the best trials, or the baseline, and its values with new seeds."""

    trial: int | None  # None for the baseline
    params: Params
    mean: float | None
    std: float | None
    values: list[float]
    seeds: list[int]
    failures: int  # of its own, and not the cluster's
    interval: Interval | None = None  # 95%, of its lead over the baseline


class StepResult(Part):
    findings: list[Finding] = Field(default_factory=list)


class PreprocessResult(StepResult):
    objective: Objective
    dataset: str | None = None  # None without shards
    reused: bool | None = None
    files: Files | None = None
    has_test_folder: bool = False  # in its raw data, which no training is shown
    code: str | None = None  # the key of the project's snapshot
    commit: str | None = None
    backbone: Backbone | None = None
    epochs: int | None = None
    unchanged_since: str | None = None  # a run that has done all this, so that this one ends here
    drift: Drift | None = None
    warm_start: WarmStart | None = None
    precedent: Precedent | None = None  # with one, the baseline runs beside the first trials


class StageResult(StepResult):
    stage: int | None = None  # None for the baseline's
    trials: int | None = None
    forecast: Forecast | None = None


class ConfirmResult(StepResult):
    candidates: list[Candidate] = Field(default_factory=list)  # the best first
    has_winner: bool = False  # if not, the search's best stays


class EvaluateResult(StepResult):
    evaluation: Evaluation | None = None  # None if evaluate.command failed


class RegisterResult(StepResult):
    registration: Registration | None = None  # None if the best training saved no model


RESULTS: dict[str, type[StepResult]] = {
    "preprocess": PreprocessResult,
    "train": StageResult,
    "tune": StageResult,
    "confirm": ConfirmResult,
    "evaluate": EvaluateResult,
    "register": RegisterResult,
}


class StepRecord(Record):
    """Written by the process that runs the step. The result's fields are stored beside its own."""

    KIND = "step"

    step: str
    resume: int = 0  # which of the run's resumes it ran under
    state: Status = "running"
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    error: str | None = None
    waiting: str | None = None  # why its trials have not started
    result: SerializeAsAny[StepResult] | None = None  # once it has succeeded or was stopped

    @property
    def findings(self) -> list[Finding]:
        return self.result.findings if self.result else []

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("result") or fields.get("state") not in ("succeeded", "stopped"):
            return fields
        result = RESULTS[fields["step"].partition("-")[0]]
        return fields | {"result": result.model_validate(fields)}

    @model_serializer(mode="wrap")
    def _flatten(self, serialize: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        fields = serialize(self)
        result = fields.pop("result") or {"findings": []}
        return {**fields, **result}
