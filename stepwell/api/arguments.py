"""The arguments that several verbs take."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stepwell.errors import InputError
from stepwell.spec import Override, Spec, SpecSource, default_store, load_spec, parse_overrides
from stepwell.spec.loading import SPEC_FILE, DataCheck, with_changes
from stepwell.spec.paths import user_path
from stepwell.spec.scripts.misreadings import require_read_as_meant
from stepwell.storage import Store, open_store
from stepwell.storage.snapshots.commit import commit_in

Location = str | os.PathLike[str]
Settings = Mapping[str, Any] | Iterable[str]
Target = str | list[str]


class SpecArguments(NamedTuple):
    """A spec as a verb is given it, with the flags that change it."""

    spec: SpecSource
    target: Target | None = None
    trials: int | None = None
    set: Settings | None = None
    store: Location | None = None

    def load(self, check_data: DataCheck) -> Spec:
        flags = {"data.target": self.target, "tune.trials": self.trials, "store": self.store}
        named = [Override(key, value) for key, value in flags.items() if value is not None]
        spec = load_spec(self.spec, [*parse_overrides(self.set), *named], check_data)
        require_read_as_meant(spec)
        return spec if spec.has_code or spec.train.commit else _with_commit(spec, self.spec)


def _with_commit(spec: Spec, source: SpecSource) -> Spec:
    """A built-in model's project is its spec file."""
    path = user_path(source) if isinstance(source, str | os.PathLike) else Path("?")
    file = path / SPEC_FILE if path.is_dir() else path
    commit = file.suffix in (".yaml", ".yml") and file.is_file() and commit_in(file.parent)
    return with_changes(spec, {"train.commit": commit}) if commit else spec


def chosen_store(location: Location | None) -> Store:
    return open_store(default_store() if location is None else location)


def require_port(port: int | None) -> None:
    if port is not None and not 0 <= port < 1 << 16:
        raise InputError(f"A port is a number from 0 to 65535, not {port}.")


def same_file(path: Path, other: object) -> bool:
    with suppress(OSError):
        return isinstance(other, str | os.PathLike) and user_path(path).samefile(other)
    return False
