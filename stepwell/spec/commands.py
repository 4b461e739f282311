"""Kinds of value that only a user's own command needs."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from stepwell.spec.values import Text, listed, matching, parsed_by

_GIVEN = ("DATA_DIR", "RESULT_DIR", "CHECKPOINT_DIR", "LOG_DIR", "SUBID", "MODEL_DIR", "TEST_DIR")


def _no_nul(text: str) -> None:
    if "\0" in text:
        raise ValueError("cannot hold the character NUL.")


def _as_typed(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _environment(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if name in _GIVEN or name.startswith("STEPWELL_"):
            raise ValueError(f"cannot set {name}, which Stepwell gives each trial.")
    return variables


def _inside(pattern: str) -> None:
    path = PurePosixPath(pattern)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"should be a path inside the working folder, not {pattern!r}.")
    parts = PurePosixPath(pattern.removeprefix("!")).parts
    if any("**" in part and part != "**" for part in parts):
        raise ValueError(f"may have ** only as a whole folder, as in **/*.pt, not {pattern!r}.")


def _pattern(text: str) -> None:
    try:
        groups = re.compile(text).groups
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}.") from None
    if groups not in (1, 2):
        raise ValueError(
            f"needs one group, the value, or two, the name and the value. It has {groups}."
        )


Script = Annotated[Text, parsed_by(_no_nul)]
Environment = Annotated[
    dict[
        Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name")],
        Annotated[str, BeforeValidator(_as_typed), parsed_by(_no_nul)],
    ],
    AfterValidator(_environment),
]
Outputs = Annotated[list[Annotated[str, parsed_by(_inside)]], BeforeValidator(listed)]
Pattern = Annotated[str, parsed_by(_pattern)]
