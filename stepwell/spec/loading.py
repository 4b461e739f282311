"""From what the user typed to a checked spec."""

import os
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from stepwell.charsets import encoding_of
from stepwell.errors import InputError
from stepwell.spec import converting
from stepwell.spec.builtins import PRETRAINED_PREFIX
from stepwell.spec.checks import Mistake, conflicts, parameter_conflicts
from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.printing import as_yaml
from stepwell.spec.data import Data
from stepwell.spec.globs import matching, split_glob
from stepwell.spec.images import is_path
from stepwell.spec.limits import MAX_BYTES, require_size
from stepwell.spec.overrides import KeyPath, Override, line_numbers, parse_overrides
from stepwell.spec.paths import existing_path, is_url, user_path
from stepwell.spec.schema import Spec
from stepwell.spec.secret_checks import exposed_secrets, without_secrets
from stepwell.spec.slugs import slug
from stepwell.spec.validation import UNKNOWN, validate, with_typed_space
from stepwell.spec.yaml_reader import read_yaml

SPEC_FILE = "stepwell.yaml"
SpecSource = str | os.PathLike[str] | Mapping[str, Any]
T = TypeVar("T")
DataCheck = Callable[[Data], Iterable[Mistake]]


@dataclass
class Document:
    keys: dict[str, Any]
    file: Path | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    draft: Draft | None = None  # if it is another tool's

    def change(self, override: Override) -> None:
        override._replace(value=_deep_copy(override.value)).apply(self.keys)
        # Its place in the file no longer says what is wrong.
        self.lines = _without(self.lines, override.path)
        if self.draft:
            if (
                override.key == "tune.metric"
                and (series := ("tune", "series")) in self.draft.origins
            ):
                del self.draft.origins[series]
                del self.keys["tune"]["series"]  # which spelt out the file's own metric
            self.draft.origins = _without(self.draft.origins, override.path)
            self.draft.needs = _without(self.draft.needs, override.path)

    def told(self, mistake: Mistake) -> tuple[int, str]:
        """With its line, and in the file's own terms."""
        paths = (mistake.path[:depth] for depth in range(len(mistake.path), 0, -1))
        for path in paths:
            if self.draft and path in self.draft.origins:
                origin = self.draft.origins[path]
                return origin.line or 0, origin.told(mistake.message)
        line = self.lines.get(mistake.path)
        return (line, f"{self.file}, line {line}: {mistake}") if line else (0, str(mistake))


def _without(places: dict[KeyPath, T], key: KeyPath) -> dict[KeyPath, T]:
    return {path: place for path, place in places.items() if path[: len(key)] != key}


def load_spec(
    source: SpecSource,
    overrides: Sequence[Override] = (),
    check_data: DataCheck | None = None,
    is_stored: bool = False,
) -> Spec:
    """Read a spec from a file, its folder, a data source or a mapping.

    The file or mapping may be a Katib Experiment or a W&B sweep. A warning then names all that
    does not carry over.

    Paths in a file are relative to that file, and all others to the working directory. One
    InputError lists every mistake, with those that `check_data` finds in the data. Those that
    come with their mend, such as the format of a file of arrays, are mended.
    """
    document = open_document(source, overrides)
    spec = _checked(document, check_data, overrides if is_stored else None)
    if document.draft and (notes := document.draft.notes):
        listed = "".join(f"\n  - {note}" for note in notes)
        origin = document.file or "the sweep"
        warnings.warn(f"Not all of {origin} carries over as it is:{listed}", stacklevel=1)
    return spec


def convert(source: SpecSource, overrides: Sequence[Override] = ()) -> str:
    """The text of the spec for a Katib Experiment or a W&B sweep."""
    document = open_document(source, overrides)
    if not document.draft:
        raise InputError(
            f"{'This' if isinstance(source, Mapping) else source} is neither a Katib Experiment, "
            "which has `kind: Experiment`, nor a W&B sweep, which has `method` and `parameters`."
        )
    _checked(document, None)
    _resolve_paths(document.keys, Path.cwd())
    notes, origin = document.draft.notes, document.file.name if document.file else "a dict"
    heading = f"Converted from {origin}." + " Not all of it carries over as it is:" * bool(notes)
    return as_yaml(document.keys, heading, notes)


