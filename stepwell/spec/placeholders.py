"""The braces in a command: `{lr}`, `{--lr}`, `{--amp/--no-amp}`, `{args}` and `{overrides}`."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal, NamedTuple

from stepwell.spec.flags import as_flag, as_override
from stepwell.spec.names import by_any_name, cuts, leaves
from stepwell.spec.quoting import COMMENT, LITERAL_TEXT, QUOTES, TEXT, contexts
from stepwell.spec.space import Params

_BRACES = re.compile(r"(?<![$\\])\{([^{}]+)\}")
_FLAG = re.compile(r"--(?P<name>\w[\w.-]*)(?: ?/ ?--?\w[\w.-]*)?")
_WORD_START = re.compile(r"(?<![^\s;&|(`])")
_WORD_END = re.compile(r"(\\\n)*([\s;&|)<>`]|\Z)")


class Placeholder(NamedTuple):
    form: Literal["value", "flag", "all", "other"]
    text: str  # between the braces
    name: str | None  # of the parameter, if there is such a one
    start: int
    end: int
    context: str

    def __str__(self) -> str:
        return f"{{{self.text}}}"


class Template:
    """A command with the parameters of one training. `given` are Stepwell's own, such as epochs."""

    def __init__(self, script: str, params: Params, given: Params) -> None:
        self.script, self.values = script, given | by_any_name(params)
        self._by_flag = {name.replace("-", "_"): name for name in self.values}
        self.placeholders = list(self._find())
        # With `model: resnet` beside `model.depth`, as in Hydra, {model} is no group.
        self._placed = {each.name for each in self.placeholders if each.name}
        self._groups = {name for name in self._placed if isinstance(self.values[name], dict)}
        rest = (name for name, _ in leaves(params) if not self.places(name))
        self.rest = {name: self.values[name] for name in rest}  # what {args} stands for

    def places(self, name: str) -> bool:
        """By its own name, or by that of its group."""
        return name in self._placed or any(group in self._groups for group, _ in cuts(name))

    def can_spread(self, placeholder: Placeholder) -> bool:
        """Whether it stands where bash takes several words, or none."""
        starts = _WORD_START.match(self.script, placeholder.start)
        ends = _WORD_END.match(self.script, placeholder.end)
        return bool(starts and ends) and placeholder.context not in (*QUOTES, TEXT, LITERAL_TEXT)

    def words(self, placeholder: Placeholder) -> list[str]:
        """Of a flag or of all parameters. Raises ValueError for a value that has no spelling."""
        if placeholder.name:
            flag, _, opposite = placeholder.text.replace(" ", "").partition("/")
            return as_flag(flag, self.values[placeholder.name], opposite)
        if placeholder.text == "overrides":
            return [as_override(name, value) for name, value in self.rest.items()]
        flags = ((name if name[:1] == "-" else f"--{name}", v) for name, v in self.rest.items())
        return [word for flag, value in flags for word in as_flag(flag, value)]

    def _find(self) -> Iterator[Placeholder]:
        starts, kinds = zip(*contexts(self.script), strict=True)
        for found in _BRACES.finditer(self.script):
            text, context = found[1], kinds[bisect_right(starts, found.start()) - 1]
            if context == COMMENT:
                continue
            if text in self.values:
                yield Placeholder("value", text, text, *found.span(), context)
            elif flag := _FLAG.fullmatch(text):
                yield Placeholder("flag", text, self._named(flag["name"]), *found.span(), context)
            elif text in ("args", "overrides"):
                yield Placeholder("all", text, None, *found.span(), context)
            else:
                yield Placeholder("other", text, None, *found.span(), context)

    def _named(self, flag: str) -> str | None:
        return flag if flag in self.values else self._by_flag.get(flag.replace("-", "_"))
