"""The commands for looking at a run's results."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli.options import RunArgument, StoreOption
from stepwell.cli.output import remark, say
from stepwell.text import counted


def report(
    name: RunArgument = "last",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: RUN.html.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Write a run's report, as one HTML file."""
    from stepwell import api

    say([str(api.report(name, output, store=store))])


def trials(
    name: RunArgument = "last",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Write a run's trials as CSV."""
    from stepwell import api
    from stepwell.reporting.spreadsheets import write_csv

    output = None if output == Path("-") else output
    table = api.trial_table(name, output, store=store)
    if output:
        remark(f"Wrote {counted(len(table), 'training')} to {output}.")
    else:
        write_csv([table], sys.stdout)
