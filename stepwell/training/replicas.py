"""A network's copies in several processes, made to learn as one."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from stepwell.training.networks.own import Own
from stepwell.training.networks.pretrained import Pretrained

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def replicate(network: nn.Module) -> nn.Module:
    """Every copy takes the first one's weights, and from then on the mean of their gradients."""
    _share_batch_norms(network)
    return DistributedDataParallel(
        network, find_unused_parameters=isinstance(network, Own | Pretrained)
    )


def copy_buffers(network: nn.Module) -> None:
    """Give every copy the first one's buffers, which are those that get saved."""
    for buffer in network.buffers():
        whole = buffer.clone(memory_format=torch.contiguous_format)
        distributed.broadcast(whole, 0)
        buffer.copy_(whole)


def _share_batch_norms(network: nn.Module) -> None:
    """A subclass is left alone: it may do more than normalise."""
    norms = [
        (parent, name, child)
        for parent in network.modules()
        for name, child in parent.named_children()
        if type(child) in _BATCH_NORMS
    ]
    if not norms:
        return
    # Their own group, or their sums could cross with those of the gradients.
    group = distributed.new_group()
    for parent, name, norm in norms:
        if next(network.parameters()).is_cuda:
            setattr(parent, name, nn.SyncBatchNorm.convert_sync_batchnorm(norm, group))  # type: ignore[no-untyped-call]
        else:
            norm.forward = partial(_normalise, norm, group)


def _normalise(norm: Any, group: distributed.ProcessGroup, x: Tensor) -> Tensor:
    """Batch norm over the rows of all processes. torch's SyncBatchNorm refuses the CPU."""
    if not norm.training:
        plain: Tensor = type(norm).forward(norm, x)
        return plain
    values = x.transpose(0, 1).flatten(1).double()
    own = torch.stack([values.sum(1), values.square().sum(1)])
    own = torch.cat([own, torch.full_like(own[:1], values.shape[1])])
    total, squares, count = _Sum.apply(own, group)  # type: ignore[no-untyped-call]
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if norm.track_running_stats:
        _track(norm, mean, variance * count / (count - 1))
    scale, shift = (variance + norm.eps).rsqrt(), 0
    if norm.weight is not None:
        scale = scale * norm.weight
    if norm.bias is not None:
        shift = norm.bias
    shape = (-1, *[1] * (x.ndim - 2))
    scale, shift = (each.to(x.dtype).view(shape) for each in (scale, shift - mean * scale))
    return torch.addcmul(shift, x, scale)


@torch.no_grad()
def _track(norm: Any, mean: Tensor, variance: Tensor) -> None:
    norm.num_batches_tracked += 1
    weight = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    for running, value in ((norm.running_mean, mean), (norm.running_var, variance)):
        running.lerp_(value.to(running.dtype), weight)


class _Sum(torch.autograd.Function):
    """The sum over all processes. Its gradient is the sum of theirs."""

    @staticmethod
    def forward(context: Any, values: Tensor, group: distributed.ProcessGroup) -> Tensor:
        context.group, total = group, values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(gradient, context.group), None  # type: ignore[no-untyped-call]
