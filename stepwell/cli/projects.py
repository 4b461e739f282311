"""The commands for setting a project up."""

import shlex
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import AsJson, Engine, Settings, SpecArgument, StoreOption, Target, Trials
from stepwell.cli.output import say, show, show_json
from stepwell.engines import DEFAULT_ENGINE


def init(
    place: Annotated[
        str,
        typer.Argument(
            metavar="SCRIPT|FOLDER", help="Your training script, or a project's folder."
        ),
    ] = ".",
    data: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Your table, arrays, or folder or archive of images."),
    ] = None,
    target: Target = None,
) -> None:
    """Write a spec for your script, or start a project with a model, an image and CI."""
    written = stepwell.init(place, data=data, target=target)
    say(f"Wrote {path}" for path in written)
    folder = str(written[0].parent) if written[0].name == "stepwell.yaml" else place
    say(["Next:", f"  {shlex.join(['stepwell', 'run', *([] if folder == '.' else [folder])])}"])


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
