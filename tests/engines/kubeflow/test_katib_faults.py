"""What a cluster does to trials. The steps run in this process, as they would in a task."""

import re
from pathlib import Path

import pytest

import stepwell
from rig.node import BUSY, terminated, waiting
from rig.servers import until
from rig.tasks import Tasks
from rig.webhooks import job_of
from stepwell.engines.kubeflow.katib import executor
from stepwell.engines.kubeflow.katib.cleanup import clean_up
from stepwell.engines.kubeflow.katib.lease import read_lease
from stepwell.runner.checkpoints import Checkpoints
from support.advice import found

EVICTED = {
    "phase": "Failed",
    "reason": "Evicted",
    "message": "The node was low on resource: memory.",
    "conditions": [{"type": "DisruptionTarget", "status": "True"}],
}
KILLED = terminated(137, "OOMKilled")
SHUT_DOWN = terminated(137) | {"reason": "Terminated"}  # without the condition that Jobs look for
SAVES = "echo 7 > $CHECKPOINT_DIR/state; echo loss=9; sleep 900;"


# It trains until SIGTERM, and then leaves a checkpoint, from which it ends at once.
UNTIL_SIGTERM = """
    if [ ! -e $CHECKPOINT_DIR/state ]; then
        trap 'echo 7 > $CHECKPOINT_DIR/state; exit' TERM
        echo loss=9
        sleep 900 & wait
    fi
    echo loss=$(cat $CHECKPOINT_DIR/state)
"""


def preprocessed(cluster, **settings):
    tasks = Tasks.of(cluster.settings | settings)
    assert tasks("preprocess") == 0
    return tasks


def trained(cluster, **settings):
    """A run with a made-up baseline."""
    return Tasks.of(cluster.settings | settings).without_baseline()


def test_trials_that_die_without_a_record_get_their_cause_from_the_pod(cluster):
    def deleted(pod):
        cluster.namespace.delete(f"pods/{pod['metadata']['name']}")
        return BUSY

    fates = [
        lambda _: KILLED,
        lambda _: EVICTED,
        deleted,
        lambda _: terminated(137, message="a\nb"),
    ]
    cluster.node.fate = lambda index, pod: fates[index](pod)
    search = {"tune.ramp": [], "tune.trials": 4, "tune.parallel": 1, "tune.max_failed": 1}
    tasks = trained(cluster, **search, **{"train.restarts": 0})
    assert tasks("tune-1") == 0
    trials = tasks.run.trials.search()
    assert [trial.cause for trial in trials] == ["out-of-memory", "evicted", "evicted", "crashed"]
    assert "low on resource: memory" in trials[1].attempt.error
    assert stepwell.logs(trial=3, store=cluster.store) == "a\nb"
    assert all(set(trial.record.params) == set(tasks.run.spec.space) for trial in trials)


def test_a_stage_without_a_healthy_trial_draws_again_until_its_gate_stops(cluster):
    cluster.node.fate = lambda *_: KILLED
    tasks = trained(cluster, **{"tune.trials": 100, "tune.max_failed": 0.2})
    assert tasks("tune-1") == 3
    assert len(cluster.namespace.all("trials")) == 3  # they stay, to be looked at


@pytest.mark.parametrize(
    ("fate", "cause", "words"),
    [
        (
            waiting("ImagePullBackOff", 'Back-off pulling image "lab/typo"'),
            "cannot-start",
            "lab/typo.*kubeflow.image",
        ),
        (terminated(1, message="No module named 'stepwell'"), "cannot-start", "No module named"),
        (terminated(74, message="Error: Cannot read s3://x"), "storage", "Cannot read s3://x"),
    ],
)
def test_a_fault_that_every_trial_would_have_stops_at_once(
    cluster, monkeypatch, capsys, fate, cause, words
):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "2")
    cluster.node.fate = lambda *_: fate
    tasks = trained(cluster, **{"tune.trials": 100})
    assert tasks("tune-1") == 3
    [finding] = tasks.run.step("tune-1").findings
    assert (finding.code, finding.level, len(cluster.node.pods)) == (cause, "stop", 1)
    assert re.search(words, capsys.readouterr().err)


