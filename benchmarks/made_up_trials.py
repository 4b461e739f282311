"""Trials that were never trained, to fill a report. Of their parameters, `c` matters most."""

import random
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from stepwell.storage.records.trial import Point, Usage
from stepwell.storage.run import Run

SPACE = {name: {"min": 0.0, "max": 1.0} for name in "abcde"}
_LOG = b"a line of the usual length, with loss=0.123456\n" * 50


class FakeTrial(NamedTuple):
    params: dict[str, float]
    curve: dict[int, float]
    value: float


def fake_trials(count: int, seed: int) -> Iterator[FakeTrial]:
    rng = random.Random(seed)
    for _ in range(count):
        params = {name: rng.random() for name in SPACE}
        value = (params["c"] - 0.3) ** 2 + params["a"] / 50
        yield FakeTrial(params, {step: value + 1 / step for step in range(1, 21)}, value)


def record(run: Run, trials: Iterable[FakeTrial]) -> None:
    for number, each in enumerate(trials):
        curve = [Point(step=step, metrics={"loss": loss}) for step, loss in each.curve.items()]
        usage = Usage(cpu=1, memory=1 << 30, gpu=0.5, gpu_memory=1 << 30, gpu_samples=3)
        trial = run.trials.add(number, 4, each.params).begin_attempt(curve=curve, usage=usage)
        ended = trial.attempt.started + timedelta(seconds=1)
        trial.update(state="succeeded", value=each.value, ended=ended)
        run.store.write(trial.log_key, _LOG)
