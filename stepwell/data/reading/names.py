"""Columns' names: from a header, or by position where there is none."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from stepwell.data.reading.categories import folded
from stepwell.errors import InputError
from stepwell.storage.records.transform import TableInputs
from stepwell.text import counted, listing

UNNAMED = "Unnamed: "  # as pandas calls them, so that a DataFrame's names match
MAX_COLUMNS = 100_000


def column_names(header: Sequence[object], origin: str, remedy: str = "") -> list[str]:
    check_column_count(len(header), origin)
    names = [str(name).strip() or f"{UNNAMED}{index}" for index, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has several columns named {listing(repeated, 3)}. "
            f"Give each a name of its own.{remedy}"
        )
    return names


def match_case(names: list[str], known: Sequence[str]) -> list[str]:
    """Spell names as `known` does, where only case or spaces differ and the match is unique."""
    ours, theirs = Counter(map(folded, known)), Counter(map(folded, names))
    spelling = {
        folded(name): name for name in known if ours[folded(name)] == theirs[folded(name)] == 1
    }
    return [spelling.get(folded(name), name) for name in names]


def check_column_count(
    count: int, origin: str, remedy: str = "Each example should be a row."
) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{origin} has over {MAX_COLUMNS:,} columns, which is the limit. {remedy}")


def numbered(width: int, empty: Collection[int], targets: Sequence[str]) -> list[str]:
    """Names such as column_1. A target given by position, such as "last", names its column."""
    used = [index for index in range(width) if index not in empty] or [0]
    names = [f"column_{number + 1}" for number in range(used[-1] + 1 - used[0])]
    for target in targets:
        if target not in names and (index := position_of(target, len(names))) is not None:
            names[index] = target
    return [""] * used[0] + names + [""] * (width - 1 - used[-1])


def position_of(words: str, width: int) -> int | None:
    """The index that "first", "last" or "-2" means. Of plain numbers, only 0 and `width` count."""
    word = re.sub(r"^(the\W+)?(col(umn)?[\W_]*?)?(?=-?\w)|[\W_]+col(umn)?$", "", words.lower())
    indices = {"first": 0, "0": 0, "last": width - 1, str(width): width - 1}
    if re.fullmatch(r"-[1-9]\d{0,5}", word) and -int(word) <= width:
        return width + int(word)
    return indices.get(word)


def names_from_training(
    width: int, empty: Collection[int], trained: TableInputs, origin: str
) -> list[str]:
    """Name the columns of a file without a header, which may lack the targets, as in training."""
    every = [name for name in trained.dialect.columns or [] if not name.startswith(UNNAMED)]
    inputs = {column.name for column in trained.columns}
    used = [index for index in range(width) if index not in empty] or [0]
    for start, end in ((0, width), (0, used[-1] + 1), (used[0], used[-1] + 1)):
        for names in (every, [name for name in every if name in inputs]):
            if len(names) == end - start:
                return [""] * start + names + [""] * (width - end)
    raise InputError(
        f"{origin} has no header and {counted(width, 'column')}. The model takes the "
        f"{len(every):,} that it was trained on, in their order, with or without the target."
    )
