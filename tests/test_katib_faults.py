"""What a cluster does to trials. The steps run in this process, as they would in a task."""

import json
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

import stepwell
from rig.node import terminated, unschedulable, waiting
from rig.servers import until
from stepwell.engines import kubeflow
from stepwell.records.run import Run
from support import TINY, form_and_spec, houses, python_beside_katib, save

BUSY = unschedulable("0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")
EVICTED = {
    "phase": "Failed",
    "reason": "Evicted",
    "message": "The node was low on resource: memory.",
}
KILLED = terminated(137, "OOMKilled")


def preprocessed(cluster, **settings):
    stepwell.compile(save(houses()), target="price", set=TINY | cluster.settings | settings)
    form, spec = form_and_spec("pipeline.yaml")
    run = Run.at(kubeflow.start("job", spec, **form))
    run.finish = lambda: kubeflow.finish("job", spec, form["store"], "")
    return run


def trained(cluster, **settings):
    """A run whose baseline is taken as read."""
    run = preprocessed(cluster, **settings)
    run.save_step(run.current_step().model_copy(update={"state": "succeeded"}))
    return run


def exit_status(run, step):
    try:
        kubeflow.advance(run.uri, step)
    except SystemExit as exit:
        return exit.code
    return 0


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
    run = trained(
        cluster, **{"tune.ramp": [], "tune.trials": 4, "tune.parallel": 1, "tune.max_failed": 1}
    )
    assert exit_status(run, "tune-1") == 0
    trials = run.trials()
    assert [trial.cause for trial in trials] == ["out-of-memory", "evicted", "evicted", "crashed"]
    assert "low on resource: memory" in trials[1].attempt.error
    assert stepwell.logs(trial=3, store=cluster.store) == "a\nb"
    assert all(set(trial.record.params) == set(run.spec.space) for trial in trials)


def test_a_stage_without_a_healthy_trial_draws_again_until_its_gate_stops(cluster):
    cluster.node.fate = lambda *_: KILLED
    run = trained(cluster, **{"tune.trials": 100, "tune.max_failed": 0.2})
    assert exit_status(run, "tune-1") == 3
    assert cluster.katib.counts == [(1, 1), (2, 2), (3, 3)]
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
    run = trained(cluster, **{"tune.trials": 100})
    assert exit_status(run, "tune-1") == 3
    [finding] = run.step("tune-1").findings
    assert (finding.code, finding.level, len(cluster.node.pods)) == (cause, "stop", 1)
    assert re.search(words, capsys.readouterr().err)


def test_a_registry_that_fails_after_a_trial_has_succeeded_is_waited_out(cluster, monkeypatch):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "3")
    stuck = waiting("ImagePullBackOff", "toomanyrequests")
    cluster.node.fate = lambda index, _: stuck if index else None
    run = trained(cluster, **{"tune.ramp": [1], "tune.trials": 2, "tune.queue_timeout": "12s"})
    assert [exit_status(run, step) for step in ("tune-1", "tune-2")] == [0, 3]
    assert run.trial(1).cause == "queue-timeout"
    assert "toomanyrequests" in run.trial(1).attempt.error


def test_a_busy_cluster_is_waited_for_and_the_reason_is_shown(cluster):
    reasons = []

    def fate(*_):
        reasons.append(stepwell.status(store=cluster.store)["waiting"])
        return None if reasons[-1] else BUSY

    cluster.node.fate = fate
    run = preprocessed(cluster)
    assert exit_status(run, "train") == 0
    assert "Insufficient nvidia.com/gpu" in reasons[-1]
    assert stepwell.status(store=cluster.store)["waiting"] is None


@pytest.mark.parametrize("step", ["train", "tune-1"])
def test_no_wait_lacks_a_deadline(cluster, step):
    cluster.node.fate = lambda *_: BUSY
    run = (preprocessed if step == "train" else trained)(cluster, **{"tune.queue_timeout": "8s"})
    assert exit_status(run, step) == 3
    assert re.search("Insufficient.*tune.queue_timeout", run.step(step).findings[0].message)
    until(lambda: not cluster.namespace.all("jobs"))


def test_a_pod_that_is_refused_is_explained_by_its_jobs_events(cluster):
    # Stricter than `baseline`, which is what Stepwell's pods keep to.
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.namespace.api.must(
        "PATCH", f"/api/v1/namespaces/{cluster.namespace.name}", {"metadata": {"labels": labels}}
    )
    run = preprocessed(cluster, **{"tune.queue_timeout": "8s"})
    assert exit_status(run, "train") == 3
    assert "violates PodSecurity" in run.step("train").findings[0].message


def test_an_evicted_baseline_is_no_verdict_and_runs_again(cluster):
    cluster.node.fate = lambda index, _: None if index else EVICTED
    run = preprocessed(cluster)
    assert exit_status(run, "train") == 0
    assert (run.trial(None).state, run.trial(None).attempts) == ("succeeded", 2)


