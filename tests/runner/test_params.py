"""Whole runs of scripts that are not changed for Stepwell."""

import json
import socket
import sys
from pathlib import Path

import pytest

import stepwell
from rig.programs import python_with_libraries
from stepwell.errors import CannotStartError
from stepwell.runner import ports
from support import last_run, run_command, write

GRID = {"tune.algorithm": "grid", "tune.ramp": []}
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": "http://127.0.0.1:1",
}
READ_RATE = "echo loss=$(sed -n 's/ *lr: //p' {})"


def values():
    return sorted(trial.value for trial in last_run().trials.search())


def stopped_by(summary):
    [message] = (each["message"] for each in summary["findings"] if each["level"] == "stop")
    return message


def test_a_nested_space_reaches_the_file_that_a_parameter_chooses():
    write({"project/configs/big.yaml": "size: 9\noptimizer:\n  lr: 1\n"})
    command = "grep 'size: 9' configs/{size}.yaml; " + READ_RATE.format("configs/{size}.yaml")
    settings = {"tune.space": {"optimizer": {"lr": [2, 3]}}, "train.params.size": "big"}
    summary = run_command(command, GRID | settings | {"train.outputs": "configs"})
    assert (values(), summary["best"]["params"]["optimizer.lr"]) == ([2, 3], 2)
    assert summary["model"] is None  # a config is none
    assert Path("project/configs/big.yaml").read_text().endswith("lr: 1\n")


@pytest.mark.parametrize(
    ("name", "reason", "cure"),
    [
        ("lr", "Did you mean 'optimizer.lr'?", {"tune.space": {"optimizer.lr": [2, 3]}}),
        (
            "optimizer.lr",
            "Name those that should get it in train.config",
            {"train.config": "a.yaml"},
        ),
    ],
)
def test_a_parameter_that_would_not_arrive_stops_the_baseline(name, reason, cure):
    write(dict.fromkeys(["project/a.yaml", "project/b.yaml"], "optimizer:\n  lr: 1\n"))
    command = READ_RATE.format("a.yaml") + "; cat b.yaml" * (name != "lr")
    message = stopped_by(run_command(command, GRID | {"tune.space": {name: [2, 3]}}))
    assert f"{name} would not reach the script" in message
    assert reason in message
    assert not last_run().trials.search()
    stepwell.resume(set=cure, quiet=True)
    assert values() == [2, 3]


FLAGS = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=int, default=1)
    parser.add_argument("--amp", action="store_true")
    settings = vars(parser.parse_args())
    {}
    print(f"loss={{settings['lr'] + 10 * settings['amp']}}")
"""


@pytest.mark.parametrize("words", ["{args}", "--lr={lr} {--amp}"])
def test_a_config_that_wins_over_the_flags_has_their_values(words):
    write({"project/config.yaml": "lr: 1\namp: true"})
    script = FLAGS.format("import yaml; settings |= yaml.safe_load(open('config.yaml'))")
    settings = GRID | {"tune.space.lr": [2, 3], "train.params.amp": False}
    run_command(f"{sys.executable} train.py {words}", settings, train=script)
    assert values() == [2, 3]


@pytest.mark.parametrize(
    ("words", "advice", "cure"),
    [("", "Add {--lr} to train.command", "{--lr}"), ("--lr 1", "Write {lr} for", "--lr {lr}")],
)
def test_a_flag_that_is_not_passed_stops_the_baseline(words, advice, cure):
    settings = GRID | {"tune.space.lr": [2, 3]}
    summary = run_command(f"python train.py {words}", settings, train=FLAGS.format(""))
    assert advice in stopped_by(summary)
    stepwell.resume(set={"train.command": f"python train.py {cure}"}, quiet=True)
    assert values() == [2, 3]


def test_a_shell_script_that_drops_its_arguments_stops_the_baseline():
    write({"project/run.sh": "python train.py"})
    settings = GRID | {"tune.space.lr": [2, 3]}
    summary = run_command("bash run.sh {args}", settings, train=FLAGS.format(""))
    assert 'run.sh does not read its arguments. Add "$@"' in stopped_by(summary)
    write({"project/run.sh": 'python train.py "$@"'})
    stepwell.resume(quiet=True)
    assert values() == [2, 3]


def test_a_variable_may_name_the_config():
    write(dict.fromkeys(["project/base.yaml", "project/big.yaml"], "lr: 1"))
    settings = {"tune.space.lr": [2, 3], "train.env.CONFIG": "big.yaml"}
    write({"project/train.sh": "file=${CONFIG:-$(echo base.yaml)}; " + READ_RATE.format("$file")})
    run_command("bash train.sh", GRID | settings)
    assert values() == [2, 3]


def test_a_placeholder_is_checked_in_a_run_that_is_changed_too():
    run_command("echo loss={lr}", {"train.params.lr": 1})
    summary = stepwell.rerun(set={"train.command": "echo loss=1 {--lrr}"}, quiet=True)
    assert "{--lrr} names no parameter" in stopped_by(summary)


WANDB = """
    import json, os, wandb
    run = wandb.init(config={"lr": 1, "kept": 1, "opt": {"eps": 1, "name": "a"}})
    wandb.config.update({"lr": 2})
    seen = {"config": dict(wandb.config), "sweep": run.sweep_id or run.settings.sweep_id}
    json.dump(seen, open(os.environ["SEEN"], "w"))
    print(f"loss={wandb.config.lr}")
