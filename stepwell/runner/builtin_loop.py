"""The built-in loop as a program. It is known by its module's name, and torch stays out of here."""

import os
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module

from stepwell.errors import CannotStartError
from stepwell.runner.metrics import Metrics
from stepwell.runner.metrics.files import LoggedLines
from stepwell.runner.program import Outcome, Program, execute
from stepwell.runner.workspace import Workspace
from stepwell.spec import Spec
from stepwell.storage.trial import Trial
from stepwell.training.request import TrainingRequest

_TRAINER = "stepwell.training.trainer"


class LoopProgram(Program):
    SOURCES = (LoggedLines,)
    CHECKS_CHECKPOINTS = True

    def __init__(self, space: Workspace, say: Callable[[str], object]) -> None:
        super().__init__(space, say)
        asked, reply = space.request, str(space.root / "reply")
        device, copies = asked.device.partition(":")[0], str(asked.copies) if asked.copies else None
        self._request = TrainingRequest(asked.run, asked.trial, device, copies, None, reply)

    @classmethod
    def preload(cls, spec: Spec) -> None:
        if not spec.train.resources.distributed:
            import_module(_TRAINER).preload(spec)

    def start_from(self, origin: Trial) -> None:
        start = self._space.root / "start" / self._space.checkpoint.name
        start.mkdir(parents=True)
        if origin.state == "succeeded":
            if not origin.store.entries(origin.model_key):
                raise CannotStartError(
                    f"the model of {self._space.run.spec.train.start_from} has been removed, as "
                    "`stepwell clean` does with those that lost. Leave out --trial, to start from "
                    "that run's best"
                )
            origin.store.download(origin.model_key, start)
        else:
            self._restore_checkpoint_of(origin, start.parent)
        self._request = self._request._replace(start=str(start))

    def main(self) -> int:
        os.environ.update(self._enter_workspace() | self._request.as_variables())
        tempfile.tempdir = None
        if self._is_distributed:
            execute([sys.executable, "-P", "-m", "stepwell.training.torchrun", "-m", _TRAINER])
        if sys.platform == "darwin":  # Apple's frameworks, MPS among them, do not survive a fork
            execute([sys.executable, "-m", _TRAINER])
        return int(import_module(_TRAINER).main())

    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Outcome:
        return self._request.outcome()
