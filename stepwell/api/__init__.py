"""The verbs of the command line, in Python. docs/commands.md describes both.

Each imports what it needs when it is called.
"""

from stepwell.api.cleaning import clean
from stepwell.api.pipelines import compile, schedule, schedules, unschedule, upload
from stepwell.api.projects import check, init
from stepwell.api.publishing import publish
from stepwell.api.registry import export, load, models, predict, promote, promotions
from stepwell.api.results import board, board_manifest, report, trial_table
from stepwell.api.resuming import rerun, resume
from stepwell.api.running import cancel, logs, run, runs, status
from stepwell.reporting.summary import Summary

__all__ = [
    "Summary",
    "board",
    "board_manifest",
    "cancel",
    "check",
    "clean",
    "compile",
    "export",
    "init",
    "load",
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
    "status",
    "trial_table",
    "unschedule",
    "upload",
]
