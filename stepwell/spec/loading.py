"""From what the user typed to a checked spec."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell.errors import InputError
from stepwell.spec.builtins import PRETRAINED_PREFIX
from stepwell.spec.checks import Mistake, conflicts, parameter_conflicts
from stepwell.spec.data import Data
from stepwell.spec.globs import matching, split_glob
from stepwell.spec.images import is_path
from stepwell.spec.limits import require_size
from stepwell.spec.overrides import KeyPath, Override, line_numbers, parse_overrides, read_yaml
from stepwell.spec.paths import existing_path, is_url, user_path
from stepwell.spec.schema import Spec
from stepwell.spec.validation import UNKNOWN, validate, with_typed_space

SPEC_FILE = "stepwell.yaml"
SpecSource = str | os.PathLike[str] | Mapping[str, Any]
DataCheck = Callable[[Data], Iterable[Mistake]]


@dataclass
class _Document:
    keys: dict[str, Any]
    file: Path | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)


def load_spec(
    source: SpecSource, overrides: Sequence[Override] = (), check_data: DataCheck | None = None
) -> Spec:
    """Read a spec from a file, its folder, a data source or a mapping.

    Paths in a file are relative to that file, and all others to the working directory. One
    InputError lists every mistake, with those that `check_data` finds in the data. Those that
    come with their mend, such as the format of a file of arrays, are mended.
    """
    document = _open(source)
    for override in overrides:
        override._replace(value=_deep_copy(override.value)).apply(document.keys)
        # Its line in the file no longer says what is wrong.
        depth = len(override.path)
        document.lines = {
            path: line for path, line in document.lines.items() if path[:depth] != override.path
        }
    keys = document.keys
    _resolve_paths(keys, Path.cwd())
    _fill_defaults(keys, document.file.absolute().parent if document.file else Path.cwd())
    spec, mistakes = validate(keys)
    if not spec.data.source and (spec.has_shards or not spec.train.command):
        mistakes.append(Mistake(("data", "source"), "is required."))
    if spec.data.source and UNKNOWN not in (spec.data.source, spec.data.target):
        mistakes += check_data(spec.data) if check_data else []
    if fixes := [Override(".".join(map(str, m.path)), m.mend) for m in mistakes if m.mend]:
        return load_spec(source, [*overrides, *fixes], check_data)
    if any(mistake.path == ("data", "target") for mistake in mistakes) and not spec.data.target:
        # A table without its target would be checked as images.
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"target": UNKNOWN})})
    mistakes += parameter_conflicts(spec)
    if not mistakes:
        spec = with_typed_space(spec)
    mistakes += conflicts(spec)
    if mistakes:
        raise InputError(_report(mistakes, document))
    return spec


def with_changes(spec: Spec, changes: Mapping[str, Any]) -> Spec:
    """With other values for these dotted keys, checked anew."""
    return load_spec(spec.as_given(), parse_overrides(changes))


def _fill_defaults(keys: dict[str, Any], project: Path) -> None:
    """The defaults that depend on where the spec lies, or on another section."""
    data, train = keys.get("data") or {}, keys.get("train") or {}
    keys["data"] = data
    if keys.get("store") is None:
        keys["store"] = _fallback_store()
    if not isinstance(data, dict) or not isinstance(train, dict):
        return
    command = train.get("command")
    if keys.get("name") is None:
        keys["name"] = _slug(project.name if command else _stem(str(data.get("source"))))
    if (command or ".py" in str(train.get("model"))) and not train.get("code"):
        train["code"] = str(project)
    if command and not any(data.get(key) for key in ("format", "target", "image_size", "inputs")):
        data["format"] = "raw"


def default_store() -> str:
    """The store that the spec in the working directory names, else the usual one."""
    here = Path(SPEC_FILE)
    named = _open(here).keys.get("store") if here.is_file() else None
    return named if isinstance(named, str) else _fallback_store()


def source_named_in(project: Path) -> str | None:
    """That of the project's own spec, which a flag, a form or an upload may have replaced."""
    with suppress(InputError):
        data = _open(file).keys.get("data") if (file := project / SPEC_FILE).is_file() else None
        source = data.get("source") if isinstance(data, dict) else None
        return source if isinstance(source, str) else None
    return None


