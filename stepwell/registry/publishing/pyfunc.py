"""A version as an MLflow model. Those that are published import `Predictor` from here."""

import zipfile
from importlib.metadata import requires
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from warnings import catch_warnings

import numpy as np
import pandas as pd
from PIL import Image

from stepwell.registry.publishing import stepwell_pyfunc
from stepwell.registry.signature import IMAGE, image_of, input_tensors, output_tensors
from stepwell.storage.records.model import ModelRecord, VersionRecord
from stepwell.storage.records.transform import ImageInputs, Transform

_TYPES = {"BOOL": "boolean", "INT64": "long", "FP64": "double", "BYTES": "string"}


def save(folder: Path, version: VersionRecord, model: ModelRecord, run_id: str) -> None:
    """Write what MLflow needs beside the version's own files, which it finds in model/."""
    import mlflow.pyfunc

    # MLflow warns that there is no example of an input, which would be a row of the data.
    with TemporaryDirectory(prefix="stepwell-") as scratch, catch_warnings(action="ignore"):
        _zip_stepwell(code := Path(scratch, "stepwell.zip"))
        mlflow.pyfunc.save_model(
            folder,
            loader_module=Path(stepwell_pyfunc.__file__).stem,
            code_paths=[stepwell_pyfunc.__file__, str(code)],
            mlflow_model=mlflow.models.Model(run_id=run_id),
            signature=_signature(model.transform),
            pip_requirements=_requirements(model),
            metadata={"name": version.name, "version": version.version},
        )


class Predictor:
    def __init__(self, folder: Path) -> None:
        import mlflow.models

        from stepwell.registry.model import Model

        named = mlflow.models.Model.load(folder).metadata
        self._model = Model(folder / "model", named["name"], named["version"])

    def predict(self, given: Any, params: object = None) -> pd.DataFrame:
        """The signature has made a DataFrame of the input, or an array for a matrix's model."""
        from stepwell.registry.model import result_table

        if isinstance(given, pd.DataFrame) and len(given) == 1 and list in map(type, given.iloc[0]):
            given = pd.DataFrame(dict(given.iloc[0]))  # MLflow took a dict of lists for one row
        takes_images = isinstance(self._model.transform.inputs, ImageInputs)
        table = result_table(self._model, [*map(_image, given[IMAGE])] if takes_images else given)
        return table.set_axis(given.index) if isinstance(given, pd.DataFrame) else table


def _image(cell: object) -> object:
    return cell if isinstance(cell, Image.Image | np.ndarray) else image_of(cell)


def _signature(transform: Transform) -> Any:
    """A column has any type, or MLflow would refuse whole numbers as doubles, and blank text."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec

    inputs = [
        TensorSpec(np.dtype("float64"), shape) if shape[1:] else ColSpec(AnyType(), name)
        for name, _, shape in input_tensors(transform)
    ]
    outputs = [ColSpec(_TYPES[datatype], name) for name, datatype, _ in output_tensors(transform)]
    return ModelSignature(Schema(inputs), Schema(outputs))


def _requirements(model: ModelRecord) -> list[str]:
    """Those of Stepwell, and never Stepwell itself: on PyPI, that name is not ours."""
    extras = ("", 'extra == "mlflow"', *['extra == "hf"'] * bool(model.backbone))
    needs = (each.partition("; ") for each in requires("stepwell") or [])
    return [need for need, _, marker in needs if marker in extras]


def _zip_stepwell(archive: Path) -> None:
    package = Path(__file__).parents[2]
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
        for source in sorted(package.rglob("*.py")):
            file.write(source, source.relative_to(package.parent))
