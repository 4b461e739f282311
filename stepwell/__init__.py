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
    from stepwell.api.cleaning import clean
    from stepwell.api.converting import convert
    from stepwell.api.pipelines import compile, schedule, schedules, unschedule, upload
    from stepwell.api.projects import check, init
    from stepwell.api.registering import register
    from stepwell.api.registry import (
        export,
        load,
        models,
        predict,
        promote,
        promotions,
        publish,
        serve,
    )
    from stepwell.api.results import board, board_manifest, compare, report, trial_table
    from stepwell.api.resuming import rerun, resume
    from stepwell.api.running import cancel, logs, run, runs, status
    from stepwell.data.user_shards import Split, shards
    from stepwell.registry.model import Model
    from stepwell.registry.serving.server import Server
    from stepwell.reporting.summary import Summary
    from stepwell.reporting.tensorboard.server import Board
    from stepwell.script import log

__all__ = [
    "Board",
    "DataWarning",
    "InputError",
    "Model",
    "Server",
    "Split",
    "StepwellError",
    "Summary",
    "__version__",
    "board",
    "board_manifest",
    "cancel",
    "check",
    "clean",
    "compare",
    "compile",
    "convert",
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
    "register",
    "report",
    "rerun",
    "resume",
    "run",
    "runs",
    "schedule",
    "schedules",
    "serve",
    "shards",
    "status",
    "trial_table",
    "unschedule",
    "upload",
]
_MODULES = {
    "api.cleaning": ["clean"],
    "api.converting": ["convert"],
    "api.pipelines": ["compile", "schedule", "schedules", "unschedule", "upload"],
    "api.projects": ["check", "init"],
    "api.registering": ["register"],
    "api.registry": [
        *("export", "load", "models", "predict", "promote", "promotions", "publish", "serve")
    ],
    "api.results": ["board", "board_manifest", "compare", "report", "trial_table"],
    "api.resuming": ["rerun", "resume"],
    "api.running": ["cancel", "logs", "run", "runs", "status"],
    "data.user_shards": ["Split", "shards"],
    "registry.model": ["Model"],
    "registry.serving.server": ["Server"],
    "reporting.summary": ["Summary"],
    "reporting.tensorboard.server": ["Board"],
    "script": ["log"],
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `import stepwell` costs nothing."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"stepwell.{module}"), name)
    raise AttributeError(f"module 'stepwell' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
