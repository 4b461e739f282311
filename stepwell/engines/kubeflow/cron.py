"""An ordinary cron line as KFP's, whose first field is seconds: it would run 0 2 * * * hourly."""

import re
from typing import NamedTuple

from stepwell.errors import InputError

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class _Field(NamedTuple):
    name: str
    least: int
    most: int
    words: str = ""

    def values(self, text: str) -> set[int]:
        found: set[int] = set()
        for part in text.split(","):
            match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([1-9]\d?))?", part, re.ASCII)
            if not match:
                raise self._mistake(part)
            first, last, step = match.groups()
            start = self._number(first) if first else self.least
            stop = self._number(last) if last else start if first and not step else self.most
            if start > stop:
                raise self._mistake(part)
            found.update(range(start, stop + 1, int(step or 1)))
        return found

    def _number(self, word: str) -> int:
        words = self.words.split()
        if word in words:
            return self.least + words.index(word)
        if not word.isdecimal() or not self.least <= int(word) <= self.most:
            raise self._mistake(word)
        return int(word)

    def _mistake(self, text: str) -> InputError:
        return InputError(
            f"--cron: {text!r} is no {self.name}, which runs from {self.least} to {self.most}."
        )


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of the week", 0, 7, "sun mon tue wed thu fri sat"),
)


def to_kfp(line: str) -> str:
    line = line.strip().lower()
    texts = _MACROS.get(line, line).split()
    if len(texts) != len(_FIELDS):
        raise InputError(
            "--cron takes five fields in quotes: minute, hour, day, month and day of the week. "
            f"'0 2 * * *' is every night at 02:00. {line!r} has {len(texts)}."
        )
    *_, days, months, weekdays = (f.values(text) for f, text in zip(_FIELDS, texts, strict=True))
    if texts[4] == "*" and min(days) > max(_LONGEST_MONTHS[month - 1] for month in months):
        raise InputError(f"--cron: {line!r} names a date that never comes.")
    if 7 in weekdays and not texts[4].startswith("*"):  # KFP knows Sunday only as 0
        texts[4] = ",".join(map(str, sorted({day % 7 for day in weekdays})))
    return " ".join(["0", *texts])


def from_kfp(line: str) -> str:
    """One that needs its seconds is shown as it is."""
    first, *rest = line.split() or [""]
    return " ".join(rest) if first == "0" and len(rest) == len(_FIELDS) else line
