"""What a task can reach in a cluster: a volume, the store's service and the API."""

import json
import re
import subprocess
import textwrap
from pathlib import Path

import yaml

from rig.tasks import Tasks
from stepwell.engines.kubeflow import services
from support import houses, python_beside_katib, save, upstream
from support.advice import found


def test_a_store_on_a_volume_is_read_in_place_and_katibs_own_client_reads_the_search(cluster):
    python = python_beside_katib()
    (volume := Path("eos lab").resolve()).mkdir()
    settings = {
        "store": str(volume / "store"),
        "kubeflow.volumes": {"eos": str(volume)},
        "data": {"source": str(save(houses())), "target": "price", "access": "mount"},
    }
    settings |= {"tune.ramp": [], "tune.trials": 2, "tune.algorithm": "sobol"}
    tasks = Tasks.of(cluster.settings | settings).without_baseline()
    # A copy would be held to its checksum.
    [manifest] = volume.glob("store/datasets/*/manifest.json")
    manifest.write_text(re.sub(r'"sha256": "\w+"', '"sha256": "0"', manifest.read_text()))
    assert tasks("tune-1") == 0
    assert [trial.state for trial in tasks.run.trials.search()] == ["succeeded"] * 2
    tasks("finish")
    cluster.katib.finished_table()
    for pod in cluster.node.pods.values():
        assert str(volume) in [
            mount["mountPath"] for mount in pod["spec"]["containers"][0]["volumeMounts"]
        ]

    [name] = (each["metadata"]["name"] for each in cluster.namespace.all("experiments"))
    script = """
        import json, sys
        import kfp, stepwell, yaml
        import stepwell.engines.kubeflow.katib.manifests
        from kubeflow.katib import KatibClient, katib_api_pb2
        from stepwell.engines.kubeflow.katib import push

        name, namespace, config = sys.argv[1:]
        client = KatibClient(config_file=config, namespace=namespace)
        best = client.get_optimal_hyperparameters(name)
        placed = {"secret": "s", "volumes": {"v": "/v"}, "shm": "1Gi", "pull_secrets": "p"}
        file = stepwell.compile("table.csv", target="price", set={"kubeflow": placed})
        tasks = next(yaml.safe_load_all(file.read_text()))["root"]["dag"]["tasks"]
        log = {"time_stamp": "t", "metric": {"name": "loss", "value": "1"}}
        sent = {"trial_name": name, "observation_log": {"metric_logs": [log, log]}}
        ours, theirs = push.request_class(), katib_api_pb2.ReportObservationLogRequest
        assert theirs.FromString(ours(**sent).SerializeToString()) == theirs(**sent)
        service = katib_api_pb2.DESCRIPTOR.services_by_name["DBManager"]
        assert push.METHOD in [f"/{service.full_name}/{each.name}" for each in service.methods]
        print(json.dumps({
            "kfp": kfp.__version__,
            "retry window": tasks["finish"]["retryPolicy"]["backoffMaxDuration"],
            "succeeded": client.is_experiment_succeeded(name),
            "algorithm": client.get_experiment(name).spec.algorithm.algorithm_name,
            "points": [
                {each.name: each.value for each in trial.spec.parameter_assignments}
                for trial in client.list_trials(name)
            ],
            "best": best.best_trial_name,
            "value": float(next(m.latest for m in best.observation.metrics if m.name == "loss")),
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
    best = min(tasks.run.trials.search(), key=lambda trial: trial.value)
    assert json.loads(result.stdout) == {
        "kfp": "2.13.0",
        "retry window": "31536000s",
        "succeeded": True,
        "algorithm": "random",
        "points": [{"x": repr(t.record.params["x"])} for t in tasks.run.trials.search()],
        "best": cluster.katib.trial_name(best.label),
        "value": best.value,
    }
    subprocess.run([python, "-m", "pip", "check"], check=True)


def test_a_folder_that_pods_cannot_see_is_no_store(cluster, capsys):
    assert Tasks.of(cluster.settings, store="here")("preprocess") == 2
    assert "a folder that other pods cannot see" in capsys.readouterr().err


def test_a_store_whose_service_the_cluster_lacks_is_not_waited_for(cluster, monkeypatch, capsys):
    def compiled(settings, job):
        """This process compiles as the user, and then gets the address as the tasks' pods do."""
        monkeypatch.delenv("STEPWELL_S3_ENDPOINT", raising=False)
        tasks = Tasks.of(cluster.settings | settings, job)
        pipeline = Path("pipeline.yaml").read_text()
        address = found(r"name: STEPWELL_S3_ENDPOINT\s+value: (\S+)", pipeline)[1]
        monkeypatch.setenv("STEPWELL_S3_ENDPOINT", address)
        return tasks

    tasks = compiled({"kubeflow.endpoint": "http://minio-service.kubeflow:9000"}, "first")
    monkeypatch.setattr(services, "resolves", lambda host: host != "minio-service.kubeflow")
    assert (tasks("preprocess"), tasks("finish")) == (2, 0)
    assert "no Service for the store's address" in capsys.readouterr().err
    key = found(r"Correct (\S+), and compile the pipeline again", tasks.page("finish"))[1]
    assert compiled({key: cluster.settings[key]}, "second")("preprocess") == 0


def test_a_task_does_with_the_rights_of_a_standalone_kfp(cluster):
    role = yaml.safe_load(upstream("kfp/pipeline-runner-role.yaml").read_text())
    assert cluster.namespace.patch("roles/stepwell", {"rules": role["rules"]}).ok
    tasks = Tasks.of(cluster.settings | {"tune.ramp": [], "tune.trials": 1})
    assert tasks.all() == 0