def _checked(
    document: Document, check_data: DataCheck | None, changes: Sequence[Override] | None = None
) -> Spec:
    if document.draft and document.draft.needs:
        raise InputError("\n".join(document.draft.needs.values()))
    keys = _deep_copy(document.keys)
    _resolve_paths(keys, Path.cwd())
    _fill_defaults(keys, document.file.absolute().parent if document.file else Path.cwd())
    spec, mistakes = validate(keys)
    if not spec.data.source and (spec.has_shards or not spec.train.command):
        mistakes.append(Mistake(("data", "source"), "is required."))
    if spec.data.source and UNKNOWN not in (spec.data.source, spec.data.target):
        mistakes += check_data(spec.data) if check_data else []
    if fixes := [Override(".".join(map(str, m.path)), m.mend) for m in mistakes if m.mend]:
        for fix in fixes:
            document.change(fix)
        return _checked(document, check_data, changes)
    if any(mistake.path == ("data", "target") for mistake in mistakes) and not spec.data.target:
        # A table without its target would be checked as images.
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"target": UNKNOWN})})
    mistakes += parameter_conflicts(spec)
    if not mistakes:
        spec = with_typed_space(spec)
    mistakes += [*conflicts(spec), *exposed_secrets(spec, only=changes)]
    if mistakes:
        raise InputError(_report(mistakes, document))
    return spec


def with_changes(spec: Spec, changes: Mapping[str, Any]) -> Spec:
    """With other values for these dotted keys, checked anew."""
    return load_spec(spec.as_given(), parse_overrides(changes), is_stored=True)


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
        keys["name"] = slug(project.name if command else _stem(str(data.get("source"))))
    if (command or ".py" in str(train.get("model"))) and not train.get("code"):
        train["code"] = str(project)
    if command and not any(data.get(key) for key in ("format", "target", "image_size", "inputs")):
        data["format"] = "raw"


def default_store() -> str:
    """The store that the spec in the working directory names, else the usual one."""
    here = Path(SPEC_FILE)
    named = open_document(here).keys.get("store") if here.is_file() else None
    return named if isinstance(named, str) else _fallback_store()


def source_named_in(project: Path) -> str | None:
    """That of the project's own spec, which a flag, a form or an upload may have replaced."""
    with suppress(InputError):
        data = (
            open_document(file).keys.get("data")
            if (file := project / SPEC_FILE).is_file()
            else None
        )
        source = data.get("source") if isinstance(data, dict) else None
        return source if isinstance(source, str) else None
    return None


def _fallback_store() -> str:
    return _absolute(os.environ.get("STEPWELL_STORE") or ".stepwell", Path.cwd())


def open_document(source: SpecSource, overrides: Sequence[Override] = ()) -> Document:
    document = _read(source)
    for override in overrides:
        document.change(override)
    return document


def _read(source: SpecSource) -> Document:
    if isinstance(source, Mapping):
        draft = converting.from_keys(keys := _deep_copy(source), "", Path.cwd())
        return Document(draft.keys if draft else keys, draft=draft)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A spec is a path or a dict, not a {type(source).__name__}. Save a table to a file."
        )
    if is_url(source) or (split_glob(user_path(source))[1] and matching(user_path(source))):
        return Document({"data": {"source": str(source)}})
    path = existing_path(source)
    if (path / SPEC_FILE).is_file():
        path /= SPEC_FILE
    if path.suffix.lower() in (".py", ".sh", ".ipynb") and path.is_file():
        raise InputError(_is_a_script(path))
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        return _read_yaml(path)
    may_be_sweep = path.suffix.lower() == ".json" and path.stat().st_size <= MAX_BYTES
    if may_be_sweep and (draft := converting.from_json(path)):
        return Document(draft.keys, path, draft=draft)
    return Document({"data": {"source": str(path)}})


def _is_a_script(path: Path) -> str:
    init = f"`stepwell init {shlex.quote(str(path))}` writes a spec for it. Or name"
    return (
        f"{path} is a script, and no spec or data. {init if path.suffix == '.py' else 'Name'} it "
        f"in a {SPEC_FILE} beside it, and run that folder:\n"
        "  train: {command: 'python train.py --lr {lr}'}\n"
        "  tune: {metric: val_loss, space: {lr: [0.001, 0.01]}}"
    )


def _read_yaml(path: Path) -> Document:
    try:
        require_size(path.stat().st_size, path)
        raw = path.read_bytes()
        text = raw.decode(encoding_of(raw)).removeprefix("\ufeff")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as text: {error}") from None
    if draft := converting.from_yaml(text, path):
        return Document(draft.keys, path, draft=draft)
    keys = read_yaml(text, str(path))
    if not isinstance(keys, dict):
        raise InputError(f"{path} should hold keys and values, at least data.source.")
    try:
        keys = _deep_copy(keys)
    except RecursionError:
        raise InputError(f"{path} has an alias that refers to itself.") from None
    _resolve_paths(keys, path.absolute().parent)
    return Document(keys, path, line_numbers(text))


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


def _masked(mistake: Mistake) -> Mistake:
    return mistake._replace(message=without_secrets(mistake.message))


def _report(mistakes: list[Mistake], document: Document) -> str:
    lines = list(map(document.told, dict.fromkeys(map(_masked, mistakes))))
    if len(lines) == 1:
        return lines[0][1]
    lines.sort(key=lambda numbered: numbered[0])
    return f"The spec has {len(lines)} mistakes:" + "".join(f"\n  - {text}" for _, text in lines)
