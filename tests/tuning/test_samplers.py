import math
from dataclasses import replace

import numpy as np
import pytest

from stepwell.spec import Objective, Spec, load_spec
from stepwell.tuning.samplers.optuna import OptunaSampler
from support import trial_record

ALGORITHMS = ["random", "grid", "tpe", "cmaes", "sobol"]
SPACE = {
    "lr": {"min": 1e-4, "max": 1.0, "log": True},
    "depth": {"min": 1, "max": 6},
    "dropout": {"min": 0.0, "max": 0.3, "step": 0.1},
    "shape": [None, "wide", [8, 4]],
}
GRID = SPACE | {"lr": [0.001, 0.01, 0.1]}


def bowl(params):
    return (math.log10(params["lr"]) + 3) ** 2 + (params.get("depth", 2) - 2) ** 2


def sweep(algorithm, stages, outcome=bowl, space=None, seed=0, goal="minimize"):
    """Each stage has a new sampler, as it has when each is a task of its own."""
    space = space or (GRID if algorithm == "grid" else SPACE)
    tune = {"algorithm": algorithm, "space": space}
    spec = Spec.model_validate({"seed": seed, "data": {"source": "t"}, "tune": tune})
    trials = []
    for size in stages:
        sampler = OptunaSampler(spec, Objective("rmse", goal))
        for _ in range(size):
            params = sampler.suggest(trials)
            trials.append(trial_record(len(trials), outcome(params), params))
    return [trial.record.params for trial in trials]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_stages_are_one_search(algorithm):
    staged = sweep(algorithm, [1, 2, 4, 10, 13])
    assert staged == sweep(algorithm, [30])
    assert len(set(map(str, staged))) == 30
    assert staged[:5] != sweep(algorithm, [5], seed=1)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_values_have_the_bounds_and_types_of_the_space(algorithm):
    for params in sweep(algorithm, [20]):
        assert 1e-4 <= params["lr"] <= 1
        assert type(params["depth"]) is int
        assert params["depth"] in range(1, 7)
        assert params["dropout"] in (0, 0.1, 0.2, 0.3)
        assert params["shape"] in SPACE["shape"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_small_space_is_covered_before_any_point_repeats(algorithm):
    points = sweep(algorithm, [1, 2, 3], space={"lr": [0.1, 0.2], "depth": [1, 2, 3]})
    assert len(set(map(str, points))) == 6


@pytest.mark.parametrize("algorithm", ["tpe", "cmaes"])
@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_a_learning_sampler_moves_towards_the_goal(algorithm, goal, sign):
    points = sweep(algorithm, [1, 2, 4, 53], lambda params: sign * bowl(params), goal=goal)
    random_mean = np.mean([bowl(params) for params in sweep("random", [100])])
    assert np.mean([bowl(params) for params in points[-15:]]) < random_mean / 2


@pytest.mark.parametrize("algorithm", ["tpe", "cmaes"])
def test_a_learning_sampler_leaves_the_region_that_fails(algorithm):
    points = sweep(algorithm, [7, 53], lambda p: "diverged" if p["lr"] > 0.01 else bowl(p))
    assert sum(params["lr"] > 0.01 for params in points[-20:]) <= 5


def test_sobol_spreads_evenly_across_stages():
    points = sweep("sobol", [1, 2, 4, 10], space={"lr": {"min": 1e-9, "max": 1.0}})
    assert sorted(int(params["lr"] * 16) for params in points[1:]) == list(range(16))


@pytest.mark.parametrize("algorithm", ["random", "grid"])
def test_the_last_free_point_is_found_whoever_took_the_others(algorithm):
    tune = {"metric": "loss", "algorithm": algorithm, "space": {"x": {"min": 0, "max": 299}}}
    spec = load_spec({"train": {"command": "x"}, "tune": tune})
    earlier = [trial_record(n, 1.0, {"x": n + (n >= 77)}) for n in range(299)]
    assert OptunaSampler(spec, spec.objective()).suggest(earlier) == {"x": 77}


@pytest.mark.parametrize("cause", ["storage", "queue-timeout", "evicted"])
def test_an_outage_teaches_the_sampler_nothing(cause):
    def next_point(last):
        settings = {"metric": "loss", "trials": 20, "space": {"x": {"min": 0.0, "max": 1.0}}}
        spec = load_spec({"train": {"command": "true"}, "tune": settings})
        trials = [trial_record(n, n / 10 if n < 8 else last, {"x": n / 10}) for n in range(10)]
        for trial in (each for each in trials if not each.finished):
            cancelled = trial.attempt.replace(state="cancelled")
            trials[trial.record.number] = replace(trial, attempt=cancelled)
        return OptunaSampler(spec, spec.objective()).suggest(trials)

    assert next_point(cause) == next_point(None) != next_point("crashed")
