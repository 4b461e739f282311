import math
from dataclasses import replace

import numpy as np
import pytest

from stepwell.spec import load_spec
from stepwell.spec.space import holds, identity
from stepwell.storage.records.trial import Point
from stepwell.tuning.samplers import NO_HISTORY, History, make_sampler
from stepwell.tuning.samplers.auto.cube import Cube
from stepwell.tuning.samplers.auto.observations import Observations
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


def test_values_that_barely_differ_are_searched_on():
    assert len(search(spec_of(), 8, lambda params: math.ulp(0) * (params["x"] > 0.5))) == 8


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


def test_where_earlier_runs_have_tried_every_point_the_baseline_still_comes_last():
    earlier = [trial_record(x, float(x), {"x": x}) for x in (1, 2, 3)]
    history = History(trial_record(None, 1.0, {"x": 1}), runs=1, results=earlier)
    assert search(spec_of({"x": [1, 2, 3]}), 3, lambda p: p["x"], history)[-1] == {"x": 1}


def test_trials_that_run_at_once_lie_apart():
    points = search(spec_of(), 4, lambda params: None, trials=sample(6))
    assert min(bowl(a, b.values()) for a in points for b in points if a != b) > 0.03**2


def test_a_baseline_outside_the_space_or_without_a_result_does_no_harm():
    space = SQUARE | {"decay": {"min": 1e-6, "max": 0.1, "log": True}, "kind": ["a", "b"]}
    for outcome in (0.3, None, "crashed"):
        history = History(trial_record(None, outcome, {"x": 7, "y": None, "decay": 0, "kind": 1}))
        assert min(map(bowl, search(spec_of(space), 14, history=history))) < 0.03


def test_a_good_baseline_draws_the_search_to_it():
    def from_baseline(value):
        history = History(trial_record(None, value, {"x": 0.8, "y": 0.2}))
        [point] = search(spec_of(), 1, history=history, trials=sample(6))
        return bowl(point, (0.8, 0.2))

    assert from_baseline(-1.0) < 0.05 < from_baseline(1.0)


@pytest.mark.parametrize(
    "outcome",
    [
        lambda p: 1e300 if p["x"] > 0.6 else bowl(p),
        lambda p: 1e9 + bowl(p) / 1000,
        lambda p: -1e308 if bowl(p) < 0.02 else 1e308 * bowl(p),
        lambda p: round(bowl(p), 1),
    ],
    ids=["outliers", "offset", "vast", "ties"],
)
@pytest.mark.filterwarnings("error")
def test_neither_the_scale_of_the_values_nor_ties_mislead_it(outcome):
    assert min(map(bowl, search(spec_of(), 16, outcome))) < 0.02


@pytest.mark.parametrize("outcome", [1.0, "crashed", "evicted"])
def test_results_that_say_nothing_still_give_new_points(outcome):
    assert len(set(map(identity, search(spec_of(), 9, lambda params: outcome)))) == 9


def test_it_learns_a_category_and_proposes_only_active_parameters():
    space = {
        "optimizer": ["adam", "sgd", "lion"],
        "nesterov": {"choices": [False, True], "when": {"optimizer": "sgd"}},
        "damping": UNIT | {"when": {"nesterov": False}},
        "x": UNIT,
    }
    spec = spec_of(space)
    points = search(spec, 20, lambda p: (p["x"] - 0.3) ** 2 + abs(p.get("damping", 1.1) - 0.6))
    assert all(point == spec.active(point) for point in points)
    assert {len(point) for point in points} == {2, 3, 4}
    assert min(abs(point.get("damping", 1) - 0.6) for point in points) < 0.05


def test_a_conditional_space_is_covered_too():
    spec = spec_of({"a": [1, 2], "b": {"min": 1, "max": 5, "when": {"a": 2}}})
    assert len(set(map(identity, search(spec, 6, lambda p: p["a"])))) == spec.points == 6


def test_it_keeps_out_of_a_region_that_crashes_although_the_optimum_lies_there():
    points = search(spec_of(), 30, lambda p: "diverged" if p["x"] < 1 / 3 else bowl(p))
    healthy = [point for point in points if point["x"] >= 1 / 3]
    assert len(healthy) >= 20
    assert min(map(bowl, healthy)) < 0.04  # at the border it is 0.018


def test_an_outage_teaches_what_a_cancelled_trial_does():
    def after(**ending):
        last = trial_record(8, None, {"x": 0.2, "y": 0.7})
        last = replace(last, attempt=last.attempt.replace(**ending))
        return search(spec_of(), 1, trials=[*sample(8), last])

    cancelled = after(state="cancelled")
    assert after(state="failed", cause="evicted") == cancelled
    assert after(state="failed", cause="crashed") != cancelled


def with_latency(params):
    return {"loss": bowl(params), "latency": 100 ** (1 - params["x"] + params["y"])}


