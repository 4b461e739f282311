"""What the runner adds to a pod that trains in a user's image: its size, its copy and its start.

python benchmarks/injected_runner.py
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from statistics import median
from tempfile import TemporaryDirectory

from figures import Bench, Figure, UnavailableError

import stepwell
from stepwell.engines.kubeflow.katib import injection, pods
from stepwell.storage import open_store
from stepwell.storage.runs import find_run

ROUNDS = 5


def measure(bench: Bench) -> Iterator[Figure]:
    if sys.platform != "linux":
        raise UnavailableError("the runner is for Linux")
    (project := bench.scratch / "project").mkdir()
    (project / "stepwell.yaml").write_text("train: {command: echo loss=1}\ntune: {metric: loss}")
    copies, injected, installed = [], [], []
    for number in range(ROUNDS):
        runner = bench.scratch / f"runner-{number}"
        copies.append(_timed([sys.executable, *_moved(injection.COPY_COMMAND[1:], runner)]))
        injected.append(_train(project, _moved(injection.RUN_COMMAND, runner)))
        installed.append(_train(project, [sys.executable, "-m", injection.RUN_COMMAND[-1]]))
    files = [path for path in runner.rglob("*") if path.is_file()]
    size = sum(path.stat().st_blocks * 512 for path in files) / 1e6
    yield Figure("MB on the pod's disk", size, f"{len(files):,} files", at_most=150)
    for place, unit in enumerate(("seconds", "CPU seconds")):
        copy, ours, peer = (median(t[place] for t in ts) for ts in (copies, injected, installed))
        evidence = f"copy {copy:.2f}, training {ours:.2f}; the same training, installed {peer:.2f}"
        target = None if place else 2
        yield Figure(f"{unit} to copy it and train `echo`", copy + ours, evidence, at_most=target)


def _moved(command: list[str], folder: Path) -> list[str]:
    return [word.replace(injection.FOLDER, str(folder)) for word in command]


def _train(project: Path, command: list[str]) -> tuple[float, float]:
    store = project.parent / "store"
    summary = stepwell.run(project, set={"store": str(store)}, until="preprocess", quiet=True)
    (run := find_run(open_store(store), summary["run"])).trials.add_baseline({})
    variables = {pods.RUN_VARIABLE: run.uri, pods.RESUME_VARIABLE: "0"}
    return _timed(command, os.environ | variables | {pods.TRIAL_VARIABLE: "baseline"})


def _timed(command: list[str], variables: dict[str, str] | None = None) -> tuple[float, float]:
    began, used = time.perf_counter(), sum(getrusage(RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, sum(getrusage(RUSAGE_CHILDREN)[:2]) - used


if __name__ == "__main__":
    from targets import line

    with TemporaryDirectory(prefix="stepwell-bench-") as scratch:
        figures = list(measure(Bench(Path(), Path(scratch), seed=0)))
    print(*map(line, figures), sep="\n")
    sys.exit(any(figure.missed for figure in figures))
