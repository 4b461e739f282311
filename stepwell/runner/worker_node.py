"""A trial on its second and further nodes. The harness, on the first, speaks for them all."""

import signal
import threading
from collections.abc import Callable
from pathlib import Path

from stepwell.runner.harness import SECONDS_TO_CHECKPOINT
from stepwell.runner.messages import Job
from stepwell.runner.process_tree import ProcessTree
from stepwell.runner.programs import prepare
from stepwell.runner.workspace import Workspace
from stepwell.storage.records.run import Run


def follow(job: Job, scratch: Path, on_output: Callable[[bytes], object]) -> int:
    """Returns the program's exit status, as a shell would give it."""
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    run = Run.at(job.run)
    trial = run.trial(job.trial)
    assert trial is not None
    program, _ = prepare(Workspace(run, trial, job, scratch), print)
    family = ProcessTree(program.main, on_output)
    try:
        while family.exit_code is None and not terminated.is_set():
            family.wait(0.5)
    finally:
        family.end(SECONDS_TO_CHECKPOINT)
    code = -signal.SIGTERM if terminated.is_set() else family.exit_code or 0
    return code if code >= 0 else 128 - code
