"""DistributedDataParallel, with batch norm synchronised on the CPU as well as on GPUs."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from stepwell.training.networks.custom import CustomNetwork
from stepwell.training.networks.pretrained import Pretrained

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def wrap_in_ddp(network: nn.Module) -> nn.Module:
    """All ranks start from rank 0's weights, and average their gradients."""
    _sync_batch_norms(network)
    return DistributedDataParallel(
        network, find_unused_parameters=isinstance(network, CustomNetwork | Pretrained)
    )


def broadcast_buffers(network: nn.Module) -> None:
    """Give every rank the buffers of rank 0, which are the ones that get saved."""
    for buffer in network.buffers():
        contiguous = buffer.clone(memory_format=torch.contiguous_format)
        distributed.broadcast(contiguous, 0)
        buffer.copy_(contiguous)


def _sync_batch_norms(network: nn.Module) -> None:
    """Subclasses are left alone, since they may do more than normalise."""
    norms = [
        (parent, name, child)
        for parent in network.modules()
        for name, child in parent.named_children()
        if type(child) in _BATCH_NORMS
    ]
    if not norms:
        return
    # A separate group, so that their all-reduces cannot interleave with the gradients'.
    group = distributed.new_group()
    for parent, name, norm in norms:
        if next(network.parameters()).is_cuda:
            setattr(parent, name, nn.SyncBatchNorm.convert_sync_batchnorm(norm, group))  # type: ignore[no-untyped-call]
        else:
            norm.forward = partial(_sync_batch_norm, norm, group)


def _sync_batch_norm(norm: Any, group: distributed.ProcessGroup, x: Tensor) -> Tensor:
    """Batch norm over the rows of all ranks. torch's SyncBatchNorm does not run on the CPU."""
    if not norm.training:
        plain: Tensor = type(norm).forward(norm, x)
        return plain
    values = x.transpose(0, 1).flatten(1).double()
    local = torch.stack([values.sum(1), values.square().sum(1)])
    local = torch.cat([local, torch.full_like(local[:1], values.shape[1])])
    total, squares, count = _AllReduceSum.apply(local, group)  # type: ignore[no-untyped-call]
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if norm.track_running_stats:
        _update_running_stats(norm, mean, variance * count / (count - 1))
    scale, shift = (variance + norm.eps).rsqrt(), 0
    if norm.weight is not None:
        scale = scale * norm.weight
    if norm.bias is not None:
        shift = norm.bias
    shape = (-1, *[1] * (x.ndim - 2))
    scale, shift = (each.to(x.dtype).view(shape) for each in (scale, shift - mean * scale))
    return torch.addcmul(shift, x, scale)


@torch.no_grad()
def _update_running_stats(norm: Any, mean: Tensor, variance: Tensor) -> None:
    norm.num_batches_tracked += 1
    weight = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    for running, value in ((norm.running_mean, mean), (norm.running_var, variance)):
        running.lerp_(value.to(running.dtype), weight)


class _AllReduceSum(torch.autograd.Function):
    """A differentiable all-reduce. torch's public one is deprecated."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, group: distributed.ProcessGroup) -> Tensor:
        ctx.group, total = group, values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _AllReduceSum.apply(gradient, ctx.group), None  # type: ignore[no-untyped-call]
