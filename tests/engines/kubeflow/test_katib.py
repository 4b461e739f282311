"""The compiled pipeline, with MinIO, Kubernetes and the stand-in for Katib."""

import json
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stepwell
from rig import servers
from rig.node import BUSY, terminated
from rig.servers import until
from rig.tasks import LOSS, Tasks, write_project
from rig.webhooks import holds
from stepwell.engines.kubeflow.katib import jobs, queue
from stepwell.engines.kubeflow.katib.cleanup import clean_up
from stepwell.engines.kubeflow.katib.lease import read_lease
from stepwell.storage import open_store
from stepwell.storage.runs import find_run
from support import ROOT, TINY, shown

pytestmark = pytest.mark.filterwarnings("ignore:kubeflow.image is not set")


def test_a_real_table_becomes_a_registered_model_under_kfps_own_runner(
    cluster, bucket, run_locally
):
    placed = {"shm": "1Gi", "node_selector": {"pool": "a"}, "pull_secrets": ["registry"]}
    placed["tolerations"] = [{"key": "gpu", "operator": "Exists"}]
    open_store(bucket).upload("tables/concrete.csv", ROOT / "examples/concrete/concrete.csv")
    settings = {"kubeflow": placed, "data.source": f"{bucket}/tables/concrete.csv"}
    search = {"tune.ramp": [], "tune.space": {"lr": {"min": 0.01, "max": 0.02}}, "train.epochs": 6}
    stepwell.compile(ROOT / "examples/concrete", set=TINY | settings | search | cluster.settings)
    run_locally(trials=2, model_name="9_Strength")

    summary = stepwell.status(store=cluster.store)
    assert summary["status"] == "succeeded"
    assert [trial["state"] for trial in summary["trials"]] == ["succeeded"] * 2
    table = pd.read_csv(ROOT / "examples/concrete/concrete.csv")
    predicted = stepwell.load("9_Strength", store=cluster.store).predict(table)
    assert table["compressive_strength"].corr(pd.Series(predicted)) > 0.8

    [experiment] = cluster.namespace.all("experiments")
    assert holds(experiment, "Succeeded")
    assert experiment["spec"]["algorithm"]["algorithmName"] == "random"
    assert experiment["spec"]["algorithm"]["algorithmSettings"] == [
        {"name": "proposed_by", "value": "stepwell"}
    ]
    assert cluster.katib.requests == cluster.katib.deleted == []
    run = find_run(open_store(cluster.store), "last")
    for trial in run.trials.search():
        curve = [point.metrics["rmse"] for point in trial.attempt.curve]
        reported = cluster.katib.metrics[cluster.katib.trial_name(trial.label)]
        assert list(map(float, reported["rmse_by_epoch"])) == curve
        assert (reported["rmse"], len(reported["train_loss_by_epoch"])) == (
            [repr(trial.value)],
            len(curve),
        )
        assert reported["mae"] == [repr(trial.attempt.metrics["mae"])]
    best = min(run.trials.search(), key=lambda trial: trial.value)
    optimal = experiment["status"]["currentOptimalTrial"]
    assert optimal["bestTrialName"] == cluster.katib.trial_name(best.label)
    assert optimal["parameterAssignments"] == [
        {"name": "lr", "value": repr(best.record.params["lr"])}
    ]

    for pod in (pod["spec"] for pod in cluster.node.pods.values()):
        assert (pod["nodeSelector"], pod["serviceAccountName"]) == ({"pool": "a"}, "stepwell")
        assert pod["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "1025Mi"
    assert "736" in shown("preprocess", "summary").read_text()
    assert "The gate passed" in shown("tune", "verdict").read_text()
    assert "9\\_Strength\\@1 is registered" in shown("finish", "verdict").read_text()
    [viewer] = json.loads(shown("finish", "mlpipeline_ui_metadata").read_text())["outputs"]
    events = EventAccumulator(f"{viewer['source']}/{best.label}").Reload().Scalars("rmse")
    assert min(event.value for event in events) == pytest.approx(best.value)

    # The search stays for a day, without its algorithm's pod, whatever becomes of the Workflow.
    assert cluster.namespace.all("suggestions") == []
    [expiry] = (job for job in cluster.namespace.all("jobs") if job["spec"].get("completions") == 0)
    assert expiry["spec"]["ttlSecondsAfterFinished"] == 24 * 3600
    assert [owner["uid"] for owner in experiment["metadata"]["ownerReferences"]] == [
        expiry["metadata"]["uid"]
    ]


def test_a_command_on_raw_data_goes_through_one_growing_experiment_and_is_scored(
    cluster, kfp_server
):
    metric = 'val "loss"; top/1'
    script = """
        test "$(cat data/.notes/a)$TOKEN" = rawhunter2 && test ! -e $DATA_DIR/test || exit 1
        echo $1 > model.txt
        for step in 1 2 3 4 5 6 7 8; do
            if [ $SUBID = 4 ]; then echo got 9; sleep 1; else echo got $1; fi
        done
    """
    data = {"data/.notes/a": "raw", "data/test/b": "7"}
    write_project({"train.sh": script} | data)
    cluster.namespace.add_secret("tokens", {"TOKEN": "hunter2"})
    settings = {
        "data.source": "project/data",
        "train": {"command": "bash train.sh {x}", "outputs": ["model.txt"]},
        "tune": {"metric": metric, "pattern": r"got (\S+)", "early_stopping": "median"},
        "tune.ramp": [1, 2],
        "tune.space": {"x": {"min": 0.1, "max": 1.0}},
        "evaluate": {"command": "echo got $(cat $TEST_DIR/b)", "resources": {"cpu": 3}},
        "kubeflow.env_secrets": ["tokens"],
    }
    stepwell.run("project", set=settings | cluster.settings, trials=8, on="kubeflow", wait=False)
    tasks = Tasks.sent_to(kfp_server)
    assert tasks.all() == 0

    summary, trials = stepwell.status(store=cluster.store), tasks.run.trials.search()
    assert [stage["trials"] for stage in summary["stages"]] == [1, 2, 5]
    [experiment] = cluster.namespace.all("experiments")
    assert (experiment["spec"]["maxTrialCount"], experiment["status"]["trialsSucceeded"]) == (8, 8)
    spans = [(trial.attempt.started, trial.attempt.ended) for trial in trials]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) <= 4
    assert (trials[4].state, trials[4].value) == ("pruned", 9)
    for trial in trials:
        reported = cluster.katib.metrics[cluster.katib.trial_name(trial.label)]
        assert reported["val_loss_top/1"] == [repr(trial.value)]
        assert ("stopped_at" in reported) == (trial.state == "pruned")
    assert (summary["test"][metric], summary["model"]["version"]) == (7, 1)
    assert tasks.shown["evaluate"]["metrics"].metadata[f"test_{metric}"] == 7
    *_, scoring = cluster.node.pods.values()
    requests = scoring["spec"]["containers"][0]["resources"]["requests"]
    assert (requests["cpu"], requests["ephemeral-storage"]) == ("3", "1025Mi")
    assert "hunter2" not in json.dumps(cluster.node.pods)


