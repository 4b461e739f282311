"""The commands for registered models."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli.options import AsJson, StoreOption
from stepwell.cli.output import remark, show, show_json
from stepwell.text import counted


def models(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the registered models and their versions."""
    from stepwell import api
    from stepwell.api.arguments import chosen_store
    from stepwell.reporting.views import models_view

    found = api.models(store=store)
    if as_json:
        show_json(found)
    elif found:
        show(models_view(found))
    else:
        remark(f"There are no models in {chosen_store(store).uri()}.")


def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="NAME@3, or NAME for its champion.")
    ],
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
    from stepwell import api
    from stepwell.api.registry import check_output
    from stepwell.reporting.predictions import write_predictions
    from stepwell.storage.files import output_file

    output = None if output == Path("-") else output
    if output:
        check_output(output, inputs)
    loaded = api.load(model, store=store)
    with output_file(output) if output else nullcontext(sys.stdout) as file:
        rows = write_predictions(loaded.predict_frames(inputs), file)
    if output:
        remark(
            f"Wrote {counted(rows, 'prediction')} of {loaded.name}@{loaded.version} to {output}."
        )
