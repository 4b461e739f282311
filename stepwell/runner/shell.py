"""Putting parameters into a command, such that the shell never reads their values.

Each `{name}` becomes a reference to a variable, quoted to suit where it stands.
"""

import json
import re
from collections.abc import Iterator

from pydantic import JsonValue

from stepwell.errors import CannotStartError
from stepwell.spec import Params

_SYNTAX = re.compile(
    r"""\\.|\$\(|\$'|[()'"`\n]|(?<!\S)#[^\n]*|<<<|<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>\w+)['"]?""",
    re.DOTALL,
)
_ANSI_C, _TEXT, _LITERAL_TEXT = "$'", "<<", "<<'"
_REFERENCES = {'"': "${%s}", _TEXT: "${%s}", "'": "'\"${%s}\"'", _ANSI_C: "'\"${%s}\"$'"}


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def substitute(script: str, params: Params, given: Params) -> tuple[str, dict[str, str]]:
    """The script, and the variables that it needs. `given` are Stepwell's own, such as epochs."""
    params = given | params
    places = {name: f"STEPWELL_PARAM_{place}" for place, name in enumerate(sorted(params))}
    contexts, variables = list(_contexts(script)), {}

    def reference(found: re.Match[str]) -> str:
        text = as_text(params[found[1]])
        context = next(each for start, each in reversed(contexts) if start <= found.start())
        if "\0" in text or (context == _LITERAL_TEXT and "\n" in text):
            raise CannotStartError(f"the value of {found[1]} cannot stand there. Read config.json")
        if context == _LITERAL_TEXT:  # in which nothing is expanded, so it is safe
            return text
        variables[places[found[1]]] = text
        return _REFERENCES.get(context, '"${%s}"') % places[found[1]]

    names = "|".join(map(re.escape, params))
    placeholder = re.compile(rf"(?<![$\\])\{{({names})\}}")
    return placeholder.sub(reference, script) if params else script, variables


def _contexts(script: str) -> Iterator[tuple[int, str]]:
    """From which position on which kind of quoting holds."""
    opened, at, texts = [""], 0, []
    yield 0, ""
    while found := _SYNTAX.search(script, at):
        mark, inside, at = found[0], opened[-1], found.end()
        quoted = inside in ("'", '"', _ANSI_C)
        if quoted and (mark[0] in "#<" or mark == "$'" or (inside == "'" and mark[0] == "\\")):
            at = found.start() + 1  # it means nothing here, but may hide the closing quote
        elif mark == {"(": ")", "$(": ")", _ANSI_C: "'"}.get(inside, inside):
            opened.pop()
        elif mark in (("$(", "`") if inside == '"' else () if quoted else (*"('\"`", "$(", "$'")):
            opened.append(mark)
        elif found["end"]:
            texts.append(found)
        elif mark == "\n" and texts and not quoted:
            for text in texts:
                yield at, _LITERAL_TEXT if text["quote"] else _TEXT
                end = re.compile(rf"^\t*{text['end']}$", re.MULTILINE).search(script, at)
                at = end.end() if end else len(script)
            texts.clear()
        yield at, opened[-1]
