"""Parameters that exist only `when` others have certain values."""

import json
import random
from functools import partial
from itertools import product

import pytest

from stepwell import InputError
from stepwell.spec import Range, grid_values
from stepwell.spec.builtins import Problem
from stepwell.spec.space import grid_points, identity
from support.specs import load_with, refusal_with

SPEC = """\
train:
  command: python train.py {args}
  params: {momentum: 0.9, data: {name: small}}
tune:
  metric: loss
  space:
    optimizer: [adam, sgd, lion]
    momentum: {min: 0.0, max: 0.9, step: 0.45, when: {optimizer: sgd}}
    nesterov: {choices: [false, true], when: {momentum: [0.45, 0.9]}}
"""
LOOP = {"data": {"source": "t.csv", "target": "y"}}


load, refusal = partial(load_with, source=SPEC), partial(refusal_with, source=SPEC)


def points(spec):
    return list(grid_points(spec.space, spec.conditions))


def test_a_space_stays_plain_and_its_points_hold_what_is_active():
    spec = load()
    assert spec.space["momentum"] == Range(min=0.0, max=0.9, step=0.45)
    assert spec.space["nesterov"] == [False, True]
    assert spec.conditions == {
        "momentum": {"optimizer": ["sgd"]},
        "nesterov": {"momentum": [0.45, 0.9]},
    }
    sgd = [
        {"optimizer": "sgd", "momentum": momentum, "nesterov": nesterov}
        for momentum in (0.45, 0.9)
        for nesterov in (False, True)
    ]
    assert points(spec) == [
        {"optimizer": "adam"},
        {"optimizer": "sgd", "momentum": 0.0},
        *sgd,
        {"optimizer": "lion"},
    ]
    assert spec.points == spec.trials == load("tune.algorithm=grid", "tune.trials=50").trials == 7


def test_a_baseline_value_does_not_make_a_parameter_active():
    spec, adam = load(), {"optimizer": "adam", "data": {"name": "small"}}
    assert spec.workload.params({}, None) == spec.params_of({"optimizer": "adam"}) == adam
    sgd = load("train.params.optimizer=sgd").workload.params({}, None)
    assert sgd == adam | {"optimizer": "sgd", "momentum": 0.9, "nesterov": False}


def test_conditions_are_stored_and_a_space_without_them_is_stored_plainly():
    spec = load()
    stored = json.loads(json.dumps(spec.with_defaults()))
    assert load(source=stored).conditions == load(source=spec.as_given()).conditions
    assert load(source=stored).conditions == spec.conditions
    assert load(source=stored).with_defaults() == stored
    bare = load("tune.space.momentum.when=null", "tune.space.nesterov={choices: [1, 2]}")
    assert bare.with_defaults()["tune"]["space"] == {
        "optimizer": ["adam", "sgd", "lion"],
        "momentum": {"min": 0.0, "max": 0.9, "log": False, "step": 0.45},
        "nesterov": [1, 2],
    }


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("settings", "child", "when"),
    [
        (["momentum.when.optimizer=lion"], "momentum", {"optimizer": ["lion"]}),
        (["momentum.when={optimizer: [sgd, lion]}"], "momentum", {"optimizer": ["sgd", "lion"]}),
        (["momentum.max=1.8"], "momentum", {"optimizer": ["sgd"]}),
        (["nesterov.choices=[true]"], "nesterov", {"momentum": [0.45, 0.9]}),
        (["nesterov.when.momentum=0"], "nesterov", {"momentum": [0.0]}),
        (["a=[1, 2]", "a.when={optimizer: adam}"], "a", {"optimizer": ["adam"]}),
        (["a.b=[1, 2]", "a.b.when.optimizer=adam"], "a.b", {"optimizer": ["adam"]}),
        (["a.b={min: 1, max: 9}", "c={min: 1, max: 5}", "c.when.a.b=3"], "c", {"a.b": [3]}),
        (["a={b: [1, 2], c: {choices: [3], when: {a: {b: 2}}}}"], "a.c", {"a.b": [2]}),
        (["s=[[1], [1, 2]]", "c={choices: [3], when: {s: [1, 2]}}"], "c", {"s": [[1, 2]]}),
        (["s=[[1], [2]]", "c={choices: [3], when: {s: [[1], [2]]}}"], "c", {"s": [[1], [2]]}),
        (["s=[{a: 1}, null]", "c={choices: [3], when: {s: {a: 1}}}"], "c", {"s": [{"a": 1}]}),
        (["s=[{a: 1}, null]", "c={choices: [3], when: {s: null}}"], "c", {"s": [None]}),
    ],
)
def test_the_ways_to_write_a_condition(settings, child, when, is_stored):
    source = load().with_defaults() if is_stored else SPEC
    spec = load(*(f"tune.space.{each}" for each in settings), source=source)
    assert identity(spec.conditions[child]) == identity(when)


