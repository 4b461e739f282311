"""A user's command as a program."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from stepwell.errors import CannotStartError, Cause
from stepwell.runner.container import NO_BASH, Container
from stepwell.runner.diagnosis import last_error, with_hint
from stepwell.runner.image_variables import is_in_image
from stepwell.runner.inputs import Inputs
from stepwell.runner.lending import TORCHRUN, lend
from stepwell.runner.masked_output import READY, watched_setup
from stepwell.runner.metrics import ALL_SOURCES, Metrics
from stepwell.runner.params import hand_over
from stepwell.runner.program import Outcome, Program, execute
from stepwell.runner.shell import substitute
from stepwell.runner.workspace import Workspace
from stepwell.spec import Params
from stepwell.spec.scripts.uses import parameters_read
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.trial import Failure, Trial

_OWN_LAUNCHER = re.compile(r"\b(torchrun|torch\.distributed\.\w+|accelerate launch|deepspeed\s)")
_PYTHON = re.compile(r"(?<!\S)(?:(?:~|\$\w+)?[\w./+-]*/)?python[\d.]*(?!\S)")
_BASH = ["bash", "-e", "-o", "pipefail", "-c"]  # a failure anywhere in it is the command's
_LEND = 'export PYTHONPATH="$STEPWELL_LENT${PYTHONPATH:+:$PYTHONPATH}"'
_LAUNCH = f"""
for python in %s; do
    "$python" -c 'import importlib.util as u; assert u.find_spec("torch")' 2>/dev/null || continue
    "$python" "$STEPWELL_LENT/{TORCHRUN}" --no_python {" ".join(_BASH)} "$STEPWELL_COMMAND"
    exit
done
echo "Several processes are started by torchrun, and the command's python has no torch." >&2
exit 127
"""


class CommandProgram(Program):
    SOURCES = ALL_SOURCES
    CHECKS_CHECKPOINTS = False

    def __init__(self, space: Workspace, say: Callable[[str], object]) -> None:
        super().__init__(space, say)
        spec, image = space.run.spec, space.run.spec.train.image
        if is_in_image() and not shutil.which("bash"):
            raise CannotStartError(f"{image or 'the image'} {NO_BASH}")
        self._container = Container(space, image) if image and not is_in_image() else None
        self._ready = space.root / READY
        self._inputs = Inputs(space)
        command = spec.evaluate.command if space.is_scoring else spec.train.command
        given: Params = {"epochs": space.run.epochs, "seed": space.trial.record.seed}
        inactive = spec.inactive(space.params)
        script, self._variables = substitute(command or "", space.params, given, inactive)
        self._variables |= hand_over(space, say)
        if space.trial.kind == TrialKind.BASELINE:
            self._inputs.require_seen_whole(f"{spec.train.setup or ''}\n{command}")
        self._variables["STEPWELL_LENT"] = str(lend(space.root))
        if self._is_distributed and not _OWN_LAUNCHER.search(script):
            script = self._under_torchrun(script)
        if spec.train.setup:  # in the same shell, so that what it exports or activates holds
            setup, variables = substitute(spec.train.setup, space.params, given, inactive)
            setup, own = watched_setup(setup, space)
            self._variables |= variables | own
            script = f"{setup}; {_LEND}\n{script}"
        self._script = script

    def _under_torchrun(self, script: str) -> str:
        """That of the first Python with torch: the command's own, or else Stepwell's."""
        self._variables["STEPWELL_COMMAND"] = script
        pythons = [*_PYTHON.findall(script), "python", "python3"]
        if not (self._container or is_in_image()):
            self._variables["STEPWELL_PYTHON"] = sys.executable
            pythons.append('"$STEPWELL_PYTHON"')
        return _LAUNCH % " ".join(dict.fromkeys(pythons))

    def start_from(self, origin: Trial) -> None:
        self._restore_checkpoint_of(origin, self._space.root)

    def main(self) -> int:
        variables, arguments = self._enter_workspace() | self._variables, [*_BASH, self._script]
        if self._container:
            execute(self._inputs.protect(self._container.enter(arguments, variables, _LEND)))
        os.environ.update(variables)
        paths = (variables["STEPWELL_LENT"], os.environ.get("PYTHONPATH"))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return execute(self._inputs.protect(arguments))

    def parameters_read(self) -> dict[str, bool]:
        return parameters_read(self._space.run.spec, self._space.work)

    def require_intact_data(self, log: bytes) -> None:
        self._inputs.require_unchanged(log)

    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Outcome:
        if code is not None and code >= 0 and (error := self._start_failure(code, log, metrics)):
            return Failure(Cause.CANNOT_START, error)
        return metrics.outcome() if code == 0 else None

    def _start_failure(self, code: int, log: bytes, metrics: Metrics) -> str | None:
        if self._container and (error := self._container.failure(log)):
            return error
        error = last_error(log)
        hint = _hint(error) if code and not metrics.has_reported else None
        explained = f"{error.rstrip('.')}. {hint}" if hint else None
        if self._space.run.spec.train.setup and not self._ready.exists():
            return f"train.setup failed: {explained or with_hint(error)}"
        return explained


def _hint(error: str) -> str | None:
    if error.endswith("No module named 'stepwell'"):
        return "Stepwell lends it through $PYTHONPATH, so keep that: PYTHONPATH=src:$PYTHONPATH"
    if re.search(r"wandb.*(No API key|api_key not) configured", error):
        return "To do without a W&B account: --set train.env.WANDB_MODE=offline"
    # bash does not tell a folder on PATH that it may not enter from one without the program.
    searched = os.environ.get("PATH", "") if error.endswith("command not found") else error
    closed = is_in_image() and Path("/root").exists() and not os.access("/root", os.X_OK)
    if closed and re.search(r"(?<![\w/])/root/", searched):
        return (
            f"The pod's user, {os.getuid()}, may not enter /root. Move what is there, or set "
            "kubeflow.run_as_user: 0 if the cluster allows that"
        )
    return None
