"""The compiled pipeline under kfp.local, with MinIO, Kubernetes and the stand-in for Katib."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stepwell
from rig.node import terminated, unschedulable
from rig.servers import until
from rig.webhooks import holds
from stepwell.engines import kubeflow
from stepwell.records.run import Run
from stepwell.storage import open_store
from support import ROOT, TINY, form_and_spec, shown

SMALL = TINY | {"tune.ramp": [1], "tune.trials": 3, "tune.space": {"lr": [0.001, 0.01, 0.02]}}
BUSY = unschedulable("0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")


def compile_concrete(cluster, s3, settings):
    source = f"{s3.bucket}/tables/concrete.csv"
    open_store(s3.bucket).upload("tables/concrete.csv", ROOT / "examples/concrete/concrete.csv")
    stepwell.compile(
        ROOT / "examples/concrete", set={"data.source": source, **cluster.settings, **settings}
    )


def nothing_is_left_running(cluster):
    def pending_or_running():
        pods = [pod for pod in cluster.namespace.all("pods") if pod["metadata"]["name"] != "task"]
        return [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]

    return until(lambda: not cluster.node.processes and not pending_or_running())


def test_a_real_table_becomes_a_registered_model_through_one_growing_experiment(
    cluster, s3, run_locally
):
    placed = {
        "kubeflow.shm": "1Gi",
        "kubeflow.node_selector": {"pool": "a"},
        "kubeflow.pull_secrets": ["registry"],
    }
    placed["kubeflow.tolerations"] = [{"key": "gpu", "operator": "Exists"}]
    compile_concrete(cluster, s3, TINY | placed | {"train.epochs": 3})
    run_locally(trials=9, model_name="9_Strength")

    summary = stepwell.status(store=cluster.store)
    assert summary["status"] == "succeeded"
    assert [stage["trials"] for stage in summary["stages"]] == [1, 2, 4, 2]
    assert [(t["id"], t["state"]) for t in summary["trials"]] == [
        (n, "succeeded") for n in range(9)
    ]
    table = pd.read_csv(ROOT / "examples/concrete/concrete.csv")
    predicted = stepwell.load("9_Strength", store=cluster.store).predict(table)
    assert table["compressive_strength"].corr(pd.Series(predicted)) > 0.8

    [experiment] = cluster.namespace.all("experiments")
    assert cluster.katib.counts == [(1, 1), (3, 3), (7, 4), (9, 4)]
    assert cluster.katib.stale_for == [3, 7, 9]
    assert holds(experiment, "Succeeded")
    assert experiment["spec"]["algorithm"]["algorithmName"] == "multivariate-tpe"
    run = Run.find(open_store(cluster.store), "last")
    for trial in run.trials():
        curve = [point.metrics["rmse"] for point in trial.attempt.curve]
        assert list(map(float, cluster.katib.metrics[trial.record.job]["rmse"])) == [
            *curve,
            trial.value,
        ]
    best = min(run.trials(), key=lambda trial: trial.value)
    assert experiment["status"]["currentOptimalTrial"]["bestTrialName"] == best.record.job

    for pod in (pod["spec"] for pod in cluster.node.pods.values()):
        assert (pod["nodeSelector"], pod["serviceAccountName"]) == ({"pool": "a"}, "stepwell")
        assert pod["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "1025Mi"
    assert "736" in shown("preprocess", "summary").read_text()
    assert "The gate passed" in shown("tune-3", "verdict").read_text()
    assert "9\\_Strength\\@1 is registered" in shown("finish", "verdict").read_text()
    [viewer] = json.loads(shown("finish", "mlpipeline_ui_metadata").read_text())["outputs"]
    events = EventAccumulator(f"{viewer['source']}/{best.label}").Reload().Scalars("rmse")
    assert min(event.value for event in events) == pytest.approx(best.value)

    # The search stays for a day, without its algorithm's pod, whatever becomes of the Workflow.
    assert cluster.namespace.all("suggestions") == []
    [timer] = (job for job in cluster.namespace.all("jobs") if job["spec"].get("completions") == 0)
    assert timer["spec"]["ttlSecondsAfterFinished"] == 24 * 3600
    assert [owner["uid"] for owner in experiment["metadata"]["ownerReferences"]] == [
        timer["metadata"]["uid"]
    ]


def test_a_stop_in_the_last_stage_ends_the_trials_and_survives_the_retries(
    cluster, s3, run_locally
):
    def fate(index, pod):
        """The baseline and one trial train. Then trials run out of memory, and one never starts."""
        return None if index < 2 else BUSY if index == 2 else terminated(137, "OOMKilled")

    cluster.node.fate = fate
    compile_concrete(cluster, s3, SMALL | {"tune.trials": 100, "tune.max_failed": 0.1})
    with pytest.raises(RuntimeError, match="FAILURE"):
        run_locally()
    summary = stepwell.status(store=cluster.store)
    assert (summary["status"], summary["model"]) == ("stopped", None)
    assert [stage["verdict"] for stage in summary["stages"]] == ["pass", "stop"]
    assert len(cluster.node.pods) < 30
    verdict = shown("finish", "verdict").read_text()
    assert "A gate stopped the run at tune-2" in verdict
    assert "ran out of memory" in verdict
    assert nothing_is_left_running(cluster)
    assert cluster.namespace.all("experiments") == []


def tasks_of(stage):
    children = psutil.Process().children(recursive=True)
    return [
        p
        for p in children
        if p.name().startswith("python") and f'"stage": {stage}' in " ".join(p.cmdline())
    ]


def test_a_task_that_is_killed_is_retried_and_reattaches(cluster, s3, run_locally):
    killed = []

    def fate(index, pod):
        if index == 2 and not killed:
            killed.extend(tasks_of(2))
            killed[0].kill()

    cluster.node.fate = fate
    compile_concrete(cluster, s3, SMALL)
    run_locally()
    summary = stepwell.status(store=cluster.store)
    assert len(killed) == 1
    assert [(t["stage"], t["state"]) for t in summary["trials"]] == [
        (n, "succeeded") for n in (1, 2, 2)
    ]
    assert (len(cluster.node.pods), len(cluster.namespace.all("experiments"))) == (4, 1)
    assert summary["model"]["version"] == 1


def test_when_the_store_goes_away_the_run_fails_and_leaves_nothing_running(
    cluster, s3, run_locally, monkeypatch, capsys
):
    def fate(index, pod):
        if index == 1:
            s3.go_away()
        return BUSY if index else None

    cluster.node.fate = fate
    monkeypatch.setenv("STEPWELL_TIMEOUT", "3")
    compile_concrete(cluster, s3, SMALL)
    with pytest.raises(RuntimeError, match="FAILURE"):
        run_locally()
    assert "Traceback" not in capsys.readouterr().out
    assert "the service does not answer" in shown("finish", "verdict").read_text()
    assert nothing_is_left_running(cluster)
    assert cluster.namespace.all("experiments") == []
    s3.meddle = None
    assert stepwell.status(store=cluster.store)["baseline"]["state"] == "succeeded"


def test_a_denied_verb_is_named_before_anything_starts(cluster, s3, run_locally):
    cluster.namespace.revoke("delete", "experiments")
    compile_concrete(cluster, s3, SMALL)
    with pytest.raises(RuntimeError, match="FAILURE"):
        run_locally()
    assert "may not delete experiments" in shown("finish", "verdict").read_text()
    assert cluster.node.pods == {}


def test_a_terminated_run_leaves_no_trial_running(cluster, s3):
    """As Argo does it: the task gets no time to clean up, and then the exit task runs."""
    compile_concrete(cluster, s3, SMALL | {"tune.ramp": [], "tune.parallel": 2})
    form, spec = form_and_spec(Path("pipeline.yaml"))
    uri = kubeflow.start("job", spec, **form | {"epochs": 100_000})
    run = Run.at(uri)
    run.save_step(run.current_step().model_copy(update={"state": "succeeded"}))
    task = subprocess.Popen(
        [sys.executable, "-c", f"from stepwell.engines import kubeflow; kubeflow.tune({uri!r}, 1)"]
    )
    try:
        until(lambda: [bool(trial.attempt) for trial in run.trials()] == [True, True])
    finally:
        task.send_signal(signal.SIGKILL)
        task.wait()
    assert len(cluster.node.processes) == 2
    kubeflow.finish("job", spec, form["store"], "")
    assert nothing_is_left_running(cluster)
    summary = stepwell.status(store=cluster.store)
    assert (summary["status"], [t["state"] for t in summary["trials"]]) == (
        "failed",
        ["cancelled"] * 2,
    )
