"""Jobs that a real Slurm signals, preempts and kills."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from slurm_support import COUNTING, ONE_STAGE, SPACE, Waiting, before_sbatch, ended, run_on_slurm

import stepwell
from rig.servers import until
from stepwell.engines.slurm import commands
from stepwell.engines.slurm import job as batch_job
from stepwell.spec import load_spec
from stepwell.storage.runs import create_run
from support import cli, command_spec, last_run
from support.advice import command_in, found, refusal, typed


@pytest.fixture
def waiting():
    return Waiting()


def test_a_search_outlasts_a_signal_a_preemption_and_its_time_limit(slurm, waiting):
    settings = SPACE | waiting.settings | {"tune.ramp": [], "tune.trials": 5, "tune.parallel": 2}
    settings |= {"slurm.time": "1h", "tune.ignore": ["suspect-result"]}  # only two report again
    run = run_on_slurm("python count.py {x} 4 1 2", settings, "tune", False, count=COUNTING)["run"]
    waiting("1-1", "2-1")
    job = slurm.job(run, "tune-1")
    slurm("scancel", "--signal=TERM", job)
    assert "BeginTime" in until(lambda: stepwell.status()["waiting"], pause=0.3)
    assert stepwell.status()["status"] == "running"

    waiting("1-2", "2-2")
    slurm("srun", "--partition=urgent", "--nodelist=node1", "--cpus-per-task=4", "true")
    waiting("1-3", "2-3")
    slurm("scontrol", "update", f"job={job}", "TimeLimit=2")  # the warning is two minutes before

    summary = ended()
    assert summary["status"] == "succeeded"
    trials = summary["trials"]
    assert [(t["state"], t["attempts"]) for t in trials] == [
        ("succeeded", n) for n in (1, 4, 4, 1, 1)
    ]
    assert [round(t["value"] - t["params"]["x"]) for t in trials] == [1, 4, 4, 1, 1]
    assert [point.step for point in last_run().trials.get(1).attempt.curve] == [1, 2, 3, 4]
    assert (summary["jobs"][-1]["id"], summary["jobs"][-1]["requeues"]) == (job, 3)
    assert "DUE TO PREEMPTION" in Path(summary["jobs"][-1]["log"]).read_text()


def test_where_jobs_cannot_be_requeued_the_waiting_process_submits_them_again(slurm, waiting):
    settings = waiting.settings | {"slurm.directives": ["--no-requeue"]}
    once_it_waits = "until [ -e $WAITING/baseline-1 ]; do sleep 0.1; done"
    command = f"""
        [ -e $CHECKPOINT_DIR/step ] || ({once_it_waits}; scancel -s TERM $SLURM_JOB_ID) &
        python count.py 0 2 baseline
    """
    summary = run_on_slurm(command, settings, "tune-1", count=COUNTING)
    assert (summary["status"], summary["baseline"]["value"]) == ("succeeded", 2)
    preprocess, train, stage = (int(job["id"]) for job in summary["jobs"])
    assert (train, stage) == (preprocess + 3, preprocess + 4)


@pytest.mark.parametrize(
    ("saving", "reason"),
    [("", "before it had saved"), ("date +%N > $CHECKPOINT_DIR/x;", "got no further")],
)
def test_a_training_that_gets_nowhere_is_not_requeued_for_ever(slurm, saving, reason):
    command = f"{saving} echo step=1 loss=1; scancel -s TERM $SLURM_JOB_ID; sleep 900"
    summary = run_on_slurm(command, {"train.restarts": 0}, "train")
    assert (summary["status"], summary["baseline"]["cause"]) == ("stopped", "timeout")
    assert re.search(f"{reason}.*Raise slurm.time", summary["findings"][0]["message"])
    if not saving:
        state = found(r"save to (\S+) and go on", summary["findings"][0]["message"])[1] + "/x"
        mended = f"[ -e {state} ] || {{ touch {state}; {command}; }}; echo step=2 loss=2"
        summary = stepwell.resume(set={"train.command": mended}, until="train", quiet=True)
        assert (summary["status"], summary["baseline"]["value"]) == ("succeeded", 2)


def test_status_tells_the_ends_of_jobs_apart_with_or_without_accounts(slurm, monkeypatch):
    hog = "import time; kept = b'x' * (900 << 20); time.sleep(900)"
    alone = {"slurm.partition": "both", "train.resources.memory": "600Mi"}
    # If Slurm's warning came in time, a job would make way and never reach its limit.
    before_sbatch(slurm, monkeypatch, "script=$(grep -v '^#SBATCH --signal' <<<\"$script\")")

    def submit(name, command, node="node1"):
        directives = {"slurm.directives": ["--no-requeue", f"--nodelist={node}"], "name": name}
        return run_on_slurm(command, alone | directives, "tune-1", False, hog=hog)["run"]

    runs = {state: submit(state, "sleep 900") for state in ("timeout", "cancelled")}
    runs["out-of-memory"] = submit("out-of-memory", "python hog.py")
    runs["node-failure"] = submit("node-failure", "sleep 900", "node2")
    for state, command in {
        "timeout": "scontrol update job={} EndTime=now+5",
        "cancelled": "scancel {}",
        "node-failure": "scontrol update node=node2 state=down reason=test",
    }.items():
        job = slurm.job(runs[state], "train", "RUNNING")
        until(lambda run=runs[state]: list(Path(f".stepwell/runs/{run}").glob("trials/*/attempts")))
        slurm(*command.format(job).split())
    until(lambda: not slurm.queue(), pause=0.5)
    slurm("scontrol", "update", "node=node2", "state=resume", check=False)  # unless it is back
    until(lambda: "RUNNING" not in slurm("sacct", "--allocations"), pause=0.5)

    cures = {"timeout": "Raise slurm.time", "out-of-memory": "Raise train.resources.memory"}
    cures |= {"cancelled": "cancelled in Slurm", "node-failure": "lost a node"}
    pristine = {path: path.read_bytes() for path in Path(".stepwell/runs").rglob("*.json")}
    for source in ("queue", "accounts", "log"):
        for path, content in pristine.items():
            path.write_bytes(content)
        if source == "accounts":  # as a few minutes later
            monkeypatch.setattr(commands, "queued", lambda *_: [])
        if source == "log":
            monkeypatch.setenv("SLURM_CONF", slurm.without_accounts)
        for state, run in runs.items():
            summary = stepwell.status(run)
            jobs = summary["jobs"]
            assert [job["state"] for job in jobs] == ["completed", state, "cancelled"], source
            assert (jobs[1]["nodes"] is None) == (source == "log")
            assert summary["status"] == ("cancelled" if state == "cancelled" else "failed")
            assert cures[state] in summary["error"]
            assert jobs[1]["cpu_efficiency"] > 0
    assert "DUE TO TIME LIMIT" in cli("logs", runs["timeout"]).stdout
    assert {run["status"] for run in stepwell.runs()} == {"failed", "cancelled"}


def test_without_accounts_a_run_is_cancelled_and_resumed_from_its_checkpoint(
    slurm, waiting, monkeypatch
):
    monkeypatch.setenv("SLURM_CONF", slurm.without_accounts)
    run_on_slurm("python count.py 0 2 baseline", waiting.settings, None, False, count=COUNTING)
    waiting("baseline-1")
    assert (stepwell.cancel("last")["status"], slurm.queue()) == ("cancelled", [])
    summary = stepwell.resume(until="train", set={"slurm.partition": "both"}, quiet=True)
    assert (summary["status"], summary["baseline"]["value"]) == ("succeeded", 2)
    assert [(job["step"], job["state"]) for job in summary["jobs"]] == [("train", "completed")]


def test_a_run_is_not_given_up_by_someone_who_cannot_see_its_jobs(slurm, monkeypatch):
    run_on_slurm("echo loss=1", {"slurm.partition": "closed"}, wait=False)
    monkeypatch.setattr(commands, "queued", lambda *_: [])
    monkeypatch.setattr(commands, "cluster_name", lambda: "another")
    with pytest.warns(UserWarning, match="on the cluster rig"):
        assert stepwell.status()["status"] == "running"


def test_a_machine_without_slurm_says_so_and_records_nothing():
    result = cli("run", command_spec("echo loss=1"), "--on=slurm", env=os.environ | {"PATH": "bin"})
    assert (result.returncode, "Work on a login node" in result.stderr) == (1, True)
    assert stepwell.runs() == []


def test_a_job_whose_task_can_start_no_more_trials_ends(slurm):
    command = "kill -KILL $(cut -d ' ' -f 4 /proc/$PPID/stat); sleep 900"  # the harness's parent
    summary = run_on_slurm(command, until="train")
    assert summary["status"] == "failed"
    assert "On node1: The process that starts the trials was killed" in summary["error"]


def test_a_run_that_waits_too_long_says_so_and_stays_queued(slurm):
    project = command_spec("echo loss=1", {"slurm.partition": "closed", "tune.queue_timeout": "3s"})
    result = cli("run", project, "--on=slurm", "--until=train", "--store=lab")
    assert (result.returncode, "tune.queue_timeout" in result.stderr) == (1, True)
    assert len(slurm.queue()) == 2
    assert "PartitionDown" in typed(*command_in(result.stderr))


def test_where_arrays_are_refused_the_trials_are_packed(slurm, monkeypatch):
    refuse = '{ echo "sbatch: error: no arrays" >&2; exit 1; }'
    before_sbatch(slurm, monkeypatch, f'[[ $script != *"#SBATCH --array"* ]] || {refuse}')
    settings = ONE_STAGE | {"slurm": {"array": True, "partition": "closed"}}
    run = [
        "run",
        command_spec("echo loss={x}", settings),
        "--on=slurm",
        "--no-wait",
        "--until=tune",
    ]
    typed(*run, *found(r"into one job: (.*)", typed(*run, status=2))[1].split())
    assert len(slurm.queue()) == 3


def test_a_job_asks_nothing_while_a_trial_runs_and_rides_out_an_outage(slurm, s3):
    """The store is away as the trial ends, and for longer than one request may take."""
    started, go = Path("started").resolve(), Path("go").resolve()
    command = f"echo >> {started}; until [ -e {go} ]; do sleep 0.1; done; echo loss=1; rm {go}"
    store = f"{s3.bucket}/stepwell"
    project = command_spec(command, {"store": store})
    stepwell.run(project, until="preprocess", quiet=True)
    with slurm.reaching(int(s3.url.rpartition(":")[2])), pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPWELL_TIMEOUT", "3")
        stepwell.resume(on="slurm", until="train", wait=False, store=store)
        until(started.exists)
        s3.seen.clear()
        time.sleep(2)
        assert [path for method, path in s3.seen if "/slurm/" in path and method != "PUT"] == []
        s3.disconnect()
        go.touch()
        until(lambda: not go.exists())
        time.sleep(5)
        s3.intercept = None
        until(lambda: not slurm.queue(), pause=0.5)
    summary = stepwell.status(store=store)
    assert (summary["status"], summary["baseline"]["value"]) == ("succeeded", 1)
    assert started.read_text() == "\n"


def test_a_job_from_an_earlier_release_says_how_to_go_on(monkeypatch):
    run = create_run(load_spec(command_spec("echo loss=1")), "slurm", job="chain")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr("sys.argv", ["job", run.uri, "chain", "preprocess"])
    message = refusal(batch_job.main)
    assert "earlier release" in message
    assert run.step("preprocess").state == "failed"
    monkeypatch.delenv("SLURM_JOB_ID")
    typed(*command_in(message), "--on=local")
    assert stepwell.status()["status"] == "succeeded"


def test_a_script_is_printed_anew_and_a_held_job_is_released(slurm):
    def submit(script):
        return subprocess.run(["bash"], input=script, capture_output=True, text=True)

    run = ["run", command_spec("echo loss=1", {"slurm.partition": "closed"}), "--on=slurm"]
    script = typed(*run, "--until=preprocess", "--dry-run")
    assert submit(script).returncode == 0
    flag = found(r"Print a new script with (\S+)\.", submit(script).stderr)[1]
    job = submit(typed(*run, "--until=preprocess", flag)).stdout.split()[-1]

    slurm("scontrol", "uhold", job)
    release = found(r"held until (\w+ \w+)", stepwell.status()["waiting"])[1]
    slurm(*release.split(), job)
    assert "held" not in (stepwell.status()["waiting"] or "")
