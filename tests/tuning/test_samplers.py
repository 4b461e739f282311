import math
from dataclasses import replace

import numpy as np
import pytest

from stepwell.spec import Objective, Spec, load_spec
from stepwell.spec.space import grid_points, identity
from stepwell.tuning.samplers import NO_HISTORY, History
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
        settings = {"metric": "loss", "algorithm": "tpe", "space": {"x": {"min": 0.0, "max": 1.0}}}
        spec = load_spec({"train": {"command": "true"}, "tune": settings})
        trials = [trial_record(n, n / 10 if n < 8 else last, {"x": n / 10}) for n in range(10)]
        for trial in (each for each in trials if not each.finished):
            cancelled = trial.attempt.replace(state="cancelled")
            trials[trial.record.number] = replace(trial, attempt=cancelled)
        return OptunaSampler(spec, spec.objective()).suggest(trials)

    assert next_point(cause) == next_point(None) != next_point("crashed")


UNIT = {"min": 0.0, "max": 1.0}
BRANCHES = {
    "optimizer": ["adam", "sgd"],
    "momentum": {"min": 0.0, "max": 0.9, "step": 0.3, "when": {"optimizer": "sgd"}},
    "nesterov": {"choices": [False, True], "when": {"momentum": [0.6, 0.9]}},
    "depth": [1, 2],
}


def spec_with(algorithm, space, **tune):
    tune |= {"metric": "loss", "algorithm": algorithm, "space": space}
    return load_spec({"train": {"command": "true"}, "tune": tune})


def scored(number, params, scores):
    trial = trial_record(number, scores["loss"], params)
    return replace(trial, attempt=trial.attempt.replace(metrics=scores))


def search(spec, stages, scores=lambda _: {"loss": 1.0}, history=NO_HISTORY):
    trials = []
    for size in stages:
        sampler = OptunaSampler(spec, spec.objective(), history)
        for _ in range(size):
            params = sampler.ask(trials)
            trials.append(scored(len(trials), params, scores(params)))
    return trials


def points_of(trials):
    return [identity(trial.record.params) for trial in trials]


def mean_of(name, trials):
    return np.mean([trial.record.params[name] for trial in trials])


@pytest.mark.parametrize(
    ("algorithm", "lr"), [("tpe", 0.8106186894973112), ("grid", 0.001), ("sobol", 0.002824036861)]
)
def test_a_first_run_has_the_points_that_its_seed_has_always_had(algorithm, lr):
    assert sweep(algorithm, [2])[1]["lr"] == pytest.approx(lr)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_conditional_space_is_covered_once(algorithm):
    spec = spec_with(algorithm, BRANCHES)
    staged = points_of(search(spec, [1, 2, 4, 7]))
    assert sorted(staged) == sorted(map(identity, grid_points(spec.space, spec.conditions)))
    assert staged[:9] == points_of(search(spec, [9]))


@pytest.mark.parametrize("algorithm", ["tpe", "cmaes"])
def test_a_conditional_parameter_is_learnt_and_has_an_importance(algorithm):
    spec = spec_with(algorithm, {"on": [0, 1], "x": UNIT | {"when": {"on": 1}}, "y": UNIT})
    trials = search(spec, [7, 53], lambda params: {"loss": abs(params.get("x", 2) - 0.8)})
    assert np.median([trial.value for trial in trials[-15:]]) < 0.2  # at random it is 0.8
    importance = OptunaSampler(spec, spec.objective()).importance(trials)
    assert sum(importance.values()) == pytest.approx(1)
    assert importance["on"] > 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_rerun_starts_with_other_points(algorithm):
    spec = spec_with(algorithm, {"x": {"min": 1, "max": 10_000}})
    starts = [points_of(search(spec, [4], history=History(runs=runs))) for runs in range(3)]
    assert len({point for start in starts for point in start}) == 12


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_points_of_earlier_runs_come_last_but_for_the_winner(algorithm):
    spec = spec_with(algorithm, BRANCHES)
    earlier = search(spec, [9])
    outside = [scored(9, {"optimizer": "lion", "depth": 1}, {"loss": 0.0}), trial_record(10, 0.0)]
    history = History(None, 1, earlier[2].record.params, earlier[:4], [earlier[4:] + outside])
    winner, *rest = points_of(search(spec, [1, 2, 4, 7], history=history))
    assert winner == points_of(earlier)[2]
    assert {winner, *rest[5:]} == {*points_of(earlier)}
    assert len({winner, *rest}) == 14


@pytest.mark.parametrize(
    ("algorithm", "kind"), [("tpe", "results"), ("cmaes", "results"), ("tpe", "guides")]
)
def test_a_search_starts_where_earlier_runs_did_well(algorithm, kind):
    def scores(params):
        return {"loss": params["x"] + params["y"]}

    space = {"x": UNIT, "y": UNIT}
    earlier = search(spec_with("random", space), [40], scores)
    history = History(runs=1, **{kind: earlier if kind == "results" else [earlier]})
    trials = search(spec_with(algorithm, space), [1, 2, 4], scores, history)
    assert np.mean([trial.value for trial in trials]) < 0.6  # at random it is 1
    assert points_of(trials) == points_of(search(spec_with(algorithm, space), [7], scores, history))


def test_a_guide_may_lack_a_parameter():
    earlier = search(spec_with("random", {"x": UNIT}), [30], lambda p: {"loss": p["x"]})
    spec = spec_with("tpe", {"x": UNIT, "y": UNIT})
    trials = search(spec, [7], history=History(runs=1, guides=[earlier]))
    assert mean_of("x", trials) < 0.25 < mean_of("y", trials)


@pytest.mark.parametrize("algorithm", ["tpe", "cmaes"])
def test_a_limit_keeps_the_search_on_its_right_side(algorithm):
    def scores(params):
        return {"loss": -params["x"], "ms": 10 * params["x"]}

    space = {"x": UNIT, "y": UNIT}
    free = search(spec_with(algorithm, space), [60], scores)
    limited = search(spec_with(algorithm, space, require={"ms": "< 3"}), [60], scores)
    assert mean_of("x", limited[-20:]) < 0.4 < 0.7 < mean_of("x", free[-20:])


def test_with_a_tradeoff_tpe_spreads_along_the_front():
    def scores(params):
        return {"loss": params["x"] + params["y"], "speed": params["x"] - params["y"]}

    spec = spec_with("tpe", {"x": UNIT, "y": UNIT}, tradeoff={"speed": "maximize"})
    late = search(spec, [7, 53], lambda p: scores(p) if p["y"] < 0.9 else {"loss": 0.0})[-30:]
    along = [trial.record.params["x"] for trial in late]
    assert mean_of("y", late) < 0.3
    assert min(along) < 0.2 < 0.8 < max(along)
