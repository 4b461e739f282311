"""Values as YAML, for specs whose layout and comments we choose."""

import json
import re
from typing import Any

_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off)$)[A-Za-z_][\w./-]*", re.ASCII)


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(k)}: {inline(each)}" for k, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, str):
        return value if _PLAIN.fullmatch(value) else quoted(value)
    return json.dumps(value).replace("e-0", "e-")


def line_of_text(text: str) -> str:
    """For the rest of a line, where it needs no quotes as often as in a list."""
    is_plain = re.fullmatch(r"[A-Za-z][ -~]* [ -~]*[!-9;-~]", text) and not re.search(": | #", text)
    return text if is_plain else inline(text)


def quoted(text: str) -> str:
    """Text that YAML reads back as it is, even `no`, `1e3` or `a: b # c`."""
    escaped = (
        char if char.isprintable() else f"\\U{ord(char):08x}"
        for char in text.replace("\\", "\\\\").replace('"', '\\"')
    )
    return f'"{"".join(escaped)}"'
