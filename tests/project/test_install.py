"""Stepwell as users install it: outside the checkout, from a wheel or from git."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import stepwell
from rig.venvs import environment_without_stepwell
from support import ROOT, TINY, as_flags, houses, save


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_of_the_source():
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
    return Path(shutil.copytree(ROOT, Path("source").resolve(), ignore=ignored))


def wheel():
    """Built from the sdist, so that a file missing from either shows."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", copy_of_the_source())
    return next(Path("dist").resolve().glob("*.whl"))


def git_url():
    source = copy_of_the_source()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        call(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def install(requirement):
    """Return the environment's programs, and what Stepwell put among them and its packages."""
    programs, packages = environment_without_stepwell(requirement.__name__)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    call(programs / "python", "-m", "pip", "install", "--no-compile", *offline, requirement())
    shutil.rmtree("source")
    where = "import stepwell.engines.kubeflow.components as c; print(c.__file__)"
    assert call(programs / "python", "-c", where).startswith(str(packages))
    files = filter(Path.is_file, packages.glob("stepwell/**/*"))
    code = {f.relative_to(packages): f.read_bytes() for f in files if f.suffix != ".pyc"}
    return programs, code | {"script": (programs / "stepwell").read_text().rpartition("/python")[2]}


@pytest.mark.slow
def test_a_wheel_and_git_install_the_same_files_which_run_and_compile():
    (programs, from_wheel), (_, from_git) = install(wheel), install(git_url)
    assert from_wheel == from_git
    spec = [save(houses()), "--target=price", "--trials=1", *as_flags(TINY)]
    assert json.loads(call(programs / "stepwell", "run", *spec, "--json"))["model"]["version"] == 1
    call(programs / "stepwell", "compile", *spec, "-o", "out.yaml")
    assert "comp-register" in Path("out.yaml").read_text()


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("stepwell/**/*.py")}
    assert {".".join(folder.parts) for folder in folders} - {*listed} == set()


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["runs"], ["models"]])
def test_light_commands_import_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "stepwell", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "kfp", "numpy", "optuna", "sklearn"}


def test_the_public_names_are_these():
    verbs = {
        "run",
        "runs",
        "register",
        "status",
        "models",
        "predict",
        "load",
        "compile",
        "convert",
        "init",
        "check",
    }
    verbs |= {"logs", "cancel", "upload", "schedule", "schedules", "unschedule"}
    verbs |= {"resume", "rerun", "log", "shards"}
    verbs |= {"compare", "report", "board", "board_manifest", "trial_table"}
    verbs |= {"promote", "promotions", "export", "publish", "serve", "clean"}
    others = {
        "Board",
        "Server",
        "Split",
        "Model",
        "Summary",
        "StepwellError",
        "InputError",
        "DataWarning",
        "__version__",
    }
    assert set(stepwell.__all__) == verbs | others
    assert all(callable(getattr(stepwell, name)) for name in verbs | others - {"__version__"})


@pytest.mark.slow
def test_the_server_of_a_tabular_model_starts_without_scikit_learn_but_could_import_it():
    script = """if True:
        import sys
        from stepwell.spec import load_spec
        from stepwell.engines.local.forkserver import preload
        preload(load_spec({"data": {"source": "t.csv", "target": "y"}}))
        print(*(name in sys.modules for name in ("tabm", "sklearn", "pandas")))
        import sklearn
    """
    assert call(sys.executable, "-c", script) == "True False False\n"


@pytest.mark.fresh_processes
@pytest.mark.slow
def test_a_trial_finds_the_libraries_imported_that_it_needs(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    stepwell.run(save(houses()), target="price", set=TINY, until="train", quiet=True)
    late = re.findall(r"^import time:.*\| +(\S+)$", stepwell.logs(trial="baseline"), re.M)
    assert len(late) <= 1, late  # torch looks for its profiler