def test_a_command_needs_no_space_no_model_and_no_rights_for_several_nodes(cluster, minio):
    cluster.namespace.revoke("create", "services")
    for verb in ("create", "get", "patch", "delete"):
        cluster.namespace.revoke(verb, "trainjobs")
        cluster.namespace.revoke(verb, "pytorchjobs")
    bucket = servers.new_bucket(minio)
    servers.s3_client(minio).put_object(Bucket=bucket, Key="n.txt", Body=b"loss=3")
    cluster.namespace.add_secret("source", servers.s3_variables(minio))
    source = {"data": {"source": f"s3://{bucket}/n.txt", "secret": "source"}}
    command = {"train.command": "cat $DATA_DIR/n.txt", "tune.space": None}
    tasks = Tasks.of(cluster.settings | source | command)
    assert tasks.all() == 0
    assert stepwell.status(store=cluster.store)["best"]["value"] == 3
    assert "validation score only" in tasks.page("finish")
    assert "no model" in tasks.page("register", "summary")
    [pod] = cluster.node.pods.values()
    assert {"secretName": "source"}.items() <= pod["spec"]["volumes"][-1]["secret"].items()
    assert cluster.namespace.all("experiments") == []


def test_a_stop_in_the_last_stage_ends_the_trials_and_survives_a_retry(cluster):
    def fate(index, pod):
        """One trial trains. Then trials run out of memory, and one never starts."""
        return None if index < 1 else BUSY if index == 1 else terminated(137, "OOMKilled")

    cluster.node.fate = fate
    search = {"tune.ramp": [1], "tune.trials": 100, "tune.max_failed": 0.1}
    tasks = Tasks.of(cluster.settings | search).without_baseline()
    assert [tasks(name) for name in ("tune-1", "tune-2", "tune-2", "finish")] == [0, 3, 3, 0]
    summary = stepwell.status(store=cluster.store)
    assert (summary["status"], summary["model"]) == ("stopped", None)
    assert [stage["verdict"] for stage in summary["stages"]] == ["pass", "stop"]
    assert len(cluster.node.pods) < 30
    assert "A gate stopped the run at tune-2" in tasks.page("finish")
    assert "ran out of memory" in tasks.page("finish")
    assert cluster.node.falls_idle()
    assert cluster.namespace.all("experiments") == []


