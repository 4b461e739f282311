"""The tests' warm processes behave as new ones do, and are in use."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rig import warm
from support import run_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere all start afresh")
IS_WARM = "import sys; print('torch' in sys.modules)"


@pytest.mark.parametrize("start", [["-m", "probe"], ["probe.py"], ["-c", "import probe"]])
@pytest.mark.parametrize("end", ["", "sys.exit(3)", "sys.exit('why')", "os.kill(os.getpid(), 9)"])
def test_a_warm_process_gets_and_gives_what_a_new_one_does(start, end):
    Path("folder").mkdir()
    Path("folder/probe.py").write_text(
        "import atexit, os, sys\n"
        "atexit.register(print, 'at exit')\n"
        "print(os.getcwd(), sys.argv[1:], os.environ['GIVEN'], input(), os.umask(0))\n"
        f"print(os.listdir('/proc/self/fd'), flush=True)\n{end}\n"
    )
    command = [sys.executable, *start, "a b"]
    options = {"cwd": "folder", "env": os.environ | {"GIVEN": "x"}, "input": "typed"}
    new = subprocess.run(command, capture_output=True, text=True, **options)
    assert vars(warm.run(command, **options)) == vars(new)


def test_a_variable_that_python_reads_as_it_starts_gets_a_new_process():
    command = [sys.executable, "-c", IS_WARM]
    assert warm.run(command).stdout == "True\n"
    assert warm.run(command, env=os.environ | {"PYTHONPATH": "other"}).stdout == "False\n"


def test_a_shell_script_can_signal_a_warm_process():
    script = f'exec {warm.PYTHON} -c "{IS_WARM}; input()"'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], **pipes) as shell:
        assert shell.stdout.readline() == b"True\n"
        shell.terminate()
        assert shell.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    "is_warm", [True, pytest.param(False, marks=pytest.mark.fresh_processes)], ids=["warm", "fresh"]
)
def test_the_fork_server_is_warm_unless_the_test_is_marked(is_warm):
    summary = run_command("echo loss=$(grep -c libtorch /proc/$PPID/maps)")
    assert bool(summary["baseline"]["value"]) == is_warm
