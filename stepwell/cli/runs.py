"""The commands that look at runs and end them, on any engine."""

import shutil
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import AsJson, RunArgument, StoreOption
from stepwell.cli.output import console, remark, say, show, show_json


def runs(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the runs in the store."""
    from stepwell.api.arguments import chosen_store
    from stepwell.reporting.views import runs_view

    found = stepwell.runs(store=store)
    if as_json:
        show_json(found)
    elif found:
        show(runs_view(found, console().width))
    else:
        remark(f"There are no runs in {chosen_store(store).uri()}.")


def status(
    name: RunArgument = "last",
    everything: Annotated[
        bool, typer.Option("--all", help="Show every trial and finding, and not just one screen.")
    ] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's steps, gates and trials."""
    from stepwell.api.running import find
    from stepwell.reporting.status import StatusScreen

    if as_json:
        show_json(stepwell.status(name, store=store))
    else:
        screen = StatusScreen(find(name, store), console())
        above_the_prompt = shutil.get_terminal_size().lines - 1
        print(*(screen.whole() if everything else screen.within(above_the_prompt)), sep="\n")


def logs(
    name: RunArgument = "last",
    trial: Annotated[
        str | None, typer.Option(metavar="K", help="All of one trial's log, or the baseline's.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Show what a run's trainings printed."""
    say(stepwell.logs(name, trial=trial, store=store).expandtabs().splitlines())


def cancel(
    name: RunArgument,
    trial: Annotated[
        str | None, typer.Option(metavar="K", help="End this trial alone. The search goes on.")
    ] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """End a run and its trials, or one trial."""
    from stepwell.api.running import find
    from stepwell.storage.status import shown_state

    summary = stepwell.cancel(name, trial=trial, store=store)
    if as_json:
        show_json(summary)
    elif trial is None:
        say([f"{summary['run']}: {summary['status']}."])
    else:
        state = shown_state(find(summary["run"], store).trials.named(trial), summary["status"])
        words = {"running": "asked to end", "cancelled": "cancelled"}
        say([f"Trial {trial}: {words.get(state, f'it had already ended, as {state}')}."])
