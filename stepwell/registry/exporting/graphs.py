"""Exporting a network with torch.export and ONNX, and checking each graph's outputs."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram

from stepwell.data.shards import Shards
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.plain import PlainEncoder
from stepwell.data.tables.raw_rows import read_rows
from stepwell.errors import StepwellError, StorageError
from stepwell.registry.exporting import INPUT, graph_file, output_name, triton
from stepwell.registry.exporting.decompositions import decompose
from stepwell.registry.exporting.standalone import Standalone
from stepwell.spec.schema import Graph
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.records.dataset import SplitContents
from stepwell.storage.records.model import ExportedGraph
from stepwell.storage.records.transform import TableInputs, Transform, Values
from stepwell.storage.run import Run
from stepwell.training import networks
from stepwell.training.inference import infer, inference_batch_size
from stepwell.training.metrics import Array

Runner = Callable[[Array], Array]
_CHECKED_ROWS = 256
_TOLERANCE = 1e-3  # of a probability, or of the target's standard deviation
# What onnxruntime 1.15 reads, which is in the Triton of Kubeflow's KServe.
_OPSET, _IR_VERSION = 18, 9


class Exporter:
    def __init__(self, run: Run, model_files: Path) -> None:
        self._run = run
        self._program: ExportedProgram | None = None
        model, self._network = networks.load_model(model_files)
        self._transform = model.transform
        self.findings: list[Finding] = []

    def export(self, graphs: list[Graph], folder: Path) -> dict[Graph, ExportedGraph]:
        """A graph that cannot be exported, or whose outputs differ, is left out with a warning."""
        exported = {}
        for graph in graphs:
            file = graph_file(graph, self._run.spec.name)
            (path := folder / file).parent.mkdir(parents=True, exist_ok=True)
            try:
                with _quiet():
                    rows, difference = self._write_and_check(graph, path)
            except StorageError:
                raise
            except Exception as error:  # a project's own network may do what no graph can
                path.unlink(missing_ok=True)
                self.findings.append(_not_exported(graph, error))
            else:
                exported[graph] = ExportedGraph(file=file, rows=rows, difference=difference)
        return exported

    def _write_and_check(self, graph: Graph, path: Path) -> tuple[int, float]:
        transform, (plain, encoded) = self._transform, _test_inputs(self._run, self._transform)
        if self._program is None:
            # The file keeps the example, so it is no row of the data. One row would become static.
            example = torch.from_numpy(np.zeros((3, *plain.shape[1:]), plain.dtype))
            standalone = Standalone(self._network, transform).eval().requires_grad_(False)
            self._program = _trace(standalone, example)
        if graph == "torch":
            runner = _write_torch(self._program, path)
        else:
            runner = _write_onnx(self._program, path, output_name(transform))
        expected = infer(self._network, transform, [encoded])
        unit = transform.target.std if isinstance(transform.target, Values) else 1
        differences = [np.abs(runner(plain[:n]) - expected[:n]) / unit for n in (1, len(plain))]
        if not (difference := float(np.concatenate(differences).max())) <= _TOLERANCE:
            raise StepwellError(f"its outputs differ from the model's by {difference:.2g}")
        if graph == "onnx":
            config = triton.model_config(plain, output_name(transform), runner(plain[:1]))
            (path.parents[1] / triton.CONFIG_FILE).write_text(config)
        return len(plain), difference


def _test_inputs(run: Run, transform: Transform) -> tuple[Array, Array]:
    """The same rows as a graph takes them, and as the network does."""
    manifest, inputs = run.manifest, transform.inputs
    max_rows = min(_CHECKED_ROWS, inference_batch_size(transform))
    if not isinstance(inputs, TableInputs):
        shards = Shards(run.store, SplitContents(shards=manifest.splits["test"].shards[:1]))
        pixels = shards.inputs(np.arange(min(max_rows, len(shards))))
        return pixels, pixels
    assert manifest.test_rows is not None
    with run.store.fetched(manifest.test_rows) as file:
        rows = read_rows(file, inputs)
    rows = rows.take(np.arange(min(max_rows, len(rows))))
    return PlainEncoder(inputs).encode(rows), TableEncoder(inputs).encode(rows)


def _trace(network: torch.nn.Module, example: torch.Tensor) -> ExportedProgram:
    shapes = ({0: Dim.DYNAMIC},)
    program = torch.export.export(network, (example,), dynamic_shapes=shapes, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the project's source and local paths
    return program


def _write_torch(program: ExportedProgram, path: Path) -> Runner:
    torch.export.save(program, path)
    module = torch.export.load(path).module()
    return lambda rows: np.asarray(module(torch.from_numpy(rows)).detach())


def _write_onnx(program: ExportedProgram, path: Path, output: str) -> Runner:
    import onnxruntime

    names: dict[str, Any] = {"input_names": [INPUT], "output_names": [output]}
    converted = torch.onnx.export(decompose(program), **names, opset_version=_OPSET, verbose=False)
    assert converted is not None
    model: Any = converted.model
    model.ir_version = _IR_VERSION
    for part in (model.graph, *model.graph.all_nodes()):
        part.metadata_props.clear()
    _name_rows(model.graph)
    converted.save(path, external_data=False)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = torch.get_num_threads()  # it would count the node's cores
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda rows: session.run(None, {INPUT: rows})[0]


def _name_rows(graph: Any) -> None:
    """torch gives their dimension a name such as s77."""
    rows = graph.inputs[0].shape[0]
    for value in (*graph.inputs, *(each for node in graph.all_nodes() for each in node.outputs)):
        if value.shape is not None:
            value.shape = type(value.shape)(["rows" if n == rows else n for n in value.shape])


def _not_exported(graph: Graph, error: Exception) -> Finding:
    reason = next(iter(str(error).strip().splitlines()), type(error).__name__)[:300].rstrip(".")
    return warning(
        "not-exported",
        f"The version has no {graph} graph: {reason}. It still loads in Stepwell. To stop "
        "trying, name the graphs that you want in register.export, or [] for none.",
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters log their internals, and print the whole graph when they fail."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
