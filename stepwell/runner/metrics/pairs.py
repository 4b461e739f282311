"""The syntax of a printed line: its step, and each number with the words in front of it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

NUMBER = (
    r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})++(?:\.\d+)?|\d++\.(?:\d++|(?=[eE][-+]?\d))|\.\d++"
    r"|\d++(?!,\d|\.\d))(?:[eE][-+]?\d+)?+|[-+]?(?i:nan|inf(?:inity)?)"
)
SHARE_OF_A_BAR = r"%\|[\s\d\#█▏▎▍▌▋▊▉]*+\|"
# Also as a dict, JSON or a tensor prints it. A time, a date, a path or a bar's share is no value.
_VALUE = re.compile(
    r"""(?: (?P<sign> [=:] | [-=]> | \b(?:is|was|of)\b | (?<=\w[ ])-(?=[ ]) ) [ \t]*
            (?: [\w.]{1,20}\( | ['"] )? (?: \[(?=[^,\s\]]{1,40}\]) )?
          | (?<=[ \t]) )"""
    rf"(?P<number>{NUMBER}) (?: (?:[ ]?/[ ]?|[ ](?:out[ ])?of[ ]) (?P<total>\d++(?!\.\d)) )?"
    r"(?! \w | [:-]\d | [/.]\w | " + SHARE_OF_A_BAR + ")",
    re.VERBOSE,
)
_WORD = r"(?<![\w.@/-])[^\W\d][\w/.@'^-]*+"
# Not the name of a file, a logger or a process, with which a line may begin.
_PLAIN_WORD = re.compile(r"(?i)[^\W\d_]+(?:-[^\W\d_]+)*|top-?\d+")
# Words that only single spaces divide, and perhaps a remark in brackets.
_PHRASE = re.compile(
    rf"{_WORD}(?:(?<!\.) \w[\w/.@'^-]*+){{0,11}}(?: ?[(\[][^()\[\]]{{1,30}}[)\]])?"
    r"(?=['\"]?[ \t│|]*$)"
)
_POSITION = re.compile(
    r"""(?<![\w/.-])(epoch|(?:global_)?steps?|iter(?:ation)?|(?:mini-?)?batch|fold|round|episode)"""
    r"""['"]?\s*+[=:#]?\s*+['"\[]?\s*+(\d{1,15}+)(?!\.\d|\w)(?:\s*+/\s*+\d+)?\]?"""
    r"|^\[(\d{1,15})\](?=\t)",  # a round of XGBoost or LightGBM
    re.IGNORECASE,
)
_NUMBERED = re.compile(
    r"(?i)\b(top|class|task|head|layer|label|level|model|the|on|for|at|with|in) +$"
)
_NEXT_PAIR = re.compile(r"[ \t]*(?:$|[^\w\s]|(?:[\w/.@-]++[ \t]*){1,3}?(?:[=:]|(?<=\s)[-+.]?\d))")
_PROSE_AFTER = re.compile(r" +(?:is|was|or|to|would|will|means)\b")
_COUNTED = re.compile(r" +(?:samples|examples|images|rows|epochs|batches|steps)\b(?! *[=:\d])")
# As in "Accuracy for k=5: 0.9" and "val_acc 0.7 -> 0.8".
_VALUE_FOLLOWS = re.compile(r"\)?\s*+(?::|-+>|is |was )\s*+[-+.]?\d")
_OF_PROGRESS = re.compile(r"(?i)loss|^(train|test|val|eval)[a-z]*$")
_REMARK_AFTER = re.compile(r"(?i)[ %]*(?:\((?=[a-z ]+\))|on (?:the )?)([a-z]+)")


class Label(NamedTuple):
    """In "Test set: mean loss: 1 (final)", they are "Test", "set"; "mean loss"; and "final"."""

    lead: tuple[str, ...]
    phrase: str
    remark: str
    has_sign: bool
    is_progress: bool  # as in "Test: [3/196]"


def as_float(number: str) -> float:
    """A comma divides thousands where it can, and else the decimals."""
    return float(re.sub(r"(?<!\b0),(?=\d{3}(?!\d))", "", number).replace(",", "."))


def step_of(line: str) -> int | None:
    """The epoch or, without one, the step."""
    found = {(unit or "step").lower(): int(a or b) for unit, a, b in _POSITION.findall(line)}
    counts = (count for unit, count in found.items() if not unit.endswith(("batch", "fold")))
    return found.get("epoch", next(counts, None))


def without_positions(line: str) -> str:
    """Of "Fold 2/5", the word is left."""
    return _POSITION.sub(lambda found: f"{found[1]} " if found[1] else "", line)


def pairs_in(line: str) -> Iterator[tuple[Label, float | None]]:
    """The number is None if it only tells the progress."""
    text, start = without_positions(line), 0
    for found in _VALUE.finditer(text):
        before = text[start : found.start()][-200:]
        if _is_value(found, before):
            phrase, remark = _PHRASE.search(before), _REMARK_AFTER.match(text, found.end())
            lead = re.findall(_WORD, before[: phrase.start()] if phrase else before)
            number = _number(found, phrase[0] if phrase else "")
            words = tuple(filter(_PLAIN_WORD.fullmatch, (word.rstrip("'.") for word in lead)))
            name = phrase[0].rstrip("'.") if phrase else ""
            label = Label(
                words, name, remark[1] if remark else "", bool(found["sign"]), number is None
            )
            yield label, number
            start = (remark or found).end()


def _is_value(found: re.Match[str], before: str) -> bool:
    """After a mere space, a whole number may be part of a name or of a sentence."""
    line, end, is_whole = found.string, found.end(), found["number"].lstrip("+-").isdecimal()
    if _VALUE_FOLLOWS.match(line, end) or (
        is_whole and not found["total"] and _COUNTED.match(line, end)
    ):
        return False
    if found["sign"] in ("=", ":", "->", "=>"):
        return True
    if _PROSE_AFTER.match(line, end):
        return False
    return not is_whole or bool(_NEXT_PAIR.match(line, end) and not _NUMBERED.search(before))


def _number(found: re.Match[str], phrase: str) -> float | None:
    """A count such as "Accuracy: 92/96" is a share. Of a loss or without a sign it is progress."""
    number = as_float(found["number"])
    if found["total"] is None:
        return number
    total, is_count = as_float(found["total"]), found["number"].isdecimal() and found["sign"]
    is_share = is_count and total and number <= total and not _OF_PROGRESS.search(phrase)
    return number / total if is_share else None
