"""The commands for looking at a run's results."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import AsJson, RunArgument, StoreOption
from stepwell.cli.output import remark, say, show, show_json
from stepwell.engines import get_engine
from stepwell.text import counted


def report(
    name: RunArgument = "last",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: RUN.html.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Write a run's report, as one HTML file."""
    say([str(stepwell.report(name, output, store=store))])


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A run, NAME@3, or NAME for its champion.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another.")] = "last",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write it as a page.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every difference, however many there are.")
    ] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Show what differs between two runs or versions, and how they score."""
    from stepwell.reporting.comparing.terminal import comparison_view

    comparison = stepwell.compare(a, b, output, store=store)
    if as_json:
        show_json(comparison)
    else:
        show(*comparison_view(comparison, everything))
        say(f"  {command}" for command in comparison["paired"]["commands"])
    if output:
        remark(f"Wrote the comparison to {output}.")


def trials(
    name: RunArgument = "last",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Write a run's trials as CSV."""
    from stepwell.reporting.spreadsheets import write_csv

    output = None if output == Path("-") else output
    table = stepwell.trial_table(name, output, store=store)
    if output:
        remark(f"Wrote {counted(len(table), 'training')} to {output}.")
    else:
        write_csv([table], sys.stdout)


def board(
    name: RunArgument = "last",
    port: Annotated[
        int | None, typer.Option(metavar="N", help="Default: the first free one from 6006.")
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. TensorBoard has no sign-in.")
    ] = "127.0.0.1",
    manifest: Annotated[
        bool, typer.Option("--manifest", help="Print a Deployment for the cluster instead.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Serve one live TensorBoard over all of a run's trials."""
    from stepwell.api.running import find
    from stepwell.engines.signals import signals_as_interrupt
    from stepwell.reporting.tensorboard import BOARD_PORT

    if manifest:
        sys.stdout.write(stepwell.board_manifest(name, store=store))
        return
    run = find(name, store, quick=True)
    engine = get_engine(run.record.engine)
    advice = f"Run that on your own machine, and open http://localhost:{BOARD_PORT}"
    if port is None and (tunnel := engine.board_tunnel(run)):
        say([tunnel])
        remark(f"{advice}. This board ends with its job: --port N serves one from here.")
        return
    with (
        suppress(KeyboardInterrupt),
        signals_as_interrupt(),
        stepwell.board(name, port=port, host=host, store=store) as serving,
    ):
        print(serving.url, flush=True)
        if tunnel := engine.board_tunnel(run, serving.port):
            remark(f"{tunnel}\n{advice}.")
        remark("Ctrl-C ends it.")
        serving.wait()
