"""A Katib Experiment as a spec."""

import json
import re
import shutil
from copy import deepcopy
from pathlib import Path

import pytest
import yaml

import stepwell
from stepwell import InputError
from support import upstream
from support.foreign import LR, converted, experiment, parameter, words

HOSTILE = "a b; $(touch x) `y` 'z' \"q\" \\ {lr} {args} *\n#é"
JOB = "trialTemplate.trialSpec"


def test_kubeflows_own_examples_convert():
    files = sorted(upstream("katib/examples").glob("*.yaml"))
    assert len(files) > 10
    for file in files:
        given = yaml.safe_load(file.read_text())["spec"]
        spec, _ = converted(shutil.copy(file, "."))
        assert list(spec.space) == [each["name"] for each in given["parameters"]]
        assert spec.tune.metric == given["objective"]["objectiveMetricName"]
        assert spec.trials == given["maxTrialCount"]
        assert spec.train.image in file.read_text()
        assert spec.tune.target == float(given["objective"]["goal"])


@pytest.mark.parametrize(
    ("given", "dimension", "note"),
    [
        (parameter("double", min="0", max="1"), {"min": 0.0, "max": 1.0}, ""),
        (
            parameter("double", min="1", max="5", step="2"),
            {"min": 1.0, "max": 5.0, "step": 2.0},
            "",
        ),
        (parameter("int", min="1", max="9", step="1"), {"min": 1, "max": 9}, ""),
        (parameter("int", min=2, max=10, step=4), {"min": 2, "max": 10, "step": 4}, ""),
        (parameter("int", min="3", max="4"), [3, 4], ""),
        (
            parameter("int", min="1", max="64", distribution="logUniform"),
            {"min": 1, "max": 64, "log": True},
            "",
        ),
        (
            parameter("double", min="1e-3", max="1", distribution="logNormal"),
            {"min": 0.001, "max": 1.0, "log": True},
            "logNormal became uniform",
        ),
        (
            parameter("int", min="8", max="32", step="8", distribution="logUniform"),
            {"min": 8, "max": 32, "step": 8},
            "as likely",
        ),
        (parameter("discrete", list=["16", "0.5", "-1"]), [16, 0.5, -1], ""),
        (parameter("discrete", list=["0.10", "2"]), ["0.10", "2"], ""),
        (parameter("categorical", list=["True", "007", "null"]), ["True", "007", "null"], ""),
        (parameter("categorical", list=["a", "b"], min="1"), ["a", "b"], "feasibleSpace.min"),
    ],
)
def test_a_parameter_keeps_its_values_and_their_spelling(given, dimension, note):
    spec, notes = converted(experiment(changes={"parameters": [given]}))
    assert repr(spec.as_given()["tune"]["space"]["lr"]) == repr(dimension)
    assert note in notes if note else not notes


def algorithm(name, **settings):
    pairs = [{"name": key, "value": value} for key, value in settings.items()]
    return {"algorithm": {"algorithmName": name, "algorithmSettings": pairs}}


def strategy(value):
    return {"objective.metricStrategies": [{"name": "loss", "value": value}]}


@pytest.mark.parametrize(
    ("changes", "expected", "note"),
    [
        ({}, {"tune.value": "best", "tune.trials": 4, "name": "search"}, ""),
        (strategy("latest"), {"tune.value": "last"}, ""),
        (strategy("min"), {"tune.value": "best"}, ""),
        (algorithm("multivariate-tpe", random_state="5"), {"tune.algorithm": "tpe", "seed": 5}, ""),
        (algorithm("cmaes", sigma="2"), {"tune.algorithm": "cmaes"}, "[sigma]: not carried"),
        (
            algorithm("bayesianoptimization", random_state="5"),
            {"seed": 5, "tune.algorithm": None},
            "",
        ),
        ({"algorithm": None}, {"tune.algorithm": None}, ""),
        (
            algorithm("ours", depth="2"),
            {"tune.algorithm": "katib/ours", "tune.settings": {"depth": "2"}},
            "only on Kubeflow",
        ),
        (
            algorithm("hyperband", resource_name="lr", r_l="9"),
            {"tune.early_stopping": "asha", "train.params": {"lr": 9}},
            "lr at 9",
        ),
        ({"earlyStopping.algorithmName": "medianstop"}, {"tune.early_stopping": "median"}, ""),
        ({"maxFailedTrialCount": 1}, {"tune.max_failed": 0.25}, "became a share"),
        ({"parallelTrialCount": 3}, {"tune.parallel": 3}, ""),
        ({"maxTrialCount": None}, {}, "runs up to 20 trials"),
        ({"paralelTrialCount": 3}, {}, "Did you mean parallelTrialCount?"),
        ({f"{JOB}.spec.activeDeadlineSeconds": 90}, {"train.timeout": "90s"}, ""),
    ],
)
def test_the_search_carries_over(changes, expected, note):
    spec, notes = converted(experiment(changes=changes))
    keys = spec.as_given()
    for key, value in expected.items():
        section, _, last = key.rpartition(".")
        assert (keys[section] if section else keys).get(last) == value
    assert note in notes if note else not notes


