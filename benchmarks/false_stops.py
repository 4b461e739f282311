"""How often the gates stop a sound sweep, in which a third of the space crashes.

    python benchmarks/false_stops.py --repeats 100

The samplers, the stages and the gates are the real ones. Only the trainings are simulated, on a
clock of their own: several run at once, and each first reports after a twentieth of its time. In
half of the sweeps a crash comes before that report, and in the others near the trial's end.
"""

import argparse
import heapq
import math
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from itertools import chain, count, product
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.special import betaincinv

from stepwell.spec import Params, Spec, load_spec
from stepwell.spec.steps import plan_steps
from stepwell.storage import open_store
from stepwell.storage.records.base import now
from stepwell.storage.records.step import PreprocessResult
from stepwell.storage.records.trial import Attempt, Point, TrialKind, TrialRecord
from stepwell.storage.trial import Trial
from stepwell.tuning import pool
from stepwell.tuning.executor import Executor
from stepwell.tuning.tuner import Tuner

ALGORITHMS = ("auto", "random", "tpe", "grid", "cmaes", "sobol")
PARALLEL = (1, 4, 8, 32)


class Landscape(NamedTuple):
    """On the unit square."""

    crashes: Callable[[float, float], bool]
    optimum: tuple[float, float]


LANDSCAPES = {
    "apart": Landscape(lambda x, y: x > 2 / 3, (0.2, 0.4)),
    "borders": Landscape(lambda x, y: x > 2 / 3, (2 / 3, 0.4)),
    "holds": Landscape(lambda x, y: x > 2 / 3, (0.95, 0.4)),
    "corner": Landscape(lambda x, y: min(x, y) > 1 - math.sqrt(1 / 3), (0.8, 0.8)),
    "middle": Landscape(lambda x, y: 1 / 3 < x < 2 / 3, (0.5, 0.4)),
    "scattered": Landscape(lambda x, y: hash((x, y)) % 3 == 0, (0.2, 0.4)),
}


class MemoryTrials:
    """A run's trials, which stay in memory."""

    def __init__(self) -> None:
        self.by_label: dict[str, Trial] = {}
        self._store = Simulation.store

    def baseline(self) -> Trial | None:
        return self.by_label.get("baseline")

    def search(self) -> list[Trial]:
        return [trial for trial in self.by_label.values() if trial.kind == TrialKind.SEARCH]

    def remember(self, trials: list[Trial]) -> None:
        self.by_label |= {trial.label: trial for trial in trials}

    def save_finished(self) -> None:
        pass

    def usual_training(self) -> None:
        return None

    def add_baseline(self, params: Params) -> Trial:
        record = TrialRecord(kind=TrialKind.BASELINE, params=params)
        return Trial(self._store, "trials/baseline", record)

    def add(self, number: int, stage: int, params: Params) -> Trial:
        record = TrialRecord(kind=TrialKind.SEARCH, number=number, stage=stage, params=params)
        return Trial(self._store, f"trials/{number}", record)


