"""The verbs for setting a project up."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from stepwell.api.arguments import Location, Settings, Target, given_spec
from stepwell.engines import known
from stepwell.engines.checks import Check
from stepwell.spec import Spec, SpecSource
from stepwell.spec.loading import SPEC_FILE, DataCheck
from stepwell.spec.paths import user_path


def init(
    folder: Location = ".", *, data: Location | None = None, target: Target | None = None
) -> list[Path]:
    """Start a project with a spec, a model, a Dockerfile and GitLab's CI. Returns its files."""
    from stepwell.api import scaffold

    return scaffold.init(user_path(folder), None if data is None else str(data), target)


def check(
    spec: SpecSource = SPEC_FILE,
    *,
    on: str = "local",
    target: Target | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
) -> list[dict[str, Any]]:
    """Test the data, the store and the cluster, without training. A wrong spec raises."""
    loaded = given_spec(spec, target, trials, set, store, mending(on))
    return [dict(each) for each in checks(loaded, on)]


def mending(on: str) -> DataCheck:
    from stepwell.data.checks import fixable_mistakes

    return partial(fixable_mistakes, remote_too=known(on) != "kubeflow")


def checks(spec: Spec, on: str) -> Iterator[Check]:
    from stepwell.api.checks import check_project

    yield from check_project(spec, on == "kubeflow")
    if on == "kubeflow":
        from stepwell.engines.kubeflow.checks import check_kubeflow

        yield from check_kubeflow(spec)
    if on == "slurm":
        from stepwell.engines.slurm.checks import check_slurm

        yield from check_slurm(spec)