def test_a_fixed_parent_switches_a_parameter_on_or_off():
    crop = "tune.space.crop={min: 0.1, max: 0.9, when: {data.name: large}}"
    off, on = load(crop), load(crop, "train.params.data.name=large")
    point = {"optimizer": "adam", "crop": 0.5}
    assert (off.active(point), off.points) == ({"optimizer": "adam"}, 7)
    assert (on.active(point), on.points) == (point, None)
    assert load(crop, "tune.algorithm=grid").trials == 7


def test_a_parameter_may_still_be_named_when_or_choice():
    spec = load("tune.space.a={when: [epoch, step], b: [1]}", "tune.space.c={choice: [1, 2]}")
    assert [*spec.space][3:] == ["a.when", "a.b", "c.choice"]


def test_the_loop_types_its_conditions_and_its_baseline_lacks_the_inactive():
    space = "{dropout: [0, 0.5], depth: {choices: ['2', 4], when: {dropout: 0}}}"
    spec = load(f"tune.space={space}", "train.params.depth=5", source=LOOP)
    assert identity(points(spec)) == identity(
        [{"dropout": 0.0, "depth": 2}, {"dropout": 0.0, "depth": 4}, {"dropout": 0.5}]
    )
    problem = Problem(1000, "regression", 0)
    assert "depth" not in spec.workload.params({}, problem)
    assert spec.workload.params({"dropout": 0.0}, problem)["depth"] == 5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("{choices: [1], when: {optimiser: sgd}}", "Did you mean 'optimizer'?"),
        ("{choices: [1], when: {name: small}}", "Did you mean 'data.name'?"),
        ("{choices: [1], when: {zzz: 1}}", "no 'zzz' in tune.space or train.params. Add"),
        ("{choices: [1], when: {optimizer: SGD}}", "never 'SGD'. Choose from 'adam', 'sgd'"),
        ("{choices: [1], when: {momentum: 0.5}}", "from 0.0 to 0.9 in steps of 0.45."),
        ("{choices: [1], when: {optimizer: []}}", "lists no value of optimizer."),
        ("{choices: [1], when: {x: 1}}", "x depends on x. Take one of these"),
        ("{choices: [1], when: {optimizer: adam, nesterov: true}}", "holds in no trial"),
        ("{choices: [1], when: optimizer == sgd}", "as in when: {optimizer: sgd}, not"),
        ("{choices: [1], wehn: {optimizer: [sgd]}}", "x.wehn: unknown key. Did you mean 'w"),
        ("{min: 1, max: 5, whn: {optimizer: sgd}}", "x.whn: unknown key. Did you mean 'when"),
        ("{choises: [1], when: {optimizer: sgd}}", "'choises'. Did you mean 'choices'?"),
        ("{values: [1], when: {optimizer: sgd}}", "'values'. Did you mean 'choices'?"),
        ("{choises: [1, 2]}", "'choises'. Did you mean 'choices'?"),
        ("{choices: [], when: {optimizer: sgd}}", "x.choices: needs at least one choice."),
        ("{choices: [1], min: 1, max: 5}", "has both choices and a range."),
        ("{when: {optimizer: sgd}}", "has only a `when`."),
        ("{a: [1], b: [2], when: {optimizer: [sgd]}}", "is a group, which takes no `when`."),
    ],
)
def test_a_wrong_condition_is_one_mistake_with_its_line(wrong, message):
    told = refusal(source=f"{SPEC}    x: {wrong}\n")
    assert told.startswith("stepwell.yaml, line 10: tune.space.x")
    assert message in told


@pytest.mark.parametrize(
    "stray", ["when={optimizer: [sgd]}", "typo.when={optimizer: sgd}", "typo.when.optimizer=[sgd]"]
)
def test_a_condition_without_its_parameter_is_no_parameter_itself(stray):
    assert refusal(f"tune.space.{stray}").endswith(
        "when: belongs to no parameter. Put it beside one's choices or range."
    )


