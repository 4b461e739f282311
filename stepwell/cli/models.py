"""The commands for registered models."""

import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import AsJson, StoreOption
from stepwell.cli.output import console, remark, say, show, show_json
from stepwell.errors import InputError
from stepwell.text import counted

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="NAME@3, or NAME for its champion.")
]


def models(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the registered models and their versions."""
    from stepwell.api.arguments import chosen_store
    from stepwell.reporting.views import models_view

    found = stepwell.models(store=store)
    if as_json:
        show_json(found)
    elif found:
        show(models_view(found, console().width))
    else:
        remark(f"There are no models in {chosen_store(store).uri()}.")


def promote(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="NAME@3, or NAME with a flag.")],
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the champion before this one.")
    ] = False,
    pin: Annotated[
        bool | None,
        typer.Option("--pin/--unpin", help="Keep later runs from moving it, or let them again."),
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For the history.")] = None,
    history: Annotated[
        bool, typer.Option("--history", help="List every move so far, and make none.")
    ] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Make a version the champion, roll the champion back, or pin it."""
    from stepwell.reporting.views import promotions_view

    if history and (rollback or reason or pin is not None):
        raise InputError("--history only lists the moves. Leave it out to make one.")
    if history:
        moves = stepwell.promotions(model, store=store)
        return show_json(moves) if as_json else show(promotions_view(moves))
    move = stepwell.promote(model, rollback=rollback, pin=pin, reason=reason, store=store)
    pinned = " It is pinned, so no run will replace it." if move["pinned"] else ""
    told = f"{move['name']}@{move['version']} is the champion.{pinned}"
    return show_json(move) if as_json else say([told])


def export(
    model: ModelArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Default: NAME-VERSION."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Copy a version's card, graphs, InferenceService and weights to a folder."""
    folder = stepwell.export(model, output, store=store)
    say(sorted(str(path) for path in folder.rglob("*") if path.is_file()))


def predict(
    model: ModelArgument,
    inputs: Annotated[
        str,
        typer.Argument(
            metavar="INPUT", help="A table, arrays, an image, or a folder or archive of images."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The CSV to write. Default: stdout."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Predict from raw rows or images."""
    from stepwell.api.registry import check_output
    from stepwell.reporting.spreadsheets import write_csv
    from stepwell.storage.files import output_file

    output = None if output == Path("-") else output
    if output:
        check_output(output, inputs)
    loaded = stepwell.load(model, store=store)
    with output_file(output) if output else nullcontext(sys.stdout) as file:
        rows = write_csv(loaded.predict_frames(inputs), file)
    if output:
        remark(
            f"Wrote {counted(rows, 'prediction')} of {loaded.name}@{loaded.version} to {output}."
        )


def serve(
    model: ModelArgument,
    port: Annotated[int, typer.Option(metavar="N", help="0 takes any free one.")] = 8080,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. There is no sign-in.")
    ] = "127.0.0.1",
    files: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Read the model from here, and not from a store."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Answer KServe's v2 protocol over HTTP, for raw rows or images."""
    from stepwell.engines.signals import signals_as_interrupt

    with (
        suppress(KeyboardInterrupt),
        signals_as_interrupt(),
        stepwell.serve(model, port=port, host=host, files=files, store=store) as server,
    ):
        print(server.url, flush=True)
        served = f"{server.model.name}@{server.model.version}"
        remark(f"Serving {served}. To try it:\n\n{server.example}\n\nCtrl-C ends it.")
        server.wait()


def publish(
    model: ModelArgument,
    kubeflow: Annotated[
        str | None, typer.Option(metavar="URL", help="A Kubeflow Model Registry.")
    ] = None,
    mlflow: Annotated[str | None, typer.Option(metavar="URL", help="An MLflow server.")] = None,
    store: StoreOption = None,
) -> None:
    """List a version in other registries, by default in those that its spec named."""
    say(stepwell.publish(model, kubeflow=kubeflow, mlflow=mlflow, store=store))
