"""What a check finds."""

from collections.abc import Callable
from typing import Literal, TypedDict

from stepwell.errors import StepwellError

Result = Literal["ok", "warning", "failed", "skipped"]
Outcome = tuple[Result, str]


class Check(TypedDict):
    check: str
    result: Result
    message: str


def checked(name: str, test: Callable[[], Outcome]) -> Check:
    """Our errors already name the cause and the cure."""
    try:
        result, message = test()
    except (StepwellError, OSError) as error:
        result, message = "failed", str(error)
    return Check(check=name, result=result, message=message)
