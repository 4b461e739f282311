"""The verbs for looking at a run's results."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.api.arguments import Location, chosen_store, require_port
from stepwell.api.running import find
from stepwell.engines import pipeline_client
from stepwell.errors import InputError
from stepwell.reporting.html.report import render
from stepwell.reporting.listings import list_trials
from stepwell.reporting.spreadsheets import write_csv
from stepwell.spec.paths import user_path
from stepwell.storage.files import output_file
from stepwell.storage.runs import find_run

if TYPE_CHECKING:
    import pandas as pd

    from stepwell.reporting.tensorboard.server import Board


def report(
    run: str = "last", output: Location | None = None, *, store: Location | None = None
) -> Path:
    """Write a run's report as it stands now, by default to RUN.html."""
    found = find(run, store)
    path = _named(output or f"{found.id}.html", "A report", ".html", ".htm")
    page = render(found)
    with output_file(path) as file:
        file.write(page)
    return path


def trial_table(
    run: str = "last", output: Location | None = None, *, store: Location | None = None
) -> pd.DataFrame:
    """A row for the baseline and for each trial, which are also written to `output` as CSV."""
    import pandas as pd

    table = pd.DataFrame(list_trials(find(run, store)))
    if output is not None:
        with output_file(_named(output, "A table of trials", ".csv")) as file:
            write_csv([table], file)
    return table


def board(
    run: str = "last",
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    store: Location | None = None,
) -> Board:
    """Start a live TensorBoard over a run's trials, on the first free port from 6006."""
    from stepwell.reporting.tensorboard.server import Board

    require_port(port)
    return Board(find_run(chosen_store(store), run), host or "127.0.0.1", port)


def board_manifest(run: str = "last", *, store: Location | None = None) -> str:
    """The YAML of a Deployment that serves the same board in a cluster."""
    found = find_run(chosen_store(store), run)
    return pipeline_client(found.spec).board_manifest(found)


def _named(output: Location, what: str, *suffixes: str) -> Path:
    """Another suffix would mislead, and is more likely a slip that would replace some file."""
    if (path := user_path(output)).suffix.lower() not in (*suffixes, ""):
        raise InputError(f"{what} is written as {suffixes[0]}, not as {path.suffix}.")
    return path
