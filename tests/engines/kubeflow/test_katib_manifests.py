"""A space under Katib means what it means locally, and the Experiment is one that Katib admits."""

import json
import math
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig import suggestions
from rig.katib import collect
from rig.webhooks import objections
from stepwell.engines.kubeflow.katib.axes import Axes
from stepwell.engines.kubeflow.katib.claims import claim
from stepwell.engines.kubeflow.katib.collector import Collector, katib_names
from stepwell.engines.kubeflow.katib.manifests import Workload
from stepwell.spec import Objective, grid_values, load_spec
from stepwell.storage import in_parallel
from stepwell.storage.records.step import StepRecord
from stepwell.storage.records.trial import Point
from stepwell.storage.runs import create_run, open_run
from support import upstream

ALGORITHMS = ["tpe", "random", "grid", "cmaes", "sobol"]
NASTY = ['say "hi"', "a b", "a_b", "", "${trialParameters.p0}", "$(HOME)", "\\", "é", "1", 1, None]


def workload(space=None, algorithm="tpe", data_bytes=0, run="s3://bucket/runs/r", **keys):
    document = {
        "data": {"source": "/t.csv", "target": "y", **keys.pop("data", {})},
        "train": {"model": "model.py:build", **keys.pop("train", {})},
        "tune": {"space": space, "algorithm": algorithm},
    }
    return Workload(
        load_spec(document | keys), run, "job", Objective("rmse", "minimize"), data_bytes
    )


def drawn(space, algorithm, count):
    """Through Katib's admission, its algorithm, and its unescaped substitution."""
    made = workload(space, algorithm)
    experiment = made.experiment(1)
    assert objections(experiment) == []
    assert suggestions.fault(experiment["spec"]) is None
    points = islice(suggestions.proposals(experiment["spec"]), count)
    texts = (json.loads('"' + " ".join(each["value"] for each in point) + '"') for point in points)
    axes = Axes(made.spec)
    return [axes.decode(text.split()) for text in texts]


def baseline(made):
    return made.training("baseline", made.spec.train.resources)


def container(made):
    return baseline(made)["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "dimension",
    [
        [*NASTY, [64, 64], {"a": 1}, 1e-5],
        [True, False],
        ["only"],
        {"min": 0.1, "max": 0.7, "step": 0.2},
        {"min": 3, "max": 12, "step": 4},
        {"min": -1, "max": 1},
    ],
    ids=str,
)
def test_every_value_of_a_finite_dimension_is_as_likely_and_no_other_comes(dimension, algorithm):
    space = {"odd {name}": dimension}
    values = [repr(value) for value in grid_values(workload(space).spec.space["odd {name}"])]
    counts = Counter(
        repr(point["odd {name}"]) for point in drawn(space, algorithm, 600 * len(values))
    )
    assert sorted(counts) == sorted(values)
    assert 500 < min(counts.values()) <= max(counts.values()) < 700


@pytest.mark.parametrize("algorithm", ["tpe", "random", "cmaes", "sobol"])
@pytest.mark.parametrize(("least", "most"), [(1e-5, 1e-1), (1e-14, 1e-6), (1, 4), (16, 4096)])
def test_a_log_scale_is_kept(least, most, algorithm):
    values = [
        p["x"] for p in drawn({"x": {"min": least, "max": most, "log": True}}, algorithm, 2000)
    ]
    assert all(least <= value <= most and type(value) is type(least) for value in values)
    middle = (
        math.sqrt(least * most)
        if isinstance(least, float)
        else math.sqrt((least - 0.5) * (most + 0.5))
    )
    assert 0.45 < sum(value < middle for value in values) / len(values) < 0.55


def test_what_katib_can_take_stays_readable():
    space = {
        "lr": {"min": 1e-4, "max": 0.1, "log": True},
        "depth": {"min": 1, "max": 4},
        "act": ["relu", "gelu"],
    }
    assert {
        p["name"]: p["feasibleSpace"] for p in workload(space).experiment(1)["spec"]["parameters"]
    } == {
        "act": {"list": ["relu", "gelu"]},
        "depth": {"min": "1", "max": "4"},
        "lr": {"min": "0.0001", "max": "0.1", "distribution": "logUniform"},
    }


