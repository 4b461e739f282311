"""An engine decides where steps run, and nothing else.

local      every step in this process
kubeflow   a KFP task for each step, and Katib for the trials
slurm      a batch job for each step, which holds its trials
"""

from typing import Protocol

from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.storage.records.run import Run
from stepwell.text import suggest
from stepwell.workflow.callback import Callback

ENGINES = ("local", "kubeflow", "slurm")


class Engine(Protocol):
    """What the module `runs` of each engine has."""

    def preview(self, spec: Spec, until: str | None) -> str:
        """What `start` would submit."""

    def start(self, spec: Spec, until: str | None) -> Run: ...

    def resume(self, run: Run, spec: Spec, until: str | None) -> Run:
        """Take up a run that nobody drives any more, whichever engine did."""

    def see_through(self, run: Run, watcher: Callback) -> None:
        """Return once the run has ended."""

    def location(self, run: Run) -> str | None:
        """Where it goes on without this process, if it does."""

    def refresh(self, run: Run) -> None:
        """Record what only the cluster knows, such as an end that left no word in the store."""

    def require_free(self, run: Run) -> None:
        """Refuse a run that is still at work."""

    def cancel(self, run: Run) -> None:
        """What has ended stays as it is."""


def known(name: str) -> str:
    if name not in ENGINES:
        raise InputError(f"There is no engine {name!r}. {suggest(name, ENGINES)}")
    return name


def engine(name: str) -> Engine:
    """Imported on demand: a laptop's run needs no Kubernetes client."""
    if known(name) == "kubeflow":
        from stepwell.engines.kubeflow import engine as kubeflow

        return kubeflow
    if name == "slurm":
        from stepwell.engines.slurm import engine as slurm

        return slurm
    from stepwell.engines.local import engine as local

    return local