def test_a_failed_algorithm_is_reported_in_its_own_words(cluster):
    cluster.katib.suggestion_fault = "the service has no such setting"
    run = trained(cluster)
    assert exit_status(run, "tune-1") == 1
    assert "the service has no such setting" in run.step("tune-1").error


def test_an_experiment_or_a_trial_that_someone_deletes_is_noticed(cluster):
    def fate(index, pod):
        if index == 0:
            run.claim_trial(pod["metadata"]["labels"]["job-name"], 1, {}).begin_attempt()
            cluster.namespace.delete(f"trials/{pod['metadata']['labels']['job-name']}")
        elif run.trial(0).finished:
            cluster.namespace.delete("experiments")
        return BUSY

    run = trained(cluster)
    cluster.node.fate = fate
    assert exit_status(run, "tune-1") == 1
    assert run.trial(0).cause == "evicted"
    assert "has been deleted" in run.step("tune-1").error


def test_a_verb_that_is_denied_in_mid_run_is_named(cluster):
    cluster.node.fate = lambda *_: KILLED
    run = trained(cluster)
    cluster.namespace.revoke("patch", "experiments")
    assert exit_status(run, "tune-1") == 1
    assert re.search("cannot patch resource.*deploy/rbac.yaml", run.step("tune-1").error)


@pytest.mark.parametrize("wound_up", [True, False])
def test_a_search_goes_when_its_time_is_up_or_else_with_its_workflow(cluster, wound_up):
    def left():
        return [kind for kind in ("experiments", "trials", "jobs") if cluster.namespace.all(kind)]

    cluster.node.fate = lambda *_: KILLED
    run = trained(cluster, **{"tune.trials": 1, "tune.max_failed": 1, "kubeflow.keep": "3s"})
    assert exit_status(run, "tune-1") == 0
    cluster.namespace.delete("pods/task")  # as when its node is drained
    assert len(left()) == 3
    run.finish() if wound_up else cluster.namespace.delete("configmaps/workflow")
    until(lambda: not left())
    assert len(cluster.node.pods) == 1


def test_a_store_on_a_volume_is_read_in_place_and_katibs_own_client_reads_the_search(cluster):
    python = python_beside_katib()
    volume = Path("eos lab").resolve()
    settings = {
        "store": str(volume / "store"),
        "kubeflow.volumes": {"eos": str(volume)},
        "data.access": "mount",
    }
    run = trained(
        cluster, **settings | {"tune.ramp": [], "tune.trials": 2, "tune.algorithm": "sobol"}
    )
    # A copy would be held to its checksum.
    [manifest] = volume.glob("store/datasets/*/manifest.json")
    manifest.write_text(re.sub(r'"sha256": "\w+"', '"sha256": "0"', manifest.read_text()))
    assert exit_status(run, "tune-1") == 0
    assert [trial.state for trial in run.trials()] == ["succeeded"] * 2
    run.finish()
    for pod in cluster.node.pods.values():
        assert str(volume) in [
            mount["mountPath"] for mount in pod["spec"]["containers"][0]["volumeMounts"]
        ]

    [name] = (each["metadata"]["name"] for each in cluster.namespace.all("experiments"))
    script = """
        import json, sys
        import kfp, stepwell, yaml
        from kubeflow.katib import KatibClient

        name, namespace, config = sys.argv[1:]
        client = KatibClient(config_file=config, namespace=namespace)
        best = client.get_optimal_hyperparameters(name)
        placed = {"secret": "s", "volumes": {"v": "/v"}, "shm": "1Gi", "pull_secrets": "p"}
        file = stepwell.compile("table.csv", target="price", set={"kubeflow": placed})
        tasks = next(yaml.safe_load_all(file.read_text()))["root"]["dag"]["tasks"]
        print(json.dumps({
            "kfp": kfp.__version__,
            "retry window": tasks["finish"]["retryPolicy"]["backoffMaxDuration"],
            "succeeded": client.is_experiment_succeeded(name),
            "algorithm": client.get_experiment(name).spec.algorithm.algorithm_name,
            "best": best.best_trial_name,
            "value": float(next(m.latest for m in best.observation.metrics if m.name == "rmse")),
        }))
    """
    command = [
        python,
        "-c",
        textwrap.dedent(script),
        name,
        cluster.namespace.name,
        cluster.namespace.as_task,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    best = min(run.trials(), key=lambda trial: trial.value)
    assert json.loads(result.stdout) == {
        "kfp": "2.13.0",
        "retry window": "31536000s",
        "succeeded": True,
        "algorithm": "sobol",
        "best": best.record.job,
        "value": best.value,
    }
    subprocess.run([python, "-m", "pip", "check"], check=True)


def test_a_folder_that_pods_cannot_see_is_no_store(cluster, capsys):
    with pytest.raises(SystemExit):
        preprocessed(cluster, store="here")
    assert "a folder that other pods cannot see" in capsys.readouterr().err
