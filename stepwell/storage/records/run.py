"""What a run was asked to do: at its start, and with each resume."""

import platform
from datetime import datetime
from importlib import metadata
from typing import Any

from pydantic import Field

from stepwell.storage.records.base import Record, now
from stepwell.storage.records.heartbeat import Process
from stepwell.version import VERSION


class RunRecord(Record):
    """Created once, and never changed."""

    KIND = "run"
    FORMAT, OLDEST_FORMAT = 6, 5

    id: str
    created: datetime = Field(default_factory=now)
    engine: str
    job: str | None = None  # the engine's own id for this run
    driver: Process | None = None
    steps: list[str]
    spec: dict[str, Any]
    image_digest: str | None = None  # of train.image, if Apptainer was to run it
    architecture: str | None = None  # what the built-in loop builds, in any later release too
    software: dict[str, str]
    announces_resumes: bool = False  # every release that can open it tells the index of a resume


class Resume(Record):
    """A run taken up again. Its fields replace the run's, and creating it claims the run."""

    KIND = "resume"
    FORMAT, OLDEST_FORMAT = 5, 4

    number: int
    created: datetime = Field(default_factory=now)
    engine: str
    job: str | None = None
    driver: Process | None = None
    steps: list[str]
    spec: dict[str, Any]
    image_digest: str | None = None
    reopened: dict[str, int]  # a step's record counts only if it is from this resume or a later
    baseline: int = 0  # the last resume that has begun the baseline anew


class Origin(Record):
    """What the run's spec was made from. Replaced by whoever starts or resumes the run."""

    KIND = "origin"

    file: str | None = None
    digests: dict[str, str] = Field(default_factory=dict)  # of each key that the run has taken
    notes: list[str] = Field(default_factory=list)  # of what did not carry over from another tool
    flags: dict[str, Any] = Field(default_factory=dict)
    # As they were before an engine uploaded them.
    code: str | None = None
    source: str = ""


class Environment(Record):
    """What a run's trainings ran with, since its start or since one of its resumes."""

    KIND = "environment"

    stepwell: str
    system: str
    python: str | None = None  # a command's own, if it was seen to run one
    packages: dict[str, str] = Field(default_factory=dict)  # those of that Python


def software() -> dict[str, str]:
    versions = {"stepwell": VERSION, "python": platform.python_version()}
    return versions | {name: metadata.version(name) for name in ("torch", "optuna")}
