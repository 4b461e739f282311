"""What a training asks for, on each of its nodes."""

import math
from typing import Annotated

from pydantic import AfterValidator

from stepwell.spec.section import Section
from stepwell.spec.space import Number
from stepwell.spec.values import Count, Size, size_in_bytes


def _gpus(count: float) -> float:
    if count < 0 or (count > 1 and count % 1):
        raise ValueError(f"should be a whole number, or a share of one such as 0.25, not {count}.")
    return count if count % 1 else int(count)


class Resources(Section):
    cpu: Count = 1
    memory: Size | None = None
    disk: Size | None = None
    gpu: Annotated[Number, AfterValidator(_gpus)] | None = None
    processes: Count = 1
    nodes: Count = 1

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else size_in_bytes(self.memory)

    @property
    def whole_gpus(self) -> int:
        """How many devices it touches on a node."""
        return math.ceil(self.gpu or 0)

    @property
    def per_gpu(self) -> int:
        """How many trainings share a GPU."""
        return int(1 / min(self.gpu or 1, 1) + 1e-9)

    @property
    def cores(self) -> int:
        """On a node, where each process needs one."""
        return max(self.cpu, self.processes)

    @property
    def threads(self) -> int:
        """For each process."""
        return max(self.cpu // self.processes, 1)

    @property
    def distributed(self) -> bool:
        return self.processes * self.nodes > 1