def test_a_registry_that_fails_after_a_trial_has_succeeded_is_waited_out(
    cluster, monkeypatch, time_out_once_shown
):
    time_out_once_shown("pods", "toomanyrequests")
    monkeypatch.setenv("STEPWELL_TIMEOUT", "2")
    cluster.node.fate = lambda *_: waiting("ImagePullBackOff", "toomanyrequests")
    tasks = trained(cluster, **{"tune.ramp": [], "tune.trials": 2, "tune.queue_timeout": "6s"})
    tasks.run.trials.add(0, 1, {"x": 0.5}).begin_attempt().update(state="succeeded", value=0.5)
    assert tasks("tune-1") == 3
    assert tasks.run.trials.get(1).cause == "queue-timeout"
    assert "toomanyrequests" in tasks.run.trials.get(1).attempt.error


def test_a_busy_cluster_is_waited_for_and_the_reason_is_shown(cluster):
    reasons = []

    def fate(*_):
        reasons.append(stepwell.status(store=cluster.store)["waiting"])
        return None if reasons[-1] else BUSY

    cluster.node.fate = fate
    tasks = preprocessed(cluster)
    assert tasks("train") == 0
    assert "Insufficient nvidia.com/gpu" in reasons[-1]
    assert stepwell.status(store=cluster.store)["waiting"] is None


@pytest.mark.parametrize("step", ["train", "tune-1"])
def test_no_wait_lacks_a_deadline(cluster, time_out_once_shown, step):
    time_out_once_shown("pods", "Insufficient")
    cluster.node.fate = lambda *_: BUSY
    tasks = (preprocessed if step == "train" else trained)(cluster, **{"tune.queue_timeout": "3s"})
    assert tasks(step) == 3
    assert re.search("Insufficient.*tune.queue_timeout", tasks.run.step(step).findings[0].message)
    assert cluster.node.falls_idle()


def test_a_pod_that_is_refused_stops_the_run_with_the_clusters_reason(cluster, monkeypatch):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "2")
    cluster.namespace.enforce("restricted")
    tasks = preprocessed(cluster, **{"kubeflow.run_as_user": 0})
    assert tasks("train") == 3
    [finding] = tasks.run.step("train").findings
    assert (finding.code, "violates PodSecurity" in finding.message) == ("cannot-start", True)


def test_an_evicted_baseline_fails_only_once_its_restarts_are_used_up(cluster):
    cluster.node.fate = lambda *_: SHUT_DOWN
    tasks = preprocessed(cluster, **{"train.restarts": 1})
    assert tasks("train") == 3
    baseline = tasks.run.trials.baseline()
    assert (baseline.cause, baseline.attempts, len(cluster.node.pods)) == ("evicted", 2, 2)


