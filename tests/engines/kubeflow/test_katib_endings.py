"""Terminate and Retry, as KFP 2.17 does them: its exit task may never run, and never runs twice."""

import time
from datetime import timedelta
from pathlib import Path

import pytest

import stepwell
from rig.node import terminated, waiting
from rig.servers import until
from rig.tasks import LOSS, Tasks, write_project
from stepwell.engines.kubeflow import retries
from stepwell.engines.kubeflow.katib import deadlines, lease

pytestmark = pytest.mark.filterwarnings("ignore:kubeflow.image is not set")
# Trial 0 ends at once. The others train until they are told to end, or have a checkpoint.
SCRIPT = """
    if [ $SUBID != 0 -a ! -e $CHECKPOINT_DIR/saved ]; then
        trap 'touch $CHECKPOINT_DIR/saved; exit' TERM
        touch $MARKS/$SUBID
        until [ -e $MARKS/end ]; do sleep 0.1; done
    fi
    echo $SUBID >> $MARKS/finished
    echo loss=$1
"""


@pytest.fixture
def marks():
    (folder := Path("marks").resolve()).mkdir()
    return folder


@pytest.fixture
def submit(cluster, kfp_server, marks):
    def tasks(**settings):
        write_project({"train.sh": SCRIPT})
        train = {"command": "bash train.sh {x}", "env": {"MARKS": str(marks)}, "restarts": 0}
        search = {"train": train, "tune.ramp": [1], "tune.trials": 3} | settings
        stepwell.run("project", set=LOSS | cluster.settings | search, on="kubeflow", wait=False)
        sent = Tasks.sent_to(kfp_server).without_baseline()
        assert sent("tune-1") == 0
        return sent

    return tasks


def are_training(marks):
    return (marks / "1").exists() and (marks / "2").exists()


def assert_nothing_was_repeated(tasks, marks):
    assert sorted((marks / "finished").read_text().split()) == ["0", "1", "2"]
    assert [trial.state for trial in tasks.run.trials.search()] == ["succeeded"] * 3


def test_after_terminate_trials_stop_by_themselves_and_a_retry_goes_on(
    submit, cluster, marks, monkeypatch
):
    monkeypatch.setattr(lease, "SECONDS", 5)
    tasks = submit()
    with tasks.killed_in("tune-2"):
        until(lambda: are_training(marks))
    assert cluster.node.falls_idle()
    assert [trial.state for trial in tasks.run.trials.search()[1:]] == ["interrupted"] * 2
    assert len(cluster.node.pods) == 3

    monkeypatch.setattr(lease, "SECONDS", 50)
    assert tasks("tune-2", "evaluate", "register") == 0
    assert_nothing_was_repeated(tasks, marks)
    assert all(trial.attempt.checkpoint for trial in tasks.run.trials.search()[1:])
    shown = sorted(row.partition(",")[0] for row in cluster.katib.finished_table()[1:])
    assert shown == [*["MetricsUnavailable"] * 2, *["Succeeded"] * 3]


def test_after_terminate_a_pod_that_cannot_start_is_removed_and_a_retry_goes_on(
    cluster, monkeypatch
):
    def deadline():
        jobs = cluster.namespace.all("jobs")
        return max((job["spec"].get("activeDeadlineSeconds", 0) for job in jobs), default=0)

    monkeypatch.setattr(deadlines, "SECONDS", 8)
    cluster.node.fate = lambda *_: waiting("ErrImagePull", "denied")
    command = f"until [ -e {Path('end').resolve()} ]; do sleep 0.1; done; echo loss=1"
    tasks = Tasks.of(cluster.settings | {"train.command": command, "train.restarts": 0})
    assert tasks("preprocess") == 0
    with tasks.killed_in("train"):
        until(lambda: 0 < deadline() < 3600)
    assert cluster.node.falls_idle()

    with tasks.killed_in("train"):
        until(lambda: len(cluster.node.pods) == 2 and 0 < deadline() < 3600)
        cluster.node.fate = lambda *_: None
        until(lambda: deadline() > 3600, what="the usual deadline, once the pod runs")
        Path("end").touch()
        until(lambda: tasks.run.step("train").state == "succeeded")
    assert tasks.run.trials.baseline().attempts == 1


def test_a_retry_goes_on_after_kfp_has_deleted_the_workflow_and_the_experiment(
    submit, cluster, marks
):
    tasks = submit()
    with tasks.killed_in("tune-2"):
        until(lambda: are_training(marks))
    cluster.namespace.delete("experiments")
    assert cluster.node.falls_idle()
    assert tasks("tune-2") == 0
    assert_nothing_was_repeated(tasks, marks)


