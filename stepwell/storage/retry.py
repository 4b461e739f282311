"""Retrying a service that is silent or failing, and waiting for something to happen."""

import os
from collections.abc import Callable
from typing import TypeVar

import tenacity

from stepwell.errors import InputError

VARIABLE = "STEPWELL_TIMEOUT"
UNATTENDED = 180  # long enough for a service to restart, where nobody sits and waits
_AT_A_TERMINAL = 20

Result = TypeVar("Result")


def timeout() -> int:
    given = os.environ.get(VARIABLE) or str(_AT_A_TERMINAL)
    if not given.isdecimal() or not int(given):
        raise InputError(f"{VARIABLE} should be a number of seconds, not {given!r}.")
    return int(given)


def with_retries(
    request: Callable[[], Result], is_transient: Callable[[BaseException], bool]
) -> Result:
    """Try at growing intervals until the time is up, and at least twice. Raises the last error."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        stop=tenacity.stop_after_delay(timeout()) & tenacity.stop_after_attempt(2),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=10),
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
    return f"Gave up after {timeout()} s, which {VARIABLE} sets."
