"""Runs on a real Slurm."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import requests
from slurm_support import SPACE, ended, run_on_slurm

import stepwell
from loop_support import real_backbone
from rig import warm
from rig.programs import free_port
from rig.servers import until
from rig.slurm import NODES
from support import (
    COMMAND,
    ROOT,
    TINY,
    as_flags,
    cli,
    cli_json,
    command_spec,
    houses,
    last_run,
    need,
    pictures,
    save,
    write,
)
from support.advice import found

STEPS = ["preprocess", "train", "tune-1", "tune-4", "evaluate", "register"]


def test_a_real_table_becomes_a_registered_model_in_a_folder_with_spaces(slurm, monkeypatch):
    folder = shutil.copytree(ROOT / "examples/concrete", Path("""my "lab's" 100% #1""").resolve())
    monkeypatch.chdir(folder)
    settings = {"train.epochs": 6, "tune.space": {"lr": {"min": 0.01, "max": 0.02}}}
    settings |= {"tune.parallel": 2, "train.resources.memory": "3Gi"}
    settings["slurm"] = {"account": "root", "time": "1h", "mail": "lab@example.invalid"}
    summary = cli_json("run", "--on=slurm", "--trials=8", *as_flags(TINY | settings))

    assert [stage["trials"] for stage in summary["stages"]] == [1, 2, 4, 1]
    table = pd.read_csv("concrete.csv")
    predicted = pd.Series(stepwell.load("concrete").predict(table))
    assert table["compressive_strength"].corr(predicted) > 0.8
    assert slurm.queue() == []
    known = slurm.jobs(summary["run"], "State", "NumTasks", "Account", "TimeLimit", "MinMemory")
    tasks = zip(STEPS, "112111", strict=True)
    assert known == {step: ("COMPLETED", n, "root", "1:00:00", "3G") for step, n in tasks}
    [mail] = until(lambda: [line for line in slurm.mails() if summary["run"] in line])
    assert re.search("register Ended.*lab@example.invalid", mail)

    jobs = {job["step"]: job for job in summary["jobs"]}
    assert (jobs["tune-1"]["cpus"], jobs["tune-1"]["memory"]) == (2, 6 << 30)
    assert all(0 < job["cpu_efficiency"] < 1.5 for job in jobs.values())
    assert jobs["tune-1"]["memory_used"] > jobs["preprocess"]["memory_used"] > 50 << 20
    shown = cli("status", "--all").stdout
    assert re.search(r"tune-1 +completed +node1 .*% of 2 .*% of 6 GiB", shown)
    assert "tune-1: Trials are packed into one job, because the baseline took" in shown
    left = {folder.name.split("-")[1] for folder in slurm.disk("node1").iterdir()}
    assert left.isdisjoint(job["id"] for job in jobs.values())


def test_a_broken_script_stops_at_its_gate_and_the_later_jobs_never_start(slurm):
    command = "test $SUBID = baseline && echo loss={x} || echo accuracy=1"
    run = run_on_slurm(command, SPACE, wait=False)["run"]
    until(lambda: not slurm.queue(), what="Slurm's emptying the queue by itself", pause=0.5)
    known = slurm.jobs(run, "State", "NodeList")
    assert [known[step][0] for step in STEPS[:3]] == ["COMPLETED", "COMPLETED", "FAILED"]
    assert {known[step] for step in STEPS[3:]} == {("CANCELLED", "")}
    summary = stepwell.status()
    assert (summary["status"], summary["findings"][-1]["code"]) == ("stopped", "metric-missing")
    assert [job["step"] for job in summary["jobs"] if Path(job["log"]).exists()] == STEPS[:3]


