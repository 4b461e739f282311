"""What the ramp costs: in trainings that wait for each other, and in its own time for a trial."""

import subprocess
import time
from collections.abc import Iterator

import optuna
from figures import Bench, Figure

SPEC = """
train: {command: "echo loss={x}"}
tune: {metric: loss, algorithm: random, parallel: 1, space: {x: {min: 0.0, max: 1.0}}}
"""
SECONDS = 20
SLEEPING = "for n in $(seq 10); do sleep 2; echo loss=$((20 - n))$1; done"


def measure(bench: Bench) -> Iterator[Figure]:
    yield from trainings_in_a_row(bench)
    yield from time_for_a_trial(bench)


def trainings_in_a_row(bench: Bench) -> Iterator[Figure]:
    """A baseline and 31 trials, 8 at once. Optuna, which has no gates, needs four rounds."""
    project = bench.scratch / "sleeping"
    project.mkdir()
    (project / "train.sh").write_text(SLEEPING)
    (project / "stepwell.yaml").write_text("train: {command: 'bash train.sh {x}'}")
    search = {"tune.metric": "loss", "tune.space.x": {"min": 1000, "max": 9999}}
    search |= {"tune.trials": 31, "tune.parallel": 8}
    ungated = peer(["bash", str(project / "train.sh")], trials=32, at_once=8)
    for name, target in (("a sweep", 5.5), ("its repeat", 4.6)):
        seconds = bench.run(project, search).seconds
        evidence = f"{seconds:.1f} s, which is {seconds / ungated:.2f} of Optuna's {ungated:.1f}"
        yield Figure(
            f"time of {name} / of one training", seconds / SECONDS, evidence, at_most=target
        )


def time_for_a_trial(bench: Bench) -> Iterator[Figure]:
    """A trial only echoes, so all its time is the ramp's. A run of no trials is subtracted."""
    spec = bench.scratch / "project" / "stepwell.yaml"
    spec.parent.mkdir()
    spec.write_text(SPEC)
    none, *wholes = (bench.run(spec, {"tune.trials": trials}).seconds for trials in (0, 100, 1000))
    few, many = (wholes[0] - none) * 10, wholes[1] - none
    theirs = [1000 * peer(["bash", "-c", "echo loss=$0"], n) / n for n in (1000, 100)]
    evidence = f"{many:.0f} against {few:.0f} ms; Optuna {theirs[0]:.1f} against {theirs[1]:.1f}"
    yield Figure("time for a trial at 1,000 trials / at 100", many / few, evidence, at_most=2)


def peer(command: list[str], trials: int, at_once: int = 1) -> float:
    """The seconds of a study that stores nothing."""

    def objective(trial: optuna.Trial) -> float:
        arguments = [*command, str(trial.suggest_int("x", 1000, 9999))]
        output = subprocess.run(arguments, capture_output=True, check=True).stdout
        return float(output.rpartition(b"=")[2])

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    started = time.perf_counter()
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, trials, n_jobs=at_once)
    return time.perf_counter() - started
