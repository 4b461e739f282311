"""The README's commands, as they stand there, in what looks like a clone."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

import stepwell
from rig import warm
from rig.servers import answers, until
from stepwell.spec import parse_overrides
from support import ROOT, houses, save

BLOCKS = re.findall(r"```(?:sh|python)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
DEMO, TABLE, PYTHON, SCRIPT, SLURM, KUBEFLOW = BLOCKS  # a new one needs a test


@pytest.fixture(autouse=True)
def clone(monkeypatch):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        Path(name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns(".*"))
    Path(".venv").mkdir()
    Path(".venv/bin").symlink_to(Path(sys.executable).parent)
    Path(".venv/.installed").touch()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    # `make demo` names the installed program by its path, so that still starts afresh.
    monkeypatch.setenv("BASH_FUNC_stepwell%%", f'() {{ {warm.PYTHON} -P -m stepwell "$@"; }}')


def typed(block):
    """A board or a server is looked at, and ended with Ctrl-C."""
    said = ""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(["bash", "-ec", block], **options) as shell:
        for line in shell.stdout:
            said += line
            if line.startswith("http://127.0.0.1:"):
                url = line.strip()
                try:
                    until(lambda url=url: answers(url) or answers(f"{url}/v2"))
                finally:
                    psutil.Process(shell.pid).children()[-1].send_signal(signal.SIGINT)
    assert shell.returncode == 0, said
    return said


@pytest.mark.slow
def test_the_demo_ends_as_shown():
    said = typed(DEMO.replace("make test", "make --dry-run test"))  # which is what runs this
    assert "concrete@1 is registered, and is the champion" in said
    assert "736 train / 160 validation / 134 test" in said
    summary = stepwell.status()
    assert [stage["trials"] for stage in summary["stages"]] == [1, 2, 4, 13]
    assert summary["test"]["r2"] > 0.9


@pytest.mark.slow
def test_a_table_in_the_shell_and_in_python():
    save(houses(), "houses.csv")
    new = houses(20, seed=1)
    save(new.drop(columns="price"), "new-houses.csv")
    commands = TABLE.replace("serve houses", "serve houses --port 0")  # 8080 may be taken
    assert typed(commands).count("Ctrl-C ends it") == 2
    assert pd.read_csv("predictions.csv")["prediction"].corr(new["price"]) > 0.9
    assert Path("houses-1/onnx").is_dir()
    assert Path("my-project/Dockerfile").is_file()

    names = {}
    exec(PYTHON, names)
    assert (names["summary"]["model"]["version"], len(names["prices"])) == (2, 20)


def test_a_script():
    spec = yaml.safe_load((file := Path("examples/painting/stepwell.yaml")).read_text())
    command = spec["train"]["command"].replace("python", warm.PYTHON, 1)
    spec["train"] |= {"command": command, "epochs": 3}
    file.write_text(yaml.safe_dump(spec))
    assert "has nothing left to do" in typed(SCRIPT)
    assert len(stepwell.status()["trials"]) == 9


def test_on_slurm(slurm):
    said = typed(SLURM)
    assert "#SBATCH --ntasks=4" in said
    assert re.search(r"register +pending", said)
    assert (stepwell.status()["status"], slurm.queue()) == ("cancelled", [])


def test_on_kubeflow(cluster, kfp_server, monkeypatch):
    monkeypatch.delenv("KFP_POD_NAME")
    monkeypatch.setenv("KUBECONFIG", cluster.namespace.as_admin)
    stepwell.init("my-project", data=save(houses()), target="price")
    spec = yaml.safe_load((file := Path("my-project/stepwell.yaml")).read_text())
    own = {"namespace": cluster.namespace.name, "image": "lab/app:1", "service_account": "stepwell"}
    for override in parse_overrides({"kubeflow": own} | cluster.settings):
        override.apply(spec)
    file.write_text(yaml.safe_dump(spec))
    typed(KUBEFLOW)
    assert (len(kfp_server.runs), len(kfp_server.recurring_runs)) == (1, 1)
