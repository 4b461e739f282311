"""Long trials go out as an array, and a GPU that has nothing to do is given back."""

import math
from pathlib import Path

import pytest
from slurm_support import (
    COUNTING,
    ONE_STAGE,
    Waiting,
    before_sbatch,
    begin_locally,
    ended,
    run_on_slurm,
)

import stepwell
from rig.servers import until
from stepwell.engines.slurm import commands
from support import ROOT, cli, last_run
from support.advice import found

GPU = {"train.resources.gpu": 1}


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/rig/nvml"))
    monkeypatch.setenv("FAKE_GPUS", "80,80")


def resume_on_slurm(settings, until="tune"):
    return stepwell.resume(on="slurm", set=settings, until=until, wait=False)


def test_after_a_long_baseline_the_trials_go_out_as_an_array(slurm, gpus):
    waiting = Waiting()
    command = """
        [ $SUBID != baseline ] || sleep 1
        [ "$SLURM_ARRAY_TASK_ID" != 1 ] || exec python count.py {x} 2 0 1
        [ $SUBID = baseline ] || until [ -e $WAITING/go ]; do sleep 0.1; done
        exec python count.py {x} 2
    """
    settings = ONE_STAGE | waiting.settings | {"tune.trials": 4, "tune.parallel": 2}
    begin_locally(command, settings, "preprocess", count=COUNTING)
    submitted = resume_on_slurm(GPU | {"slurm": {"array": "1s", "mail": "lab"}})
    run, packed = submitted["run"], submitted["jobs"][-1]["id"]
    until(lambda: list(waiting.folder.iterdir()) and len(last_run().trials.search()) == 2)
    *elements, gate = stepwell.status()["jobs"][1:]
    assert [(job["element"], job["state"]) for job in elements] == [(0, "running"), (1, "running")]
    assert gate["note"].startswith("Trials go out as an array of small jobs, because the baseline")
    assert slurm("squeue", "-h", "-tall", f"-j{packed}", "-o%T %N").split() == ["CANCELLED"]

    # The last job of an array has the id of them all, but must requeue only itself.
    slurm("scancel", "--signal=TERM", elements[1]["id"])
    until(lambda: stepwell.status()["jobs"][2]["requeues"], pause=0.5)
    assert stepwell.status()["jobs"][1]["requeues"] == 0
    (waiting.folder / "go").touch()

    summary = ended()
    assert summary["status"] == "succeeded"
    steps = [(t["attempts"], round(t["value"] - t["params"]["x"])) for t in summary["trials"]]
    assert sorted(steps) == [(1, 1), (1, 1), (1, 1), (2, 2)]
    asked = slurm.jobs(run, "tres-per-task")
    assert [each for name, [each] in asked.items() if "tune-1" in name] == ["N/A", "gres:gpu:1"]
    [mail] = until(lambda: [line for line in slurm.mails() if run in line])
    assert "COMPLETED" in mail


def test_a_gate_stops_an_array_at_once_also_without_accounts(slurm, gpus, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.without_accounts)
    command = "case $SUBID in baseline) echo loss={x};; 0) sleep 900;; *) exit 1;; esac"
    begin_locally(command, ONE_STAGE | {"tune.trials": 40, "tune.parallel": 3})
    run = resume_on_slurm(GPU | {"slurm.array": True}, until=None)["run"]
    until(lambda: not slurm.queue(), what="Slurm's emptying the queue by itself", pause=0.5)
    assert {ran for name, [ran] in slurm.jobs(run, "NodeList").items() if "tune" not in name} == {
        ""
    }

    monkeypatch.setattr(commands, "queued", lambda *_: [])  # as a few minutes later
    summary = stepwell.status()
    assert (summary["status"], summary["findings"][-1]["code"]) == ("stopped", "crashed")
    assert summary["trials"][0]["state"] == "cancelled"
    assert len(summary["trials"]) < 20
    jobs = [(job["element"], job["state"]) for job in summary["jobs"] if job["step"] == "tune-1"]
    assert jobs[-1] == (None, "failed")
    assert "cancelled" in dict(jobs[:2]).values()


def test_a_baselines_job_that_also_ran_the_ramp_fails_with_its_gate(slurm, monkeypatch):
    """As the store tells it, once Slurm has forgotten the job."""
    monkeypatch.setenv("SLURM_CONF", slurm.without_accounts)
    command = "[ $SUBID = baseline ] && echo loss={x}"
    settings = {"tune.space.x": [1, 2, 3, 4, 5], "tune.ramp": [1], "tune.parallel": 2}
    run_on_slurm(command, settings, until="train")
    run_on_slurm(command, settings, until="tune", wait=False)
    until(lambda: not slurm.queue(), what="Slurm's emptying the queue by itself", pause=0.5)

    monkeypatch.setattr(commands, "queued", lambda *_: [])
    summary = stepwell.status()
    assert summary["status"] == "stopped"
    assert [job["state"] for job in summary["jobs"][:3]] == ["completed", "failed", "cancelled"]


