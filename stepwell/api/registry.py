"""The verbs for registered models."""

from __future__ import annotations

import os
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from stepwell.api.arguments import Location, chosen_store, require_port, same_file
from stepwell.errors import InputError, StepwellError
from stepwell.registry import promotions as by_hand
from stepwell.registry import publishing
from stepwell.registry.versions import Versions, resolve
from stepwell.reporting.listings import list_models, list_promotions
from stepwell.reporting.spreadsheets import write_csv
from stepwell.spec.globs import matching
from stepwell.spec.paths import user_path
from stepwell.spec.schema import Publish
from stepwell.storage.files import output_file
from stepwell.storage.records.model import MODEL_FILE

if TYPE_CHECKING:
    import pandas as pd

    from stepwell.registry.model import Model
    from stepwell.registry.serving.server import Server


def models(*, store: Location | None = None) -> list[dict[str, Any]]:
    """Every version of every registered model."""
    return list_models(chosen_store(store))


def promote(
    model: str,
    *,
    rollback: bool = False,
    pin: bool | None = None,
    reason: str | None = None,
    store: Location | None = None,
) -> dict[str, Any]:
    """Make NAME@3 the champion, or give NAME its earlier one back. Returns the move that holds.

    A pinned champion is moved by no run, until `pin` is False.
    """
    name, _, which = model.partition("@")
    versions = Versions.named(chosen_store(store), name)
    numbered = which not in ("", "champion")
    if rollback and numbered:
        raise InputError(f"A rollback finds the version itself. Name only the model: {name}")
    if not (rollback or numbered or pin is not None):
        raise InputError(f"Name the version to promote, such as {name}@{versions.numbers()[-1]}.")
    if rollback:
        by_hand.roll_back(versions, pin, reason)
    else:
        version = resolve(versions.store, model).version if numbered else None
        by_hand.promote(versions, version, pin, reason)
    _tell_registries(versions)
    return list_promotions(versions)[-1]


def _tell_registries(versions: Versions) -> None:
    champion = versions.champion_record()
    assert champion is not None
    for place in publishing.saved_destinations(versions):
        if (finding := publishing.publish(versions, champion, place)).level == "warning":
            warnings.warn(finding.message, stacklevel=3)


def promotions(model: str, *, store: Location | None = None) -> list[dict[str, Any]]:
    """Every move of a model's champion, oldest first."""
    return list_promotions(Versions.named(chosen_store(store), model.partition("@")[0]))


def load(model: str, *, store: Location | None = None) -> Model:
    """A registered model, by NAME@3 or, for the champion, by NAME or NAME@champion."""
    opened = chosen_store(store)
    version = resolve(opened, model)
    if not version.is_network:
        raise InputError(
            f"{version.reference} was saved by your own command, so only your code can load it. "
            f"Its files are in {opened.uri(version.files)}"
        )
    from stepwell.registry.model import Model

    with opened.fetched(version.files) as files:
        return Model(files, version.name, version.version)


def serve(
    model: str,
    *,
    port: int = 8080,
    host: str = "127.0.0.1",
    files: Location | None = None,
    store: Location | None = None,
) -> Server:
    """Start to answer KServe's v2 protocol, for raw rows or images.

    With `files`, the model is read from that folder and no store is needed, as in a pod.
    """
    from stepwell.registry.serving.server import Server

    require_port(port)
    loaded = load(model, store=store) if files is None else _load_files(model, user_path(files))
    return Server(loaded, host or "127.0.0.1", port)


def _load_files(model: str, folder: Path) -> Model:
    from stepwell.registry.model import Model

    if not (named := re.fullmatch(r"([\w.-]+)@([0-9]+)", model)):
        raise InputError(
            f"The files do not say which version they are. Name it, as in {model.split('@')[0]}@1."
        )
    if not (folder / MODEL_FILE).is_file():
        raise InputError(
            f"{folder} has no {MODEL_FILE}. Name the folder `model` that `stepwell export` wrote."
        )
    return Model(folder, named[1], int(named[2]))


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
            write_csv(frames, file)
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame({"prediction": []})
    return table.set_axis(inputs.index) if isinstance(inputs, pd.DataFrame) else table


def export(model: str, output: Location | None = None, *, store: Location | None = None) -> Path:
    """Copy a version's card, graphs and weights to a new folder, by default NAME-VERSION."""
    opened = chosen_store(store)
    version = resolve(opened, model)
    folder = user_path(output or f"{version.name}-{version.version}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already there. Name a new or an empty folder.")
    try:
        opened.download(version.files, folder / "model")
        opened.download(version.extras, folder)
    except OSError as error:
        raise InputError(f"{folder} cannot be written to: {error.strerror}.") from error
    return folder


def check_output(output: Path, inputs: Any) -> None:
    files = matching(user_path(inputs)) if isinstance(inputs, str | os.PathLike) else []
    if any(same_file(output, file) for file in files):
        raise InputError(f"Writing to {output} would replace the input. Name another file.")
    if output.suffix.lower() in (".parquet", ".xlsx", ".json", ".jsonl", ".gz"):
        raise InputError(f"Predictions are written as CSV, not as {output.suffix}.")


def publish(
    model: str,
    *,
    kubeflow: str | None = None,
    mlflow: str | None = None,
    store: Location | None = None,
) -> list[str]:
    """List a version in the registries at these addresses, by default in those it was meant for.

    Returns a sentence for each. One that fails raises StepwellError, once all have been tried.
    """
    version = resolve(opened := chosen_store(store), model)
    try:
        settings = Publish(kubeflow=kubeflow, mlflow=mlflow)
    except ValidationError as error:
        mistake = error.errors()[0]
        raise InputError(
            f"--{mistake['loc'][0]} {mistake['msg'].removeprefix('Value error, ')}"
        ) from None
    publishing.require_extras(settings)
    versions = Versions(opened, version.name)
    named = publishing.save_destinations(versions, settings)
    places = named or publishing.saved_destinations(versions)
    if not places:
        raise InputError("Name a registry's address, with --kubeflow or --mlflow.")
    findings = [publishing.publish(versions, version, place) for place in places]
    if any(each.level == "warning" for each in findings):
        raise StepwellError("\n".join(each.message for each in findings))
    return [each.message for each in findings]
