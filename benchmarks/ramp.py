"""Whether the ramp's own time for a trial grows with the number of trials."""

import subprocess
import time
from collections.abc import Iterator

import optuna
from figures import Bench, Figure

SPEC = """
train: {command: "echo loss={x}"}
tune: {metric: loss, algorithm: random, parallel: 1, space: {x: {min: 0.0, max: 1.0}}}
"""


def measure(bench: Bench) -> Iterator[Figure]:
    """A trial only echoes, so all its time is the ramp's. A run of no trials is subtracted."""
    spec = bench.scratch / "project" / "stepwell.yaml"
    spec.parent.mkdir()
    spec.write_text(SPEC)
    none, *wholes = (bench.run(spec, {"tune.trials": trials}).seconds for trials in (0, 100, 1000))
    few, many = (wholes[0] - none) * 10, wholes[1] - none
    evidence = f"{many:.0f} against {few:.0f} ms; Optuna {peer(1000):.1f} against {peer(100):.1f}"
    yield Figure("time for a trial at 1,000 trials / at 100", many / few, evidence, at_most=2)


def peer(trials: int) -> float:
    """Milliseconds for a trial, in a study that stores nothing."""

    def objective(trial: optuna.Trial) -> float:
        command = ["bash", "-c", f"echo {trial.suggest_float('x', 0, 1)}"]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    started = time.perf_counter()
    optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).optimize(objective, trials)
    return 1000 * (time.perf_counter() - started) / trials
