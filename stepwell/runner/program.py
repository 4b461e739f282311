"""What an attempt runs, alone or under torchrun. There is a subclass for each workload."""

import os
import signal
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NoReturn

from stepwell.errors import CannotStartError
from stepwell.runner.checkpoints import Checkpoints
from stepwell.runner.metrics import Metrics
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.workspace import Workspace
from stepwell.spec import Spec
from stepwell.storage.records.checkpoint import STATE
from stepwell.storage.trial import Failure, Success, Trial

Outcome = Success | Failure | None

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


class Program(ABC):
    SOURCES: ClassVar[Sequence[type[MetricSource]]]
    CHECKS_CHECKPOINTS: ClassVar[bool]  # whether it passes over a damaged one by itself

    def __init__(self, space: Workspace, say: Callable[[str], object]) -> None:
        self._space, self._say = space, say

    @classmethod
    def preload(cls, spec: Spec) -> None:
        """Do its slow imports, in the process from which it will be forked."""

    @abstractmethod
    def start_from(self, origin: Trial) -> None:
        """Begin with what an earlier run's training has left."""

    @abstractmethod
    def main(self) -> int:
        """Runs in a child of the harness."""

    def require_intact_data(self) -> None:
        """Once it has ended."""

    @abstractmethod
    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Outcome:
        """What it says of itself. `code` is None if it was stopped."""

    @property
    def _is_distributed(self) -> bool:
        return self._space.resources.processes * self._space.request.nodes > 1

    @property
    def _torchrun(self) -> list[str]:
        alone = ["--standalone", "--local-addr=127.0.0.1"] if self._space.request.nodes == 1 else []
        return ["-P", "-m", "torch.distributed.run", *alone]

    def _restore_checkpoint_of(self, origin: Trial, root: Path) -> None:
        if not Checkpoints(origin).restore(root, self._say, only=STATE):
            name = self._space.run.spec.train.start_from
            raise CannotStartError(f"{name} has left no checkpoint")

    def _enter_workspace(self, variables: dict[str, str]) -> None:
        """torchrun takes its settings from PET_ variables, also where a command calls it itself."""
        space, request = self._space, self._space.request
        os.chdir(space.work)
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):  # a PyTorchJob's count pods
            os.environ.pop(name, None)
        if self._is_distributed:
            os.environ["PET_NPROC_PER_NODE"] = str(space.resources.processes)
            os.environ["PET_NNODES"] = str(request.nodes)
            if rendezvous := request.rendezvous:
                os.environ["PET_NODE_RANK"] = str(request.rank)
                os.environ["PET_MASTER_ADDR"], os.environ["PET_MASTER_PORT"] = map(str, rendezvous)
            if request.nodes == 1:
                os.environ.setdefault("GLOO_SOCKET_IFNAME", _LOOPBACK)
        os.environ.update(space.variables() | variables)
        tempfile.tempdir = None


def execute(arguments: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(arguments[0], arguments)
