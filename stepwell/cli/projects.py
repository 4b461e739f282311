"""The commands for setting a project up."""

import shlex
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import AsJson, Engine, Settings, SpecArgument, StoreOption, Target, Trials
from stepwell.cli.output import say, show, show_json
from stepwell.engines import DEFAULT_ENGINE


def init(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to put it.")] = ".",
    data: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Your table, arrays, or folder or archive of images."),
    ] = None,
    target: Target = None,
) -> None:
    """Start a project: a spec, a model, a Dockerfile and GitLab's CI."""
    say(f"Wrote {path}" for path in stepwell.init(folder, data=data, target=target))
    say(["Next:", f"  {shlex.join(['stepwell', 'run', folder])}"])


def check(
    spec: SpecArgument = "stepwell.yaml",
    on: Engine = DEFAULT_ENGINE,
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Test the data, the store and the cluster, without training."""
    from stepwell.api.arguments import SpecArguments
    from stepwell.api.projects import checks
    from stepwell.reporting.views import check_view

    found = []
    for each in checks(SpecArguments(spec, target, trials, settings, store), on):
        found.append(each)
        if not as_json:
            show(check_view(each["check"], each["result"], each["message"]))
    if as_json:
        show_json(found)
    raise typer.Exit(int(any(each["result"] == "failed" for each in found)))
