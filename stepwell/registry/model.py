"""A registered model, ready to predict from raw rows or images."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepwell.data.arrays.inputs import array_batches, is_array_input
from stepwell.data.images.inputs import image_batches, remote_image_batches
from stepwell.data.remote_files import RemoteFiles
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.inputs import Batch, table_batches
from stepwell.data.tables.plain import PlainEncoder
from stepwell.errors import DataWarning, InputError
from stepwell.registry.signature import output_tensors
from stepwell.spec.paths import is_url
from stepwell.storage.records.transform import Classes, ImageInputs, Label
from stepwell.training import networks
from stepwell.training.inference import Outputs, in_batches, infer, inference_batch_size


class Model:
    """What `stepwell.load` returns. It runs on the CPU.

    A table's model takes a file or a glob, a DataFrame, a list of dicts or one dict. An
    image model takes a folder, an archive, a file or its bytes, a PIL image or an array, a list of
    these, or a table of paths. A model that learnt from arrays takes such a file, or a NumPy
    array. Results are in the order of the inputs.
    """

    def __init__(self, files: Path, name: str, version: int) -> None:
        record, self._network = networks.load_model(files)
        self.transform = record.transform
        target = record.transform.target
        self.name: str = name
        self.version: int = version
        self.classes: list[Label] | None = target.labels if isinstance(target, Classes) else None
        self.targets: list[str] = record.transform.target_names

    def __repr__(self) -> str:
        return f"<stepwell model {self.name}@{self.version}>"

    def predict(self, inputs: Any) -> NDArray[Any]:
        """The original label of each input, or its value in the target's own units.

        With several `targets`, each input has a row of values, in their order.
        """
        return self._predictions(self._all_outputs(inputs))

    def predict_proba(self, inputs: Any) -> NDArray[np.float64]:
        """A row for each input, with a probability for each of `classes`."""
        if self.classes is None:
            raise InputError(f"{self.name!r} predicts values, not classes. Use predict.")
        return self._all_outputs(inputs)

    def predict_frames(self, inputs: Any) -> Iterator[pd.DataFrame]:
        """The table that `stepwell predict` writes, in parts, for inputs larger than memory."""
        names = [each.name for each in output_tensors(self.transform)]
        for batch in self._batches(inputs):
            outputs = self._outputs(batch)
            labels = [self._predictions(outputs)] if self.classes else []
            yield pd.DataFrame(batch.names | dict(zip(names, [*labels, *outputs.T], strict=True)))

    def encode(self, inputs: Any) -> NDArray[Any]:
        """The array that its exported graphs take for these inputs. Its card describes it."""
        if batches := [batch.x for batch in self._batches(inputs, PlainEncoder)]:
            return np.concatenate(batches)
        raise InputError("The input has no rows to encode.")

    def _all_outputs(self, inputs: Any) -> Outputs:
        empty = np.empty((0, self.transform.outputs))
        return np.concatenate([empty, *map(self._outputs, self._batches(inputs))])

    def _outputs(self, batch: Batch) -> Outputs:
        return infer(self._network, self.transform, in_batches(batch.x, self.transform))

    def _predictions(self, outputs: Outputs) -> NDArray[Any]:
        if self.classes is None:
            return outputs[:, 0] if len(self.targets) == 1 else outputs
        labels: NDArray[Any] = pd.Series(self.classes).to_numpy()[outputs.argmax(axis=1)]
        return labels

    def _batches(self, given: Any, encoding: type[TableEncoder] = TableEncoder) -> Iterator[Batch]:
        inputs = self.transform.inputs
        remote = isinstance(given, str) and is_url(given)
        if isinstance(inputs, ImageInputs):
            batches = remote_image_batches if remote else image_batches
            yield from batches(given, inputs, inference_batch_size(self.transform))
            return
        if remote:
            with RemoteFiles(given).fetched() as copy:
                yield from self._batches(copy, encoding)
            return
        encoder = encoding(inputs)
        if is_array_input(given, inputs):
            left_out = []
            yield from array_batches(given, inputs, encoder)
        else:
            left_out = yield from table_batches(given, inputs, encoder)
        for finding in (*left_out, *encoder.findings(predicting=True)):
            warnings.warn(finding.message, DataWarning, stacklevel=4)


def result_table(model: Model, inputs: Any) -> pd.DataFrame:
    """What `predict_frames` gives, whole, and without the columns that name the inputs."""
    names = [each.name for each in output_tensors(model.transform)]
    frames = list(model.predict_frames(inputs)) or [pd.DataFrame(columns=names)]
    return pd.concat(frames, ignore_index=True)[names]
