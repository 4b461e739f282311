"""Restarts from checkpoints, `resume` and `rerun`, and who may drive a run."""

import json
import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

import stepwell
from rig import warm
from rig.servers import until
from stepwell import InputError, StepwellError
from stepwell.engines import get_engine
from stepwell.engines.local import heartbeat
from stepwell.runner.checkpoints import Checkpoints
from stepwell.runner.outputs import matches
from stepwell.spec import load_spec, parse_overrides
from stepwell.storage.records.heartbeat import Heartbeat, Process
from stepwell.storage.runs import create_run, open_run
from stepwell.workflow import resuming
from stepwell.workflow.changes import changed_spec
from support import COMMAND, alive, cli, cli_json, command_spec, last_run, run_command, write

# Counts to $1, with its state in a checkpoint. $HOOK runs after each step.
COUNTER = """
    state="$CHECKPOINT_DIR/state"
    step=$(cat "$state" 2>/dev/null || echo 0)
    [[ $step =~ ^[0-9]+$ ]] || { echo "ValueError: half a checkpoint"; exit 1; }
    first=$step
    while (( step < $1 )); do
        step=$((step + 1))
        echo "epoch $step loss=$(( $2 + 1000 / step )) first=$first"
        echo $step > "$state.new"; mv "$state.new" "$state"
        eval "$HOOK"
    done
    echo $2 > "$RESULT_DIR/model/x"
"""


def stored(number):
    """A shell's test of whether the store has this checkpoint."""
    return f"ls {Path.cwd()}/.stepwell/runs/*/trials/*/checkpoints/{number}/*.json"


def counting(steps, hook="", **settings):
    write({"project/count.sh": COUNTER})
    keys = {key.replace("__", "."): value for key, value in settings.items()}
    given = {"train.env": {"HOOK": hook}, "train.params": {"x": 0, "steps": steps}}
    return command_spec("bash count.sh {steps} {x}", given | keys)


def searching(trials, steps=1, hook="", **settings):
    space = {"x": {"min": 1, "max": 40}}
    return counting(steps, hook, tune__space=space, tune__trials=trials, **settings)