def test_a_stage_spreads_over_nodes_with_one_copy_of_the_data_on_each(slurm, monkeypatch):
    script = """
        import json, os, pathlib, socket, sys, time
        # A shard as small as this is copied on, for the trial alone.
        own = pathlib.Path(os.environ["DATA_DIR"], "train/00000.h5")
        copies = (own.parents[3] / "copies").glob("*.h5")
        [shard] = (copy for copy in copies if copy.read_bytes() == own.read_bytes())
        seen = {"host": socket.gethostname(), "shard": [str(shard), shard.stat().st_ino]}
        seen |= {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "SLURM_NTASKS")}
        met = pathlib.Path(sys.argv[1])
        if os.environ["SUBID"] != "baseline":
            (met / os.environ["SUBID"]).write_text(json.dumps(seen))
            while len(list(met.iterdir())) < 6:
                time.sleep(0.1)
        print(f"loss={sys.argv[2]}")
    """
    (met := Path("met").resolve()).mkdir()
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/rig/nvml"))
    monkeypatch.setenv("FAKE_GPUS", "80,80")
    settings = SPACE | {"data": {"source": str(save(houses())), "target": "price"}}
    settings |= {"tune.ramp": [], "tune.trials": 7, "tune.parallel": 6, "train.timeout": "90s"}
    settings |= {"train.resources.gpu": 0.5, "slurm": {"partition": "both", "gpu_type": "toy"}}
    settings["slurm.other_steps.partition"] = "one"
    summary = run_on_slurm(f"python meet.py {met} {{x}}", settings, "evaluate", meet=script)

    assert [trial["state"] for trial in summary["trials"]] == ["succeeded"] * 7
    seen = [json.loads((met / str(number)).read_text()) for number in range(6)]
    places = [(each["host"], each["CUDA_VISIBLE_DEVICES"]) for each in seen]
    assert [places.count(place) for place in set(places)] == [2, 2, 2]
    copies = {(each["host"], *each["shard"]) for each in seen}
    assert sorted(host for host, *_ in copies) == list(NODES)
    assert all(path.startswith(f"{slurm.folder}/disk/") for _, path, _ in copies)
    assert {each["SLURM_NTASKS"] for each in seen} == {None}
    assert slurm.jobs(summary["run"], "Partition", "tres-per-task") == {
        "preprocess": ("one", "N/A"),
        "train": ("both", "gres:gpu:toy:1"),
        "tune-1": ("both", "gres:gpu:toy:1"),
        "evaluate": ("one", "N/A"),
    }


