"""Running Stepwell as a user does, on a small project."""

import json
import os
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

import stepwell
from rig import warm
from stepwell.spec import parse_overrides
from stepwell.storage import open_store
from stepwell.storage.runs import find_run

COMMAND = [sys.executable, "-m", "stepwell"]
TINY = {"train.epochs": 2, "train.params": {"width": 8, "depth": 1}, "train.resources.gpu": 0}
TINY["register.export"] = []  # it takes seconds
# No client may fall back on a cloud's address, its metadata service, or the user's own settings.
NO_DEFAULT_HOSTS = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:1",
    "NO_GCE_CHECK": "true",
    "KUBECONFIG": os.devnull,
    "KF_PIPELINES_SA_TOKEN_PATH": os.devnull,
}


def cli(*arguments, **options):
    """Run `stepwell` in a process of its own, which is a fork of the warm one."""
    return warm.run([*COMMAND, *arguments], **options)


def cli_json(*arguments, status=0, **options):
    result = cli(*arguments, "--json", **options)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def as_flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def command_spec(command, settings=(), **files):
    """Write project/, with a spec for this command and a Python file for each keyword."""
    write({f"project/{name}.py": text for name, text in files.items()})
    keys = {"name": "own", "train": {"command": command}, "tune": {"metric": "loss"}}
    for override in parse_overrides(dict(settings)):
        override.apply(keys)
    write({"project/stepwell.yaml": json.dumps(keys)})
    return "project"


def run_command(command, settings=(), **files):
    return stepwell.run(command_spec(command, settings, **files), quiet=True)


def last_run():
    return find_run(open_store(".stepwell"), "last")


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listening(pid):
    """The addresses on which a process accepts connections."""
    sockets = (each for each in psutil.net_connections() if each.pid == pid)
    return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
