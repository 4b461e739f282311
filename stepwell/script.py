"""What a user's own script may call. It imports nothing heavy, and works outside a trial too."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat, SupportsInt

REPORTS_VARIABLE = "STEPWELL_REPORTS"
MANIFEST_FILE = "manifest.json"  # in $DATA_DIR, beside the shards


def log(step: SupportsInt, **metrics: SupportsFloat) -> None:
    """Report metrics at an epoch or another step. A value may be a tensor of one element.

    Under torchrun only the first process is heard. Outside a trial, the values are printed.
    """
    report("step", int(step), metrics)


def report(unit: str, step: int, metrics: Mapping[str, SupportsFloat]) -> None:
    values = {name: float(value) for name, value in metrics.items()}
    if os.environ.get("RANK", "0") != "0":
        return
    if path := os.environ.get(REPORTS_VARIABLE):
        with Path(path).open("a") as file:
            file.write(json.dumps([step, values]) + "\n")
    shown = " ".join(f"{name}={value:.6g}" for name, value in values.items())
    print(f"{unit} {step}: {shown}", flush=True)
