"""The words of a command, written for bash such that users' text stays text."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby

# Text that Stepwell might take for one of its placeholders.
_BRACED = re.compile(r"""\{(?=[^{}'"]+\})""")


@dataclass(frozen=True)
class Parameter:
    name: str

    def __str__(self) -> str:
        return f"{{{self.name}}}"


@dataclass(frozen=True)
class Variable:
    """`name` may go on as bash allows between braces, as in HOME-default."""

    name: str

    def __str__(self) -> str:
        return f'"${self.name}"' if self.name.isidentifier() else f'"${{{self.name}}}"'


Word = list[str | Parameter | Variable]


def quoted(word: Word) -> str:
    pieces = (_quoted_text(each) if isinstance(each, str) else str(each) for each in joined(word))
    return "".join(pieces) or "''"


def _quoted_text(text: str) -> str:
    if "'" in text and not re.search(r'["$`\\]', text):  # it is easier to read
        return _BRACED.sub('{""', f'"{text}"')
    return _BRACED.sub("{''", shlex.quote(text))


def joined(word: Word) -> Word:
    """With each stretch of text in one piece."""
    pieces: Word = []
    for is_text, group in groupby(filter(None, word), lambda each: isinstance(each, str)):
        stretch = list(group)
        pieces += ["".join(map(str, stretch))] if is_text else stretch
    return pieces


def spaced(words: Iterable[Word], gap: str = " ") -> Word:
    return [piece for word in words for piece in (gap, *word)][1:]


def replaced(word: Word, pattern: str, by: Callable[[re.Match[str]], Word]) -> Word:
    """As re.sub, in the word's text."""
    pieces: Word = []
    for piece in joined(word):
        if not isinstance(piece, str):
            pieces.append(piece)
            continue
        end = 0
        for found in re.finditer(pattern, piece):
            pieces += [piece[end : found.start()], *by(found)]
            end = found.end()
        pieces.append(piece[end:])
    return joined(pieces)


def text_of(word: Word) -> str:
    """To search in, with a letter in the place of all that is not text."""
    return "".join(piece if isinstance(piece, str) else "x" for piece in word)
