"""TabM-mini (Gorishniy et al., 2025): several MLPs that share nearly all their weights."""

import tabm
import torch
from rtdl_num_embeddings import PiecewiseLinearEmbeddings
from torch import Tensor, nn

from stepwell.data.scaling import bin_edges
from stepwell.spec import Params
from stepwell.spec.builtins import TabularParams
from stepwell.storage.records.transform import TableInputs, Transform

_EMBED_DIM = 12
_BYTE_VALUES = 256


class Tabular(nn.Module):
    """Numbers are embedded bin by bin, which gives a network the sharp steps that trees have."""

    embedded: Tensor
    plain: Tensor
    lowest: Tensor
    highest: Tensor

    BUFFERS_DEPEND_ON_DATA = True  # the columns may differ from an earlier run's

    def __init__(self, params: Params, transform: Transform) -> None:
        super().__init__()
        settings, inputs = TabularParams.model_validate(params), transform.inputs
        assert isinstance(inputs, TableInputs)
        edges = [bin_edges(scale, settings.bins) for scale in inputs.scales.values()]
        bins = {index: torch.from_numpy(each) for index, each in enumerate(edges) if len(each) > 2}
        plain = [index for index in range(len(inputs.names)) if index not in bins]
        self.register_buffer("embedded", torch.tensor(list(bins), dtype=torch.long))
        self.register_buffer("plain", torch.tensor(plain, dtype=torch.long))
        self.register_buffer("lowest", torch.tensor([each[0] for each in bins.values()]))
        self.register_buffer("highest", torch.tensor([each[-1] for each in bins.values()]))
        self.embedding = (
            PiecewiseLinearEmbeddings([*bins.values()], _EMBED_DIM, activation=False, version="B")
            if bins
            else None
        )
        widths = [_EMBED_DIM] * len(bins) + [1] * len(plain)
        self.members = tabm.EnsembleView(k=settings.members)
        self.backbone = tabm.make_tabm_backbone(
            d_in=sum(widths),
            n_blocks=settings.depth,
            d_block=settings.width,
            dropout=settings.dropout,
            k=settings.members,
            arch_type="tabm-mini",
            start_scaling_init="normal",
            start_scaling_init_chunks=widths,
        )
        for block in self.backbone.blocks:
            block[-1] = ByteDropout(settings.dropout)
        self.head = tabm.LinearEnsemble(settings.width, transform.outputs, k=settings.members)

    def forward(self, x: Tensor) -> Tensor:
        features = x[:, self.plain]
        if self.embedding is not None:
            # A narrow outer bin would turn a value just outside it into a huge input.
            numbers = x[:, self.embedded].clamp(self.lowest, self.highest)
            features = torch.cat([self.embedding(numbers).flatten(1), features], dim=1)
        outputs: Tensor = self.head(self.backbone(self.members(features)))
        return outputs


class ByteDropout(nn.Dropout):
    """Dropout that is cheap on the CPU, where torch's takes a third of a small network's step.

    It uses one random byte for each unit, so the rate is rounded to a multiple of 1/256.
    """

    def forward(self, x: Tensor) -> Tensor:
        dropped = min(round(self.p * _BYTE_VALUES), _BYTE_VALUES - 1)
        if not (self.training and dropped and x.is_cpu):
            return super().forward(x)
        words = torch.empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: x.numel()].view(x.shape)
        # From bytes to 0 or 1 by arithmetic: comparing, and converting booleans, is slower.
        kept = draws.clamp_(dropped - 1, dropped).sub_(dropped - 1).to(x.dtype)
        return x * kept.mul_(_BYTE_VALUES / (_BYTE_VALUES - dropped))
