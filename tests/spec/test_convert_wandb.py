"""A W&B sweep as a spec."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest

import stepwell
from rig.programs import python_with_libraries
from stepwell import InputError
from stepwell.spec import load_spec
from stepwell.spec.names import nested
from support import write
from support.foreign import converted, sweep, words

HOSTILE = "a b; $(touch x) `y` 'z' \"q\" \\ {lr} {args} *\n#é"


def log(low, high):
    return {"min": low, "max": high, "log": True}


@pytest.mark.parametrize(
    ("given", "dimension", "note"),
    [
        ({"min": 1, "max": 5}, {"min": 1, "max": 5}, ""),
        ({"min": 0, "max": 1}, [0, 1], "add `distribution: uniform`"),
        ({"distribution": "int_uniform", "min": 0, "max": 1}, [0, 1], ""),
        ({"min": 0, "max": 0.5}, {"min": 0.0, "max": 0.5}, ""),
        ({"distribution": "uniform", "min": 0, "max": 1}, {"min": 0.0, "max": 1.0}, ""),
        ({"distribution": "int_uniform", "min": 1.0, "max": 9.0}, {"min": 1, "max": 9}, ""),
        ({"distribution": "log_uniform_values", "min": "1e-4", "max": 1}, log(1e-4, 1.0), ""),
        ({"distribution": "log_uniform_values", "min": 1, "max": 100}, log(1.0, 100.0), ""),
        ({"distribution": "inv_log_uniform_values", "min": 0.1, "max": 2}, log(0.1, 2.0), ""),
        ({"distribution": "log_uniform", "min": math.log(1e-3), "max": 0}, log(1e-3, 1.0), "of e"),
        ({"distribution": "inv_log_uniform", "min": 0, "max": math.log(4)}, log(0.25, 1.0), "of e"),
        ({"distribution": "q_uniform", "min": 1, "max": 9}, {"min": 1, "max": 9}, ""),
        (
            {"distribution": "q_uniform", "min": 30, "max": 100, "q": 16},
            {"min": 32, "max": 96, "step": 16},
            "",
        ),
        (
            {"distribution": "q_uniform", "min": 0.05, "max": 0.35, "q": 0.1},
            {"min": 0.1, "max": 0.3, "step": 0.1},
            "",
        ),
        ({"distribution": "q_log_uniform_values", "min": 8, "max": 512}, log(8, 512), ""),
        (
            {"distribution": "q_log_uniform_values", "min": 32, "max": 256, "q": 8},
            {"min": 32, "max": 256, "step": 8},
            "as likely",
        ),
        ({"distribution": "q_log_uniform", "min": 0, "max": math.log(50)}, log(1, 50), "of e"),
        ({"distribution": "normal", "mu": 1, "sigma": 0.1}, {"min": 0.8, "max": 1.2}, "normal"),
        ({"distribution": "q_normal"}, {"min": -2, "max": 2}, "normal"),
        ({"distribution": "log_normal", "sigma": math.log(2)}, log(0.25, 4.0), "log_normal"),
        ({"distribution": "beta", "a": 2, "b": 5}, {"min": 0.0, "max": 1.0}, "beta"),
        ({"distribution": "q_beta", "q": 0.5}, {"min": 0.0, "max": 1.0, "step": 0.5}, "beta"),
        ({"values": [1, 1.0, "1x", None, 3e6]}, [1, 1.0, "1x", None, 3_000_000], ""),
        ({"values": [1, 2, 1]}, [1, 2], "repeats"),
        ({"values": [1, 2, 3], "probabilities": [0.2, 0, 0.8]}, [1, 3], "probabilities"),
    ],
)
def test_each_distribution_has_the_values_and_types_that_wandb_draws(given, dimension, note):
    spec, notes = converted(sweep({"x": given}))
    assert repr(spec.as_given()["tune"]["space"]["x"]) == repr(dimension)
    assert note in notes if note else not notes


def test_a_log_scale_with_very_many_steps_keeps_both():
    given = {"distribution": "q_log_uniform_values", "min": 8, "max": 80_000, "q": 8}
    choices = converted(sweep({"x": given}))[0].space["x"]
    assert (choices[0], choices[-1]) == (8, 80_000)
    assert 500 < choices[len(choices) // 2] < 1500
    assert {each % 8 for each in choices} == {0}


def test_a_grid_steps_from_min_and_leaves_max_out():
    parameters = {"x": {"distribution": "q_uniform", "min": 1, "max": 7, "q": 2}}
    parameters["y"] = {"min": 1, "max": 4}
    spec, notes = converted(sweep(parameters, method="grid", run_cap=None))
    assert spec.as_given()["tune"]["space"]["x"] == {"min": 1, "max": 5, "step": 2}
    assert spec.trials == 12
    assert "x.max: is left out" in notes


def test_the_search_carries_over_and_the_rest_is_named():
    metric = {"name": "val/acc", "goal": "maximize", "target": 0.9, "impute": "best"}
    stopping = {"type": "hyperband", "min_iter": 3}
    more = {
        "name": "My Sweep",
        "project": "vision",
        "description": "-",
        "controller": {"type": "x"},
    }
    spec, notes = converted(sweep(method="bayes", metric=metric, early_terminate=stopping, **more))
    tune = spec.tune
    assert (tune.metric, tune.goal, tune.value) == ("val/acc", "maximize", None)
    assert (tune.target, tune.trials, tune.early_stopping) == (0.9, 4, "asha")
    assert "algorithm" not in tune.model_fields_set
    assert "algorithm" not in converted(sweep(method=None))[0].tune.model_fields_set
    assert (spec.name, spec.train.env) == ("my-sweep", {"WANDB_PROJECT": "vision"})
    assert {note.partition(":")[0] for note in notes.splitlines()} == {
        *("metric.impute", "early_terminate.min_iter"),
        *("description", "controller", "name"),
    }


def test_defaults_that_would_surprise_are_named():
    spec, notes = converted(sweep(metric={"name": "accuracy"}, run_cap=None, runcap=5))
    assert (spec.tune.goal, spec.trials) == ("minimize", 20)
    assert "Did you mean maximize?" in notes
    assert "run_cap: is not set" in notes
    assert "runcap: not carried over. Did you mean run_cap?" in notes


def test_yaml_is_read_as_wandb_reads_it():
    text = """
        program: t.py
        method: grid
        metric: {name: loss}
        parameters:
          n: &sizes {values: [n, y, no, "no", 1e-3, 2024-01-31]}
          m: {<<: *sizes}
    """
    write({"sweep.yaml": text})
    space = converted("sweep.yaml")[0].space
    assert space["n"] == space["m"] == ["n", "y", False, "no", 0.001, "2024-01-31"]


PARAMETERS = {
    "amp": {"values": [True, False]},
    "decay": {"values": [None, True, False, 0.5]},
    "lr": {"min": -1e-5, "max": 1.0},
    "names": {"values": [["a", "it's"], [1, 2], []]},
    "net": {"parameters": {"act": {"values": ["relu", HOSTILE]}, "bias": {"value": False}}},
    "opt.name": {"values": ["adam", "", HOSTILE]},
    "shape": {"value": {"a": None}},
}
TRIALS = [
    {"amp": True, "decay": None, "lr": -1e-05, "names": ["a", "it's"], "net.act": "relu"},
    {"amp": False, "decay": False, "lr": 0.25, "names": [1, 2], "net.act": HOSTILE},
    {"amp": False, "decay": True, "lr": 1.0, "names": [], "net.act": "relu"},
]
TRIALS = [each | {"opt.name": n} for each, n in zip(TRIALS, ["adam", "", HOSTILE], strict=True)]
MACROS = ["args", "args_no_equals", "args_no_hyphens", "args_no_boolean_flags", "args_json"]
MACROS += ["args_append_hydra", "args_override_hydra"]
AGENT = """
import json, sys
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args as build

