"""The command for bringing a sweep from another tool."""

import sys
from typing import Annotated

import typer

import stepwell
from stepwell.cli.options import Settings


def convert(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A Katib Experiment or a W&B sweep.yaml.")
    ],
    settings: Settings = None,
) -> None:
    """Print the spec for a Katib Experiment or a W&B sweep."""
    sys.stdout.write(stepwell.convert(file, set=settings))