def mappings_in(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value:
        if isinstance(each, dict | list):
            yield from mappings_in(each)


def test_a_key_that_is_added_anywhere_is_named_refused_or_kept():
    container = {"env": [{"name": "A", "value": "1"}], "resources": {"limits": {"cpu": 1}}}
    container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    pod = {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}
    changes = algorithm("tpe", seed="1") | strategy("min")
    whole = experiment(container, pod, changes | {"earlyStopping.algorithmName": "medianstop"})
    for place, _ in enumerate(mappings_in(whole)):
        changed = deepcopy(whole)
        list(mappings_in(changed))[place]["novel"] = "1"
        try:
            told = stepwell.convert(changed)
        except InputError as error:
            told = str(error)
        assert "novel" in told, changed


ENV = [{"name": "A", "value": "x y"}, {"name": "B", "value": f"$(A)/{LR}"}]


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"command": ["show"], "args": [f"--lr={LR}", "", 3]}, ["--lr=0.5", "", "3"]),
        ({"args": [HOSTILE, f"${LR}", f"{{{LR}}}"]}, ["0.5", HOSTILE, "$0.5", "{0.5}"]),
        (
            {"args": ["$(A)", "$(B)", "$$(A)", "$(C)"], "env": ENV},
            ["0.5", "x y", "x y/0.5", "$(A)", "$(C)"],
        ),
        ({"command": ["show", f"--lr {LR}", '--x="a b"']}, ["--lr", "0.5", "--x=a b"]),
        ({"command": ["show", "a", "&&", "show", LR]}, ["a", "0.5"]),
        ({"command": [f"show --lr {LR}"], "args": ["b"]}, ["--lr", "0.5", "b"]),
        (
            {"command": ["sh", "-c"], "args": [f"false; show '{LR}' \"$(A)\""], "env": ENV},
            ["0.5", "x y"],
        ),
        ({"command": ["bash", "-c", f"show '{{lr}}' {LR}"]}, ["{lr}", "0.5"]),
        ({"command": ["bash", "-c", "show '$(B)'"], "env": ENV}, ["x y/0.5"]),
        ({"command": ["/bin/bash", "-c", 'show "$@"', "-", LR]}, ["0.5"]),
        (
            {"command": ["/bin/sh", "-ec", f'show "$PWD" {LR}'], "workingDir": "/usr"},
            ["/usr", "0.5"],
        ),
        (
            {"command": ["sh", "-c", "show $DATA_DIR"], "env": [{"name": "DATA_DIR", "value": LR}]},
            ["0.5"],
        ),
    ],
)
def test_the_script_gets_what_it_got_under_katib(container, expected):
    assert words(converted(experiment(container))[0]) == expected


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["show", LR]},
        {"command": ["sh", "-c", f"show {LR}"]},
        {"command": ["sh", "-c", f"show '{LR}'"]},
        {"command": ["show", "$(V)"], "env": [{"name": "V", "value": LR}]},
    ],
)
def test_a_choice_stays_text(container):
    choices = {"parameters": [parameter("categorical", list=[HOSTILE, "b"])]}
    assert words(converted(experiment(container, changes=choices))[0]) == [HOSTILE]
    assert not Path("x").exists()


def test_a_trials_metadata_is_put_in():
    keys = ["Name", "Namespace", "Kind", "Labels[team]"]
    entries = [{"name": key[:6], "reference": f"${{trialSpec.{key}}}"} for key in keys]
    entries.append({"name": "rate", "reference": "lr"})
    changes = {"trialTemplate.trialParameters": entries, f"{JOB}.metadata.labels.team": "a"}
    args = [f"${{trialParameters.{key[:6]}}}" for key in keys]
    spec, _ = converted(experiment({"args": args}, changes=changes))
    assert words(spec) == ["0.5", "search-7", "default", "Job", "a"]


def collector(kind, path=None, **source):
    source |= {"fileSystemPath": {"path": path}}
    return {"metricsCollectorSpec": {"collector": {"kind": kind}, "source": source}}


