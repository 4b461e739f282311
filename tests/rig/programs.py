"""Finding the servers and tools that `make rig` and .ci/install-system-tools install."""

import os
import random
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
current_test = None  # conftest.py sets it
_given_ports = set()


def need(program):
    """The path of a server or tool. Without it a test skips, except in CI, where it fails."""
    require_marker(program)
    path = shutil.which(program, path=f"{ROOT / '.rig/bin'}{os.pathsep}{os.environ['PATH']}")
    if path is None:
        unavailable(f"{program} is not installed: .ci/run installs it")
    return path


def python_beside_katib():
    """That of an environment with Katib's SDK and kfp 2.13."""
    return _python_of("beside-katib", "Katib's SDK")


def python_with_libraries():
    """That of an environment with Lightning, Keras, W&B and others, and without Stepwell."""
    return _python_of("libraries", "the libraries that users train with")


def _python_of(environment, contents):
    require_marker(contents)
    python = ROOT / ".rig" / environment / "bin/python"
    if not python.exists():
        unavailable(f"there is no environment with {contents}: make rig installs it")
    return python


def unavailable(reason):
    require_marker(f"something that may be missing ({reason})")
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_marker(needed):
    """`make test` must pass with Python alone, and this shows a mistake on any machine."""
    if current_test and not current_test.get_closest_marker("servers"):
        pytest.fail(f"This test needs {needed}, so mark it with pytest.mark.servers.")


def free_port():
    """Below those that the kernel gives to clients, which may come before a slow server does."""
    while True:
        if (port := random.SystemRandom().randrange(12_000, 29_000)) not in _given_ports:
            _given_ports.add(port)
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port


def with_servers(*values):
    """Parameters whose tests ask for a server's fixture only as they run."""
    return [pytest.param(value, marks=pytest.mark.servers) for value in values]
