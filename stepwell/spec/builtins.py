"""The built-in models' parameters and search spaces, known without importing torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, Field

from stepwell.spec.section import Section
from stepwell.spec.space import Params, Range, Space

USUAL_EPOCHS = 20


class LoopParams(Section):
    """What the training loop reads, whichever the network."""

    lr: float = Field(default=0.005, gt=0)
    weight_decay: float = Field(default=0.0003, ge=0)
    batch_size: int = Field(default=256, ge=1)


class TabularParams(LoopParams):
    width: int = Field(default=128, ge=1)
    depth: int = Field(default=2, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    bins: int = Field(default=32, ge=2, le=64)
    members: int = Field(default=4, ge=1)


class CnnParams(LoopParams):
    lr: float = Field(default=0.002, gt=0)
    width: int = Field(default=16, ge=1)
    depth: int = Field(default=3, ge=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)


class OwnParams(LoopParams):
    """Whatever the loop does not read is for the project's own `build`."""

    model_config = ConfigDict(extra="allow")

    lr: float = Field(default=0.002, gt=0)


@dataclass(frozen=True)
class Builtin:
    reads: Literal["table", "images"] | None
    params: type[LoopParams]
    space: Space
    grid: Space
    largest_batch: int
    epochs: Callable[[int], int] = lambda training_rows: USUAL_EPOCHS
    patience: Callable[[int], int] = lambda epochs: 0

    def baseline(self, given: Params, training_rows: int) -> Params:
        """Every parameter's value. Small data gets small batches, or an epoch has too few steps."""
        rows_per_step = 2 ** round(math.log2(max(training_rows / 32, 16)))
        fitted = {"batch_size": min(rows_per_step, self.largest_batch)}
        return self.params.model_validate(fitted | given).model_dump()


BUILTINS = {
    "tabular": Builtin(
        reads="table",
        params=TabularParams,
        space={
            "lr": Range(min=2e-3, max=3e-2, log=True),
            "width": [64, 128, 192],
            "depth": [1, 2, 3],
            "dropout": Range(min=0.0, max=0.3),
            "bins": Range(min=8, max=64, log=True),
        },
        grid={"lr": [0.002, 0.006, 0.02], "depth": [2, 3], "bins": [8, 48]},
        largest_batch=256,
    ),
    "cnn": Builtin(
        reads="images",
        params=CnnParams,
        space={
            "lr": Range(min=3e-4, max=1e-2, log=True),
            "weight_decay": Range(min=1e-4, max=1e-1, log=True),
            "width": [8, 16, 32],
            "depth": [2, 3, 4],
            "dropout": Range(min=0.0, max=0.5),
        },
        grid={"lr": [0.001, 0.003, 0.01], "width": [16, 32], "depth": [3, 4]},
        largest_batch=128,
    ),
}
# The built-in loop around a network of the project's own.
OWN = Builtin(
    reads=None,
    params=OwnParams,
    space={
        "lr": Range(min=3e-4, max=3e-2, log=True),
        "weight_decay": Range(min=1e-5, max=1e-1, log=True),
    },
    grid={"lr": [0.0003, 0.001, 0.003, 0.01], "weight_decay": [0.0001, 0.003, 0.1]},
    largest_batch=256,
)
