"""Stepwell's error and time on a regression table, as ratios to default gradient boosting.

    python benchmarks/against_boosting.py TABLE.csv TARGET --trials 10

Both get the same 85% of the rows, and are scored on the rest, which neither has seen.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error

import stepwell


def boosting(seen: pd.DataFrame, unseen: pd.DataFrame, target: str) -> tuple[float, float]:
    started = time.perf_counter()
    model = HistGradientBoostingRegressor(random_state=0)
    model.fit(seen.drop(columns=target), seen[target])
    seconds = time.perf_counter() - started
    predicted = model.predict(unseen.drop(columns=target))
    return root_mean_squared_error(unseen[target], predicted), seconds


def ours(seen: pd.DataFrame, unseen: pd.DataFrame, target: str, trials: int) -> tuple[float, float]:
    with TemporaryDirectory() as folder:
        table, store = Path(folder, "table.csv"), Path(folder, "store")
        seen.to_csv(table, index=False)
        started = time.perf_counter()
        stepwell.run(table, target=target, trials=trials, store=store, quiet=True)
        seconds = time.perf_counter() - started
        predicted = stepwell.load("table", store=store).predict(unseen)
    return root_mean_squared_error(unseen[target], predicted), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("target")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="chooses the unseen rows")
    given = parser.parse_args()

    table = pd.read_csv(given.table)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    unseen = table.sample(frac=0.15, random_state=given.seed)
    seen = table.drop(unseen.index)
    results = {
        "HistGradientBoosting": boosting(seen, unseen, given.target),
        "Stepwell, baseline alone": ours(seen, unseen, given.target, 0),
        f"Stepwell, {given.trials} trials": ours(seen, unseen, given.target, given.trials),
    }
    peer_rmse, peer_seconds = results["HistGradientBoosting"]
    for name, (rmse, seconds) in results.items():
        print(
            f"{name:26} RMSE {rmse:9.5g} ({rmse / peer_rmse:.2f}x)"
            f"   {seconds:6.1f} s ({seconds / peer_seconds:.0f}x)"
        )


if __name__ == "__main__":
    main()
