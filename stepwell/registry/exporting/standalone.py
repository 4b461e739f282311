"""A trained network with its pre- and postprocessing, so that a graph needs nothing else."""

import torch
from torch import Tensor, nn

from stepwell.data.tables.plain import slots
from stepwell.storage.records.transform import Categorical, TableInputs, Transform, Values

_MAX_VALUE = 1e30  # fits float32


class Standalone(nn.Module):
    """From plain numbers or pixels to probabilities, or to values in the target's own units."""

    # Not mean and std, which older releases of torch also call the nodes that compute them.
    target_mean: Tensor
    target_std: Tensor

    def __init__(self, network: nn.Module, transform: Transform) -> None:
        super().__init__()
        inputs, target = transform.inputs, transform.target
        self.encode = _Encoding(inputs) if isinstance(inputs, TableInputs) else nn.Identity()
        self.network, self._classifies = network, not isinstance(target, Values)
        if isinstance(target, Values):
            self.register_buffer("target_mean", torch.tensor(target.mean, dtype=torch.float64))
            self.register_buffer("target_std", torch.tensor(target.std, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(self.encode(inputs).float())
        members = outputs if outputs.ndim == 3 else outputs[:, None]
        if self._classifies:
            return members.softmax(dim=2).mean(dim=1)
        return members.mean(dim=1).double() * self.target_std + self.target_mean


class _Encoding(nn.Module):
    """What TableEncoder does once the cells are numbers."""

    numbers: Tensor
    medians: Tensor
    spreads: Tensor
    flagged: Tensor
    levels: Tensor
    placeholders: Tensor

    def __init__(self, inputs: TableInputs) -> None:
        super().__init__()
        indexes = {(slot.column.name, slot.part): index for index, slot in enumerate(slots(inputs))}
        first_indexes = {name: index for (name, _), index in reversed(indexes.items())}
        # Each flag is set where its column has this level. NaN stands for a blank.
        flags = [
            (first_indexes[column.name], level)
            for column in inputs.features
            for level in (
                *range(len(column.levels) if isinstance(column, Categorical) else 0),
                *[torch.nan] * column.flag_missing,
            )
        ]
        scales = inputs.scales
        known = inputs.spelling.placeholders if inputs.spelling else {}
        numeric = {name for name, part in scales if part is None}
        # A column has at most two, the one below its numbers and the one above.
        blanks = [known.get(name, ["nan"]) if name in numeric else ["nan"] for name, _ in indexes]
        self._has_placeholders = bool(known)
        buffers = {
            "numbers": ([indexes[key] for key in scales], torch.long),
            "medians": ([scale.median for scale in scales.values()], torch.float64),
            "spreads": ([scale.spread for scale in scales.values()], torch.float64),
            "flagged": ([index for index, _ in flags], torch.long),
            "levels": ([level for _, level in flags], torch.float32),
            "placeholders": (
                [[float(each[at]) for each in blanks] for at in (0, -1)],
                torch.float64,
            ),
        }
        for name, (values, dtype) in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=dtype))

    def forward(self, rows: Tensor) -> Tensor:
        parts = []
        if self._has_placeholders:
            is_blank = (rows == self.placeholders[0]) | (rows == self.placeholders[1])
            rows = rows.masked_fill(is_blank, torch.nan)
        if len(self.numbers):
            distances = ((rows[:, self.numbers] - self.medians) / self.spreads).float()
            parts.append(distances.nan_to_num(0, _MAX_VALUE, -_MAX_VALUE).asinh())
        if len(self.flagged):
            cells = rows[:, self.flagged].float()
            parts.append(((cells == self.levels) | (cells.isnan() & self.levels.isnan())).float())
        return torch.cat(parts, dim=1)
