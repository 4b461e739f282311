"""An engine decides where a run's steps and trials run. Only this package knows their names."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from stepwell.errors import STALE_CALLER, InputError
from stepwell.text import suggest

if TYPE_CHECKING:
    from stepwell.engines.base import Engine
    from stepwell.engines.kubeflow.client import PipelineClient
    from stepwell.spec import Spec

# Each is imported on first use: a laptop's run needs no Kubernetes client.
ENGINES = {
    "local": "stepwell.engines.local.engine:LocalEngine",
    "kubeflow": "stepwell.engines.kubeflow.engine:KubeflowEngine",
    "slurm": "stepwell.engines.slurm.engine:SlurmEngine",
}
DEFAULT_ENGINE = "local"
# In a clone, these lie outside the folder stepwell/.
PACKAGES_AT_ROOT = ("stepwell.engines.kubeflow.components", "stepwell.engines.kubeflow.pipelines")


def get_engine(name: str) -> "Engine":
    if name not in ENGINES:
        raise InputError(f"There is no engine {name!r}. {suggest(name, ENGINES)}")
    engine: Engine = resolve_name(ENGINES[name])(name)
    return engine


def pipeline_client(spec: "Spec") -> "PipelineClient":
    """For the verbs that deal with pipelines and schedules, which one engine has."""
    from stepwell.engines.kubeflow.client import PipelineClient

    return PipelineClient(spec)


def __getattr__(name: str) -> object:
    if name == "outputs":  # each task of a pipeline from the first release imports it from here
        raise SystemExit(STALE_CALLER)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
