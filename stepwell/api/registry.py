"""The verbs for registered models."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.api.arguments import Location, chosen_store, same_file
from stepwell.errors import InputError
from stepwell.globs import matching
from stepwell.paths import user_path
from stepwell.registry.versions import resolve
from stepwell.reporting.listings import list_models
from stepwell.reporting.predictions import write_predictions
from stepwell.storage.files import output_file

if TYPE_CHECKING:
    import pandas as pd

    from stepwell.registry.model import Model


def models(*, store: Location | None = None) -> list[dict[str, Any]]:
    """Every version of every registered model."""
    return list_models(chosen_store(store))


def load(model: str, *, store: Location | None = None) -> Model:
    """A registered model, by NAME@3 or, for the champion, by NAME or NAME@champion."""
    opened = chosen_store(store)
    version = resolve(opened, model)
    if version.lineage.command:
        raise InputError(
            f"{version.reference} was saved by your own command, so only your code can load it. "
            f"Its files are in {opened.uri(version.files)}"
        )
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


def check_output(output: Path, inputs: Any) -> None:
    files = matching(user_path(inputs)) if isinstance(inputs, str | os.PathLike) else []
    if any(same_file(output, file) for file in files):
        raise InputError(f"Writing to {output} would replace the input. Name another file.")
    if output.suffix.lower() in (".parquet", ".xlsx", ".json", ".jsonl", ".gz"):
        raise InputError(f"Predictions are written as CSV, not as {output.suffix}.")
