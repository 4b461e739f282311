"""The commands for Kubeflow's pipelines and schedules."""

import json
from pathlib import Path
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import AsJson, Settings, SpecArgument, StoreOption, Target, Trials
from stepwell.cli.output import remark, say, show, show_json
from stepwell.errors import InputError


def compile(
    spec: SpecArgument = "stepwell.yaml",
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The YAML file to write.")
    ] = Path("pipeline.yaml"),
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
) -> None:
    """Write a spec as a Kubeflow pipeline."""
    stepwell.compile(spec, output, target=target, trials=trials, set=settings, store=store)
    remark(f"Wrote {output}.")


def upload(
    spec: SpecArgument = "stepwell.yaml",
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Make a spec the newest version of its Kubeflow pipeline."""
    version = stepwell.upload(spec, target=target, trials=trials, set=settings, store=store)
    if as_json:
        show_json(version)
    else:
        state = "is now" if version["new"] else "already is"
        say([f"{version['version']} {state} the newest version.", version["url"]])


def schedule(
    spec: Annotated[
        str | None, typer.Argument(metavar="SPEC", help="As for run. Default: stepwell.yaml.")
    ] = None,
    cron: Annotated[
        str | None,
        typer.Option(metavar="LINE", help="Five fields: '0 2 * * *' is every night at 02:00 UTC."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The schedule's name. Default: the model's.")
    ] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="Always run the newest version that was uploaded.")
    ] = False,
    list_all: Annotated[bool, typer.Option("--list", help="List the schedules.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the schedule.")] = False,
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Run a spec on Kubeflow at fixed times. Repeating this replaces the schedule."""
    from stepwell.reporting.views import schedules_view

    if (cron is not None) + list_all + remove != 1:
        raise InputError("Give one of --cron, --list and --remove.")
    if target and cron is None:
        settings = [*(settings or []), f"data.target={json.dumps(target, ensure_ascii=False)}"]
    if remove:
        remark(f"Removed the schedule {stepwell.unschedule(spec, name=name, set=settings)}.")
        return
    if cron is None:
        found = stepwell.schedules(spec, set=settings)
    else:
        made = stepwell.schedule(
            spec or "stepwell.yaml",
            cron=cron,
            name=name,
            latest=latest,
            target=target,
            trials=trials,
            set=settings,
            store=store,
        )
        found = [made]
    if as_json:
        show_json(found if list_all else found[0])
    elif found:
        show(schedules_view(found))
    else:
        remark("There are no schedules.")
