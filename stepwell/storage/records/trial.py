"""A trial is a set of parameters. Each process that runs it is an attempt, with its own keys."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, model_validator

from stepwell.errors import Cause
from stepwell.spec import Params
from stepwell.storage.records.base import Part, Record, now
from stepwell.storage.records.heartbeat import Process

Scores = dict[str, float | None]
Interval = tuple[float, float]
# "interrupted" was ended from outside, and runs again.
TrialState = Literal["running", "succeeded", "pruned", "failed", "cancelled", "interrupted"]


class TrialKind(StrEnum):
    BASELINE = "baseline"
    SEARCH = "search"
    CONFIRMATION = "confirmation"  # of a search trial or the baseline, with a new seed
    SCORING = "scoring"  # a run of evaluate.command


class SeriesName(Part):
    """Which of the series that a command reports is its metric."""

    name: str
    is_declared: bool = False  # as by stepwell.log, and not merely printed or logged


class TrialRecord(Record):
    """Created once, which is how a trial takes its number."""

    KIND = "trial"

    kind: TrialKind
    number: int | None = None  # of a search trial
    stage: int = 0
    params: Params
    seed: int = 0
    created: datetime = Field(default_factory=now)
    series: SeriesName | None = None  # the baseline's, by which a search trial is measured too
    confirms: str | None = None  # the label of the training that a confirmation repeats
    # Of a scoring.
    model: str | None = None  # the prefix of the files to score
    code: str | None = None  # the key of a snapshot
    data: str | None = None  # the key of a manifest, if it is scored on other shards than the run's

    @model_validator(mode="before")
    @classmethod
    def _infer_kind(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The first release stored none."""
        numbered = TrialKind.BASELINE if fields.get("number") is None else TrialKind.SEARCH
        return {"kind": TrialKind.SCORING if fields.get("model") else numbered} | fields


class Point(Part):
    step: int
    metrics: Scores  # None for a value that was not finite


class Usage(Part):
    """What an attempt used, on its first node."""

    cpu: float  # cores, on average
    memory: int  # bytes, at the peak
    mapped: int = 0  # and apart from them, those of shards and other mapped files
    # The rest is there if NVML could be asked, and the GPU was the attempt's own.
    gpu: float | None = None  # the share of the time that its GPUs were busy
    gpu_memory: int | None = None  # bytes at the peak, on its fullest GPU
    gpu_capacity: int | None = None  # the bytes that this GPU has
    gpu_samples: int = 0


class Attempt(Record):
    """Written by the attempt's harness alone or, if that dies, by whoever launched it."""

    KIND = "attempt"
    FORMAT = OLDEST_FORMAT = 2

    number: int
    state: TrialState = "running"
    started: datetime = Field(default_factory=now)
    updated: datetime | None = None
    ended: datetime | None = None
    resume: int = 0  # which of the run's resumes it ran under
    restart: int = 0  # how many attempts came before it since then
    requeued: bool = False  # it had got further when its job ended, so the next is no restart
    earlier_seconds: float = 0  # the time of all attempts before it
    checkpoint: int | None = None  # the one from which it went on
    given_up: list[int] = Field(default_factory=list)  # checkpoints of no use under this resume
    host: str | None = None
    harness: Process | None = None
    scratch: str | None = None  # the name of its temporary folder
    device: str | None = None
    gpu: str | None = None  # the model of its GPUs
    usage: Usage | None = None
    curve: list[Point] = Field(default_factory=list)
    reports: int | None = None  # of the objective. A long curve keeps an even sample of them
    reported: tuple[datetime, datetime] | None = None  # when the first and the last were read
    # Of the saved model on the validation split or, without one, the last that were reported.
    value: float | None = None
    metrics: Scores = Field(default_factory=dict)
    best_step: int | None = None
    series: SeriesName | None = None
    origins: dict[str, str] = Field(default_factory=dict)  # the line or file of each metric
    # Of a baseline: whether its script reads each searched parameter, where the source tells.
    reads: dict[str, bool] = Field(default_factory=dict)
    has_model: bool = True
    has_logs: bool = True  # if not, a reader saves the requests to look for them
    unwritten: list[str] = Field(default_factory=list)  # of train.outputs
    cause: Cause | None = None  # if it was interrupted, what it fails with once no restart is left
    error: str | None = None
    last_lines: list[str] | None = None  # of its log, if its harness recorded its end


class Finished(Record):
    """Copies of the search trials that have finished, to be read in one go."""

    KIND = "finished"

    resume: int
    trials: dict[int, tuple[TrialRecord, Attempt]]
