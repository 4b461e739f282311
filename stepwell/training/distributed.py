"""The process group of one training: a single process, or those that torchrun started."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.distributed.rendezvous import rendezvous

_TIMEOUT = timedelta(hours=1)  # one node may copy the data much more slowly than another
_LOST_PEER = re.compile(r"(gloo|NCCL).*(by peer|Broken pipe|remote process exited)", re.DOTALL)
_FAILURE_KEY = "stepwell/failure"


@dataclass(frozen=True)
class ProcessGroup:
    """`sum`, `any`, `barrier` and `broadcast` block until every rank has called them."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    device: str = "cpu"
    store: Any = None  # torchrun's key-value store, if there are several ranks

    @classmethod
    def join(cls, device: str) -> Self:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(device=device)
        local_rank, backend = int(os.environ["LOCAL_RANK"]), "gloo"
        if device == "cuda":
            gpus = torch.cuda.device_count()
            torch.cuda.set_device(local_rank % max(gpus, 1))
            if int(os.environ["LOCAL_WORLD_SIZE"]) <= gpus:  # NCCL refuses to share a GPU
                backend = "cpu:gloo,cuda:nccl"
        store, rank, size = next(rendezvous("env://", timeout=_TIMEOUT))
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT
        )
        return cls(rank, size, local_rank, "cpu" if device == "mps" else device, store)

    def leave(self) -> None:
        if self.size > 1:
            distributed.destroy_process_group()

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """This rank's part of the rows, which may be empty."""
        return rows[len(rows) * self.rank // self.size : len(rows) * (self.rank + 1) // self.size]

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            values = values.to("cpu", copy=True)
            distributed.all_reduce(values)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether it is set on any rank."""
        if self.size == 1:
            return list(flags)
        return [count > 0 for count in self.sum(torch.tensor(flags).int()).tolist()]

    def barrier(self) -> None:
        self.any(False)

    def broadcast(self, data: bytes, source: int = 0) -> bytes:
        """The data that the rank `source` passed in."""
        if self.size == 1:
            return data
        length = int(self.sum(torch.tensor(len(data) if self.rank == source else 0)))
        buffer = bytearray(data) if self.rank == source else bytearray(length)
        if length:
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source)
        return bytes(buffer)

    @contextmanager
    def local_main_first(self) -> Iterator[None]:
        if self.local_rank:
            self.barrier()
        yield
        if not self.local_rank:
            self.barrier()

    def is_peer_lost(self, error: Exception) -> bool:
        """Whether the error only means that another rank has exited."""
        broken = isinstance(error, distributed.DistNetworkError) or _LOST_PEER.search(str(error))
        return self.size > 1 and bool(broken)

    def first_failure(self, failure: str = "") -> str:
        """The first failure that any rank reported. Unlike a file, the store reaches all nodes."""
        if self.store is not None:
            with suppress(RuntimeError):  # the store's host may be the one that has ended
                return str(self.store.compare_set(_FAILURE_KEY, "", failure).decode())
        return failure


SINGLE_PROCESS = ProcessGroup()
