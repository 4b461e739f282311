"""Columns' names: from a header, or by position where there is none."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from stepwell.errors import InputError
from stepwell.storage.records.transform import TableInputs
from stepwell.text import counted, listing

NAMELESS = "Unnamed: "  # as pandas calls them, so that a DataFrame's names match
MOST_COLUMNS = 100_000


def column_names(header: Sequence[object], origin: str) -> list[str]:
    require_few_columns(len(header), origin)
    names = [str(name).strip() or f"{NAMELESS}{place}" for place, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has several columns named {listing(repeated, 3)}. The header must give each "
            "a name of its own. If that row is not the header, set data.header."
        )
    return names


def respelt(names: list[str], trained: TableInputs | None) -> list[str]:
    """A model's columns may come in other capitals, where that leaves no doubt."""
    if trained is None:
        return names
    known = [column.name for column in trained.columns]
    ours, theirs = Counter(map(str.casefold, known)), Counter(map(str.casefold, names))
    spelling = {n.casefold(): n for n in known if ours[n.casefold()] == theirs[n.casefold()] == 1}
    return [spelling.get(name.casefold(), name) for name in names]


def require_few_columns(count: int, origin: str) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"{origin} has over {MOST_COLUMNS:,} columns, which is the limit. "
            "Each example should be a row."
        )


def numbered(width: int, empty: Collection[int], targets: Sequence[str]) -> list[str]:
    """column_1 and so on. A target that is given by its place lends that column its name."""
    used = [place for place in range(width) if place not in empty] or [0]
    names = [f"column_{number + 1}" for number in range(used[-1] + 1 - used[0])]
    for target in targets:
        if target not in names and (place := place_of(target, len(names))) is not None:
            names[place] = target
    return [""] * used[0] + names + [""] * (width - 1 - used[-1])


def place_of(words: str, width: int) -> int | None:
    """Of "last" or "-1". A number counts only if it cannot matter whether one counts from 0."""
    word = re.sub(r"^(the\W+)?(col(umn)?[\W_]*?)?(?=-?\w)|[\W_]+col(umn)?$", "", words.lower())
    places = {"first": 0, "0": 0, "last": width - 1, str(width): width - 1}
    if re.fullmatch(r"-[1-9]\d{0,5}", word) and -int(word) <= width:
        return width + int(word)
    return places.get(word)


def as_in_training(
    width: int, empty: Collection[int], trained: TableInputs, origin: str
) -> list[str]:
    """For a file to predict from: it has the columns that training had, or all but the targets."""
    every = [name for name in trained.dialect.columns or [] if not name.startswith(NAMELESS)]
    inputs = {column.name for column in trained.columns}
    used = [place for place in range(width) if place not in empty] or [0]
    for start, end in ((0, width), (0, used[-1] + 1), (used[0], used[-1] + 1)):
        for names in (every, [name for name in every if name in inputs]):
            if len(names) == end - start:
                return [""] * start + names + [""] * (width - end)
    raise InputError(
        f"{origin} has no header and {counted(width, 'column')}. The model takes the "
        f"{len(every):,} that it was trained on, in their order, with or without the target."
    )
