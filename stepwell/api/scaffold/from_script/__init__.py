"""A spec for a script that the user already has, worked out from its source."""

import os
import warnings
from pathlib import Path

from stepwell.api.scaffold.from_script import paths
from stepwell.api.scaffold.from_script.data import add_data, data_option
from stepwell.api.scaffold.from_script.draft import Draft, read
from stepwell.api.scaffold.from_script.layout import layouts
from stepwell.api.scaffold.from_script.metric import add_metrics
from stepwell.api.scaffold.from_script.outputs import add_outputs
from stepwell.api.scaffold.from_script.params import add_space
from stepwell.api.scaffold.from_script.space import is_named
from stepwell.api.scaffold.from_script.text import spec_text
from stepwell.data.checks import check_data
from stepwell.errors import InputError
from stepwell.spec import Data, Mistake, load_spec
from stepwell.spec.loading import SPEC_FILE
from stepwell.spec.paths import existing_path, is_url
from stepwell.spec.scripts import Option


def init(script: Path, data: str | None = None) -> Path:
    """Write the spec beside the script, and warn of whatever is left to the user."""
    file = existing_path(script).with_name(SPEC_FILE)
    if os.path.lexists(file):
        raise InputError(f"{file} exists, and init overwrites nothing. Rename it, or delete it.")
    found = _draft(Path(os.path.abspath(script)), data and _source(data))  # noqa: PTH100
    text = spec_text(found)
    with file.open("x", encoding="utf-8") as written:
        written.write(text)
    for note in found.notes:
        warnings.warn(note, stacklevel=3)
    return file


def _source(data: str) -> str:
    def check(given: Data) -> list[Mistake]:
        return [] if is_url(given.source) else list(check_data(given))

    keys = {"data": {"source": data}, "train": {"command": ":"}, "tune": {"metric": "loss"}}
    return load_spec(keys, check_data=check).data.source


def _draft(script: Path, data: str | None) -> Draft:
    likely = layouts(script)
    with_data = (at for at in likely if paths.read_data(read(at, {}).calls, at.working))
    layout = next(with_data, likely[0])
    found = Draft(layout, read(layout))
    add_space(found)
    add_data(found, data)
    add_outputs(found)
    add_metrics(found)
    found.notes[:0] = [_ask_for(option, found) for option in found.missing]
    return found


def _ask_for(option: Option, found: Draft) -> str:
    start = " ".join([found.file, *found.script.subcommands[: option.level]])
    value = '"$VARIABLE"' if is_named(option, r".*(token|secret|password|key)") else "VALUE"
    cure = f"Put {' '.join([*option.flags[-1:], value])} into train.command, after {start}."
    if option is data_option(found):
        cure = f"Delete {SPEC_FILE}, and run init again with --data PATH."
    return f"{found.file} cannot start without {option.flag}, which has no default. {cure}"