@pytest.mark.parametrize(
    ("changes", "given", "passed", "file"),
    [
        (collector("File", "/k/m.log"), "--to=/k/m.log", "--to=/my logs/m.log", "$LOG_DIR/m.log"),
        (collector("File", "/k/m.log"), "/k/", "/my logs/", "$LOG_DIR/m.log"),
        (collector("File", "/k/m.log"), "/k/m.logs", "/k/m.logs", "/k/m.log"),
        (collector("File"), "/var/log/katib", "/my logs", "$LOG_DIR/metrics.log"),
        (collector("TensorFlowEvent", "/tb/"), "/tb/run", "/my logs/run", None),
        (collector("TensorFlowEvent", "/tb/test"), "/tb", "/my logs", "$LOG_DIR/test"),
    ],
)
def test_each_trial_has_the_collectors_path_to_itself(changes, given, passed, file):
    spec, _ = converted(experiment({"args": [given, "/k/data"]}, changes=changes))
    assert words(spec) == ["0.5", passed, "/k/data"]
    assert spec.tune.metrics_file == file


def test_of_a_formats_groups_the_first_two_count():
    formats = {"metricsFormat": [r"\(([(\w]+)\) (?:is )?((-?\d+)(?P<rest>\.\d+)?)"]}
    spec, _ = converted(experiment(changes=collector("StdOut", filter=formats)))
    [pattern] = spec.as_given()["tune"]["pattern"]
    assert re.findall(pattern, "(loss) is -1.5") == [("loss", "-1.5")]


def test_the_pod_carries_over():
    container = {
        "resources": {
            "requests": {"cpu": "1500m", "memory": "1Gi"},
            "limits": {"memory": "2Gi", "amd.com/gpu": 2, "rdma/hca": 1},
        },
        "env": [
            {"name": "MODE", "value": "fast"},
            {"name": "HF_TOKEN", "value": "hf_abcdefghijklmnopqrstuvwxyz"},
            {"name": "DB", "value": "postgres://bob:hunter2@db/runs"},
            key := {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
        ],
        "envFrom": [{"secretRef": {"name": "keys"}}],
        "volumeMounts": [
            {"name": "out", "mountPath": "/out"},
            data := {"name": "data", "mountPath": "/data", "readOnly": True},
        ],
    }
    claims = [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in ("out", "data")]
    pod = {"volumes": claims, "nodeSelector": {"gpu": "a100"}, "hostNetwork": True}
    given = experiment(container, pod | {"imagePullSecrets": [{"name": "pull"}]})
    spec, notes = converted(given)
    keys = spec.as_given()
    assert keys["train"]["resources"] == {"cpu": 2, "memory": "2Gi", "gpu": 2}
    assert keys["train"]["env"] == {"MODE": "fast"}
    own = {"resources": {"limits": {"rdma/hca": 1}}, "volumeMounts": [data], "env": [key]}
    assert keys["kubeflow"] == {
        "gpu_resource": "amd.com/gpu",
        "node_selector": {"gpu": "a100"},
        "pull_secrets": ["pull"],
        "env_secrets": ["keys"],
        "volumes": {"out": "/out"},
        "pod_template": {
            "spec": {"containers": [{"name": "training", **own}], "volumes": claims[1:]}
        },
    }
    for named in ("requests.memory", "requests.cpu", "env[HF_TOKEN]", "hostNetwork", "[data]"):
        assert named in notes
    assert not re.search("hf_abc|hunter2", notes + stepwell.convert(given))


def replicas(kind="PyTorchJob", key="pytorchReplicaSpecs", worker=(), **container):
    def role(count, own):
        job = experiment(container | dict(own))["spec"]["trialTemplate"]["trialSpec"]
        return {"replicas": count, **job["spec"]}

    roles = {"Worker": role(2, worker), "Master": role(1, ())}
    return {f"{JOB}.kind": kind, f"{JOB}.spec": {key: roles}}


def train_job(runtime="torch-gpu", **spec):
    trainer = {"numNodes": 3, "command": ["torchrun", LR], "image": "lab/app:1"}
    trainer["resourcesPerNode"] = {"limits": {"nvidia.com/gpu": 4}}
    spec |= {"runtimeRef": {"name": runtime}, "trainer": trainer}
    return {f"{JOB}.kind": "TrainJob", f"{JOB}.spec": spec}


@pytest.mark.parametrize(
    ("changes", "trainer", "processes"),
    [
        (replicas(resources={"limits": {"nvidia.com/gpu": 4}}), "PyTorchJob", 1),
        (replicas(command=["torchrun", LR]) | {f"{JOB}.spec.nprocPerNode": "2"}, "PyTorchJob", 2),
        (train_job(), "TrainJob", 4),
    ],
)
def test_a_distributed_job_keeps_its_nodes_and_processes(changes, trainer, processes):
    spec, notes = converted(experiment(changes=changes))
    assert (spec.train.resources.nodes, spec.train.resources.processes) == (3, processes)
    assert (spec.kubeflow.trainer, notes) == (trainer, "")


def test_the_template_may_be_in_a_config_map_of_the_same_file():
    given = experiment()
    job = given["spec"]["trialTemplate"].pop("trialSpec")
    given["spec"]["trialTemplate"]["configMap"] = {"configMapName": "jobs", "templatePath": "a"}
    with pytest.raises(InputError, match="ConfigMap jobs, which this file does not hold"):
        stepwell.convert(given)
    others = [
        {"kind": "ConfigMap", "metadata": {"name": "jobs"}, "data": {"a": yaml.dump(job)}},
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}},
    ]
    Path("all.yaml").write_text(yaml.dump_all([*others, None, given]))
    listed = {"apiVersion": "v1", "kind": "List", "items": [given, *others]}
    Path("all.json").write_text(json.dumps(listed, indent="\t"))
    for file in ("all.yaml", "all.json"):
        spec, notes = converted(file)
        assert words(spec) == ["0.5"]
        assert "does not create the PersistentVolumeClaim data" in notes