class Simulation(Executor):
    """Both the run and its executor."""

    resumes, resumed_at, store, has_precedent = 0, (), open_store("simulated"), False

    def __init__(self, spec: Spec, landscape: Landscape) -> None:
        self.spec, self.objective, self.trials = spec, spec.objective(), MemoryTrials()
        self.preprocessed = PreprocessResult(objective=self.objective)
        self._landscape, self._random = landscape, np.random.default_rng(spec.seed)
        self._crash_share = 0.9 if spec.seed // len(PARALLEL) % 2 else 1 / 50
        self._events: list[tuple[object, int, Trial]] = []  # each as it will stand by then
        self._clock, self._running, self._order = now(), 0, count()

    def is_stopped(self) -> bool:
        tuner = Tuner(self, self, steps=plan_steps(self.spec))
        # A trial in memory cannot record that it is cancelled, and is read again at every event.
        with (
            mock.patch.object(Trial, "cancel"),
            mock.patch.object(Trial, "reread", lambda trial: self.trials.by_label[trial.label]),
            mock.patch.object(pool, "progress_interval", return_value=0),
            mock.patch.object(pool, "in_parallel", map),
        ):
            stages = map(tuner.run_stage, range(1, self.spec.tune.stages + 1))
            results = chain([tuner.run_baseline()], stages)
            return any(each.level == "stop" for result in results for each in result.findings)

    def step(self, name: str) -> None:
        return None

    @property
    def parallelism(self) -> int:
        return self.spec.tune.parallel

    @property
    def has_room(self) -> bool:
        return self._running < self.parallelism

    def start(self, trial: Trial) -> None:
        crashes = trial.kind == TrialKind.SEARCH and self._landscape.crashes(**trial.record.params)
        minutes = self._random.uniform(30, 70)
        ended, whole = self._ended(trial, minutes, crashes), self._ended(trial, minutes, False)
        reported = self._clock + timedelta(minutes=minutes / 20)
        if reported < ended.attempt.ended:
            begun = Attempt(number=1, started=self._clock, curve=whole.attempt.curve[:1])
            heapq.heappush(
                self._events, (reported, next(self._order), replace(trial, attempt=begun))
            )
        heapq.heappush(self._events, (ended.attempt.ended, next(self._order), ended))
        self.trials.by_label[trial.label] = trial
        self._running += 1

    def poll(self, timeout: float) -> list[Trial]:
        self._clock, _, trial = heapq.heappop(self._events)
        self.trials.by_label[trial.label] = trial
        self._running -= trial.finished
        return [trial] if trial.finished else []

    def cancel(self) -> None:
        self._events, self._running = [], 0

    def _ended(self, trial: Trial, minutes: float, crashes: bool) -> Trial:
        minutes *= self._crash_share if crashes else 1
        times = {"started": self._clock, "ended": self._clock + timedelta(minutes=minutes)}
        if crashes:
            outcome = {"state": "failed", "cause": "crashed"}
        else:
            point = trial.record.params["x"], trial.record.params["y"]
            floor = math.dist(point, self._landscape.optimum) ** 2
            losses = floor + 1 / np.arange(1, 6) + self._random.normal(0, 0.001, 5)
            curve = [Point(step=step, metrics={"loss": loss}) for step, loss in enumerate(losses)]
            outcome = {"state": "succeeded", "value": losses[-1], "curve": curve}
        return replace(trial, attempt=Attempt(number=1, **times, **outcome))


def sweep(algorithm: str, landscape: Landscape, trials: int, seed: int) -> Simulation:
    side = 3 * math.ceil(math.sqrt(trials) / 3)  # so that a third of a grid is whole rows
    axis = {"min": 0.0, "max": 1.0}
    if algorithm == "grid":
        axis = [(place + 0.5) / side for place in range(side)]
    tune = {
        "metric": "loss",
        "algorithm": algorithm,
        "trials": trials,
        "parallel": PARALLEL[seed % len(PARALLEL)],
        "space": {"x": axis, "y": axis},
    }
    spec = {"seed": seed, "train": {"command": "train {x} {y}"}, "tune": tune}
    return Simulation(load_spec(spec), landscape)


def rate(stops: int, sweeps: int) -> str:
    """With the upper end of its exact 95% interval."""
    most = betaincinv(stops + 1, sweeps - stops, 0.975) if stops < sweeps else 1
    return f"{stops} of {sweeps:,} ({stops / sweeps:.2%}, at most {most:.2%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100, help="of each sampler and landscape")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--landscapes", nargs="+", choices=LANDSCAPES, default=list(LANDSCAPES))
    given = parser.parse_args()

    names, total = given.landscapes, 0
    sweeps = given.repeats * len(names)
    print(f"| sampler | {' | '.join(names)} | all |\n|{'---|' * (len(names) + 2)}")
    for algorithm in given.algorithms:
        stops = dict.fromkeys(names, 0)
        for seed, (name, _) in enumerate(product(names, range(given.repeats))):
            stops[name] += sweep(algorithm, LANDSCAPES[name], given.trials, seed).is_stopped()
        overall = rate(sum(stops.values()), sweeps)
        print(f"| {algorithm} | {' | '.join(map(str, stops.values()))} | {overall} |", flush=True)
        total += sum(stops.values())
    print(f"\nStopped: {rate(total, sweeps * len(given.algorithms))}")


if __name__ == "__main__":
    main()
