"""Stepwell: from a dataset to a tuned, evaluated, registered model, in gated stages.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from stepwell.errors import STALE_CALLER, DataWarning, InputError, StepwellError
from stepwell.version import VERSION as __version__

if "stepwell.katib.trial" in sys.orig_argv:  # a pod of the first release runs this module
    sys.exit(STALE_CALLER)

if TYPE_CHECKING:
    from stepwell.api import *
    from stepwell.data.user_shards import Split, shards
    from stepwell.registry.model import Model
    from stepwell.reporting.summary import Summary
    from stepwell.reporting.tensorboard.server import Board
    from stepwell.script import log

__all__ = [
    "Board",
    "DataWarning",
    "InputError",
    "Model",
    "Split",
    "StepwellError",
    "Summary",
    "__version__",
    "board",
    "board_manifest",
    "cancel",
    "check",
    "clean",
    "compile",
    "export",
    "init",
    "load",
    "log",
    "logs",
    "models",
    "predict",
    "promote",
    "promotions",
    "publish",
    "report",
    "rerun",
    "resume",
    "run",
    "runs",
    "schedule",
    "schedules",
    "shards",
    "status",
    "trial_table",
    "unschedule",
    "upload",
]
_HOMES = {
    "Board": "reporting.tensorboard.server",
    "Model": "registry.model",
    "Split": "data.user_shards",
    "shards": "data.user_shards",
    "log": "script",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `import stepwell` costs nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'stepwell' has no attribute {name!r}")
    return getattr(import_module(f"stepwell.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
