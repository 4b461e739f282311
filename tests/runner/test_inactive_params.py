"""An inactive parameter reaches no script, and a training's seed does."""

import json
import subprocess

import pytest

from stepwell import InputError
from stepwell.runner.shell import substitute
from stepwell.spec import load_spec
from support import command_spec, last_run, run_command, write

SPACE = {"opt": ["adam", "sgd"], "momentum": {"choices": [0.5, 0.9], "when": {"opt": "sgd"}}}
GRID = {"tune.space": SPACE, "tune.algorithm": "grid", "tune.ramp": []}
SHOW = "show() { printf '%s ' ${M+M=$M} \"$@\"; }\n"
SCRIPT = """
import argparse, json, os
parser = argparse.ArgumentParser()
parser.add_argument("--opt")
parser.add_argument("--momentum", type=float)
parser.add_argument("--seed", type=int)
seen = vars(parser.parse_args()) | {"json": json.load(open("config.json"))}
seen["wandb"] = "momentum" in open(os.environ["WANDB_SWEEP_PARAM_PATH"]).read()
seen["variable"] = os.environ["STEPWELL_SEED"]
json.dump(seen, open(os.environ["SEEN"] + "/" + os.environ["SUBID"] + ".json", "w"))
print(f"loss={seen['momentum'] or 2}")
"""


def words(command, params, inactive):
    script, variables = substitute(SHOW + command, params, {"seed": 7}, inactive)
    done = subprocess.run(["bash", "-ec", script], env=variables, capture_output=True, check=True)
    return done.stdout.decode().strip()


def message_of(summary):
    [message] = (each["message"] for each in summary["findings"] if each["level"] == "stop")
    return message


@pytest.mark.parametrize(
    ("command", "without", "whole"),
    [
        ("show {args}", "--opt x", "--opt x --momentum 0.5"),
        ("show {overrides}", "opt=x", "opt=x momentum=0.5"),
        ("show {--momentum/--still} a", "a", "--momentum 0.5 a"),
        ("show --momentum {momentum} data", "data", "--momentum 0.5 data"),
        ('show -m "{momentum}" -v', "-v", "-m 0.5 -v"),
        ("show a \\\n  --beta \\\n  {momentum} \\\n  {args}", "a --opt x", "a --beta 0.5 --opt x"),
        ("show -v --momentum={momentum};show b", "-v b", "-v --momentum=0.5 b"),
        ("show '--momentum={momentum}' a", "a", "--momentum=0.5 a"),
        ("show a=1 +sgd.momentum='{momentum}'", "a=1", "a=1 +sgd.momentum=0.5"),
        ("show --set=momentum={momentum} a", "a", "--set=momentum=0.5 a"),
        ("M={momentum} N=1 show a", "a", "M=0.5 a"),
        ('echo "$(show a -m {momentum})"', "a", "a -m 0.5"),
    ],
)
def test_an_inactive_value_takes_its_flag_along(command, without, whole):
    load_spec(command_spec(command, GRID))
    assert words(command, {"opt": "x"}, {"momentum": 0.5}) == without
    assert words(command, {"opt": "x", "momentum": 0.5}, {}) == whole


def test_groups_and_members_of_inactive_parameters_are_left_out_too():
    inactive = {"sgd.momentum": 0.5, "decay": {"rate": 2}, "net.heads": 4}
    command = "show --sgd {sgd} --rate {decay.rate} --net {net}"
    assert words(command, {"net.kind": "cnn"}, inactive) == '--net {"kind": "cnn"}'


@pytest.mark.parametrize(
    "command",
    [
        *("show {momentum}", "show --out runs/{momentum}", "show --m={momentum},1"),
        *("show --betas {momentum} 0.99", "show --betas 0.9 {momentum}"),
        *("show --set momentum={momentum}", "bash -c 'show --momentum {momentum}'"),
        *('show "a --momentum={momentum}"', "cat <<END\nmomentum={momentum}\nEND"),
        *("M={momentum}\nshow $M", "export M={momentum} N; show", "A=1 M={momentum} B=2; show"),
    ],
)
def test_a_value_that_cannot_be_left_out_is_refused_with_forms_that_can(command):
    with pytest.raises(InputError, match=r"train.command: \{momentum\} has no value") as caught:
        load_spec(command_spec(command, GRID))
    advised = [word.strip(",") for word in str(caught.value).split() if word.startswith("--")]
    assert len(advised) == 2
    load_spec(command_spec(" ".join(["show", *advised]), GRID))


def test_a_script_gets_only_what_is_active_and_its_seed(tmp_path):
    settings = {"train.params.momentum": 0.1, "train.env.SEEN": str(tmp_path), "seed": 7}
    command = "python train.py --momentum {momentum} {--seed} {args}"
    summary = run_command(command, GRID | settings, train=SCRIPT)
    assert summary["best"]["params"] == {"opt": "sgd", "momentum": 0.5}
    trainings = last_run().trials.trainings()
    assert sorted(trial.value for trial in trainings) == [0.5, 0.9, 2, 2]
    for trial in trainings:
        params = trial.record.params
        assert ("momentum" in params) == (params["opt"] == "sgd")
        rest = {"json": params, "wandb": "momentum" in params, "seed": 7, "variable": "7"}
        seen = json.loads((tmp_path / f"{trial.label}.json").read_text())
        assert seen == {"momentum": None} | params | rest


def test_a_parameter_named_seed_wins_and_args_adds_none():
    assert words("show {seed} {args}", {"a": 1}, {}) == "7 --a 1"
    assert words("show {--seed}", {"seed": 1}, {}) == "--seed 1"
    assert words("show a {--seed}", {}, {"seed": 1}) == "a"


def test_the_baseline_checks_an_inactive_parameter_in_the_config_that_its_trials_read():
    command = "echo loss=$(sed -n 's/^mo.*: //p' configs/{opt}.yaml)"
    write({"project/configs/adam.yaml": "more: 3\n", "project/configs/sgd.yaml": "momentun: 1\n"})
    told = message_of(run_command(command, GRID))
    assert "momentum would not reach the script: there is no such key in configs/sgd.yaml" in told
    assert not last_run().trials.search()

    write({"project/configs/sgd.yaml": "momentum: 1\n"})
    run_command(command, GRID)
    assert sorted(trial.value for trial in last_run().trials.search()) == [0.5, 0.9, 3]


def test_a_config_keeps_its_own_value_of_an_inactive_parameter():
    write({"project/c.yaml": "opt: x\nmomentum: 3\n"})
    command = "echo loss=$(sed -n 's/^momentum: //p' c.yaml)"
    run_command(command, GRID | {"train.params.momentum": 0.1})
    assert sorted(trial.value for trial in last_run().trials.trainings()) == [0.5, 0.9, 3, 3]
