"""A command in another environment than Stepwell's, and the key that names its image."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from rig.user_images import root_of
from stepwell import InputError
from stepwell.runner.apptainer import image_file, require_image
from stepwell.runner.lending import LENT, lend
from stepwell.spec import load_spec
from support import ROOT, cli_json, command_spec, houses, last_run, run_command, save, write

DIGEST = "@sha256:" + "0" * 64
FIT = """
    import sys, stepwell
    assert sys.prefix == sys.argv[1], sys.prefix
    assert not hasattr(stepwell, "run")
    stepwell.log(1, loss=len(stepwell.shards("train").x))
"""


@pytest.fixture
def other():
    """An environment with NumPy alone."""
    venv.create(folder := Path("other").resolve(), symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / path.name).symlink_to(path)
    return folder


def table():
    return {"data": {"source": str(save(houses(60))), "target": "price"}}


def last_error():
    return last_run().trials.baseline().attempt.error


def test_an_environment_that_setup_activates_is_lent_the_log_and_the_shards(other):
    setup = f"set -u; source {other}/bin/activate; export PYTHONPATH=src"
    summary = run_command(f"python fit.py {other}", table() | {"train.setup": setup}, fit=FIT)
    assert summary["baseline"]["value"] == summary["data"]["rows"]["train"], last_error()


def test_so_is_the_active_environment(other):
    active = {"VIRTUAL_ENV": str(other), "PATH": f"{other}/bin:{os.environ['PATH']}"}
    project = command_spec(f"python fit.py {other}", table(), fit=FIT)
    summary = cli_json("run", project, env=os.environ | active)
    assert summary["baseline"]["value"] == summary["data"]["rows"]["train"]


@pytest.mark.servers
def test_so_is_python_3_8_by_its_path_even_with_stepwells_clone_in_sight():
    prefix = root_of("python-3.8") / "opt"
    settings = table() | {"train.env": {"PYTHONPATH": str(ROOT)}}
    summary = run_command(f"{prefix}/bin/python fit.py {prefix}", settings, fit=FIT)
    assert summary["baseline"]["value"] == summary["data"]["rows"]["train"], last_error()


def test_an_installed_stepwell_stays_whole(tmp_path):
    write({"stepwell/notes.txt": "a folder of that name"})
    folders = os.pathsep.join(str(lend(tmp_path / name)) for name in ("outer", "inner"))
    program = "import stepwell; print(stepwell.__file__, stepwell.status.__name__)"
    printed = subprocess.check_output(
        [sys.executable, "-P", "-c", program], env=os.environ | {"PYTHONPATH": folders}, text=True
    )
    assert printed == f"{ROOT}/stepwell/__init__.py status\n"


def test_a_command_that_drops_pythonpath_is_told_how_to_keep_it(other):
    command = f"{other}/bin/python -c 'import stepwell; stepwell.log(1, loss=2)'"
    run_command(f"PYTHONPATH=src {command}")
    assert "PYTHONPATH=src:$PYTHONPATH" in last_error()
    assert run_command(f"PYTHONPATH=src:$PYTHONPATH {command}")["baseline"]["value"] == 2


@pytest.mark.parametrize("named_by", ["setup", "path"])
def test_several_processes_are_started_by_the_torch_of_the_commands_python(other, named_by):
    packages = sysconfig.get_path("purelib", vars={"base": other})
    old_torch = """
        import os
        from types import SimpleNamespace
        TCPStore = object
        run = SimpleNamespace(main=lambda _: print("loss=" + os.environ["PET_NPROC_PER_NODE"]))
    """
    write({f"{packages}/torch/__init__.py": "", f"{packages}/torch/distributed.py": old_torch})
    settings = {"train.resources.processes": 3}
    if named_by == "setup":
        settings["train.setup"] = f"source {other}/bin/activate"
    command = "python fit.py" if named_by == "setup" else f"cd . && {other}/bin/python fit.py"
    summary = run_command(command, settings)
    assert summary["baseline"]["value"] == 3, last_error()


@pytest.mark.parametrize("source", LENT.values())
def test_what_is_lent_has_the_syntax_of_python_3_8_and_needs_only_numpy(source):
    tree = ast.parse((ROOT / "stepwell" / source).read_text(), feature_version=(3, 8))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    allowed = {name.removesuffix(".py").replace("/", ".") for name in LENT}
    allowed |= {"stepwell.errors", "numpy", "numpy.typing", "torch.distributed"}
    assert {n for n in imported if n.split(".")[0] not in sys.stdlib_module_names} <= allowed


def with_image(image, **more):
    return load_spec(command_spec("true", {"train.image": image} | more))


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("nvcr.io/nvidia/pytorch:24.01-py3", "nvcr.io/nvidia/pytorch:24.01-py3"),
        ("docker://python:3.8", "python:3.8"),
        (f"localhost:5000/a/b_c{DIGEST}", f"localhost:5000/a/b_c{DIGEST}"),
        ("my image.sif", "{here}/project/my image.sif"),
        ("../folder", "{here}/folder"),
    ],
)
def test_an_image_is_a_reference_or_a_path_from_the_spec(typed, kept):
    assert with_image(typed).train.image == kept.format(here=Path.cwd())


@pytest.mark.parametrize(
    ("image", "more", "words"),
    [
        ("lab/$(POD_NAME)", {}, "should name an image in a registry"),
        ("lab/a:${trialParameters.x}", {}, "should name an image in a registry"),
        ("./{{$.inputs}}.sif", {}, "Write the path out"),
        ("lab/../../etc", {}, "should name an image in a registry"),
        ("Lab/Torch", {}, "should name an image in a registry"),
        ("docker://bob:hunter2@lab/a", {}, "should name an image in a registry"),
        ("a", {"slurm.container": "b.sif"}, "slurm.container: cannot stand beside train.image"),
        ("a", {"train.command": None, "data.source": "."}, "train.image: .* needs a train.command"),
    ],
)
def test_a_mistake_in_an_images_name_is_explained(image, more, words):
    with pytest.raises(InputError, match=words) as raised:
        with_image(image, **more)
    assert "hunter2" not in str(raised.value)


@given(st.from_regex(r"[a0][a0./:_$(-]{0,8}", fullmatch=True))
def test_any_reference_has_its_place_inside_the_cache(monkeypatch, image):
    write({"bin/apptainer": ""})
    Path("bin/apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()))
    monkeypatch.setenv("APPTAINER_CACHEDIR", "cache")
    try:
        spec = with_image(image)
    except InputError:
        return
    place = image_file(spec.train.image, DIGEST[1:]).resolve()
    kept = str(place.relative_to(Path("cache/stepwell").resolve())).removesuffix(f"{DIGEST}.sif")
    assert re.fullmatch(rf"{re.escape(kept)}(:[^/:]+)?", image)


def test_nothing_trains_in_another_environment_than_the_one_named(monkeypatch):
    monkeypatch.setenv("APPTAINER_CACHEDIR", "cache")
    with pytest.raises(InputError, match=r"no image at .*/project/lost\.sif"):
        require_image(with_image("lost.sif"))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"needs Apptainer.* --set train\.image=null"):
        require_image(with_image("lab/torch:1"))
    write({"project/own.sif": ""})
    project = command_spec("true", {"train.image": "own.sif"})
    assert [each["check"] for each in stepwell.check(project) if each["result"] != "ok"] == [
        "image"
    ]
    with pytest.raises(InputError, match="needs Apptainer"):
        stepwell.run(project)
