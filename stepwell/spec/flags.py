"""Parameters as the words that argparse, click, absl and Hydra read."""

import json
import re
from decimal import Decimal

from pydantic import JsonValue

_NEGATIVE_NUMBER = re.compile(r"-\d+|-\d*\.\d+")  # all that argparse does not take for a flag
_HYDRA_WORD = re.compile(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z_/][\w./-]*", re.ASCII)


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_flag(flag: str, value: JsonValue, opposite: str | None = None) -> list[str]:
    """Raises ValueError for a list that cannot be spread."""
    if value is True:
        return [flag]
    if value is False or value is None:
        return [opposite] if opposite and value is False else []
    words = [_word(each) for each in (value if isinstance(value, list) else [value])]
    dashed = [word for word in words if word[:1] == "-" and not _NEGATIVE_NUMBER.fullmatch(word)]
    if dashed and len(words) > 1:
        raise ValueError(f"{dashed[0]!r:.60} in a list would be taken for a flag")
    return [f"{flag}={words[0]}"] if dashed else [flag, *words]


def _word(value: JsonValue) -> str:
    if isinstance(value, float) and 1e3 <= abs(value) < 1e16 and value.is_integer():
        return str(int(value))  # YAML makes a float of 1e4 steps, which type=int would refuse
    if isinstance(value, float) and value < 0:
        digits = f"{Decimal(repr(value)):f}"
        return digits if "." in digits else f"{digits}.0"
    return as_text(value)


def as_override(name: str, value: JsonValue) -> str:
    return f"{name}={_for_hydra(value)}"


def _for_hydra(value: JsonValue) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        keys = (re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", key) for key in value)
        return "{" + ",".join(map("{}:{}".format, keys, map(_for_hydra, value.values()))) + "}"
    if not isinstance(value, str) or _HYDRA_WORD.fullmatch(value):
        return as_text(value)
    # OmegaConf would resolve ${...}. Both grammars count backslashes only before what they escape.
    text = re.sub(r"(?<!\\)(\\*)\$\{", r"\1\1\\${", value)
    text = re.sub(r"(?<!\\)(\\*)('|\Z)", lambda at: at[1] * 2 + (at[2] and "\\'"), text)
    return f"'{text}'"
