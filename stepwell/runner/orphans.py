"""What an attempt leaves on a machine when its harness is killed along with all above it."""

import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from stepwell.runner.process_tree import send_signal
from stepwell.script import REPORTS_VARIABLE
from stepwell.storage.records.trial import Attempt


def clean_up_after(attempt: Attempt) -> None:
    """Its processes are known by a variable, which names the attempt's own temporary folder."""
    name = attempt.scratch or ""
    if not name.startswith("stepwell-") or "/" in name:
        return
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.environ().get(REPORTS_VARIABLE, "")).parent.name == name:
                send_signal([process], signal.SIGKILL)
    shutil.rmtree(Path(tempfile.gettempdir(), name), ignore_errors=True)
