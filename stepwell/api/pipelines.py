"""The verbs for Kubeflow's pipelines and schedules."""

from pathlib import Path
from typing import Any

from stepwell.api.arguments import Location, Settings, SpecArguments, Target, same_file
from stepwell.data.checks import check_data_if_here
from stepwell.engines import pipeline_client
from stepwell.errors import InputError
from stepwell.spec import Spec, SpecSource, load_spec, parse_overrides
from stepwell.spec.loading import SPEC_FILE
from stepwell.storage.files import output_file


def compile(
    spec: SpecSource = SPEC_FILE,
    output: Location = "pipeline.yaml",
    *,
    target: Target | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
) -> Path:
    """Write the spec as a Kubeflow pipeline. The data that it names may be on another machine."""
    checked, path = (
        SpecArguments(spec, target, trials, set, store).load(check_data_if_here),
        Path(output),
    )
    if path.name == SPEC_FILE or same_file(path, spec) or same_file(path, checked.data.source):
        raise InputError(
            f"Writing to {path} would replace the spec or its data. Name another file."
        )
    yaml = pipeline_client(checked).compile()
    with output_file(path) as file:
        file.write(yaml)
    return path


def upload(
    spec: SpecSource = SPEC_FILE,
    *,
    target: Target | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
) -> dict[str, Any]:
    """Make the spec the newest version of its pipeline, with its local data and code."""
    return pipeline_client(
        SpecArguments(spec, target, trials, set, store).load(check_data_if_here)
    ).upload()


def schedule(
    spec: SpecSource = SPEC_FILE,
    *,
    cron: str,
    name: str | None = None,
    latest: bool = False,
    target: Target | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
) -> dict[str, Any]:
    """Run the spec at the times of a five-field cron line, in the place of the schedule `name`.

    With `latest`, each run takes the pipeline's newest version rather than this spec.
    """
    checked = SpecArguments(spec, target, trials, set, store).load(check_data_if_here)
    return pipeline_client(checked).schedule(cron, name or checked.name, latest)


def schedules(
    spec: SpecSource | None = None, *, set: Settings | None = None
) -> list[dict[str, Any]]:
    """The recurring runs in the namespace of the spec, of ./stepwell.yaml or of the environment."""
    return pipeline_client(_cluster_spec(spec, set)).schedules()


def unschedule(
    spec: SpecSource | None = None, *, name: str | None = None, set: Settings | None = None
) -> str:
    """Remove the schedule `name`, by default the spec's own. Returns its name."""
    place = _cluster_spec(spec, set)
    if not (name or spec or Path(SPEC_FILE).is_file()):
        raise InputError("Say which schedule to remove, with --name or a spec.")
    pipeline_client(place).unschedule(name or place.name)
    return name or place.name


def _cluster_spec(spec: SpecSource | None, settings: Settings | None) -> Spec:
    """A spec of which only the name and the `kubeflow` section matter."""
    nothing = {"data": {"source": "."}}
    source = spec or (SPEC_FILE if Path(SPEC_FILE).is_file() else nothing)
    return load_spec(source, parse_overrides(settings))
