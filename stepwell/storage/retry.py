"""How long Stepwell bears with a service that is silent or failing."""

import os
from collections.abc import Callable
from typing import TypeVar

import tenacity

from stepwell.errors import InputError

VARIABLE = "STEPWELL_TIMEOUT"
UNATTENDED = 180  # long enough for a service to restart, where nobody sits and waits
_AT_A_TERMINAL = 20

Result = TypeVar("Result")


def seconds() -> int:
    given = os.environ.get(VARIABLE) or str(_AT_A_TERMINAL)
    if not given.isdecimal() or not int(given):
        raise InputError(f"{VARIABLE} should be a number of seconds, not {given!r}.")
    return int(given)


def persist(request: Callable[[], Result], may_pass: Callable[[BaseException], bool]) -> Result:
    """Try at growing intervals until the time is up, and at least twice. Raises the last error."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        stop=tenacity.stop_after_delay(seconds()) & tenacity.stop_after_attempt(2),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=10),
        reraise=True,
    )(request)


def status_may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500


def gave_up() -> str:
    return f"Gave up after {seconds()} s, which {VARIABLE} sets."
