"""The verbs of the command line, in Python. docs/commands.md describes both."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.errors import GateStopError, InputError
from stepwell.paths import user_path
from stepwell.progress import Watcher
from stepwell.records.run import Run
from stepwell.registry.versions import resolve
from stepwell.reporting.listings import list_models, list_runs
from stepwell.reporting.predictions import write_predictions
from stepwell.reporting.summary import Summary, summarize
from stepwell.spec import Override, Spec, SpecSource, default_store, load_spec, parse_overrides
from stepwell.spec.loading import SPEC_FILE, DataCheck
from stepwell.storage import Store, output_file

if TYPE_CHECKING:
    import pandas as pd

    from stepwell.registry.model import Model

Location = str | os.PathLike[str]
Settings = Mapping[str, Any] | Iterable[str]


def run(
    spec: SpecSource = SPEC_FILE,
    *,
    target: str | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
    until: str | None = None,
    quiet: bool = False,
) -> Summary:
    """Take a spec through its steps on this machine, and return the run's summary.

    `spec` is a spec file, its folder, a data file, an image folder, or a mapping of spec keys.
    `set` changes keys, as {"train.epochs": 5} or ["train.epochs=5"]. A gate's stop is a result,
    with the status "stopped". A mistake in the spec or the data raises InputError.
    """
    started = start_run(spec, target, trials, set, store, until)
    execute(started, quiet)
    return summarize(started)


def status(run: str = "last", *, store: Location | None = None) -> Summary:
    """The summary of a run, by its id, the end of its id, or "last"."""
    return summarize(Run.find(open_store(store), run))


def runs(*, store: Location | None = None) -> list[dict[str, Any]]:
    """The runs in the store, oldest first."""
    return list_runs(open_store(store))


def models(*, store: Location | None = None) -> list[dict[str, Any]]:
    """Every version of every registered model."""
    return list_models(open_store(store))


def load(model: str, *, store: Location | None = None) -> Model:
    """A registered model, by NAME@3 or, for the champion, by NAME or NAME@champion."""
    opened = open_store(store)
    version = resolve(opened, model)
    from stepwell.registry.model import Model

    return Model(opened, version)


def predict(
    model: str, inputs: Any, output: Location | None = None, *, store: Location | None = None
) -> pd.DataFrame:
    """A table with a `prediction` for each input, which is also written to `output` as CSV."""
    import pandas as pd

    if output is not None:
        check_output(Path(output), inputs)
    frames = list(load(model, store=store).predict_frames(inputs))
    if output is not None:
        with output_file(Path(output)) as file:
            write_predictions(frames, file)
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame({"prediction": []})
    return table.set_axis(inputs.index) if isinstance(inputs, pd.DataFrame) else table


def compile(
    spec: SpecSource = SPEC_FILE,
    output: Location = "pipeline.yaml",
    *,
    target: str | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
) -> Path:
    """Write the spec as a Kubeflow pipeline. The data that it names may be on another machine."""
    from stepwell.data.checks import check_data_if_here

    checked = _load(spec, target, trials, set, store, check_data_if_here)
    path = Path(output)
    if path.name == SPEC_FILE or _same_file(path, spec) or _same_file(path, checked.data.source):
        raise InputError(
            f"Writing to {path} would replace the spec or its data. Name another file."
        )
    from stepwell.pipelines.ramp import pipeline_yaml

    with output_file(path) as file:
        file.write(pipeline_yaml(checked))
    return path


def start_run(
    spec: SpecSource,
    target: str | None,
    trials: int | None,
    settings: Settings | None,
    store: Location | None,
    until: str | None,
) -> Run:
    from stepwell.data.checks import check_data
    from stepwell.engines import local

    return local.start(_load(spec, target, trials, settings, store, check_data), until)


def execute(run: Run, quiet: bool = False) -> None:
    from stepwell.engines import local
    from stepwell.reporting.watchers import watcher_for_stderr

    with suppress(GateStopError):
        local.execute(run, Watcher() if quiet else watcher_for_stderr())


def open_store(location: Location | None) -> Store:
    return Store(default_store() if location is None else location)


def check_output(output: Path, inputs: Any) -> None:
    if _same_file(output, inputs):
        raise InputError(f"Writing to {output} would replace the input. Name another file.")
    if output.suffix.lower() in (".parquet", ".xlsx", ".json", ".jsonl", ".gz"):
        raise InputError(f"Predictions are written as CSV, not as {output.suffix}.")


def _same_file(path: Path, other: object) -> bool:
    with suppress(OSError):
        return isinstance(other, str | os.PathLike) and user_path(path).samefile(other)
    return False


def _load(
    spec: SpecSource,
    target: str | None,
    trials: int | None,
    settings: Settings | None,
    store: Location | None,
    check_data: DataCheck,
) -> Spec:
    flags = {"data.target": target, "tune.trials": trials, "store": store}
    named = [Override(key, value) for key, value in flags.items() if value is not None]
    return load_spec(spec, [*parse_overrides(settings), *named], check_data)
