"""Stepwell: from a dataset to a tuned, evaluated, registered model, in gated stages.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from stepwell.errors import DataWarning, InputError, StepwellError
from stepwell.version import VERSION as __version__

if TYPE_CHECKING:
    from stepwell.api import (
        cancel,
        check,
        compile,
        init,
        load,
        logs,
        models,
        predict,
        run,
        runs,
        schedule,
        schedules,
        status,
        unschedule,
        upload,
    )
    from stepwell.registry.model import Model
    from stepwell.reporting.summary import Summary

__all__ = [
    "DataWarning",
    "InputError",
    "Model",
    "StepwellError",
    "Summary",
    "__version__",
    "cancel",
    "check",
    "compile",
    "init",
    "load",
    "logs",
    "models",
    "predict",
    "run",
    "runs",
    "schedule",
    "schedules",
    "status",
    "unschedule",
    "upload",
]


def __getattr__(name: str) -> object:
    """Import on first use, so that `import stepwell` costs nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'stepwell' has no attribute {name!r}")
    home = "stepwell.registry.model" if name == "Model" else "stepwell.api"
    return getattr(import_module(home), name)


def __dir__() -> list[str]:
    return __all__
