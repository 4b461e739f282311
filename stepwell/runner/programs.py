"""What an attempt runs: a user's command or the built-in loop, alone or under torchrun."""

import faulthandler
import os
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, Protocol

from stepwell.errors import CannotStartError
from stepwell.runner.checkpoints import Checkpoints
from stepwell.runner.exits import last_words, with_hint
from stepwell.runner.inputs import furnish, require_unchanged
from stepwell.runner.messages import Failed, Order, Trained
from stepwell.runner.metrics import Metrics
from stepwell.runner.shell import fill_in
from stepwell.runner.workspace import Workspace
from stepwell.storage.records.checkpoint import STATE, Checkpoint
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Trial

_OWN_LAUNCHER = re.compile(r"\b(torchrun|torch\.distributed\.\w+|accelerate launch|deepspeed\s)")
_TRAINER = ["-m", "stepwell.training.trainer"]
_BASH = ["bash", "-e", "-o", "pipefail", "-c"]  # a failure anywhere in it is the command's


class Program(Protocol):
    def start_from(self, origin: Trial, say: Callable[[str], object]) -> None:
        """Begin with what an earlier run's training has left."""

    def main(self) -> int:
        """Runs in a child of the harness."""

    def require_intact_data(self) -> None:
        """Once it has ended."""

    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Trained | Failed | None:
        """What it says of itself. `code` is None if it was ended, and did not end by itself."""


def prepare(space: Workspace, say: Callable[[str], object]) -> tuple[Program, Checkpoint | None]:
    """The program, and the checkpoint of its own from which it goes on."""
    program = Command(space, say) if space.run.spec.train.command else Loop(space)
    restored = space.checkpoints.restore(space.root, say, code=space.code)
    if restored:
        say(f"It goes on from checkpoint {restored.number}.")
    elif origin := _origin(space):
        program.start_from(origin, say)
        say(f"It starts from {space.run.spec.train.start_from}.")
    return program, restored


class Command:
    def __init__(self, space: Workspace, say: Callable[[str], object]) -> None:
        self._space, self._unready = space, space.root / "setup-has-not-ended"
        self._shards = furnish(space, say)
        spec = space.run.spec
        command = spec.evaluate.command if space.trial.record.model else spec.train.command
        params = {"epochs": space.run.epochs} | space.params
        script, self._variables = fill_in(command or "", params)
        if _is_distributed(space) and not _OWN_LAUNCHER.search(script):
            self._variables |= {"STEPWELL_COMMAND": script, "STEPWELL_PYTHON": sys.executable}
            launch = " ".join([*_torchrun(space), "--no-python", *_BASH])
            script = f'"$STEPWELL_PYTHON" {launch} "$STEPWELL_COMMAND"'
        if spec.train.setup:  # in the same shell, so that what it exports or activates holds
            setup, variables = fill_in(spec.train.setup, params)
            self._variables |= variables | {"STEPWELL_UNREADY": str(self._unready)}
            self._unready.touch()
            script = f'{setup}\n[ $? = 0 ]\nrm "$STEPWELL_UNREADY"\n{script}'
        self._script = script

    def start_from(self, origin: Trial, say: Callable[[str], object]) -> None:
        _fetch_checkpoint(origin, self._space, self._space.root, say)

    def main(self) -> int:
        _enter(self._space, self._variables)
        return _execute([*_BASH, self._script])

    def require_intact_data(self) -> None:
        require_unchanged(self._shards)

    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Trained | Failed | None:
        curve = metrics.curve
        if code is not None and code >= 0 and self._unready.exists():
            return Failed("cannot-start", with_hint(f"train.setup failed: {last_words(log)}"))
        if code != 0:
            return None
        if not metrics.has_news:
            return Failed("metric-missing", metrics.explain_absence())
        if curve.value is None:
            return Failed("diverged", f"its last {metrics.name} was not finite")
        return Trained(curve.value, {metrics.name: curve.value} | curve.latest, None)


class Loop:
    def __init__(self, space: Workspace) -> None:
        job, self._space = space.job, space
        device, copies = job.device.partition(":")[0], str(job.copies) if job.copies else None
        self._order = Order(job.run, job.trial, device, copies, None, str(space.root / "answer"))

    def start_from(self, origin: Trial, say: Callable[[str], object]) -> None:
        start = self._space.root / "start" / self._space.checkpoint.name
        start.mkdir(parents=True)
        if origin.state == "succeeded":
            origin.store.download(origin.model_key, start)
        else:
            _fetch_checkpoint(origin, self._space, start.parent, say)
        self._order = self._order._replace(start=str(start))

    def main(self) -> int:
        _enter(self._space, self._order.as_variables())
        if _is_distributed(self._space):
            _execute([sys.executable, *_torchrun(self._space), *_TRAINER])
        if sys.platform == "darwin":  # Apple's frameworks, MPS among them, do not survive a fork
            _execute([sys.executable, *_TRAINER])
        from stepwell.training import trainer

        faulthandler.enable()
        return trainer.main()

    def require_intact_data(self) -> None:
        """It maps its shards read-only."""

    def outcome(self, code: int | None, log: bytes, metrics: Metrics) -> Trained | Failed | None:
        said = self._order.outcome()
        return None if code is None and isinstance(said, Failed) else said


def _origin(space: Workspace) -> Trial | None:
    """The earlier training that `train.start_from` names."""
    named = space.run.spec.train.start_from
    if not named or space.trial.record.model:
        return None
    run, _, label = named.partition("/")
    if origin := Run.find(space.run.store, run).trial(label):
        return origin
    raise CannotStartError(f"train.start_from: {run} has no trial {label}")


def _fetch_checkpoint(
    origin: Trial, space: Workspace, root: Path, say: Callable[[str], object]
) -> None:
    if not Checkpoints(origin).restore(root, say, only=STATE):
        raise CannotStartError(f"{space.run.spec.train.start_from} has left no checkpoint")


def _is_distributed(space: Workspace) -> bool:
    return space.resources.processes * space.job.nodes > 1


def _torchrun(space: Workspace) -> list[str]:
    alone = ["--standalone", "--local-addr=127.0.0.1"] if space.job.nodes == 1 else []
    return ["-P", "-m", "torch.distributed.run", *alone]


def _enter(space: Workspace, variables: dict[str, str]) -> None:
    """torchrun takes its settings from PET_ variables, also where a command calls it itself."""
    os.chdir(space.work)
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):  # a PyTorchJob's count pods, not processes
        os.environ.pop(name, None)
    if _is_distributed(space):
        os.environ["PET_NPROC_PER_NODE"] = str(space.resources.processes)
        os.environ["PET_NNODES"] = str(space.job.nodes)
        if rendezvous := space.job.rendezvous:
            os.environ["PET_NODE_RANK"] = str(space.job.rank)
            os.environ["PET_MASTER_ADDR"], os.environ["PET_MASTER_PORT"] = map(str, rendezvous)
        if space.job.nodes == 1:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    os.environ.update(space.variables() | variables)
    tempfile.tempdir = None


def _execute(arguments: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(arguments[0], arguments)
