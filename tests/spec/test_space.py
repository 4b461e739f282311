"""Search spaces and placeholders, as a spec is loaded."""

import re
from functools import partial

import pytest

from stepwell.spec import Range, Spec, read_yaml
from stepwell.spec.builtins import OWN, Problem
from stepwell.spec.loading import with_changes
from stepwell.spec.space import holds
from stepwell.text import parameter
from support.specs import load_with, refusal_with

SPEC = """\
train:
  command: python train.py
  params: {optimizer: {name: adam, lr: 0.5}, weights: {a.b: 1}}
tune:
  metric: loss
  space:
    optimizer:
      lr: {min: 0.1, max: 0.9}
    depth: [1, 2]
"""
LOOP = {"data": {"source": "t.csv", "target": "y"}}


load, refusal = partial(load_with, source=SPEC), partial(refusal_with, source=SPEC)


def test_nested_names_become_dotted_and_the_baseline_keeps_its_values():
    spec = load()
    assert spec.space == {"optimizer.lr": Range(min=0.1, max=0.9), "depth": [1, 2]}
    baseline = {"optimizer.lr": 0.5, "optimizer.name": "adam", "weights": {"a.b": 1}, "depth": 1}
    assert spec.workload.params({}, None) == baseline
    assert load(source=spec.with_defaults()).with_defaults() == spec.with_defaults()


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("setting", "changed"),
    [
        ("optimizer.lr=[1, 2]", {"optimizer.lr": [1, 2]}),
        ("optimizer.lr.max=0.2", {"optimizer.lr": Range(min=0.1, max=0.2)}),
        ("optimizer={lr: [3], step: [4]}", {"optimizer.lr": [3], "optimizer.step": [4]}),
        ("optimizer={type: [sgd]}", {"optimizer.type": ["sgd"]}),
    ],
)
def test_set_finds_a_parameter_however_it_is_spelt(setting, changed, is_stored):
    source = load().with_defaults() if is_stored else SPEC
    assert load(f"tune.space.{setting}", source=source).space == changed | {"depth": [1, 2]}
    assert load("train.params.optimizer.lr=7", source=source).train.params["optimizer.lr"] == 7


def test_set_adds_a_range_key_by_key():
    spec = load("tune.space.a.b.min=1", "tune.space.a.b.max=5", "train.params.weights.a.b=2")
    assert (spec.space["a.b"], spec.train.params["weights"]) == (Range(min=1, max=5), {"a.b": 2})


def test_a_network_of_ones_own_finds_a_searched_value_in_its_group():
    given = {"head": {"width": 1, "depth": 2}, "head.width": 9}
    params = OWN.baseline(given, Problem(100, "regression", 0))
    assert (params["head"], params["head.width"]) == ({"width": 9, "depth": 2}, 9)
    assert given["head"]["width"] == 1


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("max: 0.9", "max: high", "line 8: tune.space.optimizer.lr.max: should be a number"),
        ("max: 0.9", "max: 0", "line 8: tune.space.optimizer.lr: min (0.1) must be below"),
        ("max: 0.9", "max: 1, lg: true", "line 8: tune.space.optimizer.lr.lg: unknown key"),
        ("{min: 0.1, max: 0.9}", "0.1", "line 8: tune.space.optimizer.lr: should be a list"),
        ("depth: [1, 2]", "optimizer.lr: [1]", "tune.space.optimizer.lr: is given twice"),
        ("[1, 2]", "{min: -1e308, max: 1e308}", "line 9: tune.space.depth: is too wide"),
        ("[1, 2]", f"{{min: 0, max: {10**400}}}", "should be a finite number"),
        ("[1, 2]", "{min: 0, max: 1, step: 1e-300}", "has too many steps"),
        ("[1, 2]", "{min: 1, max: 1.0000000000000002}", "is too narrow"),
        ("[1, 2]", "{values: [1, 2]}", "line 9: tune.space.depth: write its choices as a plain"),
        ("[1, 2]", "{type: categorical, choices: [1, 2]}", "as a plain list: [1, 2]."),
        ("[1, 2]", "{value: 1}", "Put that in train.params"),
        ("metric: loss", "metric: [loss]", "line 5: tune.metric: should be a valid string"),
        ("metric: loss", "metric: score\n  goal: up", "line 6: tune.goal: should be"),
        ("metric: loss", "metric: loss\n  algorithm: katib\n  settings: {a: 1}", "no algorithm"),
    ],
)
def test_one_mistake_gives_one_message(old, new, expected):
    message = refusal(source=SPEC.replace(old, new))
    assert expected in message
    assert "\n" not in message


def test_a_date_is_the_text_that_was_typed():
    dates = ["2020-01-01", "0000-00-00", "2020-01-01T08:00:00Z"]
    spec = load(source=SPEC.replace("[1, 2]", f"[{', '.join(dates)}]"))
    assert list(spec.tune.space["depth"]) == dates


