"""Helpers that several test files share."""

from rig.programs import ROOT, free_port, need, python_beside_katib, unavailable
from support.commands import (
    COMMAND,
    NO_DEFAULT_HOSTS,
    TINY,
    alive,
    as_flags,
    cli,
    cli_json,
    command_spec,
    last_run,
    listening,
    run_command,
    write,
)
from support.datasets import Prepared, checksums, houses, pictures, save, save_in_parts
from support.files import from_benchmarks, real_data, upstream
from support.records import form_and_spec, shown, trial_record

__all__ = [
    "COMMAND",
    "NO_DEFAULT_HOSTS",
    "ROOT",
    "TINY",
    "Prepared",
    "alive",
    "as_flags",
    "checksums",
    "cli",
    "cli_json",
    "command_spec",
    "form_and_spec",
    "free_port",
    "from_benchmarks",
    "houses",
    "last_run",
    "listening",
    "need",
    "pictures",
    "python_beside_katib",
    "real_data",
    "run_command",
    "save",
    "save_in_parts",
    "shown",
    "trial_record",
    "unavailable",
    "upstream",
    "write",
]
