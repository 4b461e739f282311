"""What Stepwell says about Slurm and Kubeflow, followed as far as that needs neither.

The rest is followed in tests/engines, where their servers run.
"""

import os
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest

import stepwell
from rig.node import waiting
from rig.tasks import Tasks
from stepwell.engines import get_engine
from stepwell.engines.kubeflow import tasks
from stepwell.engines.kubeflow.form import apply_form
from stepwell.engines.kubeflow.katib.diagnosis import obstacle
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.katib.push import Pusher
from stepwell.engines.slurm import job, reconcile
from stepwell.engines.slurm.requests import plan
from stepwell.engines.slurm.scratch import node_scratch
from stepwell.engines.slurm.submitting import require_software
from stepwell.runner.apptainer import fetch_image
from stepwell.spec import load_spec, parse_overrides
from stepwell.spec.loading import with_changes
from stepwell.storage import open_store
from stepwell.storage.records.jobs import BatchJob
from stepwell.storage.runs import create_run, find_run
from stepwell.workflow.changes import changed_spec
from support import command_spec, form_and_spec, last_run, write
from support.advice import command_in, finding, found, refusal, typed

SPEC = {
    "store": "s3://lab/store",
    "data": {"source": "s3://lab/houses.csv", "target": "price"},
    "kubeflow": {"image": "app:1"},
}
LIMITS = {"time": "1h", "other_steps": {"time": "1h", "memory": "1Gi"}}


def on_a_volume(settings=()):
    (volume := Path("volume").resolve()).mkdir()
    kubeflow = {"image": "app:1", "volumes": {"claim": str(volume)}}
    return command_spec("true", {"store": f"{volume}/store", "kubeflow": kubeflow} | dict(settings))


def last_in_volume():
    return find_run(open_store("volume/store"), "last")


@pytest.mark.parametrize(
    ("step", "scoring"),
    [
        *(("preprocess", None), ("train", None), ("tune-1", None), ("evaluate", None)),
        *(("evaluate", {"memory": "1Gi"}), ("evaluate", {"gpu": 1}), ("register", {"gpu": 1})),
    ],
)
def test_a_job_that_ran_out_of_time_or_memory_gets_more_by_the_key_that_is_named(step, scoring):
    settings = {"slurm": LIMITS, "evaluate": {"command": "true", "resources": scoring}}
    run = create_run(load_spec(command_spec("true", settings | {"tune.space.x": [1]})), "slurm")

    def key(state):
        ending = reconcile._ending(run, BatchJob(step=step, log="", state=state))
        return found(r"Raise (\S+)\.", ending)[1]

    more = parse_overrides({key("timeout"): "9h", key("out-of-memory"): "9Gi"})
    [request] = plan(changed_spec(run, more), [step])
    assert (request.time, request.each.memory) == ("9h", "9Gi")


@pytest.mark.parametrize("step", ["preprocess", "train"])
def test_a_job_that_gets_nowhere_gets_more_time_by_the_key_that_is_named(monkeypatch, step):
    run = create_run(load_spec(command_spec("true", {"slurm": LIMITS})), "slurm", job="chain")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "99")
    monkeypatch.setattr("sys.argv", ["job", run.uri, "chain", step, "--conclude=1"])
    assert job.main() == 1
    key = found(r"gets nowhere.* Raise (\S+)\.", stepwell.status()["error"])[1]
    [request] = plan(changed_spec(run, parse_overrides({key: "9h"})), [step])
    assert request.time == "9h"


def test_katibs_database_gets_the_metrics_once_its_address_is_right(database, capsys):
    def push(settings):
        spec = load_spec(SPEC, parse_overrides(settings))
        Pusher(spec.kubeflow.katib_db, "trial").finish({"loss": "1"})
        return capsys.readouterr().err

    key = found(r"The address is (\S+)\.", push({"kubeflow.katib_db": "127.0.0.1:1"}))[1]
    assert "does not answer" not in push({key: database.address})
    assert database.metrics == {"trial": {"loss": ["1"]}}


def test_an_algorithm_of_katibs_gives_way_to_stepwells_own_without_its_settings():
    def require(settings):
        get_engine("kubeflow").require_algorithm(load_spec(project, parse_overrides(settings)))

    search = {"tune.algorithm": "katib/hyperband", "tune.settings.eta": 3, "tune.space.x": [1, 2]}
    project = command_spec("echo {x}", search)
    name, key = found(r"Stepwell's own (\w+) without (\S+)\.", refusal(require, {})).groups()
    require({"tune.algorithm": name, key: None})


def test_a_venv_is_named_by_its_folder():
    spec = load_spec(command_spec("true", {"slurm.venv": sys.executable}))
    assert "Name the environment's folder" in refusal(require_software, spec)
    write({"env/bin/python": ""})
    require_software(with_changes(spec, {"slurm.venv": "env"}))


