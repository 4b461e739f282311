"""The rules of docs/architecture.md that import-linter cannot hold."""

import ast
import subprocess
import sys
from pkgutil import resolve_name

import pytest

import stepwell
from stepwell.engines import ENGINES
from stepwell.spec import plugins
from support import ROOT, command_spec, last_run

ONE_ATTEMPT = """
import pkgutil, sys, tempfile, pathlib
import stepwell.runner
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest

for module in pkgutil.walk_packages(stepwell.runner.__path__, "stepwell.runner."):
    __import__(module.name)
request = TrialRequest(sys.argv[1], "baseline", "cpu")
with tempfile.TemporaryDirectory() as scratch:
    trial = run_attempt(request, pathlib.Path(scratch), lambda run, trial: lambda curve: False)
heavy = {"torch", "pandas", "pyarrow", "scipy", "sklearn", "kfp", "optuna", "numpy", "h5py"}
print(trial.value, sorted(heavy & sys.modules.keys()))
"""


def test_the_runner_takes_a_trial_to_its_end_without_a_heavy_import():
    stepwell.run(command_spec("echo loss=3"), until="preprocess", quiet=True)
    (run := last_run()).trials.add_baseline({})
    printed = subprocess.check_output([sys.executable, "-c", ONE_ATTEMPT, run.uri], text=True)
    assert printed == "3.0 []\n"


def test_there_are_at_most_twelve_packages():
    assert len(list(ROOT.glob("stepwell/*/__init__.py"))) <= 12


def test_no_code_outside_engines_compares_anything_with_an_engines_name():
    outside = (p for p in ROOT.glob("stepwell/**/*.py") if "engines" not in p.parts[-4:])
    found = [
        f"{path.name}:{node.lineno}"
        for path in outside
        if path.parent.name != "publishing"  # Kubeflow's Model Registry is no engine
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        for side in (node.left, *node.comparators)
        if isinstance(side, ast.Constant) and side.value in ENGINES
    ]
    assert found == []


@pytest.mark.parametrize(
    "table", [ENGINES, plugins.SAMPLERS, plugins.GATES, plugins.STORES, plugins.METRIC_SOURCES]
)
def test_every_named_part_exists(table):
    assert all(callable(resolve_name(name)) for name in table.values())
