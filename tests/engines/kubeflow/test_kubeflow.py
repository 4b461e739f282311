"""upload, run, schedule and cancel, through the real kfp client."""

import io
import json
import os
import re
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
import yaml

import stepwell
from rig import warm, warm_python
from rig.pipelines import COOKIE, DESCRIPTIONS, TOKEN, check_against, closed_description
from rig.webhooks import objections
from stepwell import InputError, StepwellError
from stepwell.engines import get_engine
from stepwell.engines.kubeflow import cron
from stepwell.storage import open_store
from stepwell.storage.runs import all_runs, find_run
from support import (
    TINY,
    as_flags,
    cli,
    cli_json,
    command_spec,
    houses,
    pictures,
    python_beside_katib,
    save,
    upstream,
    write,
)

SPEC = {
    "name": "Houses",
    "store": "s3://lab/store",
    "data": {"source": "s3://lab/t.csv", "target": "y"},
}
pytestmark = pytest.mark.filterwarnings("ignore:kubeflow.image is not set")


def defaults(pipeline_spec):
    fields = pipeline_spec["root"]["inputDefinitions"]["parameters"]
    return {name: field["defaultValue"] for name, field in fields.items()}


def posts(server):
    return [path.removeprefix("/apis/v2beta1/") for verb, path in server.requests if verb != "GET"]


def test_kfps_descriptions_are_enforced():
    """Or the tests below would show nothing."""
    description = closed_description(upstream("kfp/v2beta1-2.5.0.swagger.json"))
    assert len(DESCRIPTIONS) >= 3
    check_against(description, "POST", "/apis/v2beta1/runs", {}, {"display_name": "x"})
    with pytest.raises(Exception, match="no_such_field"):
        check_against(description, "POST", "/apis/v2beta1/runs", {}, {"no_such_field": 1})


def test_upload_is_safe_to_repeat_and_leaves_its_spec_the_newest(kfp_server):
    for number in range(4):  # so that ours is on a later page
        stepwell.upload(SPEC | {"name": f"other-{number}"})
    first = stepwell.upload(SPEC)
    version = kfp_server.pipeline_versions[-1]
    assert all(
        f"`{field}`: " in version["description"] for field in defaults(version["pipeline_spec"])
    )
    kfp_server.requests.clear()
    assert stepwell.upload(SPEC) == first | {"new": False}
    assert posts(kfp_server) == []
    assert stepwell.upload(SPEC, trials=5)["new"]
    back = stepwell.upload(SPEC)
    assert kfp_server.pipeline_versions[-1]["pipeline_version_id"] == back["version_id"]
    assert defaults(kfp_server.pipeline_versions[-1]["pipeline_spec"])["trials"] == 20
    assert not stepwell.upload(SPEC)["new"]
    assert [(p["display_name"], p["namespace"]) for p in kfp_server.pipelines[4:]] == [
        ("houses", "lab")
    ]


@pytest.mark.fresh_processes
def test_the_same_spec_gives_the_same_version_in_another_process(kfp_server):
    placed = {"kubeflow": {"node_selector": dict.fromkeys("abcdef", "x"), "secret": "s"}}
    Path("stepwell.yaml").write_text(json.dumps(SPEC | placed))
    assert [stepwell.upload()["new"], cli_json("upload")["new"]] == [True, False]


@pytest.mark.parametrize(
    "make", [lambda: (save(houses()), "price"), lambda: (pictures("pets", 3), None)]
)
def test_local_data_is_uploaded_once(kfp_server, s3, make):
    source, target = make()
    if source.is_dir():
        (source / ".env").write_text("not data")
    stepwell.upload(source, target=target, store=s3.bucket)
    uploaded = defaults(kfp_server.pipeline_versions[-1]["pipeline_spec"])["data_source"]
    assert len(open_store(uploaded).entries("")) == (6 if source.is_dir() else 1)
    s3.seen.clear()
    assert not stepwell.upload(source, target=target, store=s3.bucket)["new"]
    assert "PUT" not in dict(s3.seen)