@pytest.mark.parametrize("is_anothers", [False, True])
def test_a_node_without_a_usable_disk_is_given_one(monkeypatch, is_anothers):
    def scratch(settings):
        with node_scratch(load_spec(command_spec("true", settings)).slurm.scratch, "job") as folder:
            return folder.is_dir()

    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setenv("TMPDIR", "")
    monkeypatch.setenv("SLURM_TMPDIR", "shared" if is_anothers else os.devnull)
    with mock.patch("os.getuid", return_value=os.getuid() + is_anothers):
        key = found(r"Set (\S+)\.", refusal(scratch, {}))[1]
    assert scratch({key: str(Path.cwd())})


@pytest.mark.parametrize("variable", ["KUBEFLOW_HOST", "KUBEFLOW_NAMESPACE"])
def test_the_way_to_kubeflow_is_named_in_either_place(kfp_server, monkeypatch, variable):
    monkeypatch.setattr("stepwell.engines.kubeflow.katib.cluster._OWN_NAMESPACE", Path("none"))
    value = os.environ[variable]
    monkeypatch.delenv(variable)
    key, variable = found(r" in (\S+) or (\w+)", refusal(stepwell.schedules)).groups()
    assert stepwell.schedules(set={key: value}) == []
    monkeypatch.setenv(variable, value)
    assert stepwell.schedules() == []


def test_a_schedule_follows_local_data_by_uploads_or_once_it_is_on_a_volume(kfp_server):
    def night(job):
        pipeline = kfp_server.pipeline_versions[-1]["pipeline_spec"]
        assert Tasks(pipeline, job, recurring=True).all() == 0
        return stepwell.status(store="volume/store")

    write({"raw.txt": "1"})
    command = "echo loss=$(cat $DATA_DIR/raw.txt)"
    project = on_a_volume({"data.source": "../raw.txt", "train.command": command})
    said = refusal(stepwell.schedule, project, cron="@daily")
    assert "on one of kubeflow.volumes" in said
    assert "add --latest, and run `stepwell upload`" in said
    assert stepwell.schedules() == []

    assert stepwell.schedule(project, cron="@daily", latest=True)["version_id"] is None
    assert night("first")["best"]["value"] == 1
    write({"raw.txt": "2"})
    assert "`stepwell upload` again" in finding(night("second"), "uploaded-data")
    assert stepwell.upload(project)["new"]
    assert night("third")["best"]["value"] == 2

    write({"volume/raw.txt": "3"})
    stepwell.schedule(project, cron="@daily", set={"data.source": "volume/raw.txt"})
    write({"volume/raw.txt": "4"})
    assert night("fourth")["best"]["value"] == 4
    assert night("fifth")["findings"] == []


def test_a_schedule_is_made_and_removed_as_advised(kfp_server):
    write({"lab.yaml": str(SPEC | {"name": "lab"})})
    flag = found(r"one of (--\w+)", typed("schedule", "lab.yaml", status=2))[1]
    line = found(r"'([^']*)' is every night", typed("schedule", "lab.yaml", flag, "2", status=2))[1]
    typed("schedule", "lab.yaml", flag, line)
    flag = found(r"with (--\w+) or a spec", typed("schedule", "--remove", status=2))[1]
    near = found("Did you mean '(.*)'", typed("schedule", "--remove", flag, "labs", status=2))[1]
    typed("schedule", "--remove", flag, near)
    assert stepwell.schedules() == []


def test_what_pods_cannot_reach_is_put_where_they_can():
    def compiled(settings):
        return stepwell.compile(project, set={"kubeflow.image": "app:1"} | settings)

    def previewed(settings):
        spec = load_spec(project, parse_overrides({"kubeflow.image": "app:1"} | settings))
        return get_engine("kubeflow").dry_run(spec, None)

    project, volume = command_spec("true"), Path("volume").resolve()
    scheme, key = found(r"Name an (\S+) or .* in (\S+)\.", refusal(previewed, {})).groups()
    in_bucket = {"store": f"{scheme}lab/store"}
    assert previewed(in_bucket)
    on_volume = {"store": str(volume / "store"), key: {"claim": str(volume)}}
    assert "mounts it at that path" in refusal(compiled, on_volume)
    volume.mkdir()
    assert previewed(on_volume)
    in_file = in_bucket | {"train.image": "own.sif"}
    assert "Name an image in a registry" in refusal(previewed, in_file)
    assert "image: lab/own:1" in previewed(in_file | {"train.image": "lab/own:1"})


