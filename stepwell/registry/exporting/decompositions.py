"""Simpler forms of the operations that torch 2.6 cannot convert to ONNX."""

import torch
from torch import Tensor
from torch.export import ExportedProgram


def decompose(program: ExportedProgram) -> ExportedProgram:
    aten = torch.ops.aten
    table = {
        aten.addcmul.default: _addcmul,
        aten._native_batch_norm_legit_no_training.default: _batch_norm,
    }
    decomposed: ExportedProgram = program.run_decompositions(table)
    return decomposed


def _addcmul(offset: Tensor, left: Tensor, right: Tensor, value: float = 1) -> Tensor:
    return offset + (left * right if value == 1 else value * left * right)


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """One product and one sum. The other two results are for a backward pass."""
    scale = (variance + epsilon).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    by_channel, unused = (-1, *[1] * (x.ndim - 2)), x.new_zeros(0)
    return x * scale.reshape(by_channel) + shift.reshape(by_channel), unused, unused