@given(
    st.lists(st.text(max_size=6), min_size=1, max_size=4, unique=True), st.sampled_from(ALGORITHMS)
)
def test_any_names_and_texts_survive(texts, algorithm):
    for point in drawn(dict.fromkeys(texts, texts), algorithm, 3):
        assert set(point) == set(texts) >= set(point.values())


@given(st.text(min_size=1).filter(str.strip) | st.sampled_from(["timestamp", "a;b", "$(HOME)"]))
def test_a_commands_metric_survives_the_collector_whatever_its_name(metric):
    keys = {"train": {"command": "x"}, "tune": {"metric": "loss", "space": {"x": [1]}}}
    made = Workload(load_spec(keys), "r", "job", Objective(metric, "minimize"), 0)
    name = made.experiment(1)["spec"]["objective"]["objectiveMetricName"]
    assert re.fullmatch(r"[^;$]{1,255}", name)
    Path("metrics").write_text("")
    collector = Collector(Path("metrics"), "job", katib_names(made.spec, made.objective))
    collector.tell(Point(step=1, metrics={"timestamp": 1.0} | {metric: 0.5}))
    assert collect(Path("metrics").read_text(), [name]) == {name: ["0.5"]}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_racing_pods_repeat_no_point_and_take_no_number_beyond_the_last(algorithm):
    space = {"a": ["x", "y"], "b": {"min": 1, "max": 6}}
    tune = {"metric": "loss", "space": space, "trials": 12, "algorithm": algorithm}
    spec = load_spec({"train": {"command": "x"}, "tune": tune})
    run = create_run(spec, "kubeflow")
    run.save_step(StepRecord(step="preprocess", state="succeeded", objective=spec.objective()))
    experiment = Workload(spec, run.uri, "job", run.objective, 0).experiment(1)
    values = [each["value"] for each in next(suggestions.proposals(experiment["spec"]))]
    trials = in_parallel(lambda job: claim(open_run(run.uri), str(job), 1, values), range(14))
    assert trials.count(None) == 2
    assert len({str(sorted(trial.record.params.items())) for trial in run.trials.search()}) == 12


@given(st.from_regex(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", fullmatch=True))
def test_any_model_name_gives_a_valid_experiment_name(name):
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,38}[a-z0-9]", workload(name=name).name)


def test_the_experiment_fits_katibs_own_schema():
    description = json.loads(upstream("katib/openapi-with-kubernetes-types.json").read_text())
    schemas = description["components"]["schemas"]
    for schema in schemas.values():
        if schema.get("properties"):
            schema["additionalProperties"] = False
    placement = {
        "shm": "1Gi",
        "secret": "s",
        "volumes": {"eos": "/eos"},
        "tolerations": [{"operator": "Exists"}],
    }
    experiment = workload(kubeflow=placement).experiment(1)
    [name] = (name for name in schemas if name.endswith("v1beta1.Experiment"))
    jsonschema.validate(experiment, {"$ref": f"#/components/schemas/{name}", **description})


def test_a_trial_asks_for_the_disk_that_its_copy_takes():
    def disk(**keys):
        return container(workload(data_bytes=200 << 30, **keys))["resources"]["requests"][
            "ephemeral-storage"
        ]

    assert disk() == "201Gi"
    assert disk(data={"access": "mount"}) == "1Gi"
    assert disk(train={"resources": {"disk": "300Gi"}}) == "300Gi"


def test_a_gpu_brings_its_limit_and_its_image():
    images = {"image": "lab/cpu", "gpu_image": "lab/cuda"}
    plain = container(workload(kubeflow=images))
    assert (plain["image"], "limits" in plain["resources"]) == ("lab/cpu", False)
    with_gpu = container(
        workload(kubeflow=images, train={"resources": {"gpu": 1, "memory": "4Gi"}})
    )
    assert with_gpu["image"] == "lab/cuda"
    assert with_gpu["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": "1"}


def test_a_trials_pod_has_a_deadline_no_proxy_and_no_secret_or_placeholder_in_its_text(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "hunter1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    job = baseline(workload(run='/mnt/$(HOME) "${trialParameters.p0}"/runs/r'))
    assert job["spec"]["activeDeadlineSeconds"] > 0
    for marks in job["spec"]["template"]["metadata"].values():
        assert marks["sidecar.istio.io/inject"] == "false"
    assert not re.search(r"\$[({$]|hunter", json.dumps(job))