def test_a_pipeline_is_compiled_again_for_what_its_form_cannot_change():
    def filled(overrides, **settings):
        form, spec = form_and_spec(stepwell.compile(SPEC, "other.yaml", set=settings))
        return apply_form(spec, **form | {"overrides": overrides})

    assert "Name another file" in refusal(stepwell.compile, SPEC, "stepwell.yaml")
    example = found(r"such as (\{.*\})", refusal(filled, "seed=1"))[1]
    assert filled(example).seed == 1
    assert "Compile it again" in refusal(filled, "{kubeflow.secret: other}")
    assert "Compile it again" in refusal(filled, "{tune.ramp: [1]}")
    changes = {"kubeflow.secret": "other", "tune.ramp": [1]}
    assert filled(str(changes), **changes).tune.stages == 2


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train.image": "lab/typo"},
        {"train.resources.gpu": 1, "kubeflow.gpu_image": "lab/typo"},
    ],
)
def test_an_image_that_cannot_be_pulled_is_replaced_by_the_key_that_is_named_first(settings):
    def pod_of(spec):
        manifests = Manifests(spec, "run", "job", spec.objective())
        return manifests.training_pod("baseline", spec.train.resources)

    spec = load_spec(command_spec("true", {"kubeflow.image": "lab/typo"} | settings))
    pod, status = pod_of(spec), waiting("ErrImagePull", "not found")
    first = pod["spec"].get("initContainers", [])
    status["initContainerStatuses"] = [{"name": each["name"], "state": {}} for each in first]
    key = found(r"Check ([\w.]+)", obstacle(pod | {"status": status}).reason)[1]
    mended = pod_of(with_changes(spec, {key: "lab/app:1"}))
    assert mended["spec"]["containers"][0]["image"] == "lab/app:1"


def test_a_run_that_goes_on_after_ctrl_c_is_ended_with_the_line_that_it_gives(
    kfp_server, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("stepwell.api.running.wait_for", interrupt)
    said = typed("run", on_a_volume(), "--on=kubeflow", status=1)
    _, *line = shlex.split(found("To end it:\n(.*)", said)[1])
    typed(*line)
    assert stepwell.status(store="volume/store")["status"] == "cancelled"


def test_a_run_that_no_task_works_on_is_cancelled_and_then_resumed_by_the_form(
    kfp_server, monkeypatch
):
    monkeypatch.setattr("stepwell.engines.kubeflow.engine._POLL_SECONDS", 0.2)
    project = on_a_volume({"tune.queue_timeout": "1s"})
    assert "or cancel it" in refusal(stepwell.run, project, on="kubeflow", quiet=True)
    run = last_in_volume()
    message = refusal(tasks._resume, run, run.spec, None, "second")
    assert "Cancel it first" in message
    stepwell.cancel(run.id, store="volume/store")
    assert tasks._resume(last_in_volume(), run.spec, None, "second").record.job == "second"

    compiled = run.spec.model_dump_json()
    said = tasks._revoke_lease(run.record.job, compiled, "", "")
    assert run.id in typed(*command_in(said))


def stand_in_for_apptainer(monkeypatch):
    """It pulls while the file `online` exists, tells no digest, and runs commands on the host."""
    script = """#!/bin/bash
        if [ $2 = pull ]; then [ -e online ] && echo image >"$3"; exit; fi
        while [ $1 != bash ]; do shift; done; exec "$@"
    """
    write({"bin/apptainer": script, "online": ""})
    Path("bin/apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    monkeypatch.setenv("APPTAINER_CACHEDIR", str(Path("cache").resolve()))


def test_without_its_registry_a_tag_gives_way_to_the_digest_that_is_here(monkeypatch):
    stand_in_for_apptainer(monkeypatch)
    project = command_spec("echo loss=1", {"train.image": "lab/torch:1"})
    fetch_image(load_spec(project))
    Path("online").unlink()
    setting = found(r"--set (\S+)$", refusal(stepwell.run, project))[1]
    assert stepwell.run(project, set=[setting], quiet=True)["best"]["value"] == 1


def test_an_image_file_that_was_replaced_is_put_back_or_starts_a_new_run(monkeypatch):
    stand_in_for_apptainer(monkeypatch)
    write({"own.sif": "old"})
    replacing = f"[ $SUBID != baseline ] || echo new >{Path('own.sif').resolve()}; echo loss={{x}}"
    settings = {"train.image": "../own.sif", "tune.space.x": [1, 2], "tune.trials": 1}
    assert stepwell.run(command_spec(replacing, settings), quiet=True)["status"] == "stopped"
    assert "has been replaced" in last_run().trials.get(0).attempt.error
    assert "Put the old file back, or start anew with `stepwell rerun`" in refusal(stepwell.resume)
    stopped = last_run().id
    assert stepwell.rerun(quiet=True)["status"] == "succeeded"
    write({"own.sif": "old"})
    assert stepwell.resume(stopped, quiet=True)["status"] == "succeeded"
