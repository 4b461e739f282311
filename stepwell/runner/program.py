"""What an attempt runs, alone or under torchrun. There is a subclass for each workload."""

import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NoReturn

from stepwell.errors import CannotStartError
from stepwell.runner import image_variables
from stepwell.runner.checkpoints import Checkpoints
from stepwell.runner.metrics import Metrics
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.ports import ReservedPort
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
        self._port = ReservedPort() if space.request.nodes == 1 else None

    @classmethod
    def preload(cls, spec: Spec) -> None:
        """Do its slow imports, in the process from which it will be forked."""

    @abstractmethod
    def start_from(self, origin: Trial) -> None:
        """Begin with what an earlier run's training has left."""

    @abstractmethod
    def main(self) -> int:
        """Runs in a child of the harness."""

    def parameters_read(self) -> dict[str, bool]:
        """For each searched one of which that can be told before it runs."""
        return {}

    def require_intact_data(self, log: bytes) -> None:
        """Once it has ended."""

    @abstractmethod
    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Outcome:
        """What it says of itself. `code` is None if it was stopped."""

    @property
    def _is_distributed(self) -> bool:
        return self._space.resources.processes * self._space.request.nodes > 1

    def _restore_checkpoint_of(self, origin: Trial, root: Path) -> None:
        if not Checkpoints(origin).restore(root, self._say, only=STATE):
            name = self._space.run.spec.train.start_from
            raise CannotStartError(
                f"{name} has left no checkpoint, or clean has removed it. To start afresh: "
                "--set train.start_from=null"
            )

    def _enter_workspace(self) -> dict[str, str]:
        """Returns the variables that the program is to be given."""
        os.chdir(self._space.work)
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):  # a PyTorchJob's count pods
            os.environ.pop(name, None)
        variables = self._torchrun_variables() if self._is_distributed else {}
        if self._port:
            variables["MASTER_ADDR"] = "127.0.0.1"
            variables["MASTER_PORT"] = str(self._port.number)
            variables.setdefault("PET_MASTER_PORT", variables["MASTER_PORT"])
        variables |= self._space.variables()
        if image_variables.is_in_image():
            image_variables.restore()
        return variables

    def _torchrun_variables(self) -> dict[str, str]:
        """torchrun takes its settings from PET_ variables, also where a command calls it itself."""
        request = self._space.request
        variables = {
            "PET_NPROC_PER_NODE": str(self._space.resources.processes),
            "PET_NNODES": str(request.nodes),
        }
        if rendezvous := request.rendezvous:
            variables["PET_NODE_RANK"] = str(request.rank)
            variables["PET_MASTER_ADDR"], variables["PET_MASTER_PORT"] = map(str, rendezvous)
        if request.nodes == 1:
            variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", _LOOPBACK)
        return variables


def execute(arguments: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(arguments[0], arguments)
