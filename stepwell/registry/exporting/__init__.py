"""Graphs that run without Stepwell or the project's code, and how to serve them."""

import hashlib
import re
from importlib.util import find_spec

from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.schema import Graph
from stepwell.storage.records.transform import Classes, Transform

INPUT = "inputs"


def graphs_to_export(spec: Spec) -> list[Graph]:
    """Those that the spec names or, by default, all that the installed packages can make."""
    has_onnx = all(map(find_spec, ("onnx", "onnxscript", "onnxruntime")))
    named = spec.registration.export
    if named and not spec.workload.is_network:
        raise InputError(
            "register.export: a command's model is in its own format, so Stepwell cannot export "
            "it. Remove this key, and have the script save its graph with the model."
        )
    if named and "onnx" in named and not has_onnx:
        raise InputError(
            "register.export: onnx needs Stepwell's onnx extra. "
            "Run `pip install '.[onnx]'` in Stepwell's clone, or build the image with it."
        )
    if named is not None or not spec.workload.is_network:
        return named or []
    return ["torch", "onnx"] if has_onnx else ["torch"]


def output_name(transform: Transform) -> str:
    return "probabilities" if isinstance(transform.target, Classes) else "values"


def service_name(model: str) -> str:
    """A DNS label, with room for what KServe adds to it. A hash keeps my_model from my-model."""
    words = re.sub(r"[^a-z0-9]+", "-", model.lower()).strip("-")
    label = words if words[:1].isalpha() else f"model-{words}"
    if label[:40] == model:
        return model
    return f"{label[:33].rstrip('-')}-{hashlib.sha256(model.encode()).hexdigest()[:6]}"


def graph_file(graph: Graph, model: str) -> str:
    """The ONNX file has the path that Triton expects in a model repository."""
    return "model.pt2" if graph == "torch" else f"onnx/{service_name(model)}/1/model.onnx"
