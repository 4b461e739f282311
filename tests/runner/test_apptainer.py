"""`train.image` outside a pod, with the real Apptainer."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import stepwell
from rig import servers
from rig.gitlab import call
from rig.user_images import root_of
from stepwell import InputError
from stepwell.runner.apptainer import fetch_image, image_file
from stepwell.runner.container import few
from stepwell.spec import load_spec
from stepwell.storage.likeness import has_same_code
from stepwell.storage.runs import find_run
from support import (
    COMMAND,
    command_spec,
    free_port,
    houses,
    last_run,
    need,
    run_command,
    save,
    write,
)

NASTY = """it's "a,b" $(touch hit) `x` \\ ü"""


@pytest.fixture
def apptainer(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(need('apptainer')).resolve().parent}")
    monkeypatch.setenv(
        "APPTAINER_NO_MOUNT", "tmp,home,cwd"
    )  # so that it sees only what it is shown
    monkeypatch.setenv("APPTAINER_USERNS", "1")  # as for a user who is not root
    for name in ("APPTAINER_CACHEDIR", "APPTAINER_CONFIGDIR"):
        monkeypatch.setenv(name, str(tmp_path / "cache"))


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """It has the image lab/bash:1, with variables of its own. `push` moves that tag."""
    address = f"127.0.0.1:{free_port()}"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    write({"r.yml": json.dumps({"version": "0.1", "storage": storage, "http": {"addr": address}})})
    monkeypatch.setenv("APPTAINER_NOHTTPS", "1")
    buildah = [need("buildah"), f"--root={tmp_path}/graph", f"--runroot={tmp_path}/run"]
    buildah.append("--storage-driver=vfs")
    command = [need("docker-registry"), "serve", "r.yml"]
    with servers.running(command, tmp_path, lambda: servers.answers(f"http://{address}/")):
        made = call(*buildah, "from", "scratch").stdout.strip()
        call(*buildah, "copy", made, root_of("no-python"), "/")
        call(*buildah, "config", "--env=PATH=/opt/bin", "--env=OMP_NUM_THREADS=64", made)

        def push(loss):
            call(*buildah, "config", f"--env=LOSS={loss}", made)
            call(*buildah, "commit", "--tls-verify=false", made, f"docker://{address}/lab/bash:1")
            [link] = tmp_path.glob("registry/**/tags/1/current/link")
            return f"{address}/lab/bash@{link.read_text()}"

        yield SimpleNamespace(address=address, first=push(1), push=push)


def baseline(summary):
    assert summary["baseline"]["state"] == "succeeded", stepwell.logs(trial="baseline")
    return summary["baseline"]


@pytest.mark.servers
def test_a_command_has_the_images_python_its_shards_and_its_variables(apptainer, monkeypatch):
    fit = """
        import os, sys, time, stepwell
        assert (sys.prefix, sys.version_info[:2]) == ("/opt", (3, 8))
        assert sys.argv[1] == os.environ["MINE"] == os.environ["EXPORTED"], sys.argv
        assert "/host" not in os.environ["PYTHONPATH"] and "CONDA_PREFIX" not in os.environ
        assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
        held = bytearray(b"x") * (100 << 20)
        time.sleep(1)
        open("model", "w").write("1")
        stepwell.log(1, loss=len(stepwell.shards(sys.argv[2]).x))
    """
    for name, value in {"EXPORTED": NASTY, "CONDA_PREFIX": "/host", "PYTHONPATH": "/host"}.items():
        monkeypatch.setenv(name, value)
    settings = {
        "store": "a store, with: marks",
        "data": {"source": str(save(houses(60))), "target": "price"},
        "train.image": str(root_of("python-3.8")),
        "train.setup": "PATH=/opt/bin",
        "train.env.MINE": NASTY,
        "train.params.text": NASTY,
        "train.outputs": "model",
        "evaluate.command": "python fit.py {text} test",
    }
    summary = run_command("python fit.py {text} train", settings, fit=fit)
    rows = summary["data"]["rows"]
    assert baseline(summary)["value"] == rows["train"]
    assert summary["test"]["loss"] == rows["test"]
    assert summary["baseline"]["usage"]["memory"] > 100 << 20


@pytest.mark.servers
def test_a_pulled_image_is_kept_and_lasts_while_a_script_saves(apptainer, registry):
    script = """
        if [ -e "$CHECKPOINT_DIR/state" ]; then echo loss=$(<"$CHECKPOINT_DIR/state"); exit; fi
        pause() { read -rt $1 <>/dev/ptmx; }  # the image has no sleep
        trap 'pause 3; tput -V && echo $OMP_NUM_THREADS >"$CHECKPOINT_DIR/state"; exit' TERM
        echo 0 >"$CHECKPOINT_DIR/state"; echo waiting
        while true; do pause 0.2; done
    """
    write({"project/fit.sh": script})
    tag = f"{registry.address}/lab/bash:1"
    spec = load_spec(command_spec("true", {"train.image": tag}))
    image = image_file(tag, fetch_image(spec))
    modified = image.stat().st_mtime_ns
    assert image_file(tag, fetch_image(spec)).stat().st_mtime_ns == modified
    assert list(image.parent.iterdir()) == [image]
    with pytest.raises(InputError, match=r"(?s)cannot pull .*lab/typo.*manifest unknown"):
        fetch_image(
            load_spec(command_spec("true", {"train.image": f"{registry.address}/lab/typo"}))
        )

    project = command_spec("bash fit.sh; true", {"train.image": tag})
    with subprocess.Popen([*COMMAND, "run", project]) as run:
        logs = ".stepwell/runs/*/trials/baseline/attempts/1/log.txt"
        servers.until(lambda: any("waiting" in log.read_text() for log in Path().glob(logs)))
        run.send_signal(signal.SIGTERM)
    assert baseline(stepwell.resume(quiet=True))["value"] == 1
    assert last_run().spec.train.image == tag


