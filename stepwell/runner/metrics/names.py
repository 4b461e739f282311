"""A series' name, taken apart: "Best Val Loss" is a loss, of the validation split, and the best."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

Split = Literal["validation", "test", "training"]

BAR = "in a progress bar"  # a qualifier that no word gives
_SYNONYMS = {
    **dict.fromkeys(("vali", "valid", "validation", "validating", "validate"), "val"),
    **dict.fromkeys(("evaluation", "evaluating", "evaluate"), "eval"),
    **dict.fromkeys(("testing", "tst"), "test"),
    **dict.fromkeys(("training", "trn", "tr"), "train"),
    **dict.fromkeys(("average", "avg"), "mean"),
    "accuracy": "acc",
}
# They are no synonyms: beside a validation score, a holdout score is another number.
_VALIDATION = ("val", "eval", "dev", "holdout", "cv", "oob", "oof", "oos")
_SPLITS: dict[str, Split] = dict.fromkeys(_VALIDATION, "validation")
_SPLITS |= {"test": "test", "train": "training"}
# With these it is still the metric, as in val_loss_epoch. With the others it is a related one.
MILD_QUALIFIERS = frozenset(("mean", "epoch", "final", "score", "binary", "multi", "cross"))
_QUALIFIERS = MILD_QUALIFIERS | {
    *("best", "min", "max", "lowest", "highest", "previous", "prev", "last"),
    *("batch", "step", "running", "fold"),
}
# Words that say nothing when they stand alone, as in "The final loss on the test set".
FILLERS = frozenset(
    """a an the and is was on for of in at with set data dataset split model metric metrics result
    results score scores final finished done complete completed end current overall epoch step iter
    iteration episode round mon tue wed thu fri sat sun
    jan feb mar apr may jun jul aug sep oct nov dec utc am pm
    """.split()  # noqa: SIM905
)
_COMPOUNDS = {
    re.compile(r"(?i)\bh[eo]ld[ _-]?out(?![a-z])"): "holdout",
    **{
        re.compile(rf"(?i)\bout[ _-]of[ _-]{word}(?![a-z])"): f"oo{word[0]}"
        for word in ("bag", "fold", "sample")
    },
    re.compile(r"(?i)\bmini-?batch"): "batch",
    re.compile(r"(?i)\bin[_-]sample(?![a-z])"): "train",
    re.compile(r"(?i)\b(val|valid|eval|train|test)(?=loss|acc)"): r"\1_",
    re.compile(r"(?i)\bv_?(?=(loss|acc)\b)"): "val_",
}
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)|'s\b")


@lru_cache(4096)
def words_in(text: str) -> tuple[str, ...]:
    spaced = _WORD_BREAK.sub(" ", _without_compounds(text)).casefold()
    return tuple(_SYNONYMS.get(word, word) for word in re.findall(r"[^\W_]+", spaced))


def _without_compounds(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    for compound, words in _COMPOUNDS.items():
        text = compound.sub(words, text)
    return text


def split_word(words: Sequence[str]) -> str:
    """The last one, unless that only says that the test or training split was evaluated."""
    found = [word for word in words if word in _SPLITS]
    is_of_another = found[-2:] in (["test", "eval"], ["train", "eval"])
    return found[-2] if is_of_another else "".join(found[-1:])


class Name(NamedTuple):
    text: str
    split_word: str
    qualifiers: frozenset[str]
    parts: tuple[str, ...]  # the other words, such as ("teacher", "auxloss")

    @property
    def split(self) -> Split | None:
        return _SPLITS.get(self.split_word)

    @property
    def key(self) -> tuple[str, frozenset[str], str]:
        """The same for all spellings."""
        return self.split_word, self.qualifiers, "".join(self.parts)

    def is_spelt(self, other: "Name") -> bool:
        """Also where a lack of separators hides the words, as in valloss."""
        spellings = {"".join(words_in(name.text)) for name in (self, other)}
        return self.key == other.key or len(spellings) == 1

    def extras(self, wanted: "Name") -> frozenset[str] | None:
        """What it says beyond `wanted` and its split. None if it is another metric."""
        if self.is_spelt(wanted):
            return self.qualifiers & {BAR}
        if wanted.split not in (None, self.split) or not wanted.qualifiers <= self.qualifiers:
            return None
        for start in range(len(self.parts)):
            if "".join(self.parts[start:]) == "".join(wanted.parts):
                return self.qualifiers - wanted.qualifiers | {*self.parts[:start]}
        return None


@lru_cache(4096)
def parse_name(text: str, keep: frozenset[str] | None = None) -> Name:
    """Fillers are dropped, apart from those to `keep`. By default, all are kept."""
    fillers = frozenset() if keep is None else FILLERS - keep
    tokens = [words_in(token) for token in re.split(r"[\s/]+", _without_compounds(text))]
    tokens = [token for token in tokens if len(token) != 1 or token[0] not in fillers]
    qualifiers, parts = set(), []
    for token in tokens:
        own = [word for before, word in pairwise(("", *token)) if _qualifies(word, before)]
        qualifiers.update(own)
        parts.append("".join(word for word in token if word not in own and word not in _SPLITS))
    words = [word for token in tokens for word in token]
    if not any(parts):  # the metric is named `score`, `best` or `val`
        parts = [word for word in words or words_in(text) if word not in _SPLITS][-1:] or [text]
    named = tuple(filter(None, parts))
    return Name(text, split_word(words), frozenset(qualifiers) - {*named}, named)


def _qualifies(word: str, before: str) -> bool:
    """XGBoost and LightGBM number their validation sets."""
    return word in _QUALIFIERS or (word.isdecimal() and before in _SPLITS)
