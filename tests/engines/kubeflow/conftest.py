import pytest
from kfp.local import subprocess_task_handler

from rig import warm_python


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
