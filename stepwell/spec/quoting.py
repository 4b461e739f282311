"""How each part of a bash script is quoted."""

import re
from collections.abc import Iterator

_SYNTAX = re.compile(
    r"""\\.|\$\(|\$'|[()'"`\n]|(?<!\S)#[^\n]*|<<<|<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>\w+)['"]?""",
    re.DOTALL,
)
ANSI_C, TEXT, LITERAL_TEXT, COMMENT = "$'", "<<", "<<'", "#"
QUOTES = ("'", '"', ANSI_C)


def contexts(script: str) -> Iterator[tuple[int, str]]:
    """From which position on which kind of quoting holds."""
    opened, at, texts = [""], 0, []
    yield 0, ""
    while found := _SYNTAX.search(script, at):
        mark, inside, at = found[0], opened[-1], found.end()
        quoted = inside in QUOTES
        if quoted and (mark[0] in "#<" or mark == "$'" or (inside == "'" and mark[0] == "\\")):
            at = found.start() + 1  # it means nothing here, but may hide the closing quote
        elif mark == {"(": ")", "$(": ")", ANSI_C: "'"}.get(inside, inside):
            opened.pop()
        elif mark in (("$(", "`") if inside == '"' else () if quoted else (*"('\"`", "$(", "$'")):
            opened.append(mark)
        elif mark[0] == COMMENT:
            yield found.start(), COMMENT
        elif found["end"]:
            texts.append(found)
        elif mark == "\n" and texts and not quoted:
            for text in texts:
                yield at, LITERAL_TEXT if text["quote"] else TEXT
                end = re.compile(rf"^\t*{text['end']}$", re.MULTILINE).search(script, at)
                at = end.end() if end else len(script)
            texts.clear()
        yield at, opened[-1]