def test_an_array_that_is_cancelled_in_slurm_ends_its_run(slurm):
    begin_locally("[ $SUBID = baseline ] || sleep 900; echo loss={x}", ONE_STAGE)
    resume_on_slurm({"slurm.array": True, "tune.parallel": 2, "train.resources.cpu": 4})
    until(lambda: any(trial.attempt for trial in last_run().trials.search()))
    slurm("scancel", stepwell.status()["jobs"][0]["id"].partition("_")[0])
    summary = ended()
    assert (summary["status"], "was cancelled in Slurm" in summary["error"]) == ("cancelled", True)


def test_where_nodes_may_not_submit_the_trials_stay_packed_and_the_run_says_why(slurm, monkeypatch):
    """The second job is refused, as by MaxSubmitJobs, so the array has to be withdrawn."""
    refuse = '{ echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1; }'
    before_sbatch(slurm, monkeypatch, f"[[ $(hostname) = node? && $* = *afterany* ]] && {refuse}")
    command = "[ $SUBID != baseline ] || sleep 1; echo loss={x}"
    begin_locally(command, ONE_STAGE | {"tune.trials": 2}, "preprocess")
    told = cli("resume", "--on=slurm", "--until=tune", "--set=slurm.array=1s")
    assert told.returncode == 0, told.stderr
    _, stage = stepwell.status()["jobs"]
    assert (stage["state"], stage["cpus"]) == ("completed", 2)
    assert stage["note"].startswith("Trials are packed into one job, although the baseline took")
    assert "QOSMaxSubmitJobPerUserLimit" in stage["note"]
    assert stage["note"] in told.stderr

    change = found(r"With (\S+), arrays", stage["note"])[1]
    resume_on_slurm([change, "tune.trials=4", "slurm.partition=closed"])
    assert stepwell.status()["jobs"][-1]["note"].startswith("Trials go out as an array")


def test_a_packed_job_gives_back_the_gpus_that_a_slow_trial_keeps_idle(slurm, gpus):
    settings = ONE_STAGE | Waiting().settings | {"tune.trials": 3, "tune.parallel": 3}
    begun = begin_locally("exec python count.py {x} 2 0", settings, count=COUNTING)
    long = f"{math.ceil(begun['baseline']['seconds']) + 3}s"
    run = resume_on_slurm(GPU | {"slurm": {"array": long, "partition": "both"}})["run"]
    summary = ended()
    slow = summary["trials"][0]
    assert (summary["status"], slow["attempts"]) == ("succeeded", 2)
    assert round(slow["value"] - slow["params"]["x"]) == 2  # from its checkpoint, with no restart
    rows = slurm("squeue", "-h", "-tall", "-Si", "-OName:|,NumTasks:|,State:|").splitlines()
    assert [row.split("|")[1:3] for row in rows if row.startswith(run)] == [
        ["3", "COMPLETED"],
        ["1", "COMPLETED"],
    ]


def test_one_array_runs_the_ramp_beside_the_baseline_and_another_the_confirmation(slurm):
    """No training ends before three have begun."""
    board = Path("board").resolve()
    board.mkdir()
    command = """
        touch $BOARD/$SUBID; for n in 5 4 3 2 1; do echo loss=$n{x}{seed}; done
        until [ {y} = 0 -o $(ls $BOARD | wc -l) -ge 3 ]; do sleep 0.1; done
    """
    settings = {"tune.space.x": [1, 2, 3], "tune.trials": 2, "tune.ramp": [1, 1]}
    settings |= {"tune.parallel": 3, "tune.confirm": 1, "slurm.array": True}
    settings |= {"train.env.BOARD": str(board), "train.params": {"x": 9, "y": 0}}
    run_on_slurm(command, settings, until="train")
    summary = run_on_slurm(command, settings | {"train.params.y": 1}, until="tune")
    assert (summary["status"], [each["trials"] for each in summary["stages"]]) == (
        "succeeded",
        [1, 1],
    )
    assert [each["mean"] % 10 for each in summary["confirmation"]] == [1, 1]
    arrays = {job["step"] for job in summary["jobs"] if job["element"] is not None}
    assert arrays == {"train", "confirm"}