def test_cancel_ends_the_trials_without_the_exit_task_and_without_a_kubeconfig(
    submit, cluster, marks, monkeypatch, capsys
):
    tasks = submit()
    with tasks.killed_in("tune-2"):
        until(lambda: are_training(marks))
    with monkeypatch.context() as laptop:
        laptop.setenv("KUBECONFIG", "none")
        assert stepwell.cancel("last", store=cluster.store)["status"] == "cancelled"
    assert [trial.state for trial in tasks.run.trials.search()[1:]] == ["interrupted"] * 2
    assert (cluster.node.falls_idle(), len(cluster.node.pods)) == (True, 3)
    assert tasks("tune-2") == 1  # as one that KFP had just started
    assert "has just been cancelled. To go on, retry in a minute" in capsys.readouterr().err
    (marks / "end").touch()
    monkeypatch.setattr(lease.Lease, "age", 60)
    assert tasks("tune-2") == 0


def test_a_retry_after_a_killed_task_and_the_exit_task_goes_on_from_the_store(
    submit, cluster, marks
):
    tasks = submit()
    with tasks.killed_in("tune-2"):
        until(lambda: are_training(marks))
    assert tasks("finish") == 0
    assert "Retry goes on from here" in tasks.page("finish")
    assert tasks("tune-2", "evaluate", "register") == 0
    assert_nothing_was_repeated(tasks, marks)
    assert stepwell.status(store=cluster.store)["status"] == "succeeded"


def test_a_retry_runs_a_failed_baseline_again_and_its_last_task_cleans_up(cluster):
    cluster.node.fate = lambda index, _: None if index else terminated(1, message="no licence")
    search = {"tune.algorithm": "katib/random", "tune.ramp": [], "tune.trials": 1}
    tasks = Tasks.of(cluster.settings | search)
    assert [tasks(name) for name in ("preprocess", "train", "train", "finish")] == [0, 3, 3, 0]
    assert len(cluster.node.pods) == 1  # KFP's own retry only repeats the stop
    assert "KFP does not write this page again" in tasks.page("finish")

    assert tasks("train", "tune-1", "evaluate") == 0
    assert len(cluster.namespace.all("suggestions")) == 1
    assert tasks("register") == 0
    assert stepwell.status(store=cluster.store)["status"] == "succeeded"
    assert cluster.namespace.all("suggestions") == []
    [experiment] = cluster.namespace.all("experiments")
    assert experiment["metadata"]["ownerReferences"][0]["name"].endswith("-expiry")


def test_a_second_retry_goes_on_too_though_no_exit_task_has_run(cluster, monkeypatch):
    cluster.node.fate = lambda index, _: None if index > 1 else terminated(1)
    tasks = Tasks.of(cluster.settings)
    with monkeypatch.context() as late:
        late.setattr(retries, "_AUTOMATIC_WITHIN", timedelta(0))
        assert [tasks(name) for name in ("preprocess", "train", "train", "finish")] == [0, 3, 3, 0]
    assert (tasks("train"), tasks("train"), len(cluster.node.pods)) == (3, 3, 2)
    monkeypatch.setattr(retries, "_AUTOMATIC_WITHIN", timedelta(0))
    assert tasks("train") == 0


def test_while_the_store_is_away_for_longer_than_a_lease_trials_train_on_and_none_is_lost(
    s3, submit, cluster, marks, monkeypatch
):
    monkeypatch.setattr(lease, "SECONDS", 5)
    tasks = submit()
    with tasks.killed_in("tune-2"):
        until(lambda: are_training(marks))
        s3.disconnect()
        time.sleep(lease.SECONDS + 1)
        (marks / "end").touch()
        until(lambda: len((marks / "finished").read_text().split()) == 3)
        s3.intercept = None
        until(lambda: tasks.run.step("tune-2").state == "succeeded", pause=0.3)
    assert_nothing_was_repeated(tasks, marks)
    assert [trial.attempts for trial in tasks.run.trials.search()] == [1] * 3


def test_a_retry_of_a_later_step_leaves_the_trials_and_their_image_as_they_were(cluster):
    search = {"tune.ramp": [], "tune.trials": 2, "tune.max_failed": 1, "train.image": "lab/own:1"}
    tasks = Tasks.of(cluster.settings | search).without_baseline()
    for number, fields in enumerate([{"state": "failed", "cause": "evicted"}, {"value": 1.0}]):
        trial = tasks.run.trials.add(number, 1, {"x": 0.5}).begin_attempt()
        trial.update(**{"state": "succeeded", "ended": trial.attempt.started} | fields)
    tasks.run.store.write(f"{trial.model_key}/m", b"")
    assert tasks("tune-1", "finish", "evaluate", "finish") == 0
    assert [trial.cause for trial in tasks.run.trials.search()] == ["evicted", None]

    changed = {"overrides": "{train.image: 'lab/own:2', tune.ignore: [evicted]}"}
    cluster.node.fate = lambda *_: terminated(1)
    second = Tasks.of(cluster.settings | search, "second", resume=tasks.run.id, **changed)
    assert second("preprocess", "tune-1", "evaluate", "register") == 0
    assert stepwell.models(store=cluster.store)[0]["lineage"]["image"] == "lab/own:1"
