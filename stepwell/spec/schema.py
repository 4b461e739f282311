"""The keys of stepwell.yaml. docs/spec.md explains each."""

import operator
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from stepwell.spec.builtins import BUILTINS, OWN, Builtin
from stepwell.spec.kubeflow import Kubeflow
from stepwell.spec.objective import GOALS, METRICS, Goal, Objective, Task
from stepwell.spec.section import Section
from stepwell.spec.space import Params, Space, count_points
from stepwell.spec.values import (
    Count,
    Duration,
    Endpoint,
    Location,
    ObjectName,
    Size,
    Text,
    Texts,
    parsed_by,
    size_in_bytes,
)
from stepwell.text import suggest

DEFAULT_TRIALS = 20

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", text):
        raise ValueError(
            f"{text!r} should be at most 63 letters, digits, '.', '_' and '-', "
            "and start with a letter or digit."
        )
    return text


def _metric(name: str) -> str:
    if name not in GOALS:
        raise ValueError(f"there is no metric {name!r}. {suggest(name, GOALS)}")
    return name


def _model(name: str) -> str:
    if name in BUILTINS or re.fullmatch(r"(?:\./)?(?:[\w-]+/)*[\w-]+\.py:\w+", name):
        return name.removeprefix("./")
    if ".py" in name:
        raise ValueError(
            f"should name a file in the project and its function, as model.py:build, not {name!r}."
        )
    raise ValueError(f"there is no model {name!r}. {suggest(name, [*BUILTINS, 'model.py:build'])}")


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"there is no text encoding {name!r}. Try utf-8 or cp1252.") from None
    return name


def _delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise ValueError(f"should be one character such as ';', or tab, not {text!r}.")
    return text


def _condition(text: str) -> Callable[[float], bool]:
    match = re.fullmatch(r"\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", text)
    if not match:
        raise ValueError(f'should be a comparison such as "< 60000" or ">= 0.9", not {text!r}.')
    return lambda value: _COMPARISONS[match[1]](value, float(match[2]))


Seed = Annotated[StrictInt, Field(ge=0, lt=2**32)]
Share = Annotated[float, Field(gt=0, lt=1)]
Metric = Annotated[str, AfterValidator(_metric)]


class Split(Section):
    validation: Share = 0.15
    test: Share = 0.15
    group: Text | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1, to leave training.")
        return self


class Data(Section):
    source: Location
    target: Text | None = None
    task: Task | None = None
    format: Literal["table", "images"] | None = None
    id: Text | None = None
    drop: Texts = Field(default_factory=list)
    types: dict[str, Literal["numeric", "categorical", "datetime"]] = Field(default_factory=dict)
    missing: Texts = Field(default_factory=list)
    dayfirst: bool | None = None
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    image_size: Annotated[StrictInt, Field(ge=4, le=1024)] | None = None
    split: Split = Split()
    access: Literal["copy", "mount"] = "copy"
    endpoint: Endpoint | None = None
    secret: ObjectName | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What shapes the shards, and is not at its default. Where the data lies does not."""
        places = {"source", "access", "endpoint", "secret"}
        return self.model_dump(mode="json", exclude=places, exclude_defaults=True)

    @property
    def holds(self) -> Literal["table", "images"]:
        return self.format or ("images" if self.target is None else "table")


class Resources(Section):
    cpu: Count = 1
    memory: Size | None = None
    disk: Size | None = None
    gpu: Annotated[StrictInt, Field(ge=0, le=1)] | None = None

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else size_in_bytes(self.memory)


class Train(Section):
    model: Annotated[str, AfterValidator(_model)] | None = None
    code: Location | None = None
    epochs: Count = 20
    params: Params = Field(default_factory=dict)
    resources: Resources = Resources()
    timeout: Duration | None = None


class Tune(Section):
    metric: Metric | None = None
    goal: Goal | None = None
    algorithm: Literal["tpe", "random", "grid", "cmaes", "sobol"] = "tpe"
    trials: Annotated[StrictInt, Field(ge=0)] | None = None
    ramp: list[Count] = Field(default_factory=lambda: [1, 2, 4])
    parallel: Count | None = None
    space: Annotated[Space, Field(min_length=1)] | None = None
    max_failed: Annotated[float, Field(ge=0, le=1)] = 0.5
    queue_timeout: Duration = "24h"

    @property
    def stages(self) -> int:
        """The ramp's stages, and one for the rest."""
        return len(self.ramp) + 1

    def objective(self, task: Task) -> Objective:
        metric = self.metric or next(iter(METRICS[task]))
        return Objective(metric, self.goal or GOALS[metric])


class Register(Section):
    require: dict[Metric, Annotated[str, parsed_by(_condition)]] = Field(default_factory=dict)

    def unmet(self, scores: dict[str, float | None]) -> dict[str, str]:
        """The requirements that these scores miss. An undefined score meets nothing."""
        return {
            metric: text
            for metric, text in self.require.items()
            if (value := scores.get(metric)) is None or not _condition(text)(value)
        }


class Spec(Section):
    """A whole spec. Loading fills in `name` and `store`, and makes paths absolute."""

    name: Annotated[str, AfterValidator(_name)] = "model"
    store: Location = ".stepwell"
    seed: Seed = 0
    data: Data
    train: Train = Train()
    tune: Tune = Tune()
    # Every pydantic model already has a method named `register`.
    registration: Register = Field(default=Register(), alias="register")
    kubeflow: Kubeflow = Kubeflow()

    @property
    def model(self) -> str:
        return self.train.model or ("tabular" if self.data.holds == "table" else "cnn")

    @property
    def entry(self) -> str | None:
        """FILE:FUNCTION, if the model is the project's own."""
        return None if self.model in BUILTINS else self.model

    @property
    def builtin(self) -> Builtin:
        return BUILTINS.get(self.model, OWN)

    @property
    def space(self) -> Space:
        default = self.builtin.grid if self.tune.algorithm == "grid" else self.builtin.space
        return self.tune.space or default

    @property
    def points(self) -> int | None:
        """How many different trials the space holds, or None if there is no end to them."""
        return count_points(self.space)

    @property
    def trials(self) -> int:
        """N. A grid is searched whole unless fewer trials are asked for, and never twice."""
        asked = self.tune.trials
        if self.tune.algorithm == "grid" and self.points:
            return self.points if asked is None else min(asked, self.points)
        return DEFAULT_TRIALS if asked is None else asked

    def as_given(self) -> dict[str, Any]:
        """The keys that were set, so that defaults still follow later overrides."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def settled(self) -> dict[str, Any]:
        """Every key with its value, so that a release with other defaults reads the same run."""
        train = self.train.model_copy(update={"model": self.model})
        trials = self.trials if self.tune.trials is None else self.tune.trials
        tune = self.tune.model_copy(update={"space": self.space, "trials": trials})
        whole = self.model_copy(update={"train": train, "tune": tune})
        return whole.model_dump(mode="json", by_alias=True)