def test_a_small_space_gets_no_more_trials_than_it_has_points():
    assert (load().default_trials, load("tune.trials=30").trials) == (7, 30)
    wide = "tune.space.depth={min: 1, max: 9}"
    assert (load(wide).trials, load(wide, "tune.algorithm=grid").trials) == (20, 63)


def test_a_cycle_is_spelt_out():
    told = refusal("tune.space.optimizer.when.nesterov=true")
    assert told.count("depends on") == 3
    assert "momentum depends on optimizer" in told.replace(", which", "")


def test_advice_on_conditions_works_when_followed():
    lr = ["tune.space.lr={min: 0.0, max: 1.0}", "tune.space.nesterov.when={lr: 0.5}"]
    assert "lr is continuous" in refusal(*lr)
    assert load(*lr, "tune.space.lr.step=0.5").points == 20

    assert "Remove tune.algorithm" in refusal("tune.algorithm=katib/random")
    assert load("tune.algorithm=katib/random", "tune.algorithm=null").points == 7

    off = "tune.space={crop: {choices: [1, 2], when: {data.name: large}}}"
    assert "nothing is left to search. Change that value, or search data.name too" in refusal(off)
    assert load(off, "train.params.data.name=large").points == 2
    assert load(off, "tune.space.data.name=[small, large]").points == 3


def test_wide_spaces_are_counted_without_walking_them():
    space = {"n": {"min": 1, "max": 10**9}, "m": {"choices": [1, 2, 3], "when": {"n": [5, 6]}}}
    for each in range(40):
        space |= {f"p{each}": [0, 1], f"c{each}": {"choices": [1, 2], "when": {f"p{each}": 1}}}
    assert load(f"tune.space={json.dumps(space)}").points == (10**9 + 4) * 3**40


@pytest.mark.parametrize("seed", range(40))
def test_a_grid_is_the_different_active_parts_of_all_combinations(seed):
    rng, values, whens = random.Random(seed), {"fixed": [0, 1]}, {}
    for name in "abcde":
        parents = rng.sample([*values], rng.randint(0, min(2, len(values))) if name > "a" else 0)
        whens[name] = {p: rng.sample(values[p], rng.randint(1, len(values[p]))) for p in parents}
        values[name] = list(range(rng.randint(1, 3)))

    def active(full):
        kept = {"fixed": 0}
        for name, when in whens.items():
            if all(kept.get(parent) in allowed for parent, allowed in when.items()):
                kept[name] = full[name]
        return {name: kept[name] for name in kept if name != "fixed"}

    space = {
        name: {"choices": values[name], "when": whens[name]} for name in rng.sample([*whens], 5)
    }
    try:
        spec = load(f"tune.space={json.dumps(space)}", "train.params={fixed: 0}")
    except InputError as error:
        assert "holds in no trial" in str(error)  # noqa: PT017
        return
    combinations = product(*map(grid_values, spec.space.values()))
    every = [dict(zip(spec.space, each, strict=True)) for each in combinations]
    assert [*map(spec.active, every)] == [*map(active, every)]
    expected = sorted({identity(active(each)) for each in every})
    assert sorted(map(identity, points(spec))) == expected
    assert spec.points == len(expected)


def test_null_takes_a_parameter_out_of_the_space():
    for source in ({}, {"source": load().with_defaults()}):
        spec = load("tune.space.nesterov=null", **source)
        assert (list(spec.space), list(spec.conditions)) == (
            ["optimizer", "momentum"],
            ["momentum"],
        )


@pytest.mark.parametrize(
    "space",
    ["{x: [1, 2], opt: {lr: [1, 2], wd: [1, 2]}}", "{x: [1, 2], opt.lr: [1, 2], opt.wd: [1, 2]}"],
)
@pytest.mark.parametrize(
    ("removed", "left"),
    [("opt.lr", "x opt.wd"), ("opt.lr opt.wd", "x"), ("opt", "x"), ("x x", "opt.lr opt.wd")],
)
def test_null_removes_a_group_in_either_spelling_and_may_be_repeated(space, removed, left):
    flags = (f"tune.space.{name}=null" for name in removed.split())
    assert set(load(f"tune.space={space}", *flags).space) == set(left.split())
