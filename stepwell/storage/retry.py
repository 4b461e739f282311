"""Retrying a service that is silent or failing, and waiting for something to happen.

A command at a terminal gives up after `timeout()`. A run's work is `waiting_out_outages()`.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import tenacity

from stepwell.errors import InputError

VARIABLE = "STEPWELL_TIMEOUT"
UNATTENDED = 180  # long enough for a service to restart, where nobody sits and waits
_AT_A_TERMINAL = 20
PATIENCE_VARIABLE = "STEPWELL_PATIENCE"
_PATIENCE = 1800
_AT_WORK = "STEPWELL_AT_WORK"  # a variable, so that it reaches the processes that the work starts
_SECONDS_TO_NOTICE, _SECONDS_BETWEEN_NOTICES = 5, 60

Result = TypeVar("Result")

_limit: ContextVar[int | None] = ContextVar("limit", default=None)
_listeners: list[Callable[[str], object]] = []
_noticed_at = -math.inf
os.register_at_fork(after_in_child=_listeners.clear)


def timeout() -> int:
    """The seconds that one request may take."""
    return _seconds(VARIABLE, _AT_A_TERMINAL)


def patience() -> int:
    """The seconds for which a run's work waits for a service to come back."""
    return _seconds(PATIENCE_VARIABLE, _PATIENCE)


@contextmanager
def waiting_out_outages(say: Callable[[str], object] | None = None) -> Iterator[None]:
    """Give `patience()` to all of this process's threads, and to the processes that it starts.

    Whichever thread waits tells the innermost `say`, or else stderr, once a minute.
    """
    patience()  # a wrong value is refused now, and not in the middle of an outage
    _listeners.append(listener := say or _listener())
    os.environ.setdefault(_AT_WORK, str(os.getpid()))
    try:
        yield
    finally:
        _listeners.remove(listener)
        if not _listeners and os.environ.get(_AT_WORK) == str(os.getpid()):
            del os.environ[_AT_WORK]


def is_at_work() -> bool:
    """Whether this process is `waiting_out_outages()`."""
    return _AT_WORK in os.environ


def once() -> AbstractContextManager[None]:
    """In this thread, each request is tried one time."""
    return _limited_to(0)


def briefly() -> AbstractContextManager[None]:
    """In this thread, each request is tried for as long as at a terminal."""
    return _limited_to(timeout())


def with_retries(
    request: Callable[[], Result],
    is_transient: Callable[[BaseException], bool],
    service: str = "the store",
) -> Result:
    """Try at growing intervals until the time is up, and at least twice. Raises the last error."""

    def is_over(state: tenacity.RetryCallState) -> bool:
        limit = _seconds_to_try()
        return not limit or (state.attempt_number > 1 and (state.seconds_since_start or 0) >= limit)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        stop=is_over,
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=10),
        before_sleep=lambda state: _notice(service, state.seconds_since_start or 0),
        reraise=True,
    )(request)


def wait_until(condition: Callable[[], object], seconds: float, interval: float = 0.1) -> bool:
    """Whether the condition came true in that time."""
    stop, wait = tenacity.stop_after_delay(seconds), tenacity.wait_fixed(interval)
    retry = tenacity.retry_if_result(lambda answer: not answer)
    poll = tenacity.Retrying(
        stop=stop, wait=wait, retry=retry, retry_error_callback=lambda _: False
    )
    return bool(poll(condition))


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or status >= 500


def timeout_message() -> str:
    if not (seconds := _seconds_to_try()):
        return "It was tried once."
    return f"Gave up after {seconds} s, which {PATIENCE_VARIABLE if _waits() else VARIABLE} sets."


def _seconds(variable: str, default: int) -> int:
    given = os.environ.get(variable) or str(default)
    if not given.isdecimal() or not int(given):
        raise InputError(f"{variable} should be a number of seconds, not {given!r}.")
    return int(given)


@contextmanager
def _limited_to(seconds: int) -> Iterator[None]:
    before = _limit.set(seconds)
    try:
        yield
    finally:
        _limit.reset(before)


def _seconds_to_try() -> int:
    if (limit := _limit.get()) is not None:
        return limit
    return patience() if _waits() else timeout()


def _waits() -> bool:
    return is_at_work() and _limit.get() is None and not _is_interrupted()


def _is_interrupted() -> bool:
    """After Ctrl-C the main thread cleans up and joins the others, so none of them waits long."""
    found: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    handling = found[1] if isinstance(found, tuple) else found  # a tuple before Python 3.12
    while isinstance(handling, BaseException) and not isinstance(handling, KeyboardInterrupt):
        handling = handling.__context__
    return handling is not None


def _notice(service: str, seconds: float) -> None:
    global _noticed_at
    is_due = time.monotonic() - _noticed_at > min(_SECONDS_BETWEEN_NOTICES, patience())
    if is_due and seconds >= min(_SECONDS_TO_NOTICE, timeout()) and _waits():
        _noticed_at = time.monotonic()
        _listener()(
            f"{service} has been away for {seconds:.0f} s. Stepwell waits up to {patience()} s."
        )


def _listener() -> Callable[[str], object]:
    return next(reversed(_listeners), _print)


def _print(reason: str) -> None:
    print(f"waiting: {reason}", file=sys.stderr, flush=True)