@pytest.mark.parametrize(
    ("container", "changes", "message"),
    [
        ({}, algorithm("pbt"), "algorithmName: pbt goes on from other trials' checkpoints"),
        ({}, algorithm("darts"), "searches architectures"),
        ({}, algorithm("grid"), r"\[lr\].feasibleSpace.step: is required"),
        ({}, strategy("max"), "by its worst value"),
        ({}, {"objective.type": "minimise"}, "spec.objective.type: .* 'minimize'"),
        ({}, {"parameters": [parameter("float", min="1")]}, "parameterType: cannot be 'float'"),
        ({}, {"parameters": [parameter("int", min="0.5", max="3")]}, "min: should be a whole"),
        ({}, {"parameters": [parameter("int", min="1", max="3", stp="1")]}, "stp: .* 'step'"),
        ({}, {"parameters": [parameter("categorical", list=[True])]}, "Put it in quotes"),
        ({}, {"parameters": [parameter("int", min=1, max=3)] * 2}, "another parameter named lr"),
        ({}, {"trialTemplate.primaryContainerName": "x"}, "no container is named x"),
        ({}, collector("Push"), "collector.kind: .* Katib's database"),
        ({}, collector("TensorFlowEvent", "/tb"), "does not name /tb"),
        ({}, collector("StdOut", filter={"metricsFormat": ["(.*)"]}), "needs two groups"),
        ({}, collector("StdOut", filter={"metricsFormat": ["(a)(b"]}), "metricsFormat.*no regular"),
        ({}, {f"{JOB}.kind": "MPIJob"}, "of the kind MPIJob"),
        ({}, {f"{JOB}.spec.completions": 2}, "completions: Stepwell starts several pods"),
        ({}, replicas("TFJob", "tfReplicaSpecs"), "this TFJob has 3 pods"),
        ({}, replicas(worker={"args": ["--worker"]}), "Worker.template: its image, command"),
        ({}, train_job("deepspeed-distributed"), "runtimeRef.name: Stepwell starts several"),
        ({}, train_job(initializer={"dataset": {}}), "initializer: Stepwell runs none"),
        ({"command": None, "args": [LR]}, {}, "command: is required.*ENTRYPOINT"),
        ({"command": ["show"]}, {}, r"parameters\[lr\]: never reaches the script"),
        ({"args": ["${trialParameters.rat}"]}, {}, r"args\[0\]: .* Did you mean 'rate'"),
        ({"image": f"app:{LR}"}, {}, "image: cannot vary"),
        ({"image": "not an image"}, {}, r"containers\[main\].image: should name an image"),
        ({"resources": {"limits": {"cpu": LR}}}, {}, "limits.cpu: cannot vary"),
        ({"lifecycle": {"postStart": LR}}, {}, "lifecycle: holds .* can vary only"),
    ],
)
def test_what_cannot_run_is_refused_in_the_experiments_own_terms(container, changes, message):
    with pytest.raises(InputError, match=message):
        stepwell.convert(experiment(container, changes=changes))


@pytest.mark.parametrize(("value", "is_named"), [(LR, True), (f'"{LR}"', False)])
def test_a_value_that_a_script_would_have_split_is_named(value, is_named):
    choices = {"parameters": [parameter("categorical", list=["64 32", "64"])]}
    spec, notes = converted(experiment({"command": ["sh", "-c", f"show {value}"]}, (), choices))
    assert words(spec) == ["64 32"]
    assert ("spec.parameters[lr]: arrives as one word" in notes) == is_named
