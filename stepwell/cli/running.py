"""The commands that take a run through its steps, on any engine."""

import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

import stepwell
from stepwell.cli.options import (
    ENGINE_NAMES,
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
from stepwell.engines import DEFAULT_ENGINE, get_engine
from stepwell.errors import GateStopError

if TYPE_CHECKING:
    from stepwell.storage.run import Run

_EXIT_STATUS = {"stopped": GateStopError.exit_status, "failed": 1, "cancelled": 1}
SameEngine = Annotated[
    str | None,
    typer.Option("--on", metavar="ENGINE", help=f"{ENGINE_NAMES} Default: the run's."),
]


def run(
    spec: SpecArgument = "stepwell.yaml",
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
    until: Until = None,
    on: Engine = DEFAULT_ENGINE,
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
    from stepwell.api.arguments import SpecArguments
    from stepwell.api.origins import origin_of, submit

    if not dry_run:
        get_engine(on).relaunch_command()
    settings = [*(settings or []), *["recurring=true"] * recurring]
    given = SpecArguments(spec, target, trials, settings, store)
    checked = running.spec_to_run(given, on, wait=not no_wait)
    if dry_run:
        sys.stdout.write(get_engine(on).dry_run(checked, until))
        return
    _wait_and_exit(submit(checked, origin_of(given, checked), on, until), no_wait, as_json)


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
    from stepwell.api.resuming import flags_of, start_resume

    found = _find(name, store)
    get_engine(on := on or found.record.engine).relaunch_command()
    flags = flags_of(settings, trials)
    if resumed := start_resume(found, flags, ignore or (), until, on, not no_wait):
        _wait_and_exit(resumed, no_wait, as_json)
    hint = "--trials N sets its number of trials in all."
    if found.spec.tune.algorithm == "grid" and found.spec.trials == found.spec.points:
        hint = "It has tried its whole grid. stepwell rerun searches another."
    if found.spec.tune.target is not None and found.spec.space:
        hint += " To search beyond tune.target, add --set tune.target=null"
    if not found.spec.space:
        hint = "To search, add --set 'tune.space.NAME=[1, 2]' --trials N."
    remark(f"{found.id} has nothing left to do. {hint}")
    if as_json:
        show_json(stepwell.status(found.id, store=store))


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
    from stepwell.api.resuming import flags_of, start_rerun, starting_point

    found = _find(name, store)
    get_engine(on := on or found.record.engine).relaunch_command()
    flags = [*starting_point(found, from_checkpoint, trial), *flags_of(settings, trials)]
    _wait_and_exit(start_rerun(found, flags, until, on, not no_wait), no_wait, as_json)


def register(
    name: RunArgument = "last",
    trial: Annotated[
        str | None,
        typer.Option(
            metavar="K", help="A trial's number, or baseline. By default the best so far."
        ),
    ] = None,
    store: StoreOption = None,
    on: SameEngine = None,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> None:
    """Evaluate and register any trial of a run."""
    from stepwell.api.registering import start_registering

    found = _find(name, store)
    get_engine(on := on or found.record.engine).relaunch_command()
    if started := start_registering(found, trial, on, not no_wait):
        _wait_and_exit(started, no_wait, as_json)
    remark(f"{found.id} has registered that trial already.")
    if as_json:
        show_json(stepwell.status(found.id, store=store))


def _find(name: str, store: str | None) -> "Run":
    from stepwell.api.arguments import chosen_store
    from stepwell.storage.runs import find_run

    return find_run(chosen_store(store), name)


def _wait_and_exit(started: "Run", no_wait: bool, as_json: bool) -> NoReturn:
    from stepwell.api import running
    from stepwell.reporting.messages import closing_lines, command_line
    from stepwell.reporting.summary import summarize

    if elsewhere := get_engine(started.record.engine).location(started):
        remark(f"Submitted {started.id}. It goes on without this terminal: {elsewhere}")
    try:
        if not no_wait:
            running.wait_for(started)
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
        say(["", *closing_lines(started, summary)])
    raise typer.Exit(_EXIT_STATUS.get(summary["status"], 0))
