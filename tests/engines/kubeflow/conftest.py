from functools import cache

import pytest
from kfp.local import subprocess_task_handler

from rig import warm_python
from stepwell.storage import retry, s3


@pytest.fixture
def cluster(cluster, monkeypatch):
    """Tasks that run in this process share their S3 clients, which are slow to make."""
    connect = s3._connect
    shared = cache(lambda access, timeout: connect(access))
    monkeypatch.setattr(s3, "_connect", lambda access: shared(access, retry.timeout()))
    return cluster


@pytest.fixture
def run_locally(run_locally, monkeypatch, tmp_path):
    """Each task still has a process of its own, but need not import everything anew."""
    replace, python = (
        subprocess_task_handler.replace_python_executable,
        warm_python.install(tmp_path / "bin"),
    )
    monkeypatch.setattr(
        subprocess_task_handler,
        "replace_python_executable",
        lambda command, _: replace(command, str(python)),
    )
    return run_locally