def test_each_trial_goes_on_from_its_checkpoint_unless_it_is_cancelled(cluster, monkeypatch):
    def pod_of(number):
        trial = until(lambda: (t := trials.get(number)) and t.values("loss") and t, pause=0.3)
        job = cluster.katib.trial_name(trial.label)
        return next(name for name in list(cluster.node.pods) if name.startswith(f"{job}-"))

    def have_saved(*numbers):
        return all(Checkpoints(trials.get(number)).numbers() for number in numbers)

    def disrupt():
        drained, killed, _, waiting, lost = map(pod_of, range(5))
        until(lambda: have_saved(1, 4), pause=0.3)
        held.append(waiting[:-5])
        cluster.node.evict(drained)
        cluster.node.evict(waiting)
        cluster.node.unreachable.add(killed)
        cluster.node.end(killed)
        cluster.namespace.patch(f"pods/{killed}/status", {"status": terminated(137) | EVICTED})
        cluster.node.unreachable.add(lost)
        cluster.node.end(lost)
        cluster.namespace.delete(f"pods/{lost}", gracePeriodSeconds=1)
        until(lambda: trials.get(3).state == "interrupted", pause=0.3)
        for number in (2, 3):
            trials.get(number).ask_to_cancel()

    held = []
    cluster.node.fate = lambda _, pod: BUSY if pod["metadata"]["name"][:-5] in held else None
    # Those that get no SIGTERM have saved in time.
    command = f"[[ $SUBID != [14] || -e $CHECKPOINT_DIR/state ]] || {{ {SAVES} }}\n{UNTIL_SIGTERM}"
    search = {"tune.ramp": [], "tune.trials": 5, "tune.parallel": 5, "train.command": command}
    tasks = trained(cluster, **search)
    trials = tasks.run.trials
    monkeypatch.setenv("STEPWELL_TIMEOUT", "5")
    with cluster.node.meanwhile(disrupt):
        assert tasks("tune-1") == 0
    assert [(trial.state, trial.attempts, trial.value) for trial in trials.search()] == [
        *[("succeeded", 2, 7)] * 2,
        *[("cancelled", 1, None)] * 2,
        ("succeeded", 2, 7),
    ]
    assert {job: its["loss"] for job, its in cluster.katib.metrics.items() if "loss" in its} == {
        cluster.katib.trial_name(number): ["7.0"] for number in (0, 1, 4)
    }
    assert len(cluster.namespace.all("trials")) == 5


def test_a_trial_that_katib_has_given_up_goes_on_as_another_of_its_trials(cluster):
    """After a baseline whose failure is ignored, and with a share of a GPU asked for."""
    cluster.node.fate = lambda index, _: [KILLED, SHUT_DOWN, None][index]
    settings = {"tune.trials": 1, "tune.ignore": "out-of-memory"}
    scoring = {"evaluate": {"command": "true", "resources": {"gpu": 0.25}}}
    with pytest.warns(UserWarning, match="rounded up"):
        tasks = preprocessed(cluster, **settings, **scoring)
    assert tasks.run.spec.evaluate.resources.gpu == 1
    assert tasks("train", "tune-1", "finish") == 0
    assert [(trial.state, trial.attempts) for trial in tasks.run.trials.search()] == [
        ("succeeded", 2)
    ]
    assert "out-of-memory" in tasks.page("train")
    first, value = cluster.katib.trial_name(0), repr(tasks.run.trials.get(0).value)
    assert [row.split(",")[:3] for row in cluster.katib.finished_table()[1:]] == [
        ["Failed", first, ""],
        ["Succeeded", f"{first}-r1", value],
    ]


def test_a_budget_ends_the_search_and_the_best_training_is_still_scored(cluster, monkeypatch):
    settings = {"evaluate.command": "cat $MODEL_DIR/m", "tune.budget.hours": 0.0003}
    search = {"train.command": "sleep 900", "tune.ramp": [], "tune.parallel": 1}
    tasks = trained(cluster, **settings, **search)
    tasks.run.store.write(f"{tasks.run.trials.baseline().model_key}/m", b"loss=5")
    leases = []  # a pod that replaces a deleted one must find it ended, or it costs a restart
    monkeypatch.setattr(
        "stepwell.engines.kubeflow.katib.executor.clean_up",
        lambda *args: (leases.append(read_lease(tasks.run).state), clean_up(*args)),
    )
    assert (tasks("tune-1", "evaluate"), leases) == (0, ["expired"])
    summary = stepwell.status(store=cluster.store)
    assert ([t["state"] for t in summary["trials"]], summary["test"]) == (
        ["cancelled"],
        {"loss": 5},
    )
    assert cluster.node.falls_idle()