def test_a_schedule_has_no_catch_up_or_overlap_and_is_replaced_listed_and_removed(kfp_server):
    for number in range(4):
        stepwell.schedule(SPEC, cron="@hourly", name=f"other-{number}")
    first = stepwell.schedule(SPEC, cron="0 2 * * *", set={"kubeflow.service_account": "stepwell"})
    sent = kfp_server.recurring_runs[-1]
    assert sent["trigger"] == {"cron_schedule": {"cron": "0 0 2 * * *"}}
    assert (sent["no_catchup"], sent["max_concurrency"], sent["service_account"]) == (
        True,
        "1",
        "stepwell",
    )
    assert (
        stepwell.schedule(SPEC, cron="0 2 * * *", set={"kubeflow.service_account": "stepwell"})
        == first
    )

    Path("stepwell.yaml").write_text(json.dumps(SPEC))
    kfp_server.requests.clear()
    second = cli_json("schedule", "--cron", "30 3 * * 1-5", "--latest")
    assert posts(kfp_server) == [
        "recurringruns",
        *(f"recurringruns/{first['id']}{verb}" for verb in (":disable", "")),
    ]
    assert (second["cron"], second["version_id"]) == ("30 3 * * 1-5", None)
    assert cli_json("schedule", "--list")[4:] == [second]
    assert cli("schedule", "--remove").returncode == 0
    assert len(stepwell.schedules()) == 4
    with pytest.raises(InputError, match="Did you mean 'other-"):
        stepwell.unschedule(name="other")


def test_a_schedule_whose_run_is_going_is_paused_and_deleted_later(kfp_server):
    first = stepwell.schedule(SPEC, cron="@daily")
    run = {"run_id": "r", "recurring_run_id": first["id"], "namespace": "lab", "state": "RUNNING"}
    kfp_server.runs.append(run)
    with pytest.warns(UserWarning, match="only paused"):
        second = stepwell.schedule(SPEC, cron="@hourly")
    assert stepwell.schedules() == [first | {"enabled": False}, second]
    run["state"] = "SUCCEEDED"
    stepwell.schedule(SPEC, cron="@hourly")
    assert stepwell.schedules() == [second]


def test_the_verbs_work_with_the_oldest_kfp(kfp_server, bucket):
    script = f"""if True:
        import stepwell
        spec = {SPEC | {"store": bucket}}
        assert [stepwell.upload(spec)["new"] for _ in range(2)] == [True, False]
        stepwell.schedule(spec, cron="@daily")
        stepwell.schedule(spec, cron="@daily", latest=True)
        run = stepwell.run(spec, on="kubeflow", wait=False)["run"]
        print(stepwell.cancel(run, store=spec["store"])["status"], len(stepwell.schedules()))
    """
    result = subprocess.run([python_beside_katib(), "-c", script], capture_output=True, text=True)
    assert result.stdout == "cancelled 1\n", result.stderr


@pytest.mark.parametrize(
    ("line", "theirs"),
    [
        ("0 2 * * *", "0 0 2 * * *"),
        (" */15 9-17 1,15 JAN-jun * ", "0 */15 9-17 1,15 jan-jun *"),
        ("0 0 * * 7", "0 0 0 * * 0"),
        ("0 0 * * 5-7", "0 0 0 * * 0,5,6"),
        ("0 0 29 2 *", "0 0 0 29 2 *"),
        ("@weekly", "0 0 0 * * 0"),
    ],
)
def test_cron_gains_its_seconds(line, theirs):
    assert cron.to_kfp(line) == theirs


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("0 0 2 * * *", "five fields"),
        ("", "five fields"),
        ("0 24 * * *", "bad hour.*0-23"),
        ("*/0 * * * *", "bad minute"),
        ("0 5-2 * * *", "bad hour"),
        ("0 0 * * someday", "bad day-of-week"),
        ("0 0 30 feb *", "bad day-of-month"),
        ("0 0 L * *", "KFP knows no L"),
        ("0 0 * * 1#2", "KFP knows no L"),
    ],
)
def test_a_wrong_cron_line_changes_nothing(kfp_server, line, reason):
    with pytest.raises(InputError, match=reason):
        stepwell.schedule(SPEC, cron=line)
    assert kfp_server.requests == []


