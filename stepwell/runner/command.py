"""A user's command as a program."""

import re
import sys
from collections.abc import Callable

from stepwell.errors import Cause
from stepwell.runner.diagnosis import last_error, with_hint
from stepwell.runner.inputs import prepare_workspace, require_unchanged
from stepwell.runner.metrics import ALL_SOURCES, Metrics
from stepwell.runner.program import Outcome, Program, execute
from stepwell.runner.shell import substitute
from stepwell.runner.workspace import Workspace
from stepwell.storage.trial import Failure, Success, Trial

_OWN_LAUNCHER = re.compile(r"\b(torchrun|torch\.distributed\.\w+|accelerate launch|deepspeed\s)")
_BASH = ["bash", "-e", "-o", "pipefail", "-c"]  # a failure anywhere in it is the command's


class CommandProgram(Program):
    SOURCES = ALL_SOURCES
    CHECKS_CHECKPOINTS = False

    def __init__(self, space: Workspace, say: Callable[[str], object]) -> None:
        super().__init__(space, say)
        self._in_setup = space.root / "setup-has-not-ended"
        self._shards = prepare_workspace(space, say)
        spec = space.run.spec
        command = spec.evaluate.command if space.is_scoring else spec.train.command
        params = {"epochs": space.run.epochs} | space.params
        script, self._variables = substitute(command or "", params)
        if self._is_distributed and not _OWN_LAUNCHER.search(script):
            self._variables |= {"STEPWELL_COMMAND": script, "STEPWELL_PYTHON": sys.executable}
            launch = " ".join([*self._torchrun, "--no-python", *_BASH])
            script = f'"$STEPWELL_PYTHON" {launch} "$STEPWELL_COMMAND"'
        if spec.train.setup:  # in the same shell, so that what it exports or activates holds
            setup, variables = substitute(spec.train.setup, params)
            self._variables |= variables | {"STEPWELL_UNREADY": str(self._in_setup)}
            self._in_setup.touch()
            script = f'{setup}\n[ $? = 0 ]\nrm "$STEPWELL_UNREADY"\n{script}'
        self._script = script

    def start_from(self, origin: Trial) -> None:
        self._restore_checkpoint_of(origin, self._space.root)

    def main(self) -> int:
        self._enter_workspace(self._variables)
        return execute([*_BASH, self._script])

    def require_intact_data(self) -> None:
        require_unchanged(self._shards)

    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Outcome:
        curve = metrics.curve
        if code is not None and code >= 0 and self._in_setup.exists():
            return Failure(Cause.CANNOT_START, with_hint(f"train.setup failed: {last_error(log)}"))
        if code != 0:
            return None
        if not metrics.has_reported:
            return Failure(Cause.METRIC_MISSING, metrics.explain_absence())
        if curve.value is None:
            return Failure(Cause.DIVERGED, f"its last {metrics.name} was not finite")
        return Success(curve.value, {metrics.name: curve.value} | curve.latest, None)
