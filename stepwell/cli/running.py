"""The commands that take a run through its steps, on any engine."""

import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from stepwell.cli.options import (
    AsJson,
    Engine,
    NoWait,
    RunArgument,
    Settings,
    SpecArgument,
    StoreOption,
    Target,
    Trials,
    Until,
)
from stepwell.cli.output import remark, say, show_json
from stepwell.errors import GateStopError

if TYPE_CHECKING:
    from stepwell.storage.records.run import Run

_EXIT_STATUS = {"stopped": GateStopError.exit_status, "failed": 1, "cancelled": 1}
SameEngine = Annotated[
    str | None,
    typer.Option("--on", metavar="ENGINE", help="local, kubeflow or slurm. Default: the run's."),
]


def run(
    spec: SpecArgument = "stepwell.yaml",
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
    until: Until = None,
    on: Engine = "local",
    no_wait: NoWait = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be submitted, and start nothing.")
    ] = False,
    recurring: Annotated[
        bool,
        typer.Option(
            "--recurring",
            help="For cron: end at once if nothing has changed, else start from the champion.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Preprocess, train, tune in stages, evaluate and register."""
    from stepwell.api import running
    from stepwell.engines import engine

    if not dry_run:
        _move_into_allocation(on)
    settings = [*(settings or []), *["recurring=true"] * recurring]
    checked = running.spec_to_run(spec, target, trials, settings, store, on, wait=not no_wait)
    if dry_run:
        sys.stdout.write(engine(on).preview(checked, until))
        return
    _see_through(engine(on).start(checked, until), no_wait, as_json)


def resume(
    name: RunArgument = "last",
    trials: Trials = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="Overrule a gate's finding.")
    ] = None,
    settings: Settings = None,
    store: StoreOption = None,
    until: Until = None,
    on: SameEngine = None,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> None:
    """Go on with a run that was killed, stopped or finished."""
    from stepwell.api.resuming import take_up
    from stepwell.reporting.summary import summarize

    _move_into_allocation(on, name, store)
    found, has_work = take_up(name, trials, ignore or (), settings, store, until, on, not no_wait)
    if has_work:
        _see_through(found, no_wait, as_json)
    hint = "--trials N sets its number of trials in all."
    if found.spec.tune.algorithm == "grid" and found.spec.trials == found.spec.points:
        hint = "It has tried its whole grid. stepwell rerun searches another."
    remark(f"{found.id} has nothing left to do. {hint}")
    if as_json:
        show_json(summarize(found))


def rerun(
    name: RunArgument = "last",
    trials: Trials = None,
    settings: Settings = None,
    from_checkpoint: Annotated[
        bool,
        typer.Option("--from-checkpoint", help="Start each training from the run's best."),
    ] = False,
    trial: Annotated[
        str | None, typer.Option(metavar="K", help="Start from this trial, or from the baseline.")
    ] = None,
    store: StoreOption = None,
    until: Until = None,
    on: SameEngine = None,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> None:
    """Start a changed copy of a run."""
    from stepwell.api.resuming import start_copy

    _move_into_allocation(on, name, store)
    copy = start_copy(name, trials, settings, from_checkpoint, trial, store, until, on, not no_wait)
    _see_through(copy, no_wait, as_json)


def _see_through(started: "Run", no_wait: bool, as_json: bool) -> NoReturn:
    from stepwell.api import running
    from stepwell.engines import engine
    from stepwell.reporting.summary import summarize
    from stepwell.reporting.wording import command_line, ending

    if elsewhere := engine(started.record.engine).location(started):
        remark(f"Submitted {started.id}. It goes on without this terminal: {elsewhere}")
    try:
        if not no_wait:
            running.see_through(started)
    except KeyboardInterrupt:
        if not elsewhere:
            remark(f"To go on from here:\n{command_line(started, 'resume', started.id)}")
            raise
        remark(f"The run goes on. To end it:\n{command_line(started, 'cancel', started.id)}")
        raise typer.Exit(1) from None
    finally:
        if as_json:
            show_json(summarize(started))
    summary = summarize(started)
    if not as_json:
        say(["", *ending(started, summary)])
    raise typer.Exit(_EXIT_STATUS.get(summary["status"], 0))


def _move_into_allocation(on: str | None, name: str = "", store: str | None = None) -> None:
    from stepwell.api.running import find
    from stepwell.engines.local import salloc

    if salloc.cpus_elsewhere() and (on or find(name, store).record.engine) == "local":
        salloc.move_into_allocation()
