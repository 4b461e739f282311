"""What is asked of every engine: submit, resume, cancel and check a run."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from stepwell.engines.checks import Check, check_project
from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.plugins import SAMPLERS
from stepwell.storage.run import Run
from stepwell.storage.status import is_running
from stepwell.workflow.callback import Callback
from stepwell.workflow.resuming import still_running


class Engine(ABC):
    """A subclass has to write the first four methods. The others have a default."""

    DETACHES: ClassVar[bool] = True  # whether a run goes on without the process that submitted it
    SHARES_DATA: ClassVar[bool] = True  # whether this machine can read all that its steps can

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def submit(self, spec: Spec, until: str | None) -> Run: ...

    @abstractmethod
    def resume(self, run: Run, spec: Spec, until: str | None) -> Run:
        """Take up a run that nobody drives any more, whichever engine did."""

    @abstractmethod
    def wait(self, run: Run, callback: Callback) -> None:
        """Return once the run has ended."""

    @abstractmethod
    def cancel(self, run: Run) -> None:
        """What has ended stays as it is."""

    def require_algorithm(self, spec: Spec) -> None:
        """Refuse a search that this engine cannot run. It is asked before any work."""
        require_own_algorithm(spec)

    def check(self, spec: Spec) -> Iterator[Check]:
        """Find out, without training, what would keep a run from working."""
        return check_project(spec)

    def dry_run(self, spec: Spec, until: str | None) -> str:
        """What `submit` would send."""
        return json.dumps(spec.with_defaults(), indent=2) + "\n"

    def location(self, run: Run) -> str | None:
        """Where a user finds a run that has detached."""
        return None

    def refresh(self, run: Run, quick: bool) -> None:
        """Record what only the cluster knows. With `quick`, only if it answers at once."""

    def require_idle(self, run: Run) -> None:
        """Refuse a run that is still at work."""
        if is_running(run):
            raise still_running(run)

    def may_retry(self, run: Run) -> bool:
        """Whether the cluster may yet start this failed run's step again."""
        return False

    def board_tunnel(self, run: Run, port: int | None = None) -> str | None:
        """The ssh command to the TensorBoard of the run's job, or to the one on this `port`."""
        return None

    def relaunch_command(self) -> None:
        """If a run should not be driven from this machine, start this command again elsewhere."""


def require_own_algorithm(spec: Spec) -> None:
    if spec.tune.algorithm not in SAMPLERS:
        without = ", and without tune.settings" if spec.tune.settings else ""
        raise InputError(
            f"tune.algorithm: {spec.tune.algorithm} needs a cluster with Katib. Use --on kubeflow, "
            f"or start a run with one of Stepwell's own algorithms: {', '.join(SAMPLERS)}{without}."
        )
