"""Dropout that is cheap on the CPU, where torch's own takes a third of a small network's step."""

import torch
from torch import Tensor, nn

_LEVELS = 256


class ByteDropout(nn.Dropout):
    """Each draw of 64 bits decides eight units, so the rate is rounded to a 256th."""

    def forward(self, x: Tensor) -> Tensor:
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        if not (self.training and dropped and x.is_cpu):
            return super().forward(x)
        words = torch.empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: x.numel()].view(x.shape)
        # From bytes to 0 or 1 by arithmetic: comparing, and converting booleans, is slower.
        kept = draws.clamp_(dropped - 1, dropped).sub_(dropped - 1).to(x.dtype)
        return x * kept.mul_(_LEVELS / (_LEVELS - dropped))