@contextmanager
def background(*arguments):
    """It starts warm, but what it starts does not, and so is found among its descendants."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | {warm.ADDRESS_VARIABLE: ""}
    process = warm.Popen([*COMMAND, *arguments], env=environment, **pipes)
    try:
        yield process
    finally:
        kill_everything(process)


def kill_everything(process, but=None):
    """Stopped first, so that none starts another while they are listed."""
    if process.poll() is not None:  # its id may be another's by now
        process.communicate()
        return
    stopped = set()
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        while more := {root, *root.children(recursive=True)} - stopped - {but}:
            stopped |= more
            for each in more:
                with suppress(psutil.NoSuchProcess):
                    each.suspend()
    for each in stopped:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.communicate()
    until(lambda: not any(map(alive, stopped)))  # a signal takes its time


def points(summary):
    return [trial["params"]["x"] for trial in summary["trials"]]


@pytest.mark.parametrize(("algorithm", "seed"), [("tpe", 0), ("grid", 1)])
def test_after_kill_9_at_random_moments_resume_ends_with_exactly_n_trials(algorithm, seed):
    spec = searching(14, 3, "sleep 0.05", tune__algorithm=algorithm, tune__parallel=3)
    rng, arguments, known = random.Random(seed), ["run", spec], []

    def records():  # unlike Path.glob, os.walk lives with folders that vanish
        names = (name for _, _, names in os.walk(".stepwell/runs") for name in names)
        return sum(name.endswith(".json") for name in names)

    for _ in range(5):
        goal = records() + rng.randint(2, 16)
        with background(*arguments) as process:
            while records() < goal and process.poll() is None:
                time.sleep(0.005)
        for path in Path(".stepwell").rglob("*.json"):
            assert json.loads(path.read_text())["format"]
        arguments, found = ["resume"], points(stepwell.status())
        assert found[: len(known)] == known
        known = found
    summary = stepwell.resume(quiet=True)
    assert (summary["status"], summary["model"]["version"]) == ("succeeded", 1)
    assert [(t["id"], t["state"]) for t in summary["trials"]] == [
        (n, "succeeded") for n in range(14)
    ]
    assert (points(summary)[: len(known)], len(set(points(summary)))) == (known, 14)
    assert [t["value"] for t in summary["trials"]] == [x + 333 for x in points(summary)]
    assert max(trial["attempts"] for trial in summary["trials"]) > 1


@pytest.mark.parametrize("sent", ["KILL", "TERM"])
def test_a_trial_that_is_killed_goes_on_from_its_checkpoint(sent):
    hook = f"(( step == 3 && first == 0 )) && kill -{sent} $$"
    summary = stepwell.run(counting(5, hook), quiet=True)
    trial = last_run().trials.baseline()
    assert (summary["status"], trial.attempts, trial.values("first")) == (
        "succeeded",
        2,
        [0, 0, 0, 3, 3],
    )
    assert "goes on from checkpoint" in stepwell.logs(trial="baseline")


def test_the_best_model_so_far_survives_a_restart_and_no_stale_value_is_taken_for_the_last():
    script = f"""
        step=$(cat "$CHECKPOINT_DIR/step" || echo 0)
        while (( step++ < 2 )); do
            (( step == 1 )) && echo best | tee "$RESULT_DIR/model/a" > b.pt
            echo $step > "$CHECKPOINT_DIR/step"
            until {stored("$step")}; do sleep 0.05; done
            (( step == 2 )) && mkdir {Path.cwd()}/once && kill -KILL $$
            echo epoch $step loss=$step
        done
    """
    summary = run_command(script, {"train.outputs": "*.pt", "train.restarts": 1})
    assert (summary["baseline"]["value"], summary["baseline"]["attempts"]) == (2, 3)
    assert [path.read_text() for path in Path(summary["model"]["uri"]).iterdir()] == ["best\n"] * 2


def test_restarts_have_an_end():
    summary = run_command("kill -KILL $$", {"train.restarts": 2})
    assert (summary["baseline"]["cause"], summary["baseline"]["attempts"]) == ("out-of-memory", 3)


def test_a_checkpoint_that_the_script_cannot_read_gives_way_to_the_one_before():
    hook = f"""
        (( step == 1 )) && until {stored(1)}; do sleep 0.05; done
        (( step == 2 && first == 0 )) && echo -n > "$state" && kill -KILL $$
    """
    stepwell.run(counting(3, hook), quiet=True)
    trial = last_run().trials.baseline()
    assert (trial.state, trial.attempts, trial.values("first")) == ("succeeded", 3, [0, 1, 1])


def test_on_sigterm_a_script_has_time_to_save_and_a_damaged_copy_is_passed_over():
    script = """
        import os, signal, sys, time
        state = os.environ["CHECKPOINT_DIR"] + "/state"
        def save(*_):
            time.sleep(0.3)
            print('saving')
            open(state, "w").write("2")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        if os.path.exists(state):
            print("loss=" + open(state).read())
        else:
            open(state, "w").write("1")
            print("loss=9")
            time.sleep(600)
    """
    with background("run", command_spec("python s.py 2>&1 | tee out.txt", s=script)) as process:
        until(lambda: list(Path().glob(".stepwell/runs/*/trials/*/checkpoints/1/*.json")))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 1
    checkpoints, folder, said = Checkpoints(last_run().trials.baseline()), Path.cwd(), []
    assert checkpoints.restore(folder, said.append).number == 2
    [newest] = (p for p in Path(".stepwell").rglob("files/*/data") if p.read_text() == "2")
    newest.write_text("3")
    assert stepwell.resume(quiet=True)["baseline"]["value"] == 1
    assert "Checkpoint 2 is passed over: checkpoint/state fails" in stepwell.logs(trial="baseline")


def test_a_finished_run_takes_more_trials_and_registers_only_a_new_best():
    first = stepwell.run(searching(2, tune__algorithm="grid", train__params__x=99), quiet=True)
    assert "nothing left to do" in cli("resume").stderr
    with pytest.raises(InputError, match="already has 2 trials"):
        stepwell.resume(trials=1)
    with pytest.raises(InputError, match="stepwell rerun"):
        stepwell.resume(set={"tune.space.x": [1]})
    more = cli_json("resume", "--trials", 12)
    assert (points(more)[:2], len(set(points(more)))) == (points(first), 12)
    assert [stage["trials"] for stage in more["stages"]] == [1, 2, 4, 5]
    assert (more["model"]["version"], more["model"]["promoted"]) == (2, False)
    for summary in (first, more):
        assert Path(summary["model"]["uri"], "x").read_text() == f"{min(points(summary))}\n"
    assert stepwell.resume(set={"register.require": {"loss": "> 0"}})["model"]["version"] == 2


def test_a_stopped_run_goes_on_once_its_gate_is_overruled():
    stopped = stepwell.run(searching(9, hook="(( $2 == 0 )) || exit 1"), quiet=True)
    again = stepwell.resume(quiet=True)
    assert (stopped["status"], again["status"], points(again)) == (
        *["stopped"] * 2,
        points(stopped),
    )
    assert "--ignore=crashed" in cli("status").stdout
    summary = cli_json("resume", "last", "--ignore", "crashed")
    assert (summary["status"], len(summary["trials"])) == ("succeeded", 9)


def test_the_trials_that_stopped_a_run_run_again_once_the_cause_is_mended():
    hook = f"(( $2 == 0 )) || test -e {Path.cwd()}/mended"
    stopped = stepwell.run(searching(9, hook=f"{hook} || exit 1"), quiet=True)
    Path("mended").touch()
    summary = stepwell.resume(quiet=True)
    assert [trial["state"] for trial in summary["trials"]] == ["succeeded"] * 9
    assert len(first := points(stopped)) in (6, 7)  # the seventh, if the stages have overlapped
    assert (points(summary)[: len(first)], summary["status"]) == (first, "succeeded")


@pytest.mark.parametrize(
    ("error", "cause"), [("ModuleNotFoundError", "cannot-start"), ("ConnectionError", "crashed")]
)
def test_neither_a_bad_environment_nor_an_edited_spec_costs_a_checkpoint(error, cause):
    spec = counting(3, "(( step == 2 && first == 0 )) && kill -KILL $$", train__restarts=0)
    script = Path("project/count.sh")
    script.write_text(f'[ -z "$BROKEN" ] || {{ echo "$BROKEN: x"; exit 1; }}{script.read_text()}')
    assert stepwell.run(spec, quiet=True)["status"] == "stopped"
    with mock.patch.dict(os.environ, BROKEN=error):
        assert stepwell.resume(quiet=True)["baseline"]["cause"] == cause
    with Path("project/stepwell.yaml").open("a") as file:
        file.write("\n# a comment")
    assert stepwell.resume(quiet=True)["status"] == "succeeded"
    assert last_run().trials.baseline().values("first")[-1] == 2


def test_a_folder_that_was_half_written_gives_way_to_the_last_whole_one():
    script = f"""
        cd "$CHECKPOINT_DIR"; last=$(ls | tail -1)
        if [ "$last" ]; then cat $last/state; exit; fi
        mkdir 1; echo loss=1 > 1/state
        until {stored(1)}; do sleep 0.05; done
        mkdir 2
        for part in 2 3 4; do
            echo $part > 2/weights-$part; until {stored("$part")}; do sleep 0.05; done
        done
        mkdir {Path.cwd()}/once && kill -TERM $$
    """
    assert run_command(script)["baseline"]["value"] == 1
    assert last_run().trials.baseline().attempt.checkpoint == 1


def test_a_script_that_is_signalled_alone_and_exits_with_143_goes_on_from_its_checkpoint():
    script = """
        if [ -e "$CHECKPOINT_DIR/state" ]; then echo loss=1; exit; fi
        trap 'echo saved > "$CHECKPOINT_DIR/state"; exit 143' TERM
        echo loss=2; kill -TERM $$
    """
    baseline = run_command(script)["baseline"]
    assert (baseline["value"], baseline["attempts"]) == (1, 2)


def test_a_failed_baseline_runs_again_with_the_mended_code():
    command = f"""
        test ! -e "$CHECKPOINT_DIR/state"; echo bad > "$CHECKPOINT_DIR/state"
        until {stored(1)}; do sleep 0.05; done; python a.py
    """
    assert run_command(command, a="import typo")["status"] == "stopped"
    write({"project/a.py": "print('loss=1')"})
    summary = stepwell.resume(quiet=True)
    assert (summary["status"], summary["baseline"]["attempts"]) == ("succeeded", 2)


def test_resume_ends_what_a_killed_harness_has_left():
    Path("tmp").mkdir()
    told = Path("pid").resolve()
    spec = command_spec(f"[ -e {told} ] || {{ sleep 600 & echo $! > {told}; wait; }}; echo loss=1")
    with mock.patch.dict(os.environ, TMPDIR=str(Path("tmp").resolve())):
        with background("run", spec) as process:
            orphan = psutil.Process(int(until(lambda: told.exists() and told.read_text())))
            until(lambda: orphan.name() == "sleep")
            kill_everything(process, but=orphan)
        assert alive(orphan)
        assert cli_json("resume")["status"] == "succeeded"
    assert (alive(orphan), list(Path("tmp").iterdir())) == (False, [])


def test_rerun_makes_a_changed_copy_that_may_start_from_a_checkpoint():
    first = stepwell.run(searching(2, steps=2, train__params__x=99), until="tune", quiet=True)
    longer = ["--set", "train.params.steps=4", "--trials", 0]
    copy = cli_json("rerun", first["run"], *longer)
    assert (copy["run"] != first["run"], last_run().trials.baseline().values("first")) == (
        True,
        [0] * 4,
    )
    warm = cli_json("rerun", first["run"], *longer, "--from-checkpoint")
    assert last_run().trials.baseline().values("first") == [2, 2]
    assert warm["baseline"]["params"] == {"x": min(points(first)), "steps": 4}
    assert stepwell.status(first["run"]) == first
    assert "started-from" in {each["code"] for each in stepwell.rerun(quiet=True)["findings"]}
    stepwell.rerun(set={"train.start_from": None}, quiet=True)
    assert last_run().trials.baseline().values("first") == [0] * 4
    run_command("echo loss=1")
    with pytest.raises(InputError, match="left no checkpoint"):
        stepwell.rerun(from_checkpoint=True)


def test_one_trial_is_cancelled_by_hand_and_a_live_run_cannot_be_resumed():
    spec = searching(3, hook="[[ $SUBID == 1 ]] && sleep 600")
    with background("run", spec, "--json") as process:
        until(lambda: list(Path().glob(".stepwell/runs/*/trials/1/attempts/1/*.json")))
        with pytest.raises(InputError, match=f"is running, in process {process.pid}"):
            stepwell.resume()
        assert cli("cancel", "last", "--trial", 1).stdout == "Trial 1: cancelled.\n"
        assert process.wait(60) == 0
    summary = stepwell.resume(trials=4, quiet=True)
    assert Counter(t["state"] for t in summary["trials"]) == {"succeeded": 3, "cancelled": 1}


def test_of_several_who_resume_at_once_one_wins():
    run = get_engine("local").submit(load_spec(searching(1)), None)
    runs, ready = [open_run(run.uri) for _ in range(8)], threading.Barrier(8)

    def claim(each):
        spec = each.spec
        ready.wait()
        with suppress(InputError):
            return resuming.reopen(each, spec, "local", driver=Process.current())

    with ThreadPoolExecutor(8) as threads:
        assert [won.resumes for won in threads.map(claim, runs) if won] == [1]


def test_a_driver_on_another_machine_holds_its_claim_only_while_its_heartbeat_goes_on(monkeypatch):
    monkeypatch.setattr(heartbeat, "_INTERVAL", 0.3)
    elsewhere = Process(host="elsewhere", pid=os.getpid(), started=0)
    run = create_run(load_spec(searching(1)), "local", driver=elsewhere)
    with heartbeat.heartbeats(run), pytest.raises(InputError, match="on elsewhere"):
        stepwell.resume()
    run.store.write(run.heartbeat_key, Heartbeat().encode())  # its last
    assert stepwell.resume(quiet=True)["status"] == "succeeded"
    with pytest.raises(StepwellError, match="Another process has resumed"):
        run.trials.add(1, 1, {})  # it was only asleep


def test_a_folder_that_vanishes_while_outputs_are_sought_is_no_fault(monkeypatch):
    write({"work/checkpoint-1/a.bin": "", "work/checkpoint-2/a.bin": ""})
    scandir = os.scandir

    def after_a_rotation(folder):
        if Path(folder).name == "checkpoint-1":
            Path("work/checkpoint-1").rename("gone")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", after_a_rotation)
    assert list(matches(["**/*.bin"], Path("work"))) == [Path("work/checkpoint-2/a.bin")]


def test_a_resume_may_name_another_image():
    stepwell.run(command_spec("echo loss=1"), until="preprocess", quiet=True)
    changes = parse_overrides({"train.image": "registry.example/lab/torch:2"})
    assert changed_spec(last_run(), changes).train.image == "registry.example/lab/torch:2"
