"""What a run records of the software and the GPU that it trains with."""

import platform
import subprocess
import sys
import venv
from pathlib import Path

import stepwell
from stepwell.storage.records.run import Environment
from support import command_spec, last_run, run_command

# It ends only once it has been seen, however slow the machine is.
WAITING = (
    "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.01)\nprint('loss=1')"
)
ATTEMPT = """
import pathlib, sys, tempfile
from stepwell.runner import environment
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest

def python_of(process, look=environment._python_of):
    if found := look(process):
        pathlib.Path(sys.argv[2]).touch()
    return found

environment._python_of = python_of
with tempfile.TemporaryDirectory() as scratch:
    request = TrialRequest(sys.argv[1], "baseline", "cpu")
    run_attempt(request, pathlib.Path(scratch), lambda run, trial: lambda curve: False)
"""


def recorded(run, resume=0):
    return Environment.find(run.store, run.environment_key(resume))


def test_a_commands_packages_are_those_of_the_python_that_its_setup_chose():
    def trained_with(*packages):
        folder = Path(f"env-{len(packages)}").resolve()
        venv.create(folder, symlinks=True)
        for name in packages:
            (next(folder.glob("lib/*/site-packages")) / f"{name}.dist-info").mkdir()
        settings = {"train.setup": f"source {folder}/bin/activate"}
        spec = command_spec(f"python train.py {folder}/seen", settings, train=WAITING)
        stepwell.run(spec, until="preprocess", quiet=True)
        (run := last_run()).trials.add_baseline({})
        subprocess.run([sys.executable, "-c", ATTEMPT, run.uri, folder / "seen"], check=True)
        return run

    first, second = trained_with("jax-0.4.1"), trained_with("jax-0.5.0", "Flax_Nnx-1.0")
    assert (recorded(first).python, recorded(first).packages) == (
        platform.python_version(),
        {"jax": "0.4.1"},
    )
    assert stepwell.compare(first.id, second.id)["environment"] == [
        {"key": "jax", "a": "0.4.1", "b": "0.5.0"},
        {"key": "flax-nnx", "a": None, "b": "1.0"},
    ]


def test_a_command_without_python_is_not_given_stepwells_and_a_resume_records_anew():
    run_command("echo loss={x}", {"tune.space.x": [1, 2], "tune.trials": 1})
    stepwell.resume(trials=2, quiet=True)
    for found in (recorded(last_run()), recorded(last_run(), 1)):
        assert (found.stepwell, found.python, found.packages) == (stepwell.__version__, None, {})
