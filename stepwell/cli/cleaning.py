"""The command that frees room in a store."""

import sys
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import AsJson, StoreOption
from stepwell.cli.output import say, show, show_json


def clean(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
    everything: Annotated[
        bool,
        typer.Option("--all", help="Also what a resume, or the next run, would have used."),
    ] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Free checkpoints, the models of trials that lost, and unused shards. It shows them first."""
    from stepwell.api import cleaning
    from stepwell.api.arguments import chosen_store
    from stepwell.reporting.messages import size
    from stepwell.reporting.views import removals_view

    if as_json:
        return show_json(stepwell.clean(yes=yes, all=everything, store=store))
    opened = chosen_store(store)
    if not (found := cleaning.removable(opened, everything)):
        more = "" if everything else " With --all, there may be."
        return say([f"There is nothing to remove in {opened.uri()}.{more}"])
    show(removals_view((each.kind, each.of, each.bytes) for each in found))
    total = size(sum(each.bytes for each in found))
    if not (yes or (sys.stdin.isatty() and typer.confirm(f"Remove these {total}?"))):
        return say([f"Nothing was removed. With --yes, {total} would be."])
    removed = cleaning.remove(opened, found, everything)
    return say([f"Removed {size(sum(each.bytes for each in removed))} from {opened.uri()}."])
