"""Trainings that succeed, and still show that something is wrong."""

import numpy as np
import pytest
from sweeps import evidence, findings, levels, training

from stepwell.storage.records.trial import Point, Usage
from stepwell.tuning.gates import gate, must_stop
from stepwell.tuning.gates.new_findings import new_findings
from support import Prepared, houses, save

CURVE = [0.9, 0.6, 0.5, 0.45, 0.42]
SPREAD = [0.5, 0.0, 1.0, 0.25, 0.75, 0.1, 0.9, 0.4]
SCALES = [1, 1e-12, 1e12]


def alike(outcome, values, **fields):
    return [training(outcome, {"x": value}, **fields) for value in values]


def falling(place):
    return [value + place / 100 for value in CURVE]


@pytest.mark.parametrize(
    ("outcome", "trainings", "settings", "level"),
    [
        (CURVE, 6, {}, None),  # a patience, say, that matters only where it is short
        (CURVE, 7, {}, "stop"),
        ([value * -1e-12 for value in reversed(CURVE)], 7, {}, "stop"),
        (CURVE, 7, {"tune.ramp": []}, "stop"),
        (CURVE, 7, {"tune.trials": 8}, "stop"),
        (CURVE, 4, {"tune.trials": 3}, "warning"),
        (CURVE, 7, {"tune.ignore": "params-ignored"}, "warning"),
        (0.4237194, 4, {}, None),
        (0.4237194, 8, {}, "stop"),
        *((value, 8, {}, "warning") for value in (0.0, 1.0, 0.95, 0.9667, 29 / 30, 96.67, 0.9987)),
    ],
)
def test_the_same_curves_from_different_parameters(outcome, trainings, settings, level):
    case = alike(outcome, SPREAD[:trainings]), settings
    assert levels(*case).get("params-ignored") == level
    assert must_stop(evidence(*case)) == (level == "stop")


@pytest.mark.parametrize(("trainings", "level"), [(3, None), (4, "stop")])
def test_several_parameters_that_all_do_nothing_need_fewer_witnesses(trainings, level):
    space = {"tune.space": {name: {"min": 1, "max": 9} for name in "ab"}}
    sweep = [training(CURVE, {"a": place, "b": place}) for place in range(1, trainings + 1)]
    assert levels(sweep, space).get("params-ignored") == level


def test_a_pruned_trial_is_compared_as_far_as_it_got():
    same, other = (training(curve, state="pruned") for curve in (CURVE[:2], [0.9, 0.7]))
    whole = alike(CURVE, SPREAD[:7])
    assert levels([*whole, same]) == {"params-ignored": "stop"}
    assert levels([*whole, other]) == {}


@pytest.mark.parametrize(
    ("space", "values", "reads", "level"),
    [
        ({"min": 0.0, "max": 1.0}, [0.1, *SPREAD[2:], 0.5], {}, "warning"),
        ({"min": 0.0, "max": 1.0}, SPREAD, {"x": True}, "warning"),
        ({"min": 1e-4, "max": 1.0, "log": True}, [0.01, *SPREAD[2:], 0.5], {}, "warning"),
        ({"min": 1e-4, "max": 1.0, "log": True}, [1e-4, *SPREAD[2:], 0.5], {}, "stop"),
        ([*SPREAD, 2], SPREAD, {}, "warning"),
        (SPREAD, SPREAD, {}, "stop"),
    ],
)
def test_a_plateau_of_one_parameter_is_no_reason_to_stop(space, values, reads, level):
    found = levels(alike(CURVE, values, reads=reads), {"tune.space.x": space})
    assert found["params-ignored"] == level


def test_curves_that_differ_at_all_are_not_the_same():
    assert levels([[1 + place, 0.7, 0.5] for place in range(8)]) == {}
    assert levels([[1e6 + v + place * 1e-6 for v in CURVE] for place in range(8)]) == {}


@pytest.mark.parametrize(("other", "found"), [("train_loss", False), ("seconds", True)])
def test_another_score_tells_trainings_apart_but_the_time_does_not(other, found):
    def curve(place):
        return [Point(step=n, metrics={"loss": v, other: place}) for n, v in enumerate(CURVE)]

    sweep = [training(CURVE, curve=curve(place)) for place in range(8)]
    assert ("params-ignored" in levels(sweep)) == found


