"""Which words of a command go with an inactive parameter's `{name}`, such as its flag."""

import re

from stepwell.spec.quoting import QUOTES

_GAP = r"(?:[ \t]|\\\n)+"
_KEY = r"[\w.+@/=-]*="
_ASSIGNMENT = r"[A-Za-z_]\w*=[^\s;&|]*"
_WORD_BEFORE = re.compile(rf"(?<![^\s;&|(`])(?P<outer>['\"]?)(?P<key>{_KEY})?(?P<inner>['\"]?)\Z")
_WORD_END = re.compile(r"(\\\n)*([\s;&|)<>`]|\Z)")
_FLAG_BEFORE = re.compile(rf"(?<!\S)--?(?P<name>[A-Za-z][\w.-]*){_GAP}\Z")
# What cannot be a second value of the same flag.
_NO_VALUE = re.compile(
    rf"""({_GAP})?([\n;&|)<>`#]|\d>|\Z|--?[A-Za-z]|\{{(--|args\}}|overrides\}})|"?\$@|{_KEY})"""
)
_COMMAND_START = re.compile(
    rf"(?:\A|(?<!\\)[\n;&|(`{{])\s*(?:(?:then|do|else){_GAP})?"
    rf"(?P<declares>(?:export|local|declare|readonly){_GAP})?(?:{_ASSIGNMENT}{_GAP})*\Z"
)
_PROGRAM = re.compile(rf"({_GAP}{_ASSIGNMENT})*{_GAP}(?!{_ASSIGNMENT})[\w./\"$~]")
_LOOK_BACK = 1000


def omitted_span(script: str, start: int, end: int, context: str) -> tuple[int, int] | None:
    """Of `--flag {name}`, `--flag={name}` or `key={name}`. None where the rest would be misread."""
    name, earliest = script[start + 1 : end - 1], max(start - _LOOK_BACK, 0)
    if not (word := _WORD_BEFORE.search(script, earliest, start)):
        return None
    quote = word["outer"] + word["inner"]
    is_quoted_alone = context == quote if quote else context not in QUOTES and "<<" not in context
    end += len(quote)
    if not (is_quoted_alone and script[:end].endswith(quote) and _WORD_END.match(script, end)):
        return None
    flag = _FLAG_BEFORE.search(script, earliest, word.start())
    if not word["key"]:
        is_whole = flag and (_is_named(flag["name"], name) or _NO_VALUE.match(script, end))
        return (flag.start(), end) if flag and is_whole else None
    if flag and not word["key"].startswith("-"):  # as in `--set key={name}`
        return None
    head = _COMMAND_START.search(script, earliest, word.start())
    if head and (head["declares"] or not _PROGRAM.match(script, end)):  # it would be read as empty
        return None
    return word.start(), end


def _is_named(flag: str, name: str) -> bool:
    return flag.replace("-", "_") in (name.replace("-", "_"), name.rpartition(".")[2])
