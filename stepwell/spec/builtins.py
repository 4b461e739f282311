"""The built-in models' parameters and search spaces, known without importing torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ConfigDict, Field

from stepwell.spec.names import innermost
from stepwell.spec.objective import Task
from stepwell.spec.paths import is_url
from stepwell.spec.section import Section
from stepwell.spec.space import Params, Range, Space

USUAL_EPOCHS = 20
PRETRAINED_PREFIX = "hf:"
_FEW_PICTURES = 2000


class LoopParams(Section):
    """What the training loop reads, whichever the network."""

    lr: float = Field(default=0.005, gt=0)
    weight_decay: float = Field(default=0.0003, ge=0)
    batch_size: int = Field(default=256, ge=1)


class TabularParams(LoopParams):
    lr: float = Field(default=0.015, gt=0)
    width: int = Field(default=128, ge=1)
    depth: int = Field(default=3, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    bins: int = Field(default=128, ge=2, le=256)
    members: int = Field(default=4, ge=1)


class AugmentedParams(LoopParams):
    shift: float = Field(default=0.0, ge=0, le=0.5)
    jitter: float = Field(default=0.0, ge=0, le=1)
    mirror: bool = False  # it makes a d of a b, so it is for the search to try


class CnnParams(AugmentedParams):
    lr: float = Field(default=0.008, gt=0)
    weight_decay: float = Field(default=0.1, ge=0)
    width: int = Field(default=16, ge=1)
    depth: int = Field(default=3, ge=1)
    cells: int = Field(default=8, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)


class PretrainedParams(AugmentedParams):
    lr: float = Field(default=1e-5, gt=0)
    head_lr: float = Field(default=0.003, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    frozen: float = Field(default=0.5, ge=0, le=1)


class OwnParams(LoopParams):
    """Whatever the loop does not read is for the project's own `build`."""

    model_config = ConfigDict(extra="allow")

    lr: float = Field(default=0.002, gt=0)


class Problem(NamedTuple):
    """What a model's defaults may follow."""

    rows: int  # of training
    task: Task
    side: int  # of the pictures, or 0 for a table


@dataclass(frozen=True)
class Builtin:
    architecture: str
    reads: Literal["table", "images"] | None
    params: type[LoopParams]
    space: Space
    grid: Space
    largest_batch: int
    epochs: Callable[[int], int] = lambda training_rows: USUAL_EPOCHS
    patience: Callable[[int], int] = lambda epochs: 0
    fitted: Callable[[Problem], Params] = lambda problem: {}

    def baseline(self, given: Params, problem: Problem) -> Params:
        """Every parameter's value. Small data gets small batches, or an epoch has too few steps."""
        rows_per_step = 2 ** round(math.log2(max(problem.rows / 32, 16)))
        fitted: Params = {"batch_size": min(rows_per_step, self.largest_batch)}
        fitted |= self.fitted(problem)
        params = self.params.model_validate(fitted | given).model_dump()
        groups = {name: value for name, value in params.items() if isinstance(value, dict)}
        for name in params.keys() - groups.keys():  # a searched `head.width` goes into `head` too
            group, member = innermost(groups, name)
            group[member] = params[name]
        return params


_FOR_FEW_PHOTOS: Params = {
    "lr": 0.001,
    "depth": 4,
    "cells": 1,
    "dropout": 0.5,
    "shift": 0.2,
    "jitter": 0.4,
}


def _augmented(problem: Problem) -> Params:
    """Many pictures bring their own variety. A value may be a position, a size or a brightness."""
    strength = min(1, _FEW_PICTURES / problem.rows) if problem.task == "classification" else 0
    return {"shift": round(0.12 * strength, 2), "jitter": round(0.2 * strength, 2)}


def _fitted_cnn(problem: Problem) -> Params:
    """Small batches take a lower rate. A few photos are soon learnt by heart."""
    fitted = _augmented(problem)
    if problem.rows < _FEW_PICTURES:
        fitted["lr"] = 0.003
        if problem.side > 32 and problem.task == "classification":
            fitted |= _FOR_FEW_PHOTOS
    return fitted


_AUGMENTATIONS: Space = {
    "shift": [0.0, 0.04, 0.12, 0.2],
    "jitter": [0.0, 0.2, 0.4],
    "mirror": [False, True],
}

BUILTINS = {
    "tabular": Builtin(
        architecture="tabular/1",
        reads="table",
        params=TabularParams,
        space={
            "lr": Range(min=4e-3, max=4e-2, log=True),
            "width": [64, 128, 192],
            "depth": [2, 3],
            "dropout": Range(min=0.0, max=0.3),
            "bins": Range(min=32, max=256, log=True),
        },
        grid={"lr": [0.004, 0.012, 0.03], "depth": [2, 3], "bins": [32, 256]},
        largest_batch=256,
        epochs=lambda training_rows: min(max(round(5500 / math.sqrt(training_rows)), 4), 60),
        patience=lambda epochs: max(epochs // 4, 5),
    ),
    "cnn": Builtin(
        architecture="cnn/2",
        reads="images",
        params=CnnParams,
        space={
            "lr": Range(min=5e-4, max=2e-2, log=True),
            "width": [16, 32],
            "depth": [3, 4],
            "cells": [1, 2, 8],
            "dropout": Range(min=0.0, max=0.5),
            **_AUGMENTATIONS,
        },
        grid={"shift": [0.0, 0.04, 0.12], "mirror": [False, True], "cells": [1, 8]},
        largest_batch=128,
        fitted=_fitted_cnn,
    ),
}
PRETRAINED = Builtin(
    architecture="hf/1",
    reads="images",
    params=PretrainedParams,
    space={
        "lr": Range(min=3e-6, max=3e-4, log=True),
        "head_lr": Range(min=1e-3, max=2e-2, log=True),
        "frozen": [0.0, 0.5, 0.75, 1.0],
        **_AUGMENTATIONS,
    },
    grid={"lr": [1e-5, 3e-5, 1e-4], "frozen": [0.0, 0.75], "mirror": [False, True]},
    largest_batch=32,
    epochs=lambda training_rows: 5,
    fitted=_augmented,
)
# The built-in loop around a network of the project's own.
OWN = Builtin(
    architecture="own/1",
    reads=None,
    params=OwnParams,
    space={
        "lr": Range(min=3e-4, max=3e-2, log=True),
        "weight_decay": Range(min=1e-5, max=1e-1, log=True),
    },
    grid={"lr": [0.0003, 0.001, 0.003, 0.01], "weight_decay": [0.0001, 0.003, 0.1]},
    largest_batch=256,
)


def is_on_hub(backbone: str) -> bool:
    return not (is_url(backbone) or Path(backbone).is_absolute())
