"""The verbs for setting a project up."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from stepwell.api.arguments import Location, Settings, SpecArguments, Target
from stepwell.api.scaffold import project
from stepwell.data.checks import fixable_mistakes
from stepwell.engines import DEFAULT_ENGINE, get_engine
from stepwell.engines.checks import Check
from stepwell.spec import SpecSource
from stepwell.spec.loading import SPEC_FILE
from stepwell.spec.paths import user_path


def init(
    folder: Location = ".", *, data: Location | None = None, target: Target | None = None
) -> list[Path]:
    """Start a project with a spec, a model, a Dockerfile and GitLab's CI. Returns its files."""
    return project.init(user_path(folder), None if data is None else str(data), target)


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
