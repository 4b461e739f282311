"""What a user's own script may call. It imports nothing heavy, and works outside a trial too."""

import json
import os
from pathlib import Path
from typing import SupportsFloat, SupportsInt

REPORTS_VARIABLE = "STEPWELL_REPORTS"
MANIFEST_FILE = "manifest.json"  # in $DATA_DIR, beside the shards


def log(step: SupportsInt, **metrics: SupportsFloat) -> None:
    """Report metrics at an epoch or another step. A value may be a tensor of one element.

    Under torchrun only the first process is heard. Outside a trial, the values are printed.
    """
    values = {name: float(value) for name, value in metrics.items()}
    if os.environ.get("RANK", "0") != "0":
        return
    if path := os.environ.get(REPORTS_VARIABLE):
        with Path(path).open("a") as file:
            file.write(json.dumps([int(step), values]) + "\n")
    shown = " ".join(f"{name}={value:.6g}" for name, value in values.items())
    print(f"step {int(step)}: {shown}", flush=True)
