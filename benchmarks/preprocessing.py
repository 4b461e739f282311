"""Time and peak memory of preprocess on a CSV of 1 GB, beside pandas."""

import os
import shutil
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

ROWS = 850_000  # which are 100 MB
ROUNDS = 3
PEERS = Path(__file__).with_name("peers")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.0f} of CPU) and {self.megabytes:,.0f} MB"


def measure(bench: Bench) -> Iterator[Figure]:
    small, large = (costs(bench, tenths) for tenths in (1, 10))
    ours = large["ours"]
    engine = min("c", "pyarrow", key=large.__getitem__)
    pandas, sklearn = large[engine], large["sklearn"]
    evidence = f"{ours} against {pandas}, with its faster engine, {engine}"
    yield Figure("speed over pandas, 1 GB", pandas.seconds / ours.seconds, evidence, at_least=2)
    name = "speed over pandas and scikit-learn, 1 GB"
    yield Figure(name, sklearn.seconds / ours.seconds, f"against {sklearn}", at_least=2)
    yield Figure("cores kept busy, 1 GB", ours.cpu_seconds / ours.seconds)
    both = f"{ours} against {small['ours']}"
    yield Figure("time, 1 GB over 100 MB", ours.seconds / small["ours"].seconds, both, at_most=12)
    growth = ours.megabytes / small["ours"].megabytes
    peer = f"the peer's: {pandas.megabytes / small[engine].megabytes:.1f}"
    yield Figure("peak memory, 1 GB over 100 MB", growth, peer, at_most=1.5)
    yield Figure("peak memory in MB, 1 GB", ours.megabytes, at_most=2000)


def costs(bench: Bench, tenths: int) -> dict[str, Cost]:
    """Each one's fastest round. They take turns, and each begins with no output on the disk."""
    path, store = bench.scratch / "orders.csv", bench.scratch / "store"
    write_orders(path, tenths, bench.seed)
    files = [str(path), str(store / "orders.h5")]
    pandas = [sys.executable, str(PEERS / "with_pandas.py"), *files]
    commands = {
        "ours": bench.command("run", path, "--target", "price", "--until", "preprocess"),
        "c": [*pandas, "c"],
        "pyarrow": [*pandas, "pyarrow"],
        "sklearn": [sys.executable, str(PEERS / "with_sklearn.py"), *files],
    }
    found: dict[str, list[Cost]] = {name: [] for name in commands}
    for name in [*commands] * ROUNDS:
        store.mkdir()
        os.sync()
        found[name].append(cost(commands[name]))
        shutil.rmtree(store)
    return {name: min(each) for name, each in found.items()}


def write_orders(path: Path, tenths: int, seed: int) -> None:
    """An id, a date, three categories, eight numbers of which two have blanks, and a price."""
    rng = np.random.default_rng(seed)
    with path.open("wb") as file:
        for part in range(tenths):
            numbers = rng.normal(100, 30, (8, ROWS)).round(3)
            blank = rng.random((8, ROWS)) < np.array([0.05] * 2 + [0] * 6)[:, None]
            columns = {
                "order_id": np.arange(ROWS) + part * ROWS + 1_000_000,
                "day": np.datetime64("2020-01-01") + rng.integers(0, 1500, ROWS),
                **{
                    name: pa.array([f"{name} {n}" for n in range(levels)]).take(
                        rng.integers(0, levels, ROWS)
                    )
                    for name, levels in {"channel": 3, "region": 8, "brand": 20}.items()
                },
                **{f"amount_{n}": pa.array(numbers[n], mask=blank[n]) for n in range(8)},
                "price": (numbers.sum(axis=0) + rng.normal(0, 30, ROWS)).round(2),
            }
            options = pyarrow.csv.WriteOptions(include_header=not part)
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def cost(command: list[str]) -> Cost:
    """Each command is one process. A search for its children would take 7% of a core from it."""
    started, cpu_before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    seconds, (output, _) = time.perf_counter() - started, process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command[:5]} ended with {process.returncode}:\n{output}")
    return Cost(seconds, sum(os.times()[2:4]) - cpu_before, peak / 1e6)
