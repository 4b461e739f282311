"""A script that reaches for what lies beside its project, and so is not in its snapshot."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stepwell.spec import Override, Spec
from stepwell.spec.flag_text import as_flags

_MAX_LEVELS = 3
_MODULE = re.compile(r"No module named '?(\w+)")
_MISSING = re.compile(r"No such file|not exist|ENOENT|not found|exists and readable", re.IGNORECASE)
_PATH = re.compile(r"[^\s'\"`:,=()]*/[^\s'\"`:,()]*")
_IN_SCRATCH = re.compile(r"/.*/stepwell-\w+/")
_DATA = re.compile(r"data.*|.*\.(csv|tsv|parquet|jsonl|h5|hdf5|npy|npz)", re.IGNORECASE)


class Cure(NamedTuple):
    missed: Path
    flags: str


def may_be_outside(error: str, spec: Spec) -> bool:
    """From the error alone, as on a cluster that has only the snapshot."""
    if _MODULE.search(error):
        return not Path(spec.train.code or "").is_dir()
    return any(path.startswith("../") for path in _missed_paths(error))


def cure_for_outside(error: str, spec: Spec) -> Cure | None:
    """None unless this machine has the project, and beside it what the error misses."""
    project = Path(spec.train.code or "")
    if not (spec.train.command and project.is_absolute() and project.is_dir()):
        return None
    if module := _MODULE.search(error):
        missed = next(_modules(module[1], project, spec), None)
    else:
        missed = next(_files(error, project), None)
    if not missed or (spec.data.source and missed.is_relative_to(spec.data.source)):
        return None
    root = Path(os.path.commonpath([project, missed]))
    top = root / missed.relative_to(root).parts[0]
    if not module and not spec.data.source and root == project.parent and _DATA.fullmatch(top.name):
        changes = [Override("data.source", str(top))]
    else:
        changes = list(_moved_up(spec, root, missed.parent if module else None))
    return Cure(missed, shlex.join(as_flags(changes)))


def _moved_up(spec: Spec, root: Path, imports_from: Path | None) -> Iterator[Override]:
    """The command then starts in `root`, and the spec's paths start there too."""
    train, project = spec.train, Path(spec.train.code or "")
    inner, text = project.relative_to(root).as_posix(), _text_of(project, spec)
    setup = [f"cd {shlex.quote(inner)}"]
    configs = train.config
    if "config.json" in text and not (project / "config.json").exists():
        setup.append(f"ln -s {os.path.relpath(root, project)}/config.json")
    elif "config.json" in text and configs is None:
        configs = ["config.json"]
    yield Override("train.code", str(root))
    yield Override("train.setup", "; ".join(filter(None, [*setup, train.setup])))
    if imports_from and not re.search(r"sys\.path|PYTHONPATH", text):
        yield Override("train.env.PYTHONPATH", os.path.relpath(imports_from, project))
    if train.outputs:
        outputs = [re.sub("^!?", lambda mark: f"{mark[0]}{inner}/", each) for each in train.outputs]
        yield Override("train.outputs", outputs)
    if configs:
        moved = [f"{inner}/{name}" if (project / name).exists() else name for name in configs]
        yield Override("train.config", moved)
    if spec.tune.metrics_file and not spec.tune.metrics_file.startswith(("/", "$")):
        yield Override("tune.metrics_file", f"{inner}/{spec.tune.metrics_file}")


def _files(error: str, project: Path) -> Iterator[Path]:
    for named in _missed_paths(error):
        path = Path(os.path.normpath(project / named))
        is_outside = not (project.is_relative_to(path) or path.is_relative_to(project))
        if is_outside and os.path.exists(path):  # noqa: PTH110 - Path's may raise
            yield path


def _missed_paths(error: str) -> Iterator[str]:
    """From the working folder. Any other absolute path is the same in a trial as by hand."""
    for named in _PATH.findall(error) if _MISSING.search(error) else []:
        if scratch := _IN_SCRATCH.match(named):
            yield os.path.relpath(named, f"{scratch[0]}work/project")
        elif not named.startswith("/"):
            yield os.path.normpath(named)


def _modules(name: str, project: Path, spec: Spec) -> Iterator[Path]:
    """In a folder above, or in one beside it that the project names."""
    words = set(re.findall(r"[\w-]+", _text_of(project, spec)))
    for above in project.parents[:-1][:_MAX_LEVELS]:
        beside = [each for each in above.glob("*/") if each.name in words and each != project]
        for folder in (above, *beside, *(each / "src" for each in beside)):
            if os.path.isfile(file := folder / f"{name}.py"):  # noqa: PTH113 - Path's may raise
                yield file
            elif any((folder / name).glob("*.py")) and not project.is_relative_to(folder / name):
                yield folder / name


def _text_of(project: Path, spec: Spec) -> str:
    """Its commands, and the scripts near its top."""
    train = spec.train
    files = (path for each in ("*.py", "*/*.py", "*.sh") for path in project.glob(each))
    texts = [path.read_text(errors="replace") for path in files if os.access(path, os.R_OK)]
    variables = (f"{name}={value}" for name, value in train.env.items())
    return "\n".join([train.command or "", train.setup or "", *variables, *texts])