configs = json.load(sys.stdin)
print(json.dumps([build({"args": {k: {"value": v} for k, v in c.items()}}) for c in configs]))
"""


def with_macro(macro):
    command = ["${env}", "${interpreter}", f"${{{macro}}}"]
    return converted(sweep(PARAMETERS, command=command))[0]


def config_of(trial):
    fixed = {"net.act": trial["net.act"], "net.bias": False, "shape": {"a": None}}
    flat = {name: value for name, value in trial.items() if name != "net.act"}
    return dict(sorted((flat | nested(fixed)).items()))


@pytest.mark.servers
def test_every_macro_gives_the_words_that_wandbs_own_agent_builds():
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    printed = subprocess.check_output(
        [python_with_libraries(), "-c", AGENT],
        input=json.dumps(list(map(config_of, TRIALS))).encode(),
        env=os.environ | offline | {"WANDB_BASE_URL": "http://127.0.0.1:1"},
    )
    for macro in MACROS:
        spec = with_macro(macro)
        assert [words(spec, each) for each in TRIALS] == [its[macro] for its in json.loads(printed)]


def test_values_are_spelt_as_in_python_and_the_json_file_has_their_types():
    assert words(with_macro("args"), TRIALS[0]) == [
        *("--amp=True", "--decay=None", "--lr=-1e-05", "--names=['a', \"it's\"]"),
        *("--net={'act': 'relu', 'bias': False}", "--opt.name=adam", "--shape={'a': None}"),
    ]
    [file] = words(with_macro("args_json_file"), TRIALS[1])
    assert json.loads(Path(file).read_text()) == config_of(TRIALS[1])


def test_the_commands_own_words_stay_text():
    command = [
        "${interpreter}",
        "${program}",
        HOSTILE,
        "'{lr}'",
        "",
        3,
        True,
        "${envvar:A}/${envvar:B}",
    ]
    spec, _ = converted(sweep(program="my $0.py", command=command))
    assert words(spec, A="x y") == ["my $0.py", HOSTILE, "'{lr}'", "", "3", "True", "x y/B"]
    assert not Path("x").exists()
    spec, _ = converted(sweep(command=["${env}", "A=1 2", "bash", "-c", 'show "$A"']))
    assert words(spec) == ["1 2"]


def test_a_program_is_found_from_where_an_agent_would_be_started():
    write({"train.py": "", "sweeps/first.yaml": json.dumps(sweep())})
    assert converted("sweeps/first.yaml")[0].train.code == str(Path.cwd())
    write({"sweeps/train.py": ""})
    assert converted("sweeps/first.yaml")[0].train.code == str(Path.cwd() / "sweeps")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (sweep(method="bayse"), "method: cannot be 'bayse'. Did you mean 'bayes'?"),
        (sweep(method="custom"), "method: Stepwell cannot run a scheduler"),
        (
            sweep(metrics=[{"name": "a"}, {"name": "b"}]),
            "metrics: Stepwell ranks trials by one metric",
        ),
        (sweep(metric="loss"), "metric: should hold keys and values"),
        (sweep(metric={"name": "a", "goal": "max"}), "metric.goal: .* 'maximize'"),
        (sweep(run_cap=0), "run_cap: should be a whole number of at least 1"),
        (sweep(program=None), "program: is required"),
        (sweep(command="python train.py"), "command: should be a list"),
        (sweep(command=["${arg}"]), r"command\[0\]: W&B has no macro .* 'args'"),
        (sweep(method="grid"), "parameters.lr: a grid cannot search a uniform"),
        (sweep({"x": [1, 2]}), "parameters.x: should be as {value: 3}"),
        (sweep({"x": {"valuess": [1]}}), "parameters.x.valuess: .* 'values'"),
        (sweep({"x": {"values": []}}), "parameters.x.values: is required"),
        (sweep({"x": {"min": 1}}), "parameters.x.max: is required"),
        (sweep({"x": {"min": 2, "max": 1}}), "parameters.x: min .2. must be below"),
        (sweep({"x": {"min": 1, "max": 2, "distrbution": "u"}}), "distrbution: .* 'distribution'"),
        (sweep({"x": {"min": 1, "max": 9, "q": 2}}), "parameters.x.q: has no meaning"),
        (sweep({"x": {"distribution": "log_uniform_values", "min": 0, "max": 1}}), "x.min: .* 0"),
        (sweep({"x": {"distribution": "log_uniform", "min": 1, "max": 1e3}}), "power of 1000"),
        (sweep({"x": {"min": -1e308, "max": 1e308}}), "^parameters.x: is too wide"),
    ],
)
def test_a_mistake_is_told_in_the_sweeps_own_terms(given, message):
    with pytest.raises(InputError, match=message):
        stepwell.convert(given)


def test_set_gives_what_the_sweep_lacks():
    with pytest.raises(InputError, match=r"--set tune\.metric=NAME"):
        load_spec(given := sweep(metric=None))
    Path("stepwell.yaml").write_text(stepwell.convert(given, set=["tune.metric=val_loss"]))
    assert load_spec(".").objective().metric == "val_loss"