@pytest.mark.servers
def test_a_new_run_follows_a_tag_and_a_resume_keeps_its_image(apptainer, registry):
    write({"raw.txt": "1"})
    settings = {"train.image": f"{registry.address}/lab/bash:1", "data.source": "../raw.txt"}
    settings |= {"tune.space.x": [1, 2, 3], "tune.trials": 1, "recurring": True}
    command = "echo 1 >$RESULT_DIR/model/m; echo loss=$LOSS.{x}"
    first = run_command(command, settings)
    second_image = registry.push(2)
    second = run_command(command, settings)
    assert [int(each["best"]["value"]) for each in (first, second)] == [1, 2]
    images = [model["lineage"]["image"] for model in stepwell.models()]
    assert images == [registry.first, second_image]
    assert not has_same_code(last_run(), find_run(last_run().store, first["run"]))
    assert run_command(command, settings)["unchanged_since"] == second["run"]

    shutil.rmtree("cache")  # as on another machine
    stepwell.resume(first["run"], trials=2, quiet=True)
    trials = find_run(last_run().store, first["run"]).trials.search()
    assert [int(trial.value) for trial in trials] == [1, 1]


@pytest.mark.servers
def test_a_baseline_that_failed_is_resumed_in_the_mended_image(apptainer, registry):
    settings = {"train.image": f"{registry.address}/lab/bash:1"}
    assert run_command("[ $LOSS = 2 ]; echo loss=$LOSS", settings)["status"] == "stopped"
    registry.push(2)
    assert baseline(stepwell.resume(quiet=True))["value"] == 2


@pytest.mark.servers
def test_on_slurm_a_run_has_the_image_that_its_tag_names_now(apptainer, registry, slurm):
    project = command_spec("echo loss=$LOSS", {"train.image": f"{registry.address}/lab/bash:1"})
    fetch_image(load_spec(project))
    registry.push(2)
    assert baseline(stepwell.run(project, on="slurm", until="train", quiet=True))["value"] == 2


@pytest.mark.servers
def test_on_slurm_a_command_reads_raw_data_through_links_to_elsewhere(apptainer, slurm):
    write({"elsewhere/number": "3", "data/own": "4"})
    Path("data/linked").symlink_to(Path("elsewhere/number").resolve())
    settings = {
        "train.image": str(root_of("no-python")),
        "data": {"source": "../data", "access": "mount"},
    }
    command = 'test ! -e /usr/bin/env; echo loss=$(<"$DATA_DIR/linked")$(<../data/own)'
    summary = stepwell.run(command_spec(command, settings), on="slurm", until="train", quiet=True)
    assert baseline(summary)["value"] == 34


@pytest.mark.servers
@pytest.mark.parametrize(
    ("image", "command", "cause", "words"),
    [
        ("empty", "true", "cannot-start", "empty has no bash"),
        ("text.sif", "true", "cannot-start", "Apptainer cannot start"),
        ("no-python", "exit 255", "crashed", "status 255"),
        ("no-python", "kill -SEGV $$", "crashed", "signal 11"),
    ],
)
def test_a_failure_is_the_images_or_the_commands(apptainer, image, command, cause, words):
    write({"text.sif": "no image", "empty/etc/passwd": ""})
    path = root_of(image) if image == "no-python" else Path(image).resolve()
    run_command(command, {"train.image": str(path)})
    attempt = last_run().trials.baseline().attempt
    assert (attempt.cause, words in attempt.error) == (cause, True), attempt.error


def test_many_linked_files_are_shown_by_their_folders(tmp_path):
    files = {tmp_path / f"data/{n % 70}/{n}" for n in range(140)} | {tmp_path / "alone"}
    assert few(map(str, files), 64) == [f"{tmp_path}/alone", f"{tmp_path}/data"]


@pytest.mark.servers
def test_a_small_original_is_read_only_in_the_container(apptainer):
    write({"data/small": "1"})
    command = f"echo 3 > ../data/small; echo 3 > {Path('data/small').resolve()}"
    run_command(command, {"train.image": str(root_of("no-python")), "data.source": "../data"})
    assert "your original data" in last_run().trials.baseline().attempt.error
    assert Path("data/small").read_text() == "1"


@pytest.mark.servers
def test_large_data_is_read_only_in_the_container_even_for_root(apptainer):
    write({"data/small": "1", "data/large": "2"})
    os.truncate("data/large", 65 << 20)
    command = "echo 3 > ../data/small; read -n1 n < ../data/large; echo 3 > ../data/large"
    run_command(command, {"train.image": str(root_of("no-python")), "data.source": "../data"})
    attempt = last_run().trials.baseline().attempt
    assert (attempt.cause, "large: Read-only" in attempt.error) == ("data-changed", True)
    assert (Path("data/small").read_text(), Path("data/large").stat().st_size) == ("1", 65 << 20)