def test_one_idle_parameter_does_not_stop_a_grid_but_is_named():
    space = {"tune.space": {"lr": [1, 2], "workers": [0, 1, 2, 3]}}
    grid = [{"lr": lr, "workers": workers} for lr in (1, 2) for workers in range(4)]
    sweep = [training(falling(point["lr"]), point) for point in grid]
    assert levels(sweep[:4], space) == {}
    [finding] = findings(sweep, space).values()
    assert finding.level == "warning"
    assert "Put {workers} or {args} into train.command" in finding.message


@pytest.mark.parametrize(
    ("shares", "samples", "gpu", "level"),
    [
        ([0], 50, 1, "stop"),
        ([0], 50, 0.25, "stop"),
        ([0], 3, 1, None),
        ([0], 50, None, None),
        ([0.02], 50, 1, None),
        ([0.02] * 8, 50, 1, "warning"),
        ([0.9] * 8, 50, 1, None),
        ([0.9, 0, 0, 0], 50, 1, "warning"),
        ([0.9, 0, 0, 0, 0, 0], 50, 1, "stop"),
        ([0.9, 0, 0, 0.9, 0, 0, 0, 0], 50, 1, "warning"),
    ],
)
def test_an_idle_gpu(shares, samples, gpu, level):
    used = (Usage(cpu=1, memory=1, gpu=share, gpu_samples=samples) for share in shares)
    sweep = [training(falling(place), usage=usage) for place, usage in enumerate(used)]
    assert levels(sweep, {"train.resources": {"gpu": gpu}}).get("gpu-idle") == level


@pytest.mark.parametrize(
    ("resources", "cure"),
    [
        ({"cpu": 8}, "Lower train.resources.cpu to 2."),
        ({"memory": "16Gi"}, "Lower train.resources.memory to 1536Mi."),
        ({"cpu": 3, "memory": "2Gi"}, None),
    ],
)
def test_a_request_far_above_what_is_used(resources, cure):
    sweep = [training(falling(n), usage=Usage(cpu=1.2, memory=1 << 30)) for n in range(8)]
    found = findings(sweep, {"train.resources": resources})
    assert found["oversized-request"].message.endswith(cure) if cure else not found


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("offset", [0, -50])
@pytest.mark.parametrize(
    ("trend", "noise", "learns"),
    [(1, 0, True), (1, 0.15, True), (0, 0, False), (0, 1, False), (-1, 0, False)],
)
def test_curves_that_do_not_improve(scale, offset, trend, noise, learns):
    random = np.random.default_rng(0)
    shape = trend * np.exp(-np.arange(20) / 5) + offset
    sweep = [list((shape + random.normal(n, noise, 20)) * scale) for n in range(8)]
    assert levels(sweep) == ({} if learns else {"not-learning": "warning"})


def test_a_warning_is_said_once_and_the_last_gate_renews_or_withdraws_it():
    flat = [[place + 1] * 5 for place in range(8)]
    earlier = gate(evidence(flat[:1]))

    def added(sweep, trials):
        known = evidence(sweep, {"tune.trials": trials})
        return [(each.code, each.level) for each in new_findings(gate(known), earlier, known)]

    assert added(flat, 100) == []
    assert added(flat, 7) == [("not-learning", "warning")]
    assert added([flat[0], *map(falling, range(7))], 7) == [("not-learning", "note")]


def test_a_model_that_is_no_better_than_a_guess():
    sweep = [training(falling(place), metrics={"r2": -0.02}) for place in range(8)]
    assert "its r2 is -0.02" in findings(sweep)["not-learning"].message


def test_a_training_that_saves_nothing():
    assert levels([training(1.0, has_model=False)]) == {"no-model": "warning"}
    assert levels([1.0, training(2.0, has_model=False, state="pruned")]) == {}


@pytest.mark.parametrize(
    ("metric", "value", "rows", "found"),
    [
        ("val_acc", 1.0, None, True),
        ("accuracy", 100.0, 5000, True),
        ("accuracy", 1.0, 30, False),
        ("accuracy", 0.99, 5000, False),
        ("loss", 1e-30, 5000, False),
    ],
)
def test_a_score_too_good_to_be_true(metric, value, rows, found):
    sweep = [training([value] * 5, metric=metric)]
    assert ("leak" in levels(sweep, {"tune.metric": metric}, validation_rows=rows)) == found


