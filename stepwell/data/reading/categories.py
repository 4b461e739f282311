"""Which spellings mean one category: Bath, BATH and Bath with a space after it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_CASED_CODE = re.compile(r"[a-z][A-Z]\w?|(?:([A-Za-z])(?i:\1))+")  # mW, or the genotype AaBb
_FULL_STOP = re.compile(r"(?<=\w)\.$")
_FEW_LETTERS = 5


def folded(text: str, keep_case: bool = False) -> str:
    plain = " ".join(unicodedata.normalize("NFKC", text).split())
    plain = _FULL_STOP.sub("", plain)
    return plain if keep_case else plain.casefold()


def merged(counts: Mapping[str, int], keep_case: bool) -> dict[str, str]:
    """For each spelling, the commonest spelling of its category."""
    commonest_first = sorted(counts, key=lambda text: (-counts[text], text.isupper(), text))
    groups = _groups(commonest_first, keep_case)
    if _are_codes([group for group in groups if len(group) > 1]):
        groups = _groups(commonest_first, keep_case=True)
    return {text: group[0] for group in groups for text in group}


def _groups(texts: Iterable[str], keep_case: bool) -> list[list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[folded(text, keep_case)].append(text)
    return list(groups.values())


def _are_codes(clashes: list[list[str]]) -> bool:
    """Whether case carries meaning, as in an alphabet of classes. In y, Y, n and N it does not."""
    mixed = (text for group in clashes for text in group if not (text.islower() or text.isupper()))
    letters = sum(len(group[0]) == 1 for group in clashes)
    return letters > _FEW_LETTERS or any(map(_CASED_CODE.fullmatch, mixed))


def respelt_codes(texts: Sequence[str], levels: Sequence[str]) -> list[int]:
    """The index of the level that each text spells in another way, or -1."""
    keep_case = len(set(map(folded, levels))) < len(levels)
    index = {folded(level, keep_case): at for at, level in enumerate(levels)}
    return [index.get(folded(text, keep_case), -1) for text in texts]


def truth_codes(texts: Sequence[str], levels: Sequence[str]) -> list[int]:
    """Likewise where the levels are yes and no, which programs write as 1 and 0 or as booleans."""
    index = {truth(level): at for at, level in enumerate(levels)}
    if None in index or len(index) != len(levels):
        return [-1] * len(texts)
    return [index.get(truth(text), -1) for text in texts]


def truth(text: str) -> bool | None:
    return _TRUTH.get(text.lower())
