"""One process at a time drives a local run. Its heartbeat tells other machines that it is alive."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from stepwell.errors import InputError, StepwellError, StorageError
from stepwell.storage.advice import command_for
from stepwell.storage.records.heartbeat import Heartbeat
from stepwell.storage.retry import wait_until, waiting_out_outages
from stepwell.storage.run import Run

_INTERVAL = 5.0
_MISSED_BEATS = 6


@contextmanager
def heartbeats(run: Run) -> Iterator[None]:
    """A driver that finds its run taken over interrupts itself, and so ends its trials."""
    done, driver = threading.Event(), threading.get_ident()

    def keep_beating() -> None:
        while not done.wait(_INTERVAL):
            try:
                run.require_claim()
                _beat(run)
            except (StorageError, OSError):
                continue
            except StepwellError:
                if driver == threading.main_thread().ident:
                    signal.pthread_kill(driver, signal.SIGTERM)
                return

    with waiting_out_outages():
        _beat(run)
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with suppress(StorageError, OSError):
            _beat(run, ended=True)


def require_no_driver(run: Run) -> None:
    """Refuse a local run whose driver lives."""
    driver = run.record.driver
    if driver and _is_driven(run):
        raise InputError(
            f"{run.id} is running, in process {driver.pid} on {driver.host}. "
            f"Wait for it, or end it there: {command_for(run.store, 'cancel', run.id)}"
        )


def _beat(run: Run, ended: bool = False) -> None:
    run.store.write(run.heartbeat_key, Heartbeat(ended=ended).encode())


def _is_driven(run: Run) -> bool:
    """From afar, by watching the heartbeat for a change, since clocks may differ."""
    assert run.record.driver is not None
    read = partial(Heartbeat.find, run.store, run.heartbeat_key)
    first = read()
    if run.record.driver.is_gone() or (first and first.ended):
        return False
    if run.record.driver.is_here:
        return True
    seconds = 0 if first and first.is_lost else _MISSED_BEATS * _INTERVAL
    has_beaten = wait_until(lambda: read() != first, seconds, _INTERVAL / 10)
    return has_beaten and not ((latest := read()) and latest.ended)
