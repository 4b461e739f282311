"""Ending in good order when a scheduler, `kill` or a closing terminal asks for it."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stepwell.errors import InputError
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.status import is_running
from stepwell.storage.trial import Trial

SECONDS_TO_CANCEL = 60
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def signals_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, and let no second signal break off the clean-up.

    A signal that is ignored, as under nohup, or that has the caller's own handler stays so.
    """
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    on_main_thread = threading.current_thread() is threading.main_thread()
    ours = [each for each in _SIGNALS if on_main_thread and signal.getsignal(each) in defaults]
    before = {each: signal.signal(each, _interrupt) for each in ours}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def cancel_trial(run: Run, trial: Trial) -> None:
    """Leave word for its harness, on any engine, and give that some time to act on it."""
    if trial.kind not in (TrialKind.SEARCH, TrialKind.CONFIRMATION):
        raise InputError(f"A run cannot go on without {trial.name}. Cancel the whole run.")
    if trial.finished and trial.state != "cancelled":
        return
    trial.ask_to_cancel()
    deadline = time.monotonic() + SECONDS_TO_CANCEL
    while not (trial := trial.reread()).finished and time.monotonic() < deadline:
        if not is_running(run):
            trial.cancel()
        time.sleep(0.2)


def _interrupt(*_: object) -> None:
    # No flag: if a library swallows one interrupt, the next must still get through.
    handling = sys.exception()
    while handling and not isinstance(handling, KeyboardInterrupt):
        handling = handling.__context__
    if handling is None:
        raise KeyboardInterrupt