def test_an_experiment_or_a_trial_that_someone_deletes_is_noticed(cluster):
    def fate(index, pod):
        cluster.namespace.delete("experiments" if index else f"trials/{job_of(pod)}")
        return BUSY

    tasks = trained(cluster)
    cluster.node.fate = fate
    assert tasks("tune-1") == tasks("tune-1") == 1  # a retry makes no new Experiment
    assert [trial.cause for trial in tasks.run.trials.search()] == ["evicted", None]
    field = found(r"has been deleted.* the form's field (\w+)", tasks.run.step("tune-1").error)[1]
    cluster.node.fate = lambda *_: None
    again = Tasks.of(cluster.settings, "second", **{field: tasks.run.id})
    assert (tasks("finish"), again("preprocess", "tune-1")) == (0, 0)
    assert again.run.trials.get(0).state == "succeeded"


@pytest.mark.parametrize("algorithm", ["random", "katib/random"])
def test_a_search_goes_on_while_katibs_database_is_away(cluster, database, monkeypatch, algorithm):
    """Katib then ends no Trial. Once it is back, it finds no metrics for the first two."""

    def fate(index, _):
        database.is_away = index < 2

    monkeypatch.setattr(executor, "_SECONDS_TO_COLLECT", 0.5)
    cluster.node.fate, database.is_away = fate, True
    search = {"tune.algorithm": algorithm, "tune.ramp": [2], "tune.trials": 4, "tune.parallel": 1}
    tasks = trained(cluster, **search)
    assert tasks("tune-1", "tune-2", "finish") == 0
    assert [(t.state, t.attempts) for t in tasks.run.trials.search()] == [("succeeded", 1)] * 4
    assert (cluster.katib.deleted, cluster.node.falls_idle()) == ([], True)
    assert len(database.metrics) == 2


def test_no_pod_is_left_though_katib_cannot_delete_a_trial_without_its_database(cluster, database):
    cluster.node.fate, database.is_away = lambda *_: BUSY, True
    tasks = trained(cluster)
    with tasks.killed_in("tune-1"):
        until(lambda: cluster.node.pods)
    assert (tasks("finish"), cluster.node.falls_idle()) == (0, True)
    assert len(cluster.namespace.all("trials")) == 1


def test_a_curve_is_in_katib_while_its_trial_trains(cluster, database):
    seen = Path("seen").resolve()
    command = f"echo loss=3; until [ -e {seen} ]; do sleep 0.1; done; echo loss=2"
    tasks = trained(cluster, **{"train.command": command, "tune.trials": 1})
    with tasks.killed_in("tune-1"):
        assert list(until(lambda: database.metrics).values()) == [{"loss_by_step": ["3.0"]}]
        seen.touch()
        until(lambda: tasks.run.step("tune-1").state == "succeeded")
    assert list(database.metrics.values()) == [{"loss_by_step": ["3.0", "2.0"], "loss": ["2.0"]}]


def test_a_verb_that_is_denied_in_mid_run_is_named(cluster):
    cluster.node.fate = lambda *_: KILLED
    tasks = trained(cluster)
    cluster.namespace.revoke("patch", "experiments")
    assert tasks("tune-1") == 1
    assert re.search("cannot patch resource.*deploy/rbac.yaml", tasks.run.step("tune-1").error)


@pytest.mark.parametrize("cleaned_up", [True, False])
def test_a_search_goes_when_its_time_is_up_or_else_with_its_workflow(cluster, cleaned_up):
    def left():
        kinds = ("experiments", "trials", "jobs", "deployments")
        return [kind for kind in kinds if cluster.namespace.all(kind)]

    cluster.node.fate = lambda *_: KILLED
    tasks = trained(cluster, **{"tune.trials": 1, "tune.max_failed": 1, "kubeflow.keep": "1s"})
    assert tasks("tune-1") == 0
    cluster.namespace.delete("pods/task")  # as when its node is drained
    assert len(left()) == 4
    tasks("finish") if cleaned_up else cluster.namespace.delete("configmaps/workflow")
    until(lambda: not left())
    assert len(cluster.node.pods) == 1
