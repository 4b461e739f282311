import math
from dataclasses import replace

import numpy as np
import pytest

from stepwell.spec import load_spec
from stepwell.spec.space import holds, identity
from stepwell.tuning.samplers import NO_HISTORY, History, make_sampler
from support import trial_record

UNIT = {"min": 0.0, "max": 1.0}
SQUARE = {"x": UNIT, "y": UNIT}


def bowl(params, centre=(0.2, 0.7)):
    return math.dist((params["x"], params["y"]), centre) ** 2


def spec_of(space=SQUARE, seed=0, **tune):
    tune = {"metric": "loss", "algorithm": "auto", "space": space} | tune
    return load_spec({"seed": seed, "train": {"command": "train {args}"}, "tune": tune})


def ended(number, outcome, params):
    """`outcome` may also be a trial's metrics."""
    if not isinstance(outcome, dict):
        return trial_record(number, outcome, params)
    trial = trial_record(number, outcome["loss"], params)
    return replace(trial, attempt=trial.attempt.replace(metrics=outcome))


def search(spec, count, outcome=bowl, history=NO_HISTORY, trials=()):
    """Its new points. Each is asked of a new sampler, as in a Slurm array."""
    known = list(trials)
    for _ in range(count):
        params = make_sampler(spec, spec.objective(), history).ask(known)
        known.append(ended(len(known), outcome(params), params))
    return [trial.record.params for trial in known[len(trials) :]]


def sample(count, outcome=bowl, space=SQUARE):
    points = np.random.default_rng(1).random((count, len(space))).tolist()
    params = (dict(zip(space, point, strict=True)) for point in points)
    return [ended(number, outcome(each), each) for number, each in enumerate(params)]


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_it_finds_an_optimum_in_a_few_trials(goal, sign):
    points = search(spec_of(goal=goal), 16, lambda params: sign * bowl(params))
    assert min(map(bowl, points)) < 0.005


def test_values_are_of_the_space_and_short():
    space = {
        "lr": {"min": 1e-5, "max": 0.3, "log": True},
        "beta": {"min": 0.9, "max": 0.9999},
        "vast": {"min": -1e100, "max": 1e100},
        "width": {"min": 1, "max": 1000, "log": True},
        "dropout": {"min": 0.0, "max": 0.35, "step": 0.1},
        "batch": [64, 16, 32],
        "odd": [None, 1, 1.0, True, [8, 4], {"a": 1}],
    }
    spec = spec_of(space)
    for params in search(spec, 12, lambda params: params["lr"] - params["dropout"]):
        assert all(holds(spec.space[name], params[name]) for name in space)
        assert params["dropout"] in (0, 0.1, 0.2, 0.3)
        assert len(repr(params["lr"])) <= 10
        assert len(repr(params["beta"])) <= 8


def test_a_small_space_is_covered_before_a_point_repeats_and_the_baseline_comes_last():
    history = History(trial_record(None, 0.0, {"x": 2, "y": "b", "further": 1}))
    points = search(spec_of({"x": [1, 2, 3], "y": ["a", "b"]}), 12, lambda p: p["x"], history)
    assert points[5] == {"x": 2, "y": "b"}
    assert len(set(map(identity, points[:6]))) == len(set(map(identity, points[6:]))) == 6


def test_trials_that_run_at_once_lie_apart():
    points = search(spec_of(), 4, lambda params: None, trials=sample(6))
    assert min(bowl(a, b.values()) for a in points for b in points if a != b) > 0.03**2
