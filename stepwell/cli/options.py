"""The arguments and flags that several commands take."""

from typing import Annotated

import typer

from stepwell.engines import ENGINES

ENGINE_NAMES = " or ".join(", ".join(ENGINES).rsplit(", ", 1)) + "."

SpecArgument = Annotated[
    str,
    typer.Argument(
        metavar="SPEC",
        help="A spec file or its folder, a table, arrays, or a folder or archive of images.",
    ),
]
Target = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The column to predict. Repeat it for several."),
]
Trials = Annotated[int | None, typer.Option(metavar="N", help="Trials, over all stages together.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a spec key, such as train.epochs=5."),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        metavar="STORE",
        help="A folder, s3:// or gs://, for shards, runs and models. "
        "Default: the spec's store, $STEPWELL_STORE or .stepwell.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Engine = Annotated[str, typer.Option("--on", metavar="ENGINE", help=ENGINE_NAMES)]
Until = Annotated[
    str | None,
    typer.Option(metavar="STEP", help="End after preprocess, train, tune-K, tune or evaluate."),
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once the cluster has the run.")]
RunArgument = Annotated[
    str,
    typer.Argument(metavar="RUN", help="A run's id, the end of its id, its id in KFP, or last."),
]
