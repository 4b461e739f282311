"""Tuning problems that answer at once: two of YAHPO Gym's surrogates, and a table of trainings."""

import json
import math
from abc import ABC, abstractmethod
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime

import stepwell
from stepwell.spec import Params
from stepwell.spec.space import identity
from stepwell.storage import open_store
from stepwell.storage.runs import find_run

_RANDOM_POINTS = 20_000


class Problem(ABC):
    """Its values are losses, so lower is better."""

    space: dict[str, Any]  # as in tune.space
    epochs: float  # of one whole training
    keeps_best = False  # whether a training's value is that of its best epoch, and not its last

    @abstractmethod
    def curve(self, params: Params) -> list[float]: ...

    @abstractmethod
    def sample(self) -> np.ndarray:
        """The values of many points, which give regret its scale."""

    @cached_property
    def scale(self) -> tuple[float, float]:
        values = self.sample()
        return float(values.min()), float(np.median(values) - values.min())

    def value(self, curve: list[float]) -> float:
        return min(curve) if self.keeps_best else curve[-1]

    def regret(self, value: float) -> float:
        """0 at the best point of the sample, and 1 at its median."""
        best, width = self.scale
        return (value - best) / width


class Surrogate(Problem):
    folder: str
    categories: tuple[str, ...]  # the model's inputs, after the task
    numbers: tuple[str, ...]
    accuracy: int  # which of its outputs that is
    fixed: dict[str, int]

    def __init__(self, data: Path, task: int) -> None:
        self._model, self._codes, config = _load(data / "yahpo" / self.folder)
        self._task, searched = task, {*self.categories, *self.numbers} - self.fixed.keys()
        described = [each for each in config["hyperparameters"] if each["name"] in searched]
        self.space = {each["name"]: _dimension(each) for each in described}
        for each in config["conditions"]:
            values = each.get("values") or [each["value"]]
            self.space[each["child"]]["when"] = {each["parent"]: values}

    def curve(self, params: Params) -> list[float]:
        epochs = [params | {"epoch": epoch + 1} for epoch in range(int(self.epochs))]
        return self._losses(epochs).tolist()

    def sample(self) -> np.ndarray:
        random = np.random.default_rng(0)
        columns = {name: _draw(each, random).tolist() for name, each in self.space.items()}
        points = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values())]  # noqa: B905
        return self._losses([{n: p[n] for n in p if is_active(self.space[n], p)} for p in points])

    def _losses(self, points: list[Params]) -> np.ndarray:
        points = [self.fixed | point for point in points]
        codes = [[self._task, *(self._codes[n][p[n]] for n in self.categories)] for p in points]
        numbers = [[point.get(name, 0) for name in self.numbers] for point in points]
        inputs = {"x_cat": np.array(codes, np.int32), "x_cont": np.array(numbers, np.float32)}
        return -self._model.run(None, inputs)[0][:, self.accuracy].astype(float)


class LCBench(Surrogate):
    folder, epochs, accuracy, categories = "lcbench", 52, 1, ()
    fixed = {"epoch": 52}  # noqa: RUF012
    numbers = (
        *("epoch", "batch_size", "learning_rate", "momentum", "weight_decay", "num_layers"),
        *("max_units", "max_dropout"),
    )


class XGBoost(Surrogate):
    folder, epochs, accuracy = "rbv2_xgboost", 1, 0
    fixed = {"trainsize": 1, "repl": 10}  # noqa: RUF012
    categories = ("booster", "num.impute.selected.cpo")
    numbers = (
        *("nrounds", "eta", "gamma", "lambda", "alpha", "subsample", "max_depth"),
        *("min_child_weight", "colsample_bytree", "colsample_bylevel", "rate_drop", "skip_drop"),
        *("trainsize", "repl"),
    )


class PowerPlant(Problem):
    """The built-in loop really trains each point of a grid once, and searches look them up."""

    keeps_best = True
    grid = {  # noqa: RUF012
        "lr": [0.001, 0.003, 0.01, 0.03, 0.1],
        "width": [16, 32, 64],
        "depth": [1, 2, 3],
        "dropout": [0.0, 0.2],
        "bins": [4, 16, 64],
    }

    def __init__(self, curves: dict[str, list[float]]) -> None:
        self._curves, self.space = curves, self.grid
        self.epochs = np.mean([len(curve) for curve in curves.values()])

    def curve(self, params: Params) -> list[float]:
        return self._curves[identity(params)]

    def sample(self) -> np.ndarray:
        return np.array([self.value(curve) for curve in self._curves.values()])

    @classmethod
    def train(cls, data: Path) -> dict[str, list[float]]:
        tune = {"algorithm": "grid", "space": cls.grid, "early_stopping": "none", "parallel": 1}
        train = {"epochs": 20, "params": {"members": 1, "batch_size": 1024}}
        source = {"source": str(data / "power_plant/Folds5x2_pp.xlsx"), "target": "PE"}
        with TemporaryDirectory(prefix="stepwell-bench-") as store:
            spec = {"store": store, "data": source, "train": train, "tune": tune}
            stepwell.run(spec, quiet=True)
            trials = find_run(open_store(store), "last").trials.search()
        return {identity(trial.record.params): trial.values("rmse") for trial in trials}


def is_active(dimension: Any, params: Params) -> bool:
    when = dimension.get("when", {}) if isinstance(dimension, dict) else {}
    return all(params[parent] in values for parent, values in when.items())


@cache
def _load(folder: Path) -> tuple[onnxruntime.InferenceSession, Any, Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    texts = ((folder / name).read_text() for name in ("encoding.json", "config_space.json"))
    return onnxruntime.InferenceSession(folder / "model.onnx", options), *map(json.loads, texts)


def _dimension(described: dict[str, Any]) -> Any:
    if "choices" in described:
        return described["choices"]
    return {"min": described["lower"], "max": described["upper"], "log": described["log"]}


def _draw(dimension: Any, random: np.random.Generator) -> np.ndarray:
    if isinstance(dimension, list):
        return random.choice(dimension, _RANDOM_POINTS)
    is_whole = isinstance(dimension["min"], int)
    low, high = dimension["min"] - is_whole / 2, dimension["max"] + is_whole / 2
    if dimension["log"]:
        values = np.exp(random.uniform(math.log(low), math.log(high), _RANDOM_POINTS))
    else:
        values = random.uniform(low, high, _RANDOM_POINTS)
    return values.round() if is_whole else values
