"""Putting parameters into a command, such that the shell never reads their values.

Each word becomes a reference to a variable, quoted to suit where it stands.
"""

import os
from hashlib import sha256

from stepwell.errors import CannotStartError
from stepwell.spec import Params
from stepwell.spec.placeholders import Placeholder, Template
from stepwell.spec.quoting import ANSI_C, LITERAL_TEXT, TEXT

_REFERENCES = {'"': "${%s}", TEXT: "${%s}", "'": "'\"${%s}\"'", ANSI_C: "'\"${%s}\"$'"}


def substitute(
    script: str, params: Params, given: Params, inactive: Params | None = None
) -> tuple[str, dict[str, str]]:
    """The script, and the variables that it needs. `given` are Stepwell's own, such as epochs."""
    variables = {}

    def reference(word: str, at: Placeholder) -> str:
        if "\0" in word or (at.context == LITERAL_TEXT and "\n" in word):
            raise CannotStartError(f"the value of {at.text} cannot stand there. Read config.json")
        if at.context == LITERAL_TEXT:  # in which nothing is expanded, so it is safe
            return word
        # Named after its value, since a command and its setup share their variables.
        name = f"STEPWELL_PARAM_{sha256(os.fsencode(word)).hexdigest()[:16]}"
        variables[name] = word
        return _REFERENCES.get(at.context, '"${%s}"') % name

    try:
        return Template(script, params, given, inactive).fill(reference), variables
    except ValueError as error:
        raise CannotStartError(str(error)) from None
