"""The commands, gathered. Each imports what it needs, so that --help answers at once."""

from typing import Annotated

import typer

from stepwell.cli import cleaning, converting, models, pipelines, projects, results, running, runs
from stepwell.cli.output import plain_errors, say
from stepwell.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks could show rows of data
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    *(projects.init, converting.convert, projects.check),
    *(running.run, running.resume, running.rerun, runs.runs, runs.status, runs.logs, runs.cancel),
    *(results.report, results.compare, results.board, results.trials),
    running.register,
    *(models.models, models.promote, models.predict, models.serve, models.export, models.publish),
    *(pipelines.compile, pipelines.upload, pipelines.schedule),
    cleaning.clean,
):
    app.command()(plain_errors()(command))


def _print_version(asked: bool) -> None:
    if asked:
        say([f"stepwell {VERSION}"])
        raise typer.Exit


@app.callback()
def stepwell(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """From a dataset to a tuned, evaluated, registered model, in gated stages.

    Start with: stepwell run table.csv --target COLUMN
    """
