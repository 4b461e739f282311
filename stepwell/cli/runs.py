"""The commands for runs, on any engine."""

import sys
from typing import Annotated

import typer

from stepwell.cli.options import (
    AsJson,
    Engine,
    RunArgument,
    Settings,
    SpecArgument,
    StoreOption,
    Target,
    Trials,
)
from stepwell.cli.output import remark, say, show, show_json
from stepwell.errors import GateStopError

_EXIT_STATUS = {"stopped": GateStopError.exit_status, "failed": 1, "cancelled": 1}


def run(
    spec: SpecArgument = "stepwell.yaml",
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="STEP", help="End after preprocess, train, tune-K, tune or evaluate."),
    ] = None,
    on: Engine = "local",
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Return once Kubeflow has taken the run.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be submitted, and start nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Preprocess, train, tune in stages, evaluate and register."""
    from stepwell.api import running
    from stepwell.reporting.summary import summarize
    from stepwell.reporting.wording import ending

    checked = running.spec_to_run(spec, target, trials, settings, store, on, wait=not no_wait)
    if dry_run:
        sys.stdout.write(running.preview(checked, until, on))
        return
    started = running.start(checked, until, on)
    if on == "kubeflow":
        from stepwell.kubeflow.runs import link

        remark(f"Submitted {started.id}. It goes on without this terminal: {link(started)}")
    try:
        if not no_wait:
            running.see_through(started)
    except KeyboardInterrupt:
        if on != "kubeflow":
            raise
        remark(f"The run goes on. To end it: stepwell cancel {started.id}")
        raise typer.Exit(1) from None
    finally:
        if as_json:
            show_json(summarize(started))
    summary = summarize(started)
    if not as_json:
        say(["", *ending(started, summary)])
    raise typer.Exit(_EXIT_STATUS.get(summary["status"], 0))


def runs(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the runs in the store."""
    from stepwell import api
    from stepwell.api.arguments import chosen_store
    from stepwell.reporting.views import runs_view

    found = api.runs(store=store)
    if as_json:
        show_json(found)
    elif found:
        show(runs_view(found))
    else:
        remark(f"There are no runs in {chosen_store(store).uri()}.")


def status(name: RunArgument = "last", store: StoreOption = None, as_json: AsJson = False) -> None:
    """Show a run's steps, gates and trials."""
    from stepwell.api import running
    from stepwell.reporting.summary import summarize
    from stepwell.reporting.views import run_view
    from stepwell.reporting.wording import ending

    found = running.find(name, store)
    summary = summarize(found)
    if as_json:
        show_json(summary)
    else:
        show(*run_view(found))
        say(["", *ending(found, summary)])


def logs(
    name: RunArgument = "last",
    trial: Annotated[
        str | None, typer.Option(metavar="K", help="All of one trial's log, or the baseline's.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Show what a run's trainings printed."""
    from stepwell import api

    say(api.logs(name, trial=trial, store=store).expandtabs().splitlines())


def cancel(name: RunArgument, store: StoreOption = None, as_json: AsJson = False) -> None:
    """End a run and its trials."""
    from stepwell import api

    summary = api.cancel(name, store=store)
    if as_json:
        show_json(summary)
    else:
        say([f"{summary['run']}: {summary['status']}."])