@pytest.mark.parametrize("way", ["token", "cookie", "in the cluster"])
def test_each_way_of_signing_in(kfp_server, monkeypatch, way):
    monkeypatch.delenv("KUBEFLOW_TOKEN")
    with pytest.raises(InputError, match=r"answers with a web page.*KUBEFLOW_TOKEN"):
        stepwell.schedules()
    Path("token").write_text(f"{TOKEN}\n")
    variable = {
        "token": ("KUBEFLOW_TOKEN", f"{TOKEN}\n"),
        "cookie": ("KUBEFLOW_COOKIE", COOKIE),
        "in the cluster": ("KF_PIPELINES_SA_TOKEN_PATH", "token"),
    }
    monkeypatch.setenv(*variable[way])
    assert stepwell.schedules() == []


@pytest.mark.parametrize(
    ("variables", "error", "reason"),
    [
        ({"KUBEFLOW_TOKEN": "hunter2"}, InputError, "answered 401"),
        ({"KUBEFLOW_TOKEN": "hunter2\nmore"}, InputError, "one line"),
        ({"KUBEFLOW_HOST": ""}, InputError, "kubeflow.host or KUBEFLOW_HOST"),
        ({"KUBEFLOW_HOST": "kubeflow.example"}, InputError, "should start with https://"),
        (
            {"KUBEFLOW_HOST": "http://127.0.0.1:1", "STEPWELL_TIMEOUT": "1"},
            StepwellError,
            "does not answer",
        ),
        ({"KUBEFLOW_NAMESPACE": ""}, InputError, "Name your namespace"),
    ],
)
def test_a_wrong_connection_is_explained(kfp_server, monkeypatch, variables, error, reason):
    for variable in variables.items():
        monkeypatch.setenv(*variable)
    monkeypatch.setattr("stepwell.engines.kubeflow.katib.cluster._OWN_NAMESPACE", Path("none"))
    with pytest.raises(error, match=reason) as raised:
        stepwell.upload(SPEC)
    assert "hunter2" not in str(raised.value)


def test_a_store_that_pods_cannot_reach_is_refused(kfp_server):
    with pytest.raises(InputError, match="other pods cannot see"):
        stepwell.upload(save(houses()), target="price")
    on_volume = {"kubeflow.volumes": {"eos": "/no/such/mount"}}
    with pytest.raises(InputError, match="not mounted here"):
        stepwell.upload(save(houses()), target="price", store="/no/such/mount/s", set=on_volume)
    Path("model.py").touch()
    with pytest.raises(InputError, match="not mounted here"):
        stepwell.compile(
            SPEC, store="/no/such/mount/s", set=on_volume | {"train.model": "model.py:f"}
        )
    assert kfp_server.pipelines == []


def test_a_dry_run_prints_the_pipeline_the_experiment_and_the_pod_and_sends_nothing(kfp_server, s3):
    result = cli(
        "run", save(houses()), "--target=price", "--on=kubeflow", "--dry-run", "--store", s3.bucket
    )
    pipeline, _, experiment, pod = yaml.safe_load_all(result.stdout)
    assert (experiment["kind"], objections(experiment), pod["kind"]) == ("Experiment", [], "Pod")
    trials = experiment["spec"]["trialTemplate"]["trialSpec"]["spec"]["template"]["spec"]
    assert trials | {"containers": []} == pod["spec"] | {"containers": []}
    assert defaults(pipeline)["data_source"].startswith(f"{s3.bucket}/sources/")
    assert (kfp_server.requests, s3.seen) == ([], [])


def submit(s3):
    options = {"target": "price", "store": s3.bucket, "on": "kubeflow", "wait": False}
    return stepwell.run(save(houses()), **options)


def test_a_submitted_run_can_be_seen_and_cancelled_before_it_starts(kfp_server, s3):
    summary = submit(s3)
    [sent] = kfp_server.runs
    assert summary["status"] == "running"
    assert stepwell.status(sent["run_id"], store=s3.bucket) == summary
    assert cli_json("cancel", "last", "--store", s3.bucket)["status"] == "cancelled"
    stepwell.cancel("last", store=s3.bucket)
    assert posts(kfp_server) == ["experiments", "runs", f"runs/{sent['run_id']}:terminate"]


def test_a_run_that_was_deleted_in_kfp_can_be_cancelled(kfp_server, s3):
    submit(s3)
    kfp_server.runs.clear()
    with pytest.warns(UserWarning, match="it was deleted"):
        assert stepwell.cancel("last", store=s3.bucket)["status"] == "cancelled"