def test_a_task_that_is_killed_is_retried_and_reattaches(cluster):
    cluster.node.fate = lambda *_: BUSY
    tasks = Tasks.of(cluster.settings | {"tune.ramp": [], "tune.trials": 2}).without_baseline()
    with tasks.killed_in("tune-1"):
        until(lambda: cluster.node.pods)
    cluster.node.fate = lambda *_: None
    assert tasks("tune-1") == 0
    assert [trial.state for trial in tasks.run.trials.search()] == ["succeeded"] * 2
    assert (len(cluster.node.pods), len(cluster.namespace.all("experiments"))) == (2, 1)


def test_when_the_store_goes_away_the_run_fails_and_leaves_nothing_running(
    cluster, s3, monkeypatch
):
    cluster.node.fate = lambda *_: s3.disconnect() or BUSY
    tasks = Tasks.of(cluster.settings).without_baseline()
    monkeypatch.setenv("STEPWELL_TIMEOUT", "2")
    monkeypatch.setenv("STEPWELL_PATIENCE", "2")
    assert (tasks("tune-1"), tasks("finish")) == (1, 0)
    assert "the service does not answer" in tasks.page("finish")
    assert cluster.node.falls_idle()
    assert cluster.namespace.all("experiments") == []


def test_a_denied_verb_is_named_before_anything_starts(cluster):
    cluster.namespace.revoke("delete", "experiments")
    cluster.namespace.revoke("create", "trials")
    cluster.namespace.revoke("create", "deployments")
    tasks = Tasks.of(cluster.settings)
    assert tasks.all() == 2
    assert "may not delete experiments, create trials, create deployments" in tasks.page("finish")
    assert "rbac" in tasks.page("finish")
    assert cluster.node.pods == {}


def test_a_terminated_run_is_resumed_from_its_checkpoints_and_repeats_no_point(
    cluster, kfp_server, monkeypatch
):
    """Trials 0 and 1 wait for their SIGTERM. The run begins here, and ends here."""
    script = """
        if [ $SUBID -lt 2 ] && [ ! -e $CHECKPOINT_DIR/x ]; then
            trap 'echo $1 > $CHECKPOINT_DIR/x; exit' TERM
            touch "$READY/$SUBID"
            sleep 900 & wait
        fi
        echo loss=$(cat $CHECKPOINT_DIR/x || echo $1)
    """
    write_project({"train.sh": script})
    (ready := Path("ready").resolve()).mkdir()
    tune = {"metric": "loss", "algorithm": "grid", "ramp": [], "space": {"x": [1, 2, 3, 4, 5]}}
    train = {"command": "bash train.sh {x}", "env": {"READY": str(ready)}, "restarts": 0}
    settings = {"train": train, "tune": tune | {"trials": 4, "parallel": 2}} | cluster.settings
    options = {"store": cluster.store, "quiet": True}
    stepwell.run("project", set=settings, until="train", quiet=True)

    stepwell.resume(on="kubeflow", wait=False, **options)
    old = Tasks.sent_to(kfp_server)
    assert old("preprocess", "train") == 0
    with old.killed_in("tune-1"):
        until(lambda: len(list(ready.iterdir())) == 2)
    with pytest.raises(stepwell.InputError, match="is running"):
        stepwell.resume(wait=False, **options)
    leases = []  # a pod that replaces a deleted one must find it ended, or it costs a restart
    with monkeypatch.context() as patch:
        patch.setattr(
            "stepwell.engines.kubeflow.tasks.clean_up",
            lambda *args: (leases.append(read_lease(old.run).state), clean_up(*args)),
        )
        assert (old("finish"), leases) == (0, ["finished"])
    assert cluster.node.falls_idle()
    summary = stepwell.status(store=cluster.store)
    assert [trial["state"] for trial in summary["trials"]] == ["cancelled"] * 2

    kfp_server.runs.clear()  # a job that KFP has forgotten does not block
    with monkeypatch.context() as patched:  # this time the first task is quicker than the client
        patched.setattr(kfp_server, "on_run", lambda _: Tasks.sent_to(kfp_server)("preprocess"))
        stepwell.resume(wait=False, **options)
    assert [old(name) for name in ("preprocess", "tune-1", "finish")] == [1, 1, 0]
    assert stepwell.status(store=cluster.store)["status"] == "running"
    new = Tasks.sent_to(kfp_server)
    assert new.all() == 0
    assert [trial.attempts for trial in new.run.trials.search()] == [2, 2, 1, 1]
    assert all(trial.attempt.checkpoint for trial in new.run.trials.search()[:2])
    [experiment] = cluster.namespace.all("experiments")
    assert experiment["spec"]["maxTrialCount"] == experiment["status"]["trialsSucceeded"] == 4

    kfp_server.runs[-1]["state"] = "SUCCEEDED"
    trials = stepwell.resume(trials=5, on="local", **options)["trials"]
    assert sorted((t["params"]["x"], t["value"]) for t in trials) == [(n, n) for n in range(1, 6)]


