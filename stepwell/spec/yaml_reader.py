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
        bare = re.search(r"(?m)(?:[\[,]|^ *-) *(![^\s!,\]]+)", text)
        cure = f" Put {bare[1]} in quotes." if bare else ""
        problem = f"this is not valid YAML: {error.problem}.{cure}"
        raise InputError(f"{origin}{line}: {problem}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{origin}: this is not valid YAML: {error}") from None
