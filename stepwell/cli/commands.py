"""The commands. Each imports what it needs, so that --help answers at once."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli.output import plain_errors, remark, say, show, show_json
from stepwell.errors import GateStopError
from stepwell.text import counted
from stepwell.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks could show rows of data
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

SpecArgument = Annotated[
    str,
    typer.Argument(metavar="SPEC", help="A spec file, its folder, a table, or a folder of images."),
]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")]
Trials = Annotated[int | None, typer.Option(metavar="N", help="Trials, over all stages together.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a spec key, such as train.epochs=5."),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        metavar="FOLDER",
        help="Where shards, runs and models are kept. "
        "Default: the spec's store, $STEPWELL_STORE or .stepwell.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]


def _print_version(asked: bool) -> None:
    if asked:
        say([f"stepwell {VERSION}"])
        raise typer.Exit


@app.callback()
def stepwell(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """From a dataset to a tuned, evaluated, registered model, in gated stages.

    Start with: stepwell run table.csv --target COLUMN
    """


@app.command()
@plain_errors()
def run(
    spec: SpecArgument = "stepwell.yaml",
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="STEP", help="End after preprocess, train, tune-K, tune or evaluate."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Preprocess, train, tune in stages, evaluate and register."""
    from stepwell import api
    from stepwell.reporting.summary import summarize
    from stepwell.reporting.wording import ending

    started = api.start_run(spec, target, trials, settings, store, until)
    try:
        api.execute(started)
    finally:
        summary = summarize(started)
        if as_json:
            show_json(summary)
    if not as_json:
        say(["", *ending(started, summary)])
    if summary["status"] == "stopped":
        raise typer.Exit(GateStopError.exit_status)


@app.command()
@plain_errors()
def runs(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the runs in the store."""
    from stepwell import api
    from stepwell.reporting.views import runs_view

    found = api.runs(store=store)
    if as_json:
        show_json(found)
    elif found:
        show(runs_view(found))
    else:
        remark(f"There are no runs in {api.open_store(store).uri()}.")


@app.command()
@plain_errors()
def status(
    name: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's id, the end of its id, or last.")
    ] = "last",
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's steps, gates and trials."""
    from stepwell import api
    from stepwell.records.run import Run
    from stepwell.reporting.summary import summarize
    from stepwell.reporting.views import run_view
    from stepwell.reporting.wording import ending

    found = Run.find(api.open_store(store), name)
    summary = summarize(found)
    if as_json:
        show_json(summary)
    else:
        show(*run_view(found))
        say(["", *ending(found, summary)])


@app.command()
@plain_errors()
def models(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the registered models and their versions."""
    from stepwell import api
    from stepwell.reporting.views import models_view

    found = api.models(store=store)
    if as_json:
        show_json(found)
    elif found:
        show(models_view(found))
    else:
        remark(f"There are no models in {api.open_store(store).uri()}.")


@app.command()
@plain_errors()
def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="NAME@3, or NAME for its champion.")
    ],
    inputs: Annotated[
        str, typer.Argument(metavar="INPUT", help="A table, an image, or a folder of images.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The CSV to write. Default: stdout."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Predict from raw rows or images."""
    from stepwell import api
    from stepwell.reporting.predictions import write_predictions
    from stepwell.storage import output_file

    output = None if output == Path("-") else output
    if output:
        api.check_output(output, inputs)
    loaded = api.load(model, store=store)
    with output_file(output) if output else nullcontext(sys.stdout) as file:
        rows = write_predictions(loaded.predict_frames(inputs), file)
    if output:
        remark(
            f"Wrote {counted(rows, 'prediction')} of {loaded.name}@{loaded.version} to {output}."
        )


@app.command("compile")
@plain_errors()
def compile_pipeline(
    spec: SpecArgument = "stepwell.yaml",
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The YAML file to write.")
    ] = Path("pipeline.yaml"),
    target: Target = None,
    trials: Trials = None,
    settings: Settings = None,
    store: StoreOption = None,
) -> None:
    """Write a spec as a Kubeflow pipeline."""
    from stepwell import api

    api.compile(spec, output, target=target, trials=trials, set=settings, store=store)
    remark(f"Wrote {output}.")
