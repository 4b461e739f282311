from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import InputError
from stepwell.data.checks import check_data
from stepwell.spec import Override, Range, Spec, grid_values, load_spec, parse_overrides
from support import houses, save

TABLE = {"data": {"source": "t.csv", "target": "y"}}


def load(*settings, source=TABLE):
    return load_spec(source, parse_overrides(settings))


def refusal(*settings, source=TABLE):
    with pytest.raises(InputError) as caught:
        load(*settings, source=source)
    return str(caught.value)


def test_a_source_and_a_target_are_enough():
    spec = load()
    assert (spec.name, spec.model, spec.trials, spec.tune.ramp) == ("t", "tabular", 20, [1, 2, 4])
    assert spec.store == str(Path.cwd() / ".stepwell")


def test_every_mistake_comes_in_one_message_with_its_line():
    save(houses())
    Path("stepwell.yaml").write_text(
        "data:\n  source: table.csv\n  target: prise\n"
        "train:\n  epoch: 3\n  params: {widht: 8}\n"
        "tune:\n  algorithm: tep\n  space:\n    lr: {min: 1e-1, max: 1e-4}\n"
    )
    with pytest.raises(InputError) as caught:
        load_spec(".", check_data=check_data)
    first, *lines = str(caught.value).splitlines()
    assert first == "The spec has 5 mistakes:"
    expected = [
        "line 3: data.target: table.csv has no column 'prise'. Did you mean 'price'?",
        "line 5: train.epoch: unknown key. Did you mean 'epochs'?",
        "line 6: train.params.widht: unknown key. Did you mean 'width'?",
        "line 8: tune.algorithm: there is no algorithm 'tep'. Did you mean 'tpe'?",
        "line 10: tune.space.lr: min (0.1) must be below max (0.0001). Swap them.",
    ]
    for line, part in zip(lines, expected, strict=True):
        assert part in line


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("tune.space.lr={min: 0, max: 1, log: true}", "a log range needs min above 0"),
        ("tune.space.lr=0.1", "should be a list of choices or a range"),
        ("tune.space.depth=[]", "at least one choice"),
        ("tune.space.depth=[2, 2]", "lists 2 twice"),
        ("tune.space.dropout={min: 0, max: 2}", "less than 1"),
        ("tune.space.depht=[1, 2]", "Did you mean 'depth'?"),
        ("tune.trials=-1", "greater than or equal to 0"),
        ("tune.ramp=[1, 0]", "tune.ramp.1"),
        ("tune.metric=rsme", "Did you mean 'rmse'?"),
        ("tune.goal=maximize", "would choose the worst model"),
        ("train.epochs=true", "valid integer"),
        ("train.model=cnn", "cnn is for images data"),
        ("train.resources.memory=lots", "such as 512Mi"),
        ("data.split={validation: 0.5, test: 0.5}", "to leave training"),
        ("data.drop=y", "which is the target"),
        ("register.require.rmse=small", "should be a comparison"),
        ("name=../up", "letters, digits"),
        ("epochs", "--set takes KEY=VALUE"),
        ("tune.ramp=[1,", "not valid YAML"),
    ],
)
def test_a_mistake_names_its_cause(setting, reason):
    assert reason in refusal(setting)


def test_a_grid_refuses_a_continuous_range():
    message = refusal("tune.algorithm=grid", "tune.space.lr={min: 0.1, max: 0.2}")
    assert "a grid needs a list, or a range with a step" in message


def test_set_reads_values_as_yaml_1_2():
    spec = load("train.params.lr=1e-4", "data.target=no", "register.require.rmse=> 3", "data.id=7")
    assert spec.train.params == {"lr": 0.0001}
    assert (spec.data.target, spec.data.id) == ("no", "7")
    assert spec.registration.require == {"rmse": "> 3"}


