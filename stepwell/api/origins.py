"""A run's spec file and project folder, so that `resume` and `rerun` can take their edits."""

import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product, starmap
from pathlib import Path
from typing import Any

from stepwell.api.arguments import SpecArguments
from stepwell.engines import get_engine
from stepwell.reporting.messages import command_line
from stepwell.spec import Override, Spec, SpecSource, parse_overrides
from stepwell.spec.flag_text import as_flags
from stepwell.spec.globs import matching
from stepwell.spec.loading import SPEC_FILE, open_document, with_changes
from stepwell.storage import open_store
from stepwell.storage.records.run import Origin
from stepwell.storage.run import Run
from stepwell.storage.snapshots import store_code
from stepwell.storage.snapshots.commit import commit_of
from stepwell.text import printable
from stepwell.workflow.changes import flattened


def origin_of(given: SpecArguments, spec: Spec) -> Origin:
    file, keys, notes = _read(given.spec)
    named = {"data.target": given.target, "tune.trials": given.trials, "store": given.store}
    flags = [Override(key, value) for key, value in named.items() if value is not None]
    origin = Origin(
        file=file,
        digests={key: _digest(value) for key, value in keys.items()},
        notes=notes,
        code=spec.train.code,
        source=spec.data.source,
    )
    return _with_flags(origin, [*parse_overrides(given.set), *flags])


def submit(spec: Spec, origin: Origin | None, on: str, until: str | None) -> Run:
    run = get_engine(on).submit(spec, until)
    if origin:
        run.save_origin(origin)
    return run


class Edits:
    """The keys of a run's spec file that have changed since the run last took them.

    `flags` are those of this command. They win over an edit, and so do the run's earlier flags.
    """

    def __init__(self, run: Run, flags: Sequence[Override]) -> None:
        self._run, self._flags, self._known = run, flags, run.origin()
        self._origin = origin = self._known or Origin()
        self._earlier = [Override(*flag) for flag in origin.flags.items()]
        self._values = _edited(origin)
        self.file = origin.file
        # The keys that the user has set, in the file or by a flag.
        self.given = {*origin.digests, *origin.flags}
        self.keys = [key for key in self._values if not _is_set(key, [*self._earlier, *flags])]
        if not self._known:
            _warn_if_newer(Path(run.spec.train.code or ".", SPEC_FILE), run)

    def take(self, keys: Sequence[str], quiet: bool) -> list[Override]:
        """With this command's flags."""
        if keys and not quiet:
            line = f"{self.file} has been edited. Taking its {', '.join(keys)}."
            print(printable(line), file=sys.stderr)
        return [*self.of(keys), *self._flags]

    def of(self, keys: Sequence[str]) -> list[Override]:
        """With the run's earlier flags that lie within these keys."""
        within = (flag for flag in self._earlier if any(_covers(key, flag.key) for key in keys))
        return [*(Override(key, self._values[key]) for key in keys), *within]

    def warn_of_flags(self, verb_for: Callable[[str], str]) -> None:
        for hidden in self._hidden_by_flags():
            command = command_line(
                self._run, verb_for(hidden.key), self._run.id, *as_flags([hidden])
            )
            warnings.warn(
                f"{self.file} has been edited, but for {hidden.key} the run keeps what the "
                f"command line gave it. To take the file's value:\n{command}",
                stacklevel=1,
            )

    def origin_after(self, taken: Sequence[str], spec: Spec) -> Origin | None:
        """An edit that is not taken stays an edit, unless this command's flags have settled it."""
        if not (origin := self._known):
            return None
        settled = (key for key in self._values if key in taken or _is_set(key, self._flags))
        digests = origin.digests | {key: _digest(self._values[key]) for key in settled}
        changed = [*taken, *(flag.key for flag in self._flags)]
        origin = origin.replace(
            digests={key: digest for key, digest in digests.items() if digest != _digest(None)},
            code=spec.train.code if "train.code" in changed else origin.code,
            source=spec.data.source if "data.source" in changed else origin.source,
        )
        return _with_flags(origin, self._flags)

    def _hidden_by_flags(self) -> Iterator[Override]:
        for edit, flag in product(starmap(Override, self._values.items()), self._earlier):
            outer, inner = sorted((edit, flag), key=lambda each: len(each.key))
            if _covers(outer.key, inner.key) and not _is_set(inner.key, self._flags):
                wanted, kept = (_below(e.value, inner.key[len(e.key) :]) for e in (edit, flag))
                if wanted is not None and _digest(wanted) != _digest(kept):
                    yield Override(inner.key, wanted)


