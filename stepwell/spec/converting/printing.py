"""A draft as the text of a stepwell.yaml."""

import io
import re
import sys
import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import LiteralScalarString

from stepwell.spec.schema import Spec, Train, Tune
from stepwell.spec.section import Section

_WIDTH = 100
_SECTIONS: dict[tuple[str, ...], type[Section]] = {(): Spec, ("train",): Train, ("tune",): Tune}
_ON_ONE_LINE = (("tune", "space"), ("train", "params"))


def as_yaml(keys: dict[str, Any], heading: str, notes: list[str]) -> str:
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.width = sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(type(None), _null)
    yaml.dump(_styled(keys, ()), text)
    comments = [_comment(heading, ""), *(_comment(note, "- ") for note in notes)]
    return "\n".join([*comments, text.getvalue()])


def _null(representer: Any, _: None) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")


def _comment(text: str, bullet: str) -> str:
    """Nothing in a user's key may end the comment."""
    plain = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return textwrap.fill(
        plain,
        _WIDTH,
        initial_indent=f"# {bullet}",
        subsequent_indent="# " + " " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _styled(value: Any, path: tuple[str, ...]) -> Any:
    is_short = len(path) > 2 and path[:2] in _ON_ONE_LINE
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        order = _SECTIONS[path].known_keys() if path in _SECTIONS else list(value)
        keys = sorted(
            value, key=lambda key: (key == "space" and path == ("tune",), order.index(key))
        )
        styled = CommentedMap((key, _styled(value[key], (*path, key))) for key in keys)
    elif isinstance(value, list):
        styled = CommentedSeq(_styled(each, (*path, "")) for each in value)
        is_short |= not any(isinstance(each, dict) for each in value)
    else:
        is_script = path == ("train", "command") and re.search(r"[\n']|: ", value)
        is_plain = is_script and value.replace("\n", "").isprintable()
        return LiteralScalarString(value) if is_plain else value
    if is_short:
        styled.fa.set_flow_style()
    return styled
