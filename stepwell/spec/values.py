"""Kinds of value that several sections take. Each is kept as it was typed."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt

from stepwell.spec.paths import bucket_url, is_url, service_url

_BYTES = {"": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("KMGT", start=1)
    for suffix, base in (("", 1000), ("i", 1024))
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def size_in_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?)([KMGT]i?)?", text)
    if not match or not (size := int(float(match[1]) * _BYTES[match[2] or ""])):
        raise ValueError(f"should be a size such as 512Mi or 4Gi, not {text!r}.")
    return size


def kubernetes_size(size: str | int) -> str:
    """Spelt as Kubernetes would spell it, or Katib refuses the template."""
    count = math.ceil((size if isinstance(size, int) else size_in_bytes(size)) / 2**20)
    for unit in ("Mi", "Gi", "Ti"):
        if count % 1024:
            return f"{count}{unit}"
        count //= 1024
    return f"{count}Pi"


def in_seconds(text: str) -> int:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhd])", text)
    if not match or not (seconds := int(float(match[1]) * _SECONDS[match[2]])):
        raise ValueError(f"should be a time such as 90s, 30m, 6h or 2d, not {text!r}.")
    return seconds


def parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def matching(pattern: str, description: str) -> AfterValidator:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"should be {description}, not {text!r:.80}.")

    return parsed_by(check)


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def unquoted(value: Any) -> Any:
    """Text that spells a number as that number, since Kubernetes teaches us to quote them."""
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return value


Count = Annotated[StrictInt, Field(ge=1), BeforeValidator(unquoted)]
CountOrZero = Annotated[StrictInt, Field(ge=0), BeforeValidator(unquoted)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[str], BeforeValidator(listed)]
Size = Annotated[str, parsed_by(size_in_bytes)]
Duration = Annotated[str, parsed_by(in_seconds)]
Seed = Annotated[StrictInt, Field(ge=0, lt=2**32), BeforeValidator(unquoted)]
BLANK_OR_LOCATION = parsed_by(lambda text: is_url(text) and bucket_url(text))
Location = Annotated[Text, BLANK_OR_LOCATION]
Endpoint = Annotated[str, AfterValidator(service_url)]
Host = Annotated[str, AfterValidator(partial(service_url, with_path=True))]
ObjectName = Annotated[
    str,
    matching(
        r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?",
        "the name of a Kubernetes object: small letters, digits, '-' and '.'",
    ),
]