def test_the_form_resumes_a_run_with_its_own_spec(cluster, capsys):
    settings = cluster.settings | {"tune.ramp": [], "tune.trials": 0}
    first = Tasks.of(settings, overrides="{train.command: echo loss=7}").without_baseline()
    assert Tasks.of(settings, "early", resume=first.run.id)("preprocess") == 2
    assert "still running" in capsys.readouterr().err
    assert first("finish") == 0
    second = Tasks.of(settings, "second", resume=first.run.id, trials=1)
    assert second("preprocess", "tune-1") == 0
    assert (second.run.id, second.run.trials.get(0).value) == (first.run.id, 7)


def test_katibs_table_shows_real_names_and_values_and_the_result_that_counts(cluster):
    space = {"lr": {"min": 1e-14, "max": 0.1, "log": True}, "sizes": [[64, 32]]}
    space['odd, "name"'] = ['say "a, b" ${trialParameters.job} $(HOME)']
    search = {"tune.space": space, "tune.algorithm": "cmaes", "tune.ramp": [], "tune.trials": 1}
    command = {"train.command": "echo loss=0.021; echo loss=0.744"}
    tasks = Tasks.of(cluster.settings | search | command)
    assert tasks.without_baseline()("tune-1") == 0
    lr, name = tasks.run.trials.get(0).record.params["lr"], cluster.katib.trial_name(0)
    assert cluster.katib.finished_table() == [
        'Status,trialName,loss,stopped_at,loss_by_step,lr,odd; "name",sizes',
        f'Succeeded,{name},0.744,,0.021,{lr},say "a; b" ${{trialParameters.job}} $(HOME),[64 32]',
    ]


def test_no_restart_of_katib_no_retry_and_no_resume_changes_the_points(cluster):
    def points(trials):
        return [trial["params"] for trial in trials]

    search = {"tune.algorithm": "sobol", "tune.ramp": [1], "tune.trials": 3, "tune.parallel": 1}
    first = Tasks.of(cluster.settings | search).without_baseline()
    assert first("tune-1") == 0
    cluster.katib.restart()
    cluster.node.fate = lambda *_: BUSY
    with first.killed_in("tune-2"):
        until(lambda: len(cluster.node.pods) == 2)
    cluster.katib.restart()
    cluster.node.fate = lambda *_: None
    assert first("tune-2", "finish") == 0
    second = Tasks.of(cluster.settings | search, "second", resume=first.run.id, trials=4)
    assert second("preprocess", "tune-1", "tune-2") == 0

    local = stepwell.run("project", set=LOSS | search, trials=4, until="tune", quiet=True)
    assert points(stepwell.status(store=cluster.store)["trials"]) == points(local["trials"])
    assert (len(cluster.node.pods), len(cluster.namespace.all("trials"))) == (4, 4)


def test_no_trial_is_created_before_katib_has_read_the_new_counts(cluster, time_out_once_shown):
    time_out_once_shown("trials", "runSpec")
    cluster.node.fate = lambda *_: BUSY
    cluster.katib.cache_is_stale = True
    search = {"tune.ramp": [], "tune.trials": 2, "tune.queue_timeout": "3s"}
    tasks = Tasks.of(cluster.settings | search).without_baseline()
    assert tasks("tune-1") == 1
    assert "Katib has stalled" in tasks.run.step("tune-1").error
    assert (len(cluster.namespace.all("trials")), cluster.katib.deleted) == (1, [])


def test_a_trial_costs_at_most_16_requests_to_the_store(cluster, s3, monkeypatch):
    """Apart from those that go by the clock: for the lease, progress, and a trial that waits."""

    def cost(trials):
        settings = cluster.settings | {"tune.ramp": [1], "tune.trials": 1 + trials}
        tasks = Tasks.of(settings, f"job-{trials}").without_baseline()
        assert tasks("tune-1") == 0
        s3.seen.clear()
        assert tasks("tune-2") == 0
        paths = [path for _, path in s3.seen if "/leases/" not in path]
        saves = sum(method == "PUT" and "/log.txt" in path for method, path in s3.seen) - trials
        return len(paths) - 3 * saves

    monkeypatch.setattr(jobs, "progress_interval", lambda *_: 3600)
    monkeypatch.setattr(queue, "_USUAL_START_SECONDS", 3600)
    one, two = cost(1), cost(2)
    assert 0 < two - one < 16  # a training's first look at the lease is one more
