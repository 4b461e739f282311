"""Published tables, as their publishers saved them: each is run and predicted by command line."""

import csv
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from figures import Bench, Figure


class Case(NamedTuple):
    source: str
    target: str
    rows: int  # that there are to predict
    inputs: str | None = None  # if not the source


CASES = (
    Case("housing/housing.csv", "median_house_value", 20_640),
    Case("adult/adult.data", "last", 16_281, "adult/adult.test"),
    Case("adult/adult.*", "last", 48_842),
    Case("bank/bank.csv", "y", 4_521),
    Case("wine/winequality-red.csv", "quality", 1_599),
    Case("titanic/train.csv", "Survived", 418, "titanic/test.csv"),
    Case("telco/Telco-Customer-Churn.csv", "Churn", 7_043),
    Case("bike/hour.csv", "cnt", 17_379),
    Case("penguins/penguins.csv", "species", 344),
    Case("penguins/penguins_raw.csv", "Species", 344),
    Case("air_quality/AirQualityUCI.csv", "CO(GT)", 9_357),
    Case("power_plant/Folds5x2_pp.xlsx", "PE", 9_568),
    Case("ecoli/ecoli.csv", "last", 336),
)
_EPOCHS = 3


def measure(bench: Bench) -> Iterator[Figure]:
    for case in CASES:
        bench.real(case.source.partition("/")[0])
    errors = {case.source: _error(bench, case, f"table-{n}") for n, case in enumerate(CASES)}
    failed = [f"{source}: {error}" for source, error in errors.items() if error]
    yield Figure(
        "real tables that run and predict, given only the target",
        1 - len(failed) / len(CASES),
        "; ".join([f"{len(CASES) - len(failed)} of {len(CASES)}", *failed]),
        at_least=1,
    )


def _error(bench: Bench, case: Case, name: str) -> str | None:
    settings = {"name": name, "data.target": case.target, "train.epochs": _EPOCHS}
    try:
        bench.run(bench.data / case.source, settings, "--trials", 0)
    except RuntimeError as error:
        return str(error).strip().splitlines()[-1]
    command = bench.command("predict", name, bench.data / (case.inputs or case.source))
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.strip().splitlines()[-1]
    rows = sum(bool(row["prediction"]) for row in csv.DictReader(done.stdout.splitlines()))
    return None if rows == case.rows else f"{rows:,} predictions for {case.rows:,} rows"
