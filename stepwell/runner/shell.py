"""Putting parameters into a command, such that the shell never reads their values.

Each word becomes a reference to a variable, quoted to suit where it stands.
"""

import os
from hashlib import sha256

from stepwell.errors import CannotStartError
from stepwell.spec import Params
from stepwell.spec.flags import as_text
from stepwell.spec.placeholders import Placeholder, Template
from stepwell.spec.quoting import ANSI_C, LITERAL_TEXT, TEXT

_REFERENCES = {'"': "${%s}", TEXT: "${%s}", "'": "'\"${%s}\"'", ANSI_C: "'\"${%s}\"$'"}


def substitute(script: str, params: Params, given: Params) -> tuple[str, dict[str, str]]:
    """The script, and the variables that it needs. `given` are Stepwell's own, such as epochs."""
    template, variables = Template(script, params, given), {}

    def reference(word: str, at: Placeholder) -> str:
        if "\0" in word or (at.context == LITERAL_TEXT and "\n" in word):
            raise CannotStartError(f"the value of {at.text} cannot stand there. Read config.json")
        if at.context == LITERAL_TEXT:  # in which nothing is expanded, so it is safe
            return word
        # Named after its value, since a command and its setup share their variables.
        name = f"STEPWELL_PARAM_{sha256(os.fsencode(word)).hexdigest()[:16]}"
        variables[name] = word
        return _REFERENCES.get(at.context, '"${%s}"') % name

    parts, done = [], 0
    for each in template.placeholders:
        if (words := _words(template, each)) is not None:
            parts += [script[done : each.start], " ".join(reference(word, each) for word in words)]
            done = each.end
    return "".join([*parts, script[done:]]), variables


def _words(template: Template, placeholder: Placeholder) -> list[str] | None:
    """None for braces that stay as they are."""
    if placeholder.form == "value":
        return [as_text(template.values[placeholder.text])]
    if not (placeholder.name or placeholder.form == "all") or not template.can_spread(placeholder):
        return None
    try:
        return template.words(placeholder)
    except ValueError as error:
        raise CannotStartError(f"{placeholder}: {error}") from None
