"""How the YAML of a spec, or of another tool's sweep, is read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from stepwell.errors import InputError
from stepwell.spec.limits import limited_parser


class _WithoutDates(SafeConstructor):
    """As in YAML 1.2's core schema, so that 2024-12-31 and 0000-00-00 are both text."""


_WithoutDates.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
# Slips of typing and pasting, for which the parser's own words name no cause.
_CURES = {
    r"^ *(\t)[ \t]*[^\s#]": "Line {line} is indented with a tab. Use spaces.",
    r"(?:^ *-?|:)(\xa0)": "Line {line} has a no-break space, as text from the web does. Retype it.",
    r"^(```)": "Delete the lines that begin with {}.",
    r"(?:[\[,]|^ *-) *(![^\s!,\]]+)": "Put {} in quotes.",
}


def read_yaml(text: str, origin: str) -> Any:
    """Parse YAML 1.2, in which 1e-4 is a number and `no` is a word."""
    with yaml_reader(text, origin) as yaml:
        return yaml.load(text)


@contextmanager
def yaml_reader(text: str, origin: str) -> Iterator[YAML]:
    """A reader for this text, whose errors become an InputError that names the line."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Parser, yaml.Constructor = limited_parser(text, origin), _WithoutDates
    try:
        yield yaml
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"this is not valid YAML: {error.problem}.{_cure(text)}"
        raise InputError(f"{origin}{line}: {problem}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{origin}: this is not valid YAML: {error}") from None


def _cure(text: str) -> str:
    for pattern, cure in _CURES.items():
        if found := re.search(pattern, text, re.MULTILINE):
            return " " + cure.format(found[1], line=text.count("\n", 0, found.start(1)) + 1)
    return ""
