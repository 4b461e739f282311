"""The verbs for looking at a run's results."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.api.arguments import Location
from stepwell.api.running import find
from stepwell.errors import InputError
from stepwell.paths import user_path
from stepwell.reporting.listings import list_trials
from stepwell.reporting.spreadsheets import write_csv
from stepwell.storage.files import output_file

if TYPE_CHECKING:
    import pandas as pd


def report(
    run: str = "last", output: Location | None = None, *, store: Location | None = None
) -> Path:
    """Write a run's report as it stands now, by default to RUN.html."""
    from stepwell.pages.report import render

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


def _named(output: Location, what: str, *suffixes: str) -> Path:
    """Another suffix would mislead, and is more likely a slip that would replace some file."""
    if (path := user_path(output)).suffix.lower() not in (*suffixes, ""):
        raise InputError(f"{what} is written as {suffixes[0]}, not as {path.suffix}.")
    return path