def test_the_columns_that_give_the_target_away_are_named():
    table = houses(600).sort_values("price")
    assert not Prepared(save(table), "price").message("leak")
    tax = np.log(table.price) + np.random.default_rng(0).normal(0, 0.001, len(table))
    assert "from 'tax' alone" in Prepared(save(table.assign(tax=tax)), "price").message("leak")

    dear = table.price > 500_000
    table = table.drop(columns="price").assign(dear=dear)
    assert not Prepared(save(table), "dear").message("leak")
    table = table.assign(agent=np.where(dear, "A", "B"), fee=table.area.where(dear))
    message = Prepared(save(table), "dear").message("leak")
    assert [name for name in table if repr(name) in message] == ["agent", "fee"]


@pytest.mark.parametrize(
    ("dimension", "optimum", "trials", "edge"),
    [
        ({"min": 2.0, "max": 4.0}, 9, 30, "upper end, 4"),
        ({"min": 1e-9, "max": 1e-6, "log": True}, 0, 30, "lower end, 1e-09"),
        ([16, 32, 64], 200, 30, "upper end, 64"),
        ({"min": 2.0, "max": 4.0}, 3.5, 30, None),
        ({"min": 2.0, "max": 4.0}, 9, 8, None),
        ({"min": 0.0, "max": 0.5}, -1, 30, None),
        ([1, 2, 3], -1, 30, None),
        ([16, 32], 200, 30, None),
    ],
)
def test_a_best_trial_at_the_edge(dimension, optimum, trials, edge):
    if isinstance(dimension, list):
        values = dimension * (trials // len(dimension))
    else:
        spaced = np.geomspace if dimension.get("log") else np.linspace
        values = spaced(dimension["min"], dimension["max"], trials).tolist()
    sweep = [training(abs(x - optimum), {"x": x}) for x in [values[1], *values]]
    found = findings(sweep, {"tune.space": {"x": dimension}, "tune.trials": trials})
    assert edge in found["best-at-edge"].message if edge else not found


@pytest.mark.parametrize(
    ("dimension", "values", "best"),
    [
        ({"min": 2, "max": 400}, [2, 3, 4, 6, *range(20, 400, 20)], 6),
        ({"min": 2, "max": 400}, [*range(20, 400, 20), 396, 398, 400], 396),
        ({"min": 1e-5, "max": 0.1}, [1e-4, 1e-3, *(n / 200 for n in range(1, 20))], 1e-3),
        ({"min": 2.0, "max": 4.0}, [*(2 + n / 10 for n in range(19)), 3.92, 4.0], 3.92),
        (list(range(2, 200)), [2, 3, 4, 6, *range(20, 200, 10)], 6),
    ],
    ids=["count", "upper end", "rate", "value", "choices"],
)
def test_no_edge_is_reported_where_the_trials_beyond_the_best_did_worse(dimension, values, best):
    sweep = [training(abs(x - best), {"x": x}) for x in [values[5], *values]]
    assert not findings(sweep, {"tune.space": {"x": dimension}, "tune.trials": len(values)})


@pytest.mark.parametrize(("limit", "is_edge"), [("< 3", False), ("< 3.9", False), ("> 3", True)])
def test_an_edge_is_that_of_the_best_trial_within_the_limits(limit, is_edge):
    values = np.linspace(2, 4, 30).tolist()
    sweep = [training(9 - x, {"x": x}, metrics={"ms": x}) for x in [values[1], *values]]
    settings = {"tune.space.x": {"min": 2.0, "max": 4.0}, "tune.trials": 30}
    assert ("best-at-edge" in findings(sweep, settings | {"tune.require.ms": limit})) == is_edge


def test_a_better_step_of_a_trial_that_misses_a_limit_would_not_change_the_winner():
    curves = {1: [0.9, 0.8], 2: [0.7, 0.5], 9: [0.1, 0.6]}
    sweep = [training(curve, metrics={"ms": ms}) for ms, curve in curves.items()]
    assert "last-not-best" in findings(sweep, {"tune.trials": 2})
    assert "last-not-best" not in findings(sweep, {"tune.trials": 2, "tune.require.ms": "< 5"})


def test_an_edge_that_chance_explains_is_not_reported():
    random, settings = np.random.default_rng(0), {"tune.space.x.min": 0.001, "tune.trials": 20}
    sweeps = (random.normal(size=21).tolist() for _ in range(100))
    found = [levels(each, settings | {"tune.space.x.max": 0.99}) for each in sweeps]
    assert sum("best-at-edge" in each for each in found) <= 2
    assert sum("within-noise" in each for each in found) >= 90
