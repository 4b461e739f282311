"""Writing a new project's files."""

import os
import re
import warnings
from importlib.resources import files
from pathlib import Path
from string import Template

from stepwell.api.scaffold import example, wheel
from stepwell.api.scaffold.yaml_text import quoted
from stepwell.data.checks import check_data
from stepwell.errors import InputError
from stepwell.spec import Data, load_spec
from stepwell.spec.loading import SPEC_FILE
from stepwell.spec.paths import user_path
from stepwell.text import listing

# Packaging tools pass over names that start with a dot, so the templates have none.
_COPIED = {
    "model.py": "model.py",
    "test_model.py": "test_model.py",
    "Dockerfile": "Dockerfile",
    ".dockerignore": "dockerignore",
    ".gitignore": "gitignore",
    ".gitlab-ci.yml": "gitlab-ci.yml",
    ".gitlab/stepwell.yml": "gitlab-jobs.yml",
}
_VENDORED = f"vendor/{wheel.NAME}"
# Out of the way of the Dockerfile and the requirements from which a user builds train.image.
_BESIDE = ".gitlab/stepwell"


def init(
    folder: Path, data: str | None = None, target: str | list[str] | None = None
) -> list[Path]:
    """Start a project in `folder`, and return the files written, the spec first.

    `data` is a table with its `target` column, arrays, or a folder or archive of images. Without it
    the project gets a made-up table. Nothing is written if an argument is wrong or a file exists.
    A folder whose spec has a `train.command` gets only Stepwell's own image and the jobs for it.
    """
    folder = user_path(folder)
    train = load_spec(folder).train if data is target is None and _has_spec(folder) else None
    if train and train.command:
        contents = _beside_script(folder)
    else:
        contents = _contents(Path(os.path.abspath(folder)), data, target)  # noqa: PTH100
    _refuse_overwriting(folder, list(contents))
    for name, content in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    if ".gitlab-ci.yml" not in contents:
        warnings.warn(
            f"Your .gitlab-ci.yml is unchanged. Add {_BESIDE}/gitlab-ci.yml to its `include`. "
            "If it lists `stages`, it also needs build, compile and upload, in that order.",
            stacklevel=2,
        )
    if train and train.command and not train.image:
        warnings.warn(
            f"Your script will run in Stepwell's image. Add what it imports to {_BESIDE}/"
            "requirements.txt, or name an image in which it works in train.image.",
            stacklevel=2,
        )
    return [folder / name for name in contents]


def _has_spec(folder: Path) -> bool:
    return (folder / SPEC_FILE).is_file()


def _beside_script(folder: Path) -> dict[str, bytes]:
    has_ci = os.path.lexists(folder / ".gitlab-ci.yml")
    requirements = Template(_template("requirements-beside.txt")).substitute(wheel=_VENDORED)
    texts = {
        f"{_BESIDE}/gitlab-ci.yml" if has_ci else ".gitlab-ci.yml": _template(
            "gitlab-ci-beside.yml"
        ),
        ".gitlab/stepwell.yml": _template("gitlab-jobs.yml"),
        f"{_BESIDE}/Dockerfile": _template("Dockerfile"),
        f"{_BESIDE}/requirements.txt": requirements,
    }
    vendored = {f"{_BESIDE}/{_VENDORED}": wheel.pack()}
    return {path: text.encode() for path, text in texts.items()} | vendored


def _contents(folder: Path, data: str | None, target: str | list[str] | None) -> dict[str, bytes]:
    if data is None and target is not None:
        raise InputError("A target is a column of your data. Name the data too, with --data.")
    if data is None:
        source, target = example.SOURCE, example.TARGET
    else:
        source = _checked_source(folder, data, target)
    section = f"  source: {quoted(source)}"
    if targets := [quoted(name) for name in Data(target=target).targets]:
        section += "\n  target: " + (f"[{', '.join(targets)}]" if targets[1:] else targets[0])
    name = re.sub(r"[^a-z0-9]+", "-", folder.name.lower())[:63].strip("-") or "model"

    spec = Template(_template("stepwell.yaml")).substitute(name=quoted(name), data=section)
    texts = {"stepwell.yaml": spec} | {path: _template(of) for path, of in _COPIED.items()}
    texts["requirements.txt"] = Template(_template("requirements.txt")).substitute(wheel=_VENDORED)
    if data is None:
        texts[example.SOURCE] = example.table()
    return {path: text.encode() for path, text in texts.items()} | {_VENDORED: wheel.pack()}


def _checked_source(folder: Path, data: str, target: str | list[str] | None) -> str:
    """The source as the spec names it: relative if it is in the project, so that both can move."""
    # A bucket is left for the first run to read: its keys may not be on this machine yet.
    remote = "://" in data
    keys = {"data": {"source": data, "target": target}}
    source = load_spec(keys, check_data=None if remote else check_data).data.source
    if remote or not Path(source).is_relative_to(folder):
        return source
    if Path(source) == folder:
        raise InputError(
            "The project cannot be the data's own folder, whose every subfolder is a class. "
            "Start it in another folder."
        )
    return f"./{Path(source).relative_to(folder)}"


def _refuse_overwriting(folder: Path, names: list[str]) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} already has {listing(taken, len(taken))}, and init overwrites nothing. "
            "Start the project in a new folder, and copy over what you need. Or, to tune a script "
            "that you have, name it: stepwell init train.py"
        )
    for name in names:
        for parent in (folder / name).parents:
            if os.path.lexists(parent) and not parent.is_dir():
                raise InputError(f"{parent} is not a folder. Move it, or choose another place.")


def _template(name: str) -> str:
    return (files("stepwell.api.scaffold") / "templates" / name).read_text(encoding="utf-8")