@pytest.mark.parametrize(
    "space", ["{x: {min: a, max: b}}", "{x: {values: [1, 2]}}", "{x: [], y: 1}", "{}", "[x]", "x"]
)
def test_a_wrong_space_brings_no_false_mistakes(space):
    message = refusal(f"tune.space={space}", "tune.trials=3", "train.command=train {--x}")
    assert all("tune.space" in line for line in message.splitlines() if "mistakes:" not in line)
    assert "for trials" not in message
    assert "train.command" not in message


def test_quoted_numbers_are_numbers_except_among_choices():
    spec = load(
        "tune.space={a: {min: '1e-3', max: '1'}, b: {min: '1', max: '9', step: '2'}, c: ['1', 1]}",
        *("tune.trials='3'", "seed='4'", "train.epochs='5'", "tune.ramp=['1']"),
    )
    assert spec.space == {
        "a": Range(min=0.001, max=1),
        "b": Range(min=1, max=9, step=2),
        "c": ["1", 1],
    }
    assert (spec.trials, spec.seed, spec.train.epochs, spec.space["b"].whole) == (3, 4, 5, True)


@pytest.mark.parametrize(
    "ends", ["min: 0, max: 1", "min: '-1', max: 0", "min: 1, max: 2, log: true"]
)
def test_a_range_of_two_whole_numbers_is_ambiguous_and_both_cures_work(ends):
    message = refusal(f"tune.space.depth={{{ends}}}")
    listed, continuous = re.findall(r"write (\[.*?\]|\{.*?\})", message)
    assert load(f"tune.space.depth={listed}").space["depth"] == read_yaml(listed, "")
    assert load(f"tune.space.depth={continuous}").space["depth"].points is None


def test_a_stored_run_goes_on_with_what_a_new_spec_may_not_have():
    keys = {"train": {"command": "python -c 'print(f\"{args}\")'"}, "data": {"format": "raw"}}
    keys["tune"] = {"metric": "loss", "space": {"x": {"min": 0, "max": 1}}}
    assert "2 mistakes" in refusal(source=keys)
    resumed = load("tune.trials=50", source=Spec.model_validate(keys).with_defaults())
    assert with_changes(resumed, {"seed": 1}).space["x"].points == 2
    assert "write [0, 1]" in refusal("tune.space.y={min: 0, max: 1}", source=resumed.as_given())


def test_the_built_in_loop_knows_the_types_of_its_own_parameters():
    space = load(
        "tune.space={depth: {min: 1, max: 2}, weight_decay: {min: 0, max: 1}}", source=LOOP
    ).space
    assert (space["depth"].points, space["weight_decay"].points) == (2, None)
    assert "lists 1.0 twice" in refusal("tune.space.lr=[1, 1.0]", source=LOOP)
    own = ("train.model=model.py:build", "tune.space.share={min: 0, max: 1}")
    assert "write [0, 1]" in refusal(*own, source=LOOP)


def test_equal_values_of_different_types_are_different_choices():
    choices = load("tune.space.depth=[1, 1.0, true, '1', [0], [false]]").space["depth"]
    assert list(map(parameter, choices[:4])) == ["1", "1.0", "true", '"1"']
    assert [holds([1, [0]], choice) for choice in choices] == [1, 0, 0, 0, 1, 0]
    assert not holds(Range(min=0, max=5), True)
    assert "twice" in refusal("tune.space.depth=[{a: 1, b: 2}, {b: 2, a: 1}]")


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("train {--dept}", "{--dept} names no parameter of tune.space or train.params. Did you"),
        ("train {dept}", "Did you mean {depth}?"),
        ("train --x '{Depth}'", "Did you mean {depth}?"),
        ("train --depth={layers}", "Did you mean {depth}?"),
        ("train --rate {lr}", "Did you mean {optimizer.lr}?"),
        ("train {arg}", "Did you mean {args}?"),
        ('train "{args}"', "must stand by itself"),
        ("bash -c 'train {overrides}'", "must stand by itself"),
        ("ARGS={args}; train $ARGS", "must stand by itself"),
        ("train {--depth}x", "must stand by itself"),
        ("sh <<EOF\ntrain {args}\nEOF", "must stand by itself"),
        ("train {args}", "cannot spread extra: '-v' in a list would be taken for a flag"),
    ],
)
def test_a_placeholder_that_cannot_work_is_refused(command, reason):
    message = refusal(f"train.command={command}", "train.params.extra=[a, -v]")
    assert message.startswith("train.command: ")
    assert reason in message


@pytest.mark.parametrize(
    "command",
    [
        "train | awk '{print}' | xargs -I {} echo {} {a,b} ${dept} # {--dept}",
        "train {depth} {optimizer.lr} --name '{dept}'",
        "python -c 'print(f\"{dept}\")' --checkpoint 'model-{epoch}' --format {step}",
        "bash -c 'train \"$@\"' - {args}",
        "train \\\n  {args}\\\n  && (test {--depth})",
    ],
)
def test_other_braces_are_no_mistake(command):
    assert load(f"train.command={command}").train.command == command
