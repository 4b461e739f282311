"""The spec: what a run should do, checked before any work starts."""

from stepwell.spec.checks import Mistake, metric_conflicts
from stepwell.spec.data import Data, Split
from stepwell.spec.kubeflow import Kubeflow
from stepwell.spec.loading import SpecSource, default_store, load_spec
from stepwell.spec.objective import METRICS, Objective, Task
from stepwell.spec.overrides import Override, parse_overrides
from stepwell.spec.resources import Resources
from stepwell.spec.schema import Spec
from stepwell.spec.space import Params, Range, grid_values
from stepwell.spec.values import in_seconds, size_in_bytes
from stepwell.spec.yaml_reader import read_yaml

__all__ = [
    "METRICS",
    "Data",
    "Kubeflow",
    "Mistake",
    "Objective",
    "Override",
    "Params",
    "Range",
    "Resources",
    "Spec",
    "SpecSource",
    "Split",
    "Task",
    "default_store",
    "grid_values",
    "in_seconds",
    "load_spec",
    "metric_conflicts",
    "parse_overrides",
    "read_yaml",
    "size_in_bytes",
]