def test_a_constraint_steers_it_even_before_any_trial_meets_it():
    def feasible(algorithm, seed):
        """They lie in one corner, a fiftieth of the space. The best of them has 0.845."""
        spec = spec_of(seed=seed, algorithm=algorithm, require={"latency": "< 2.512"})
        results = map(with_latency, search(spec, 16, with_latency))
        return [each["loss"] for each in results if each["latency"] < 2.512]

    ours, random = ([feasible(name, seed) for seed in range(6)] for name in ("auto", "random"))
    assert sum(map(len, ours)) >= 18 > 3 * sum(map(len, random))
    assert max(map(min, ours)) < 0.9


@pytest.mark.parametrize("limit", ["< 5", "<= 4"])
def test_a_count_on_the_bound_of_a_limit_is_known_to_meet_or_miss_it(limit):
    def outcome(params):
        return {"loss": bowl(params) - params["layers"] / 10, "latency": params["layers"]}

    space, late = SQUARE | {"layers": {"min": 1, "max": 8}}, []
    for seed in range(3):
        spec = spec_of(space, seed, require={"latency": limit})
        late += [point["layers"] for point in search(spec, 20, outcome)[8:]]
    assert sum(layers > 4 for layers in late) <= len(late) / 4
    assert late.count(4) >= len(late) / 2


@pytest.mark.parametrize("seed", range(2))
def test_a_tradeoff_spreads_it_along_the_front(seed):
    def two_goals(params):
        off = sum((params[name] - 0.3) ** 2 for name in "yz")
        return {"loss": params["x"] + 3 * off, "speed": params["x"] ** 0.5 - 3 * off}

    def area(algorithm):
        """Behind the front, in the unit square. The true front has two thirds."""
        spec = spec_of(
            SQUARE | {"z": UNIT}, seed, algorithm=algorithm, tradeoff={"speed": "maximize"}
        )
        found = [*map(two_goals, search(spec, 24, two_goals)), {"loss": 0, "speed": 0}]
        limits = np.linspace(0, 1, 100)
        return np.mean([max(e["speed"] for e in found if e["loss"] <= x) for x in limits])

    assert area("auto") > max(0.5, 1.3 * area("random"))


def test_earlier_results_are_built_on_and_not_repeated():
    earlier = sample(12)
    points = search(spec_of(), 2, history=History(runs=1, results=earlier))
    assert min(map(bowl, points)) < min(0.003, *(trial.value for trial in earlier))


def test_a_guide_on_another_scale_and_with_fewer_parameters_points_the_way():
    guide = sample(15, lambda params: 500 + 80 * bowl(params))
    for baseline in (None, trial_record(None, 0.13, {"x": 0.5, "y": 0.5, "z": 0.5})):
        history = History(baseline, runs=1, guides=[guide])
        points = search(spec_of(SQUARE | {"z": UNIT}), 4, lambda params: None, history)
        assert np.median([bowl(point) for point in points]) < 0.05


def test_a_misleading_guide_is_outgrown():
    guide = sample(20, lambda params: -bowl(params))
    assert min(map(bowl, search(spec_of(), 16, history=History(runs=1, guides=[guide])))) < 0.005


def test_each_run_begins_elsewhere_and_the_same_run_alike():
    first, again, second = (search(spec_of(), 6, history=History(runs=n)) for n in (0, 0, 1))
    assert first == again
    assert not any(point in first for point in second[:4])


def test_a_pruned_trial_counts_by_where_it_was_heading():
    def trial(number, x, losses, state):
        curve = [Point(step=step, metrics={"loss": loss}) for step, loss in enumerate(losses)]
        made = trial_record(number, losses[-1], {"x": x, "y": x})
        return replace(made, attempt=made.attempt.replace(curve=curve, state=state))

    whole = [1 + 4 / epoch for epoch in range(1, 21)]
    trials = [
        trial(0, 0.1, whole, "succeeded"),
        trial(1, 0.3, [3.0] * 5, "pruned"),
        trial(2, 0.5, [5, 4.4, 3.8, 3.4, 3.1], "pruned"),
        trial(3, 0.7, [loss + 1 for loss in whole[:15]], "running"),
        trial(4, 0.9, whole[:1], "running"),
    ]
    spec = spec_of()
    losses = Observations(spec, Cube(spec), trials).final_losses(spec.objective())
    leader, flat, falling, running, begun = losses
    assert leader == 1.2 < falling < flat < 3
    assert running == pytest.approx(2.2, abs=0.03)
    assert math.isnan(begun)


def test_thirty_parameters_and_a_thousand_trials():
    space = SQUARE | {f"idle{number}": UNIT for number in range(28)}
    [point] = search(spec_of(space), 1, trials=sample(1000, space=space))
    assert bowl(point) < 0.02
