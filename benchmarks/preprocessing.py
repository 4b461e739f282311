"""Time and peak memory of preprocess on 1 and 10 million rows, beside pandas and scikit-learn."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from figures import Bench, Figure

MILLION = 1_000_000
PEER = """
import sys
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

table = pd.read_csv(sys.argv[1], parse_dates=["day"]).drop(columns="order_id")
day = table.pop("day").dt
table = table.assign(year=day.year, month=day.month, weekday=day.weekday)
encoder = make_column_transformer(
    (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
     make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32),
)
train, held_out = train_test_split(table, test_size=0.3, random_state=0)
for part, encode in (train, encoder.fit_transform), (held_out, encoder.transform):
    y = part.pop("price")
    np.savez(f"{sys.argv[1]}.{len(y)}", x=encode(part).astype(np.float32), y=y)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.0f} of CPU) and {self.megabytes:,.0f} MB"


def measure(bench: Bench) -> Iterator[Figure]:
    (small, small_peer), (large, large_peer) = (costs(bench, millions) for millions in (1, 10))
    both = f"{large} against {small}"
    yield Figure("time, 10 million rows over 1", large.seconds / small.seconds, both, at_most=12)
    growth = large.megabytes / small.megabytes
    peer = f"the peer's: {large_peer.megabytes / small_peer.megabytes:.1f}"
    yield Figure("peak memory, 10 million rows over 1", growth, peer, at_most=1.5)
    peer = f"the peer's: {large_peer.megabytes:,.0f}"
    yield Figure("peak memory in MB, 10 million rows", large.megabytes, peer, at_most=2000)
    for rows, ours, theirs in (1, small, small_peer), (10, large, large_peer):
        name = f"speed over pandas and scikit-learn, {rows} million rows"
        yield Figure(name, theirs.seconds / ours.seconds, f"{ours} against {theirs}")


def costs(bench: Bench, millions: int) -> tuple[Cost, Cost]:
    path = bench.scratch / f"orders-{millions}.csv"
    write_orders(path, millions, bench.seed)
    ours = cost(bench.command("run", path, "--target", "price", "--until", "preprocess"))
    return ours, cost([sys.executable, "-c", PEER, str(path)])


def write_orders(path: Path, millions: int, seed: int) -> None:
    """An id, a date, three categories, eight numbers of which two have blanks, and a price."""
    rng = np.random.default_rng(seed)
    with path.open("wb") as file:
        for part in range(millions):
            numbers = rng.normal(100, 30, (8, MILLION)).round(3)
            blank = rng.random((8, MILLION)) < np.array([0.05] * 2 + [0] * 6)[:, None]
            columns = {
                "order_id": np.arange(MILLION) + (part + 7) * MILLION,
                "day": np.datetime64("2020-01-01") + rng.integers(0, 1500, MILLION),
                **{
                    name: pa.array([f"{name} {n}" for n in range(levels)]).take(
                        rng.integers(0, levels, MILLION)
                    )
                    for name, levels in {"channel": 3, "region": 8, "brand": 20}.items()
                },
                **{f"amount_{n}": pa.array(numbers[n], mask=blank[n]) for n in range(8)},
                "price": (numbers.sum(axis=0) + rng.normal(0, 30, MILLION)).round(2),
            }
            options = pyarrow.csv.WriteOptions(include_header=not part)
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def cost(command: list[str]) -> Cost:
    """Memory is the resident size of the process and its descendants, sampled every 20 ms."""
    started, cpu_before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in processes))
        time.sleep(0.02)
    seconds, (output, _) = time.perf_counter() - started, process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command[:5]} ended with {process.returncode}:\n{output}")
    return Cost(seconds, sum(os.times()[2:4]) - cpu_before, peak / 1e6)
