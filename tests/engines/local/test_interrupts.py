"""Ctrl-C and kill, at several moments and on each kind of process."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import stepwell
from rig.servers import until
from stepwell.engines.signals import signals_as_interrupt
from support import COMMAND, alive, as_flags, cli_json, command_spec, last_run

WAITER = """
    import os, sys, time
    while os.environ["SUBID"] != "baseline" and not os.path.exists(sys.argv[2]):
        time.sleep(0.05)
    open(os.environ["RESULT_DIR"] + "/model/x", "w").close()
    print("loss=" + sys.argv[1])
"""


def is_server(process):
    with suppress(psutil.NoSuchProcess):
        return "stepwell.engines.local.forkserver" in process.cmdline()
    return False


class Background:
    """A run in a process group of its own, as a shell would start it."""

    def __init__(self):
        Path("tmp").mkdir()
        self.go_on = Path("go-on").resolve()
        tune = {
            "metric": "loss",
            "trials": 3,
            "parallel": 2,
            "ramp": [2],
            "space": {"x": [1, 2, 3]},
        }
        spec = command_spec("python wait.py {x} {until}", {"tune": tune}, wait=WAITER)
        flags = as_flags({"train.params.until": str(self.go_on)})
        self.process = psutil.Popen(
            [*COMMAND, "run", spec, "--json", *flags],
            env=os.environ | {"TMPDIR": str(Path("tmp").resolve())},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.descendants = []

    def until_the_server_starts(self):
        self.descendants = until(lambda: list(filter(is_server, self.process.children())))

    def until_two_trials_train(self):
        until(lambda: len(list(Path().glob(".stepwell/runs/*/trials/[01]/attempts/1"))) == 2)
        until(lambda: len(self.process.children(recursive=True)) == 5)
        self.descendants = self.process.children(recursive=True)

    def generation(self, depth):
        """1 is the server, 2 a harness, 3 its command."""
        process = self.process
        for _ in range(depth):
            process = process.children()[0]
        return process

    def finish(self):
        self.stdout, self.stderr = self.process.communicate(timeout=120)
        return self.process.returncode

    def assert_left_nothing(self):
        assert not any(map(alive, self.descendants))
        assert not list(Path("tmp").glob("stepwell-*"))
        assert not list(Path(".stepwell").rglob("*.partial"))
        records = [json.loads(path.read_text()) for path in Path(".stepwell").rglob("*.json")]
        assert all(each["state"] != "running" for each in records if each["record"] == "attempt")


@pytest.fixture
def run():
    background = Background()
    yield background
    for process in (background.process, *background.descendants):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_cancel_ends_a_local_run_from_another_terminal(run):
    run.until_two_trials_train()
    assert cli_json("cancel", "last")["status"] == "cancelled"
    assert run.finish() == 1
    run.assert_left_nothing()
    assert cli_json("cancel", "last")["status"] == "cancelled"


@pytest.mark.parametrize(
    ("moment", "sent"),
    [
        (Background.until_the_server_starts, signal.SIGINT),
        (Background.until_two_trials_train, signal.SIGINT),
        (Background.until_two_trials_train, signal.SIGTERM),
    ],
)
def test_ctrl_c_leaves_no_process_and_nothing_half_written(run, moment, sent):
    moment(run)
    os.killpg(run.process.pid, sent)
    os.killpg(run.process.pid, sent)  # people press it twice
    assert run.finish() in (1, -sent)
    assert "Traceback" not in run.stderr
    run.assert_left_nothing()
    summary = stepwell.status()
    assert summary["status"] == json.loads(run.stdout)["status"] == "cancelled"
    assert {trial["state"] for trial in summary["trials"]} <= {"cancelled"}


@pytest.mark.parametrize(
    ("where", "stopped_at"),
    [
        ("stepwell.engines.local.pool.HarnessPool.warm_up", "preprocess"),
        ("stepwell.workflow.callback.Callback.on_step_end", "train"),
    ],
)
def test_ctrl_c_outside_a_step_cancels_the_run_too(monkeypatch, where, stopped_at):
    with monkeypatch.context() as patched, suppress(KeyboardInterrupt):
        patched.setattr(where, lambda *_: signal.default_int_handler(signal.SIGINT, None))
        stepwell.run(command_spec("echo loss=1"), quiet=True)
    assert stepwell.status()["status"] == "cancelled"
    assert last_run().step(stopped_at).state == "cancelled"
    assert stepwell.resume(quiet=True)["status"] == "succeeded"


def test_after_kill_9_the_rest_ends_and_the_steps_go_on_from_the_records(run):
    run.until_two_trials_train()
    run.process.kill()
    run.finish()
    until(lambda: not any(map(alive, run.descendants)), seconds=30)
    run.assert_left_nothing()
    killed = stepwell.status()
    assert (killed["status"], killed["error"][-7:]) == ("failed", "killed.")

    run.go_on.touch()
    summary = stepwell.resume(quiet=True)
    assert summary["status"] == "succeeded"
    assert [t["params"] for t in summary["trials"][:2]] == [t["params"] for t in killed["trials"]]
    assert [trial["attempts"] for trial in summary["trials"]] == [2, 2, 1]


@pytest.mark.parametrize("depth", [2, 3], ids=["harness", "command"])
def test_a_killed_process_costs_a_restart(run, depth):
    run.until_two_trials_train()
    run.generation(depth).kill()
    run.go_on.touch()
    assert run.finish() == 0
    run.assert_left_nothing()
    summary = json.loads(run.stdout)
    found = sorted((trial["state"], trial["attempts"]) for trial in summary["trials"])
    assert found == [("succeeded", 1), ("succeeded", 1), ("succeeded", 2)]


def test_a_killed_server_fails_the_run_with_a_message(run):
    run.until_two_trials_train()
    run.generation(1).kill()
    assert run.finish() == 1
    assert "Error: The process that starts the trials was killed" in run.stderr
    until(lambda: not any(map(alive, run.descendants)), seconds=30)
    run.assert_left_nothing()


def test_a_signal_is_held_back_only_during_the_clean_up_after_another():
    cleaned = []
    with signals_as_interrupt():
        for _ in range(2):
            try:
                signal.raise_signal(signal.SIGTERM)
            except KeyboardInterrupt:
                signal.raise_signal(signal.SIGTERM)
                cleaned.append(True)
    assert cleaned == [True, True]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