def current_data(origin: Origin | None) -> list[Override]:
    """A run on Kubeflow has an upload where its spec had a path on this machine."""
    source = origin and origin.source
    return [Override("data.source", source)] if source and matching(source) else []


def with_current_code(spec: Spec, origin: Origin | None) -> Spec:
    """A run on Kubeflow has a snapshot where its spec had the project's folder."""
    is_uploaded = spec.has_code and (spec.train.code or "").endswith(".zip")
    if not (is_uploaded and origin and origin.code and Path(origin.code).is_dir()):
        return spec
    train = spec.train.model_copy(update={"code": origin.code})
    data = spec.data.model_copy(update={"source": origin.source})
    here = spec.model_copy(update={"train": train, "data": data})
    snapshot = open_store(spec.store).uri(store_code(here) or "")
    return with_changes(spec, {"train.code": snapshot, "train.commit": commit_of(here)})


def _edited(origin: Origin) -> dict[str, Any]:
    """A key that has been taken out has the value None."""
    if not origin.file:
        return {}
    if not Path(origin.file).is_file():
        warnings.warn(f"{origin.file} is not here, so the run keeps its own spec.", stacklevel=1)
        return {}
    _, keys, notes = _read(origin.file)
    if new := "".join(f"\n  - {note}" for note in notes if note not in origin.notes):
        warnings.warn(f"Not all of {origin.file} carries over as it is:{new}", stacklevel=1)
    before = dict.fromkeys(keys, _digest(None)) | origin.digests
    return {key: keys.get(key) for key in before if _digest(keys.get(key)) != before[key]}


def _warn_if_newer(file: Path, run: Run) -> None:
    """For a run without an origin, such as one that a printed script has started."""
    if file.is_file() and file.stat().st_mtime > run.record.created.timestamp():
        warnings.warn(
            f"{file} is newer than {run.id}, which has no record of the file that it came from. It "
            "keeps its own spec. Give each change as --set KEY=VALUE, or use stepwell run.",
            stacklevel=1,
        )


def _read(source: SpecSource) -> tuple[str | None, dict[str, Any], list[str]]:
    """The file, its keys, and what could not be converted."""
    document = open_document(source)
    notes = list(document.draft.notes) if document.draft else []
    keys = {key: value for key, value in flattened(document.keys) if value is not None}
    if not document.file:
        return None, keys, notes
    file = document.file.absolute()
    if keys.get("train.command") or ".py" in str(keys.get("train.model")):
        keys["train.code"] = keys.get("train.code") or str(file.parent)
    return str(file), keys, notes


def _with_flags(origin: Origin, flags: Sequence[Override]) -> Origin:
    kept = origin.flags
    for key, value in flags:
        kept = {old: each for old, each in kept.items() if not _covers(key, old)}
        kept[key] = json.loads(_as_json(value))
    return origin.replace(flags=kept)


def _digest(value: Any) -> str:
    """A value that a flag hides has passed no check for secrets, so none is stored."""
    return hashlib.sha256(_as_json(value).encode()).hexdigest()[:16]


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))


def _is_set(key: str, flags: Sequence[Override]) -> bool:
    return any(_covers(flag.key, key) for flag in flags)


def _covers(key: str, other: str) -> bool:
    return f"{other}.".startswith(f"{key}.")


def _below(value: Any, rest: str) -> Any:
    """`rest` is the end of a key, such as .lr.max. A parameter's name may hold dots itself."""
    if not rest:
        return value
    members = value.items() if isinstance(value, dict) else ()
    found = (_below(each, rest[len(k) + 1 :]) for k, each in members if _covers(f".{k}", rest))
    return next(found, None)