def test_a_training_on_two_nodes_gets_its_rendezvous(slurm, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = """
        import os, socket, torch
        torch.distributed.init_process_group("gloo")
        node = torch.tensor(float(socket.gethostname().removeprefix("node")))
        torch.distributed.all_reduce(node)
        print(f"loss={node.item()} with", os.environ["MASTER_ADDR"])
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
        os._exit(0)  # gloo's threads now and then abort while Python shuts down
    """
    settings = {"train.resources.nodes": 2, "slurm.partition": "both"}
    summary = run_on_slurm("python ddp.py", settings, "train", ddp=script)
    assert summary["baseline"]["value"] == 1 + 2
    assert "with node1" in stepwell.logs(trial="baseline")


def test_a_dry_run_is_submitted_by_hand_with_the_code_of_that_moment(slurm):
    project = command_spec("python train.py", {"tune.ramp": []}, train="print('loss=1')")
    printed = cli("run", project, "--on=slurm", "--dry-run", "--until=train").stdout
    assert (slurm.queue(), Path(".stepwell").exists()) == ([], False)
    told = subprocess.run(["bash"], input=printed, capture_output=True, text=True, check=True)
    write({"project/train.py": "print('loss=2')"})
    summary = ended()
    assert (summary["status"], summary["baseline"]["value"]) == ("succeeded", 1)
    assert [job["id"] for job in summary["jobs"]] == re.findall(r"\d+", told.stdout)
    again = subprocess.run(["bash"], input=printed, capture_output=True, text=True)
    assert (again.returncode, "was submitted before" in again.stderr) == (2, True)


def test_a_refusal_is_in_sbatchs_words_and_leaves_no_part_of_the_chain(slurm):
    project = command_spec("echo loss={x}", SPACE | {"tune.ramp": [1], "tune.parallel": 50})
    result = cli("run", project, "--on=slurm")
    assert result.returncode == 2
    assert "the job for tune-2" in result.stderr
    assert "sbatch: error: Batch job submission failed: More processors requested" in result.stderr
    assert (slurm.queue(), stepwell.runs()) == ([], [])

    submit_script = cli("run", project, "--on=slurm", "--dry-run").stdout
    assert subprocess.run(["bash"], input=submit_script, capture_output=True, text=True).returncode
    until(lambda: not slurm.queue(), seconds=10)

    checks = {each["check"]: each for each in stepwell.check(project, on="slurm")}
    assert [name for name, each in checks.items() if each["result"] != "ok"] == ["tune-2"]
    assert "10m or more, sbatch would take an array of 19 jobs" in checks["array"]["message"]
    assert "More processors requested" in checks["tune-2"]["message"]


def test_status_says_why_a_job_waits_and_cancel_empties_the_queue(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "one")  # the spec wins
    monkeypatch.setenv("SQUEUE_PARTITION", "one")
    settings = {"slurm": {"partition": "closed", "directives": {"comment": 'a "b" #c'}}}
    run = run_on_slurm("echo loss=1", settings, wait=False)["run"]
    until(lambda: re.search(r"preprocess +pending: PartitionDown", cli("status").stdout))
    assert stepwell.status()["waiting"] == "PartitionDown (the partition starts no jobs now)"
    with pytest.raises(stepwell.InputError, match="is running"):
        stepwell.resume(wait=False)
    monkeypatch.delenv("SQUEUE_PARTITION")
    assert set(slurm.jobs(run, "Comment").values()) == {('a "b" #c',)}
    summary = stepwell.cancel("last")
    assert (summary["status"], slurm.queue()) == ("cancelled", [])
    assert {job["state"] for job in summary["jobs"]} == {"cancelled"}


def test_a_board_runs_in_the_job_and_ends_with_it(slurm):
    go = Path("go").resolve()
    command = f"echo loss=2; until [ -e {go} ]; do sleep 0.2; done; echo loss=1"
    run_on_slurm(command, {"slurm.board": True}, "train", wait=False)
    board = until(lambda: stepwell.status()["jobs"][1]["board"], pause=0.5)
    ssh, flag, ports, *way = shlex.split((told := cli("board")).stdout)
    assert (ssh, flag, ports) == ("ssh", "-L", f"6006:127.0.0.1:{board['port']}")
    assert way[-1] == "root@node1"

    def served():
        url = f"http://127.0.0.1:{board['port']}/data/runs"
        get = f"import urllib.request as r; print(r.urlopen({url!r}).read())"
        return slurm(*slurm.inside, sys.executable, "-c", get, check=False)

    until(lambda: "baseline" in served(), pause=0.5)
    flag, port = found(r"(--port) N serves one from here", told.stderr)[1], free_port()
    with warm.Popen([*COMMAND, "board", flag, str(port)], stdout=subprocess.PIPE) as own:
        try:
            url = own.stdout.readline().decode().strip().rstrip("/")
            go.touch()
            assert ended()["jobs"][1]["board"] is None
            assert served() == ""
            until(lambda: "baseline" in requests.get(f"{url}/data/runs").text, pause=0.5)
        finally:
            own.terminate()


def test_inside_salloc_a_plain_run_keeps_to_the_allocation(slurm):
    command = (
        'mkdir "$BUSY"; sleep 0.3; rmdir "$BUSY"; echo loss={x} $(hostname) [$CUDA_VISIBLE_DEVICES]'
    )
    settings = SPACE | {"tune.ramp": [], "tune.trials": 3, "tune.parallel": 3}
    project = command_spec(command, settings | {"train.env": {"BUSY": str(Path("b").resolve())}})
    gpus = ["env", f"PYTHONPATH={ROOT / 'tests/rig/nvml'}", "FAKE_GPUS=80,80"]
    for asked, visible in (([], "[]"), (["--gpus=1"], "[0]")):
        run = [*COMMAND, "run", project, "--until=tune", "--json"]
        summary = json.loads(slurm("salloc", "--cpus-per-task=1", *asked, *gpus, *run))
        assert [trial["state"] for trial in summary["trials"]] == ["succeeded"] * 3
        assert f"node1 {visible}" in stepwell.logs(trial=2)


def test_inside_salloc_a_python_program_is_started_once_and_on_a_node_as_advised(slurm):
    call = f"import stepwell; stepwell.run({command_spec('true')!r}, until='preprocess')"
    program = shlex.join([sys.executable, "-c", call])

    def said(start=""):
        return slurm("salloc", "--ntasks=2", "bash", "-c", f"{start} {program} 2>&1")

    assert "not on a node" not in said(found(r"not on a node.* with (srun [^.]*)\.", said())[1])
    assert len(stepwell.runs()) == 2


def test_inside_salloc_a_plain_run_uses_every_node(slurm):
    (met := Path("met").resolve()).mkdir()
    command = f"""
        [ $SUBID = baseline ] || {{
            touch {met}/$(hostname)-$CUDA_VISIBLE_DEVICES-$SLURM_NTASKS
            until [ $(ls {met} | wc -l) = 3 ]; do sleep 0.1; done
        }}
        echo loss={{x}}
    """
    settings = SPACE | {"tune.ramp": [], "tune.trials": 3, "train.timeout": "60s"}
    project = command_spec(command, settings | {"train.resources.gpu": 1})
    asked = ["--partition=both", "--ntasks=3", "--gpus-per-task=toy:1"]
    gpus = ["env", f"PYTHONPATH={ROOT / 'tests/rig/nvml'}", "FAKE_GPUS=80,80"]
    slurm("salloc", *asked, *gpus, *COMMAND, "run", project, "--until=tune")
    assert {path.name for path in met.iterdir()} == {"node1-0-", "node1-1-", "node2-0-"}


def test_a_job_submitted_from_a_job_inherits_none_of_it(slurm):
    project = command_spec("echo loss=1")
    submit = [*COMMAND, "run", project, "--on=slurm", "--until=train", "--no-wait"]
    slurm("srun", "--cpus-per-task=3", "--mem=100", "--gpus=1", *submit)
    assert [(job["state"], job["cpus"], job["memory"]) for job in ended()["jobs"]] == [
        ("completed", 1, 2 << 30)
    ] * 2


def test_modules_an_environment_and_an_apptainer_image(slurm, monkeypatch):
    """The image is a folder, into which this machine's system is bound."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(need('apptainer')).resolve().parent}")
    image, libraries = Path("an image").resolve(), Path(pytest.__file__).parents[1]
    python = Path(sys.executable).resolve().parents[1]
    lent = ["/usr", "/etc", str(ROOT), sys.base_prefix, str(python), str(libraries)]
    for name in ("bin", "lib", "lib64"):
        image.mkdir(exist_ok=True)
        (image / name).symlink_to(f"usr/{name}")
    write({image / "mark": "7", "modules/lab/1": "#%Module\nsetenv LAB 5\n"})
    modules = shlex.join([need("modulecmd"), "bash"])
    monkeypatch.setenv("BASH_FUNC_module%%", f'() {{ eval "$({modules} "$@")"; }}')
    monkeypatch.setenv("MODULEPATH", str(Path("modules").resolve()))
    monkeypatch.setenv("APPTAINER_BIND", ",".join(lent))
    monkeypatch.setenv("APPTAINER_NO_MOUNT", "tmp,home,cwd")
    monkeypatch.setenv("APPTAINER_USERNS", "1")  # as for a user who is not root
    write({"data/number": "3"})
    software = {"modules": ["lab/1"], "venv": sys.prefix, "container": "../an image"}
    command = """
        test $VIRTUAL_ENV/bin/python = "$(command -v python)"
        echo loss=$(cat /mark)$LAB$(cat $DATA_DIR/number)
    """
    summary = run_on_slurm(command, {"slurm": software, "data.source": "../data"}, "train")
    assert summary["baseline"]["value"] == 753, stepwell.logs()

    summary = run_on_slurm(command, {"slurm.modules": "lab/2"}, "preprocess")
    assert summary["status"] == "failed"
    assert "Unable to locate a modulefile for 'lab/2'" in summary["error"]


def test_pretrained_weights_are_fetched_at_submission(slurm, monkeypatch):
    backbone = real_backbone()
    monkeypatch.setenv("HF_HOME", str(Path("empty").resolve()))  # for the job, which has no network
    settings = {"train.model": f"hf:{backbone.name}"}
    options = {"on": "slurm", "until": "preprocess", "quiet": True}
    assert stepwell.run(pictures("photos"), set=settings, **options)["status"] == "succeeded"
    assert last_run().preprocessed.backbone.revision == backbone.revision


def test_a_recurring_run_that_finds_nothing_new_takes_its_later_jobs_along(slurm):
    write({"data/number": "3"})
    settings = {"recurring": True, "data.source": "../data", "slurm.mail": "lab"}
    first = stepwell.run(command_spec("echo loss=1", settings), quiet=True)["run"]
    run = stepwell.run("project", on="slurm", wait=False)["run"]
    until(lambda: not slurm.queue(), pause=0.5)
    assert {state for [state] in slurm.jobs(run, "State").values()} == {"CANCELLED"}
    summary = stepwell.status()
    assert (summary["status"], summary["unchanged_since"]) == ("succeeded", first)
    assert [Path(job["log"]).exists() for job in summary["jobs"][:2]] == [True, False]