def test_set_keeps_text_as_it_was_typed():
    data = load("data.target=1.10", "data.missing=-", "data.delimiter=|", "data.drop=[a, b]").data
    assert (data.target, data.missing, data.delimiter, data.drop) == (
        "1.10",
        ["-"],
        "|",
        ["a", "b"],
    )


def test_numpy_values_are_taken_and_a_frame_is_refused():
    changes = {"tune.trials": np.int64(2), "tune.space.depth": np.arange(1, 3)}
    spec = load_spec(TABLE, parse_overrides(changes))
    assert (spec.trials, spec.space) == (2, {"depth": [1, 2]})
    assert "not a DataFrame" in refusal(source=houses())


def test_set_reaches_a_column_whose_name_has_dots():
    assert load("data.types.Sepal.Length=numeric").data.types == {"Sepal.Length": "numeric"}


def test_paths_in_a_file_follow_the_file_and_others_the_working_directory():
    Path("project").mkdir()
    Path("project/stepwell.yaml").write_text("store: out\ndata: {source: t.csv, target: y}")
    assert load(source="project").data.source == str(Path.cwd() / "project/t.csv")
    assert load(source="project").store == str(Path.cwd() / "project/out")
    assert load("store=out", source="project").store == str(Path.cwd() / "out")


def test_the_environment_names_the_store_unless_the_spec_does(monkeypatch):
    monkeypatch.setenv("STEPWELL_STORE", "/models")
    assert load().store == "/models"
    assert load("store=/mine").store == "/mine"


def test_a_range_takes_the_type_of_its_parameter():
    space = load("tune.space.weight_decay={min: 0, max: 1}").space
    assert not space["weight_decay"].whole


def test_a_stepped_range_holds_both_ends_exactly():
    assert grid_values(Range(min=0.1, max=0.3, step=0.1)) == [0.1, 0.2, 0.3]


def test_a_grid_runs_each_point_once():
    grid = ("tune.algorithm=grid", "tune.space={depth: [1, 2], width: [4, 8, 16]}")
    assert [load(*grid, f"tune.trials={n}").trials for n in ("null", 4, 99)] == [6, 4, 6]


def test_a_stored_spec_reads_back_the_same():
    spec = load("tune.space.lr={min: 1e-4, max: 1e-1, log: true}", "register.require.mae=< 3")
    assert Spec.model_validate(spec.with_defaults()).with_defaults() == spec.with_defaults()


def test_the_callers_mapping_is_left_alone():
    source = {"data": {"source": "t.csv", "target": "y"}}
    load("data.target=z", source=source)
    assert source == TABLE


_KEYS = [
    *("name", "store", "seed", "data", "train", "tune", "register", "kubeflow", "other"),
    *(f"data.{key}" for key in ("source", "target", "drop", "types", "split", "encoding")),
    *("train.params", "train.params.lr", "train.model", "train.resources.memory"),
    *("tune.space", "tune.space.lr", "tune.space.depth", "tune.ramp", "register.require"),
]
_SCALARS = st.none() | st.booleans() | st.integers(-3, 9) | st.floats() | st.text(max_size=4)
_VALUES = st.recursive(
    _SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["min", "max", "step", "log", "lr", "x"]), inner)
    ),
    max_leaves=5,
)


@given(st.lists(st.tuples(st.sampled_from(_KEYS), _VALUES), min_size=1, max_size=3))
def test_any_value_anywhere_gives_a_spec_or_a_message(changes):
    try:
        outcome = load_spec(TABLE, [Override(*change) for change in changes], check_data)
    except InputError as error:
        outcome = str(error)
    assert isinstance(outcome, Spec) or ": " in outcome


def test_a_script_in_the_place_of_a_spec_is_answered_with_a_spec_that_works():
    Path("train.py").write_text("print('val_loss=1')")
    with pytest.raises(InputError, match="is a script") as raised:
        load_spec("train.py")
    Path("stepwell.yaml").write_text(str(raised.value).partition("\n")[2])
    assert load_spec(".").train.command == "python train.py --lr {lr}"
