"""The config.pbtxt with which Triton, KServe's server for ONNX, takes any number of rows."""

from stepwell.registry.exporting import INPUT
from stepwell.training.metrics import Array

CONFIG_FILE = "config.pbtxt"
_KINDS = {"f": "FP", "i": "INT", "u": "UINT"}


def model_config(inputs: Array, output_name: str, outputs: Array) -> str:
    """Unless both tensors are spelt out, Triton puts its own limit of 4 in the place of the 0."""
    return (
        'backend: "onnxruntime"\n'
        "max_batch_size: 0  # no limit: the rows are the tensors' first dimension\n"
        f"input {_tensor(INPUT, inputs)}\n"
        f"output {_tensor(output_name, outputs)}\n"
    )


def _tensor(name: str, example: Array) -> str:
    datatype = f"TYPE_{_KINDS[example.dtype.kind]}{8 * example.itemsize}"
    return f'{{ name: "{name}" data_type: {datatype} dims: {[-1, *example.shape[1:]]} }}'