"""


@pytest.mark.servers
def test_wandb_config_has_the_trials_values_and_the_run_is_in_no_sweep():
    seen, params = Path("seen.json").resolve(), {"lr": 1e-05, "opt.eps": "no", "sizes": [1, None]}
    folders = {f"WANDB_{name}_DIR": str(Path.cwd()) for name in ("CONFIG", "CACHE", "DATA")}
    settings = {"train.params": params, "train.env": OFFLINE | folders | {"SEEN": str(seen)}}
    summary = run_command(f"{python_with_libraries()} train.py", settings, train=WANDB)
    assert summary["baseline"]["value"] == 1e-05
    config = params | {"kept": 1, "opt": {"eps": "no", "name": "a"}}
    assert json.loads(seen.read_text()) == {"config": config, "sweep": None}


@pytest.mark.servers
def test_a_script_for_wandb_runs_without_an_account_as_advised(monkeypatch):
    for name in ("WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    online = {name: value for name, value in OFFLINE.items() if name != "WANDB_MODE"}
    settings = {"train.params.lr": 3, "train.env": online | {"HOME": str(Path.cwd())}}
    script = "import wandb; wandb.init(); print(f'loss={wandb.config.lr}')"
    summary = run_command(f"{python_with_libraries()} train.py", settings, train=script)
    assert (advice := "train.env.WANDB_MODE=offline") in stopped_by(summary)
    assert stepwell.resume(set=[advice], quiet=True)["baseline"]["value"] == 3


HYDRA = """
    import hydra

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(config):
        assert (config.model.name, config.note) == ("big", "1, 2")
        print(f"loss={config.optimizer.lr * config.model.depth}")

    main()
"""


@pytest.mark.servers
@pytest.mark.parametrize("passed", ["{overrides}", "model={model} model.depth={model.depth}"])
def test_hydra_gets_overrides_and_its_own_file(passed):
    config = "defaults: [model: small, _self_]\nnote:\noptimizer: {lr: 1}"
    write(
        {
            "project/conf/config.yaml": config,
            "project/conf/model/small.yaml": "{name: small, depth: 1}",
            "project/conf/model/big.yaml": "{name: big, depth: 2}",
        }
    )
    params = {"model": "big", "model.depth": 4, "note": "1, 2", "optimizer": {"lr": 1e-05}}
    command = f"{python_with_libraries()} train.py {passed}"
    summary = run_command(command, {"train.params": params}, train=HYDRA)
    assert summary["baseline"]["value"] == 4e-05


def test_trials_that_run_at_once_have_ports_of_their_own(monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "29500")
    met = Path("met").resolve()
    met.mkdir()
    command = f"""
        test "$MASTER_ADDR $PET_MASTER_PORT" = "127.0.0.1 $MASTER_PORT"
        test $SUBID = baseline || touch {met}/$SUBID
        until test $SUBID = baseline -o $(ls {met} | wc -l) = 2; do sleep 0.05; done
        echo {{x}} loss=$MASTER_PORT
    """
    settings = {"tune.space.x": [1, 2], "tune.parallel": 2}
    run_command(command, GRID | settings | {"train.timeout": "2m"})
    assert len({port for port in values() if port in ports.PORTS}) == 2


def test_a_script_with_a_port_of_its_own_is_told_of_the_trials():
    script = "import os, socket; {}\nsocket.create_server(('127.0.0.1', port)); print('loss=1')"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        own = script.format(f"port = {taken.getsockname()[1]}")
        assert "take the one in $MASTER_PORT" in stopped_by(run_command("python a.py", a=own))
        write({"project/a.py": script.format("port = int(os.environ['MASTER_PORT'])")})
        assert stepwell.resume(quiet=True)["baseline"]["value"] == 1


def test_a_port_is_held_before_its_script_binds_it(monkeypatch):
    first, busy = ports.ReservedPort(), ports.ReservedPort().number
    monkeypatch.setattr(ports, "PORTS", [first.number, busy])
    with socket.create_server(("127.0.0.1", busy)), pytest.raises(CannotStartError, match="port"):
        ports.ReservedPort()
    assert ports.ReservedPort().number == busy
    with socket.socket() as plain:  # without SO_REUSEADDR
        plain.bind(("127.0.0.1", first.number))


def test_a_fixed_parameter_that_would_not_arrive_stops_the_baseline_too():
    settings = {"train.params": {"lr": 5, "beams": 2}, "evaluate.command": "echo loss={beams}"}
    write({"project/config.yaml": "rate: 1"})
    summary = run_command(READ_RATE.format("config.yaml"), settings)
    assert "lr would not reach the script: there is no such key" in stopped_by(summary)
    write({"project/config.yaml": "lr: 1"})
    assert stepwell.resume(quiet=True)["baseline"]["value"] == 5


def test_a_fixed_parameter_may_be_for_the_config_of_the_test_script():
    settings = {"train.params": {"beams": 2}, "evaluate.command": "cat decode.yaml; echo loss=1"}
    write({"project/config.yaml": "lr: 1", "project/decode.yaml": "beams: 1"})
    assert run_command(READ_RATE.format("config.yaml"), settings)["baseline"]["value"] == 1


def test_a_fixed_parameter_may_have_a_namesake_in_another_group():
    script = "import json\nprint(f\"loss={json.load(open('config.json'))['head']['width']}\")"
    write({"project/config.json": '{"body": {"width": 1}}', "project/fit.py": script})
    summary = run_command("python fit.py", {"train.params": {"head": {"width": 3}}})
    assert summary["baseline"]["value"] == 3
