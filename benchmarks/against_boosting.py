"""Stepwell's test error with 12 trials and its defaults, over default gradient boosting's.

Boosting gets the same training rows, as pandas reads them: its own categories and blanks.
"""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd
from figures import Bench, Figure
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error

from stepwell.storage import open_store
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run


class Table(NamedTuple):
    file: str
    target: str
    read_options: dict[str, Any] = {}  # noqa: RUF012 - what pandas must be told
    leaks: tuple[str, ...] = ()
    unusable: tuple[str, ...] = ()  # to boosting, which takes no text of many values


ADULT = {"names": [f"column_{n}" for n in range(1, 16)], "skipinitialspace": True, "na_values": "?"}
TABLES = {
    "housing": Table("housing/housing.csv", "median_house_value"),
    "Adult": Table("adult/adult.data", "column_15", ADULT),
    "bank": Table("bank/bank.csv", "y", {"sep": ";"}),
    "Telco": Table(
        "telco/Telco-Customer-Churn.csv", "Churn", {"na_values": " "}, (), ("customerID",)
    ),
    "wine": Table("wine/winequality-red.csv", "quality", {"sep": ";"}),
    "bike": Table("bike/hour.csv", "cnt", {}, ("casual", "registered"), ("dteday",)),
    "power plant": Table("power_plant/Folds5x2_pp.xlsx", "PE"),
}


def measure(bench: Bench) -> Iterator[Figure]:
    """Classes have two usual errors, so there are two means. Values count by RMSE in both."""
    by_error_rate, by_loss = [], []
    for name, table in TABLES.items():
        settings = {"data.target": table.target, "data.drop": list(table.leaks), "tune.trials": 12}
        seeds = {"seed": bench.seed, "data.split.seed": bench.seed, "train.resources.gpu": 0}
        summary, seconds = bench.run(bench.real(table.file), settings | seeds)
        run = find_run(open_store(bench.scratch / "store"), summary["run"])
        ours, theirs = errors(summary["test"]), errors(boosting(bench, table, run))
        ratios = [ours[metric] / theirs[metric] for metric in ours]
        by_error_rate.append(ratios[0])
        by_loss.append(ratios[-1])
        for metric, ratio in zip(ours, ratios, strict=True):
            evidence = f"{ours[metric]:.5g} against {theirs[metric]:.5g}, in {seconds:.0f} s"
            yield Figure(f"{name}, {metric} / boosting's", ratio, evidence)
        if name == "housing":
            yield Figure("housing, whole command, s", seconds, at_most=300)
    yield Figure("geometric mean, classes by error rate", geometric_mean(by_error_rate), at_most=1)
    yield Figure("geometric mean, classes by log loss", geometric_mean(by_loss), at_most=1)


def errors(scores: dict[str, float]) -> dict[str, float]:
    if "rmse" in scores:
        return {"RMSE": scores["rmse"]}
    return {"error rate": 1 - scores["accuracy"], "log loss": scores["log_loss"]}


def boosting(bench: Bench, table: Table, run: Run) -> dict[str, float]:
    path = bench.real(table.file)
    if path.suffix == ".xlsx":
        rows = pd.read_excel(path, engine="calamine")
    else:
        rows = pd.read_csv(path, **table.read_options)
    y, x = rows.pop(table.target), rows.drop(columns=[*table.leaks, *table.unusable])
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    train, test = positions(run, "train"), positions(run, "test")
    if run.manifest.transform.target.task == "regression":
        model = HistGradientBoostingRegressor(random_state=0).fit(x.iloc[train], y.iloc[train])
        return {"rmse": root_mean_squared_error(y.iloc[test], model.predict(x.iloc[test]))}
    model = HistGradientBoostingClassifier(random_state=0).fit(x.iloc[train], y.iloc[train])
    probabilities = model.predict_proba(x.iloc[test])
    return {
        "accuracy": accuracy_score(y.iloc[test], model.predict(x.iloc[test])),
        "log_loss": log_loss(y.iloc[test], probabilities, labels=model.classes_),
    }


def positions(run: Run, split: str) -> np.ndarray:
    [shard] = run.manifest.splits[split].shards
    with h5py.File(run.store.path(shard.key)) as file:
        return file["row"][:]
