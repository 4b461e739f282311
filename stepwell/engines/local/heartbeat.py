"""One process at a time drives a local run. Its pulse tells other machines that it is alive."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stepwell.errors import InputError, StepwellError, StorageError
from stepwell.storage.records.run import Run

_BEAT_SECONDS = 5.0
_MISSED_BEATS = 6


@contextmanager
def driving(run: Run) -> Iterator[None]:
    """A driver that finds its run taken over interrupts itself, and so ends its trials."""
    done, driver = threading.Event(), threading.get_ident()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            try:
                run.require_claim()
                run.beat()
            except (StorageError, OSError):
                continue
            except StepwellError:
                if driver == threading.main_thread().ident:
                    signal.pthread_kill(driver, signal.SIGTERM)
                return

    run.beat()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        with suppress(StorageError, OSError):
            run.beat(ended=True)


def require_free(run: Run) -> None:
    """Refuse a local run whose driver lives."""
    driver = run.record.driver
    if driver and _is_driven(run):
        raise InputError(
            f"{run.id} is running, in process {driver.pid} on {driver.host}. "
            f"Wait for it, or end it there: stepwell cancel {run.id}"
        )


def _is_driven(run: Run) -> bool:
    """From afar, by watching the pulse for a change, since clocks may differ."""
    assert run.record.driver is not None
    pulse = run.pulse()
    if run.record.driver.is_gone() or (pulse and pulse.ended):
        return False
    if run.record.driver.is_here:
        return True
    deadline = time.monotonic() + (0 if pulse and pulse.is_lost else _MISSED_BEATS * _BEAT_SECONDS)
    while time.monotonic() < deadline:
        time.sleep(_BEAT_SECONDS / 10)
        if (latest := run.pulse()) and latest != pulse:
            return not latest.ended
    return False
