"""The nodes of a training. The second and further each serve one attempt of the first."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepwell.engines.kubeflow.katib.failures import has_begun
from stepwell.engines.kubeflow.katib.lease import read_lease
from stepwell.engines.kubeflow.katib.pods import INTERRUPTED_EXIT
from stepwell.errors import StepwellError, StorageError
from stepwell.runner.request import TrialRequest
from stepwell.runner.worker_node import run_worker_node
from stepwell.storage import retry
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

_POLL_SECONDS = 1


def is_first() -> bool:
    return os.environ.get("PET_NODE_RANK", "0") == "0"


def wait_for_all(run: Run, trial: Trial) -> Trial:
    """No attempt begins before the task has seen every node running."""
    while not (trial.finished or ((lease := read_lease(run)) and trial.label in lease.whole)):
        time.sleep(_POLL_SECONDS)
        trial = trial.reread()
    return trial


def serve(
    run: Run, request: TrialRequest, scratch: Path, on_output: Callable[[bytes], object]
) -> Trial:
    """Returns the trial as the first node has left it, so that all pods end alike."""
    trial = run.trials.named(request.trial)
    # Until then, the last attempt may still be storing the checkpoint from which to go on.
    while not (trial.finished or has_begun(run, trial)):
        time.sleep(_POLL_SECONDS)
        trial = trial.reread()
    if trial.finished:
        return trial
    with _ended_with(trial):
        code = run_worker_node(request, scratch, on_output)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    deadline = time.monotonic() + retry.timeout()
    while code != INTERRUPTED_EXIT and _goes_on(trial):
        if code and time.monotonic() > deadline:
            raise StepwellError(f"This node's program exited with status {code}.")
        time.sleep(_POLL_SECONDS)
    return trial.reread()


def _goes_on(trial: Trial) -> bool:
    latest = trial.reread()
    return latest.state == "running" and latest.attempts == trial.attempts


@contextmanager
def _ended_with(trial: Trial) -> Iterator[None]:
    """torchrun cannot tell a first node that has given up from one that has yet to come."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            with suppress(StorageError), retry.once():
                if not _goes_on(trial):
                    os.kill(os.getpid(), signal.SIGTERM)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
