"""Placeholders that cannot be what the user meant."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from stepwell.spec.flags import as_flag
from stepwell.spec.names import leaves
from stepwell.spec.placeholders import GIVEN, Placeholder, Template
from stepwell.spec.schema import Spec
from stepwell.text import suggest

_FLAG_BEFORE = re.compile(r"(?<!\S)-{0,2}(\w[\w.-]*)[= ]['\"]?\Z")
_LOOK_BACK = 100
_MAX_EXAMINED = 200  # each is compared with every parameter


def placeholder_problems(spec: Spec) -> Iterator[tuple[tuple[str, str], str]]:
    """Each with the key of its command."""
    if not spec.train.command:
        return
    scripts = {
        ("train", "command"): spec.train.command,
        ("train", "setup"): spec.train.setup,
        ("evaluate", "command"): spec.evaluate.command,
    }
    params = spec.every_param
    templates = {key: Template(text, params, GIVEN) for key, text in scripts.items() if text}
    for key, template in templates.items():
        partner = templates.get(("train", "command" if key[1] == "setup" else "setup"), template)
        unplaced = [n for n in spec.space if not (template.passes(n) or partner.passes(n))]
        for each in [p for p in template.placeholders if p.form != "value"][:_MAX_EXAMINED]:
            if each.form == "other":
                problem = _typo(template, each, unplaced)
            else:
                problem = _misplaced(template, each) or _unspellable(template, each, spec)
            if problem:
                yield key, f"{each} {problem}"
        yield from ((key, problem) for problem in _not_omissible(template.script, spec))


def _not_omissible(script: str, spec: Spec) -> Iterator[str]:
    inactive = spec.inactive({})
    always = {name: value for name, value in spec.every_param.items() if name not in inactive}
    template = Template(script, always, GIVEN, inactive)
    for each in template.placeholders:
        try:
            template.span(each)
        except ValueError as error:
            yield str(error)


def _misplaced(template: Template, placeholder: Placeholder) -> str | None:
    if placeholder.form == "flag" and not placeholder.name:
        name = placeholder.text.partition("/")[0].removeprefix("--")
        return f"names no parameter of tune.space or train.params. {suggest(name, template.values)}"
    if template.can_spread(placeholder) or not (placeholder.name or template.rest):
        return None
    return (
        "becomes several words, or none, so it must stand by itself, outside quotes and "
        f"here-documents. To hand it to another shell: bash -c 'program \"$@\"' - {placeholder}"
    )


def _unspellable(template: Template, placeholder: Placeholder, spec: Spec) -> str | None:
    if placeholder.text == "overrides":
        return None
    values = list(leaves(spec.train.params))
    for name, dimension in spec.space.items():
        values += [(name, choice) for choice in dimension] if isinstance(dimension, list) else []
    spread = {placeholder.name} if placeholder.name else template.rest
    for name, value in values:
        try:
            as_flag(name, value if name in spread else None)
        except ValueError as error:
            return f"cannot spread {name}: {error}. Pass it as JSON, with {{{name}}}."
    return None


def _typo(template: Template, placeholder: Placeholder, unplaced: list[str]) -> str | None:
    """Braces have other uses, so they are wrong only where a searched parameter is missing."""
    text, start = placeholder.text.strip(), placeholder.start
    if not (unplaced and re.fullmatch(r"[A-Za-z_][\w.-]{0,99}", text)):
        return None
    before = _FLAG_BEFORE.search(template.script[max(start - _LOOK_BACK, 0) : start])
    is_quoted_word = template.script[start - 1 : start] == placeholder.context
    if placeholder.context and not (is_quoted_word and before):
        return None  # it may be awk's, or Python's
    by_spelling = {_plain(name): name for name in [*unplaced, "args", "overrides"]}
    near = get_close_matches(_plain(text), by_spelling, n=1, cutoff=0.75)
    near += [each for each in by_spelling if each.endswith(f".{_plain(text)}")]
    near += [_plain(before[1])] if before and _plain(before[1]) in by_spelling else []
    if not near:
        return None
    return f"names no parameter, so it is passed as it is. Did you mean {{{by_spelling[near[0]]}}}?"


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")
