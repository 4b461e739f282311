"""The braces in a command: `{lr}`, `{--lr}`, `{--amp/--no-amp}`, `{args}` and `{overrides}`."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from stepwell.spec.flags import as_flag, as_override, as_text
from stepwell.spec.names import by_any_name, cuts, leaves
from stepwell.spec.omitting import omitted_span
from stepwell.spec.quoting import COMMENT, LITERAL_TEXT, QUOTES, TEXT, contexts
from stepwell.spec.space import Params

# What Stepwell itself gives a command, for checks that need no real values.
GIVEN: Params = {"epochs": 1, "seed": 0}
_BRACES = re.compile(r"(?<![$\\])\{([^{}]+)\}")
_FLAG = re.compile(r"--(?P<name>\w[\w.-]*)(?: ?/ ?--?\w[\w.-]*)?")
_WORD_START = re.compile(r"(?<![^\s;&|(`])")
_WORD_END = re.compile(r"(\\\n)*([\s;&|)<>`]|\Z)")
_VALUE_START = re.compile(r"""(?<![^\s;&|(`"'=,:\[])|(?<=\s-\w)""")
_VALUE_END = re.compile(r"""[\s;&|)<>`"',\]}\\]|\Z""")
_CONFIG_END = re.compile(r"[\w./-]*\.(json|ya?ml|toml)\b")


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

    def __init__(
        self, script: str, params: Params, given: Params, inactive: Params | None = None
    ) -> None:
        present, absent = by_any_name(params), by_any_name(inactive or {})
        self.script, self.values = script, given | absent | present
        self._absent = absent.keys() - present.keys()
        self._by_flag = {name.replace("-", "_"): name for name in self.values}
        self.placeholders = list(self._find())
        self._spreads = any(
            each.form == "all" and self.can_spread(each) for each in self.placeholders
        )
        self._used = {each.name for each in self.placeholders}
        self._passed = {each.name for each in self.placeholders if self._is_argument(each)}
        rest = (name for name, _ in leaves(params) if not self._is_among(name, self._passed))
        self.rest = {name: self.values[name] for name in rest}  # what {args} stands for

    def uses(self, name: str) -> bool:
        """In any way, if only as a part of a folder's name."""
        return self._spreads or self._is_among(name, self._used)

    def passes(self, name: str) -> bool:
        """As an argument of its own."""
        return self._spreads or self._is_among(name, self._passed)

    def passes_as_flag(self, name: str) -> bool:
        """As one that has the parameter's own name."""
        return any(self._is_flag_for(name, each) for each in self.placeholders)

    def fill(self, spell: Callable[[str, Placeholder], str]) -> str:
        """With each word that a placeholder stands for, as `spell` writes it."""
        parts, done = [], 0
        for each in self.placeholders:
            if (words := self._words(each)) is not None:
                start, end = self.span(each)
                parts += [self.script[done:start], " ".join(spell(w, each) for w in words)]
                done = end
        return "".join([*parts, self.script[done:]])

    def span(self, placeholder: Placeholder) -> tuple[int, int]:
        """What it replaces. An inactive value takes its flag along, or raises ValueError."""
        braces = placeholder.start, placeholder.end
        if placeholder.form != "value" or placeholder.name not in self._absent:
            return braces
        if span := omitted_span(self.script, *braces, placeholder.context):
            return span
        name = placeholder.text
        raise ValueError(
            f"{placeholder} has no value in a trial whose `when` does not hold, and cannot be left "
            f"out where it stands. Make it an argument of its own, outside other quotes, as in "
            f"--{name}={placeholder} or --set={name}={placeholder}, or read it from config.json."
        )

    def preview(self) -> str:
        """To read, and not to run: nothing is quoted."""
        return self.fill(lambda word, _: word)

    def can_spread(self, placeholder: Placeholder) -> bool:
        """Whether it stands where bash takes several words, or none."""
        starts = _WORD_START.match(self.script, placeholder.start)
        ends = _WORD_END.match(self.script, placeholder.end)
        return bool(starts and ends) and placeholder.context not in (*QUOTES, TEXT, LITERAL_TEXT)

    def _words(self, placeholder: Placeholder) -> list[str] | None:
        """None for braces that stay. Raises ValueError for a value that has no spelling."""
        is_absent = placeholder.name in self._absent
        if placeholder.form == "value":
            return [] if is_absent else [as_text(self.values[placeholder.text])]
        if not ((placeholder.name or placeholder.form == "all") and self.can_spread(placeholder)):
            return None
        if placeholder.name:
            flag, _, opposite = placeholder.text.replace(" ", "").partition("/")
            return [] if is_absent else as_flag(flag, self.values[placeholder.name], opposite)
        if placeholder.text == "overrides":
            return [as_override(name, value) for name, value in self.rest.items()]
        flags = ((name if name[:1] == "-" else f"--{name}", v) for name, v in self.rest.items())
        return [word for flag, value in flags for word in as_flag(flag, value)]

    def _is_flag_for(self, name: str, placeholder: Placeholder) -> bool:
        if placeholder.form == "all":
            return placeholder.text == "args" and name in self.rest
        if placeholder.name != name:
            return False
        before = self.script[: placeholder.start].rstrip("\"'= ").replace("_", "-")
        return placeholder.form == "flag" or before.endswith(f"--{name.replace('_', '-')}")

    def _is_argument(self, placeholder: Placeholder) -> bool:
        """As in `--lr {lr}`, `lr={lr}`, `-j{jobs}` and `{model}.yaml`, and not in `runs/{lr}`."""
        starts = _VALUE_START.match(self.script, placeholder.start)
        ends = _VALUE_END.match(self.script, placeholder.end)
        return bool((starts and ends) or _CONFIG_END.match(self.script, placeholder.end))

    def _is_among(self, name: str, names: set[str | None]) -> bool:
        """With `model: vit` beside `model.depth`, as in Hydra, `model` is no group."""
        groups = (group for group, _ in cuts(name) if isinstance(self.values.get(group), dict))
        return name in names or not names.isdisjoint(groups)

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