def test_without_kfp_only_a_run_that_has_recorded_its_end_is_taken_for_dead(
    kfp_server, s3, monkeypatch
):
    run = find_run(open_store(s3.bucket), submit(s3)["run"])
    require_idle = get_engine("kubeflow").require_idle
    with pytest.raises(InputError, match="is running"):
        require_idle(run)
    monkeypatch.setenv("KUBEFLOW_HOST", "")
    with pytest.raises(InputError, match="KUBEFLOW_HOST"):
        require_idle(run)
    run.end("cancelled")
    require_idle(run)


def test_status_learns_from_kfp_of_an_end_that_no_task_recorded(kfp_server, s3):
    submit(s3)
    kfp_server.runs[0] |= {"state": "FAILED", "error": {"message": "no such image"}}
    summary = stepwell.status(store=s3.bucket)
    assert summary["status"] == "failed"
    assert "no such image" in summary["error"]


def test_a_project_of_ones_own_is_submitted_followed_and_registered(kfp_server, bucket):
    """The stand-in hands what it was sent to kfp.local, without the code or the data."""

    def execute(run):
        (elsewhere := Path("elsewhere").resolve()).mkdir()
        (elsewhere / "p.yaml").write_text(
            yaml.safe_dump_all(run["pipeline_spec"].values()).replace(
                "'{{$.pipeline_job_uuid}}'", run["run_id"]
            )
        )
        for name in ("model.py", "table.csv"):
            Path(name).unlink()
        script = (
            f"import sys; sys.executable = {str(warm_python.install(elsewhere / 'bin'))!r};"
            "from kfp import components, local; local.init(local.SubprocessRunner(use_venv=False));"
            "components.load_component_from_file('p.yaml')()"
        )
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        ended = warm.run([sys.executable, "-c", script], cwd=elsewhere, env=os.environ | path)
        run["state"] = "FAILED" if ended.returncode else "SUCCEEDED"

    kfp_server.on_run = lambda run: threading.Thread(target=execute, args=[run]).start()
    Path("model.py").write_text(
        "import torch\nbuild = lambda params, data: torch.nn.Linear(data.inputs, data.outputs)"
    )
    settings = TINY | {"train.model": "model.py:build", "tune.ramp": [], "tune.trials": 1}
    result = cli(
        "run",
        save(houses()),
        "--target=price",
        "--on=kubeflow",
        "--store",
        bucket,
        *as_flags(settings),
    )
    assert result.returncode == 0, result.stderr
    shown = re.findall(r"^([\w -]+):", result.stderr, re.M)
    assert shown == ["Warning", "preprocess", "train", "trial 0", "tune-1", "evaluate", "register"]
    assert f"#/runs/details/{kfp_server.runs[0]['run_id']}" in result.stderr
    assert len(stepwell.load("table", store=bucket).predict(houses())) == 300


def test_rerun_submits_a_changed_copy_with_the_code_as_it_is_now(kfp_server, bucket):
    write({"project/data/a.txt": "a", "project/data/test/b.txt": "b"})
    settings = {"store": bucket, "data.source": "data", "train.params.x": 1}
    project = command_spec("python a.py {x}", settings, a="first")
    first = stepwell.run(project, on="kubeflow", wait=False)["run"]
    write({"project/a.py": "second"})
    for change in ({"train.params.x": 2}, {"train.code": project}):
        stepwell.rerun(first, set=change, store=bucket, wait=False)
    runs = all_runs(open_store(bucket))
    assert [run.record.job for run in runs] == [sent["run_id"] for sent in kfp_server.runs]
    assert [run.spec.train.params["x"] for run in runs] == [1, 2, 1]
    assert len({run.spec.data.source for run in runs}) == 1
    snapshots = [zipfile.ZipFile(io.BytesIO(open_store(r.spec.train.code).read(""))) for r in runs]
    assert [each.read("a.py") for each in snapshots] == [b"first", b"second", b"second"]
    assert snapshots[0].namelist() == snapshots[1].namelist() == snapshots[2].namelist()

    write({"project/data/a.txt": "new"})
    stepwell.rerun(first, store=bucket, wait=False)
    uploaded = all_runs(open_store(bucket))[-1].spec.data.source
    assert open_store(uploaded).read("a.txt") == b"new"
