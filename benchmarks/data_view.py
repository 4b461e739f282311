"""What a trial's own view of large raw data costs in time and disk, beside a plain copy.

python benchmarks/data_view.py
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

from figures import Bench, Figure

import stepwell
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest
from stepwell.storage import open_store
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run

ROUNDS = 3
DATASETS = {"a file of 2 GiB": (1, 2 << 30), "120,000 files of 16 KiB": (120_000, 16 << 10)}
_MOUNTS = "stepwell.runner.mounts.Mounts.are_possible"
_LANDLOCK = "stepwell.runner.landlock.is_available"
GUARDS = {"mounts": [], "Landlock": [_MOUNTS], "no guard": [_MOUNTS, _LANDLOCK]}  # what is lacking


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} of CPU), {self.megabytes:.1f} MB"


def measure(bench: Bench) -> Iterator[Figure]:
    for name, (count, size) in DATASETS.items():
        with TemporaryDirectory(dir=bench.scratch) as scratch:
            folder = Path(scratch)
            run = _prepare(folder, count, size)
            peer = _cost(folder, partial(_copy, folder / "data"))
            for guard, lacking in GUARDS.items():
                ours = _cost(folder, partial(_train, run, folder / "shared", lacking))
                evidence = f"a whole trial {ours}; cp -r {peer}"
                yield Figure(
                    f"time, {name}, {guard}", ours.seconds / peer.seconds, evidence, None, 1
                )
                yield Figure(f"disk, {name}, {guard}", ours.megabytes / peer.megabytes, at_most=0.1)


def _prepare(folder: Path, count: int, size: int) -> Run:
    block = os.urandom(min(size, 1 << 20))
    for number in range(count):
        (path := folder / f"data/{number % 100}/{number}").parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines([block] * (size // len(block)))
    (project := folder / "project").mkdir()
    (project / "stepwell.yaml").write_text(
        "data: {source: ../data}\ntrain: {command: echo loss=1}\ntune: {metric: loss}"
    )
    summary = stepwell.run(project, store=folder / "store", until="preprocess", quiet=True)
    return find_run(open_store(folder / "store"), summary["run"])


def _copy(data: Path, scratch: Path) -> None:
    subprocess.run(["cp", "-r", data, scratch], check=True)


def _train(run: Run, shared: Path, lacking: list[str], scratch: Path) -> None:
    trial = run.trials.add(len(run.trials.labels()), 1, {})
    if (child := os.fork()) == 0:  # a harness needs a process of its own
        with ExitStack() as stack:
            stack.callback(os._exit, 0)
            for name in lacking:
                stack.enter_context(mock.patch(name, return_value=False))
            request = TrialRequest(run.uri, trial.label, "cpu", shared=shared)
            run_attempt(request, scratch, lambda *_: lambda _: False)
    os.waitpid(child, 0)
    assert trial.reread().state == "succeeded"


def _cost(folder: Path, work: Callable[[Path], None]) -> Cost:
    """With the clearing away. The median leaves out a copy that is made once for all trials."""
    costs = []
    for _ in range(ROUNDS):
        (scratch := folder / "scratch").mkdir()
        spent = _timed(partial(work, scratch))
        used = int(subprocess.check_output(["du", "-sk", scratch]).split()[0]) * 1024 / 1e6
        cleared = _timed(partial(shutil.rmtree, scratch))
        costs.append((spent[0] + cleared[0], spent[1] + cleared[1], used))
    return Cost(*map(median, zip(*costs, strict=True)))


def _timed(work: Callable[[], None]) -> tuple[float, float]:
    began, used = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - began, sum(os.times()[:4]) - used


if __name__ == "__main__":
    from targets import line

    with TemporaryDirectory(prefix="stepwell-bench-") as scratch:
        figures = list(measure(Bench(Path(), Path(scratch), seed=0)))
    print(*map(line, figures), sep="\n")
    sys.exit(any(figure.missed for figure in figures))
