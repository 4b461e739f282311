"""The verbs for looking at a run's results."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from stepwell.api.arguments import Location, chosen_store, require_port
from stepwell.api.running import find
from stepwell.engines import pipeline_client
from stepwell.errors import InputError
from stepwell.reporting.html.report import render
from stepwell.reporting.listings import list_trials
from stepwell.reporting.spreadsheets import write_csv
from stepwell.spec.paths import user_path
from stepwell.storage.files import output_file
from stepwell.storage.overlay import Overlay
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


def compare(
    a: str, b: str = "last", output: Location | None = None, *, store: Location | None = None
) -> dict[str, Any]:
    """What differs between two runs or versions, and how they score. `output` gets it as a page.

    It changes nothing in the store, and starts none of your commands.
    """
    from stepwell.reporting import comparing
    from stepwell.reporting.comparing.page import render as render_comparison
    from stepwell.reporting.comparing.sides import Side

    path = None if output is None else _named(output, "A comparison", ".html", ".htm")
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        opened = Overlay(chosen_store(store), Path(scratch))
        comparison = comparing.compare(Side.named(opened, a), Side.named(opened, b))
    if path:
        with output_file(path) as file:
            file.write(render_comparison(comparison))
    return comparison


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