def _fallback_store() -> str:
    return _absolute(os.environ.get("STEPWELL_STORE") or ".stepwell", Path.cwd())


def _open(source: SpecSource) -> _Document:
    if isinstance(source, Mapping):
        return _Document(_deep_copy(source))
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A spec is a path or a dict, not a {type(source).__name__}. Save a table to a file."
        )
    if is_url(source) or (split_glob(user_path(source))[1] and matching(user_path(source))):
        return _Document({"data": {"source": str(source)}})
    path = existing_path(source)
    if (path / SPEC_FILE).is_file():
        path /= SPEC_FILE
    if path.suffix.lower() in (".py", ".sh", ".ipynb") and path.is_file():
        raise InputError(
            f"{path} is a script, and no spec or data. Name it in a {SPEC_FILE} beside it, and run "
            "that folder:\n  train: {command: 'python train.py --lr {lr}'}\n"
            "  tune: {metric: val_loss, space: {lr: [0.001, 0.01]}}"
        )
    if path.suffix.lower() not in (".yaml", ".yml") or path.is_dir():
        return _Document({"data": {"source": str(path)}})
    try:
        require_size(path.stat().st_size, path)
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text: {error}") from None
    keys = read_yaml(text, str(path))
    if not isinstance(keys, dict):
        raise InputError(f"{path} should hold keys and values, at least data.source.")
    try:
        keys = _deep_copy(keys)
    except RecursionError:
        raise InputError(f"{path} has an alias that refers to itself.") from None
    _resolve_paths(keys, path.absolute().parent)
    return _Document(keys, path, line_numbers(text))


def _deep_copy(value: Any) -> Any:
    """A deep copy made of dicts, lists and text, so that the caller's objects stay untouched."""
    if isinstance(value, Mapping):
        return {str(key): _deep_copy(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_deep_copy(each) for each in value]
    if type(value).__module__ == "numpy":
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _resolve_paths(keys: dict[str, Any], folder: Path) -> None:
    for section, key in (
        (keys, "store"),
        (keys.get("data"), "source"),
        (keys.get("train"), "code"),
        (keys.get("slurm"), "venv"),
        (keys.get("slurm"), "container"),
    ):
        if isinstance(section, dict) and section.get(key) and type(section[key]) in (str, int):
            section[key] = _absolute(str(section[key]), folder)
    if isinstance(train := keys.get("train"), dict):
        if isinstance(model := train.get("model"), str):
            train["model"] = _absolute_model(model, folder)
        if isinstance(image := train.get("image"), str) and is_path(image):
            train["image"] = _absolute(image, folder)


def _absolute_model(model: str, folder: Path) -> str:
    """As in transformers, a folder that exists wins over a name on the Hub."""
    name = model.removeprefix(PRETRAINED_PREFIX)
    if name not in ("", model) and (name.startswith((".", "~")) or (folder / name).is_dir()):
        return PRETRAINED_PREFIX + _absolute(name, folder)
    return model


def _absolute(location: str, folder: Path) -> str:
    if is_url(location):
        return location
    return os.path.normpath(folder / user_path(location))


def _stem(source: str) -> str:
    """Of sales.csv.gz, sales-*.csv and sales/*.csv alike."""
    folder, pattern = split_glob(source)
    stem = Path(re.sub(r"\.(gz|bz2|xz|zst)$|(?<=\.csv)\.zip$", "", source)).stem
    return stem if not pattern or re.search(r"[^\W_]", stem) else Path(folder).name


def _slug(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9_]+", "-", letters)[:63].strip("-_") or "model"


def _report(mistakes: list[Mistake], document: _Document) -> str:
    lines = []
    for mistake in dict.fromkeys(mistakes):
        line = document.lines.get(mistake.path)
        place = f"{document.file}, line {line}: " if line else ""
        lines.append((line or 0, f"{place}{mistake}"))
    if len(lines) == 1:
        return lines[0][1]
    lines.sort(key=lambda numbered: numbered[0])
    return f"The spec has {len(lines)} mistakes:" + "".join(f"\n  - {text}" for _, text in lines)
