"""The verbs for setting a project up."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from stepwell.api.arguments import Location, Settings, SpecArguments, Target
from stepwell.api.scaffold import from_script, project
from stepwell.data.checks import fixable_mistakes
from stepwell.engines import DEFAULT_ENGINE, get_engine
from stepwell.engines.checks import Check
from stepwell.errors import InputError
from stepwell.spec import SpecSource
from stepwell.spec.loading import SPEC_FILE
from stepwell.spec.paths import user_path


def init(
    folder: Location = ".", *, data: Location | None = None, target: Target | None = None
) -> list[Path]:
    """Write a spec for a Python script, beside it, or start a project in a folder.

    A project has a spec, a model, a Dockerfile and GitLab's CI. Returns the files written. What
    the script's source does not show is told in warnings, and in the spec's comments.
    """
    path, source = user_path(folder), None if data is None else str(data)
    if path.is_dir() or not _is_script(path):
        return project.init(path, source, target)
    if target is not None:
        raise InputError("A script reads its own data, so it takes no --target. Leave that out.")
    return [from_script.init(path, source)]


def _is_script(path: Path) -> bool:
    if path.suffix.lower() in (".ipynb", ".sh", ".r", ".jl"):
        raise InputError(
            f"init reads only Python scripts, and {path} is none. Name the .py file that trains, "
            f"or write {SPEC_FILE} yourself, with train.command and tune.metric."
        )
    return path.suffix.lower() == ".py"


def check(
    spec: SpecSource = SPEC_FILE,
    *,
    on: str = DEFAULT_ENGINE,
    target: Target | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
) -> list[dict[str, Any]]:
    """Test the data, the store and the cluster, without training. A wrong spec raises."""
    return [dict(each) for each in checks(SpecArguments(spec, target, trials, set, store), on)]


def checks(given: SpecArguments, on: str) -> Iterator[Check]:
    engine = get_engine(on)
    check_data = partial(fixable_mistakes, remote_too=engine.SHARES_DATA)
    checked = given.load(check_data)
    engine.require_algorithm(checked)
    return engine.check(checked)
