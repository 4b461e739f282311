"""A spec for a script that the user already has, worked out from its source."""

import os
import shlex
import warnings
from dataclasses import replace
from pathlib import Path

from stepwell.api.scaffold.from_script import paths
from stepwell.api.scaffold.from_script.data import add_data, data_option
from stepwell.api.scaffold.from_script.draft import Draft, read
from stepwell.api.scaffold.from_script.layout import layouts
from stepwell.api.scaffold.from_script.metric import add_metrics
from stepwell.api.scaffold.from_script.outputs import add_outputs
from stepwell.api.scaffold.from_script.params import add_seed, add_space
from stepwell.api.scaffold.from_script.space import is_named
from stepwell.api.scaffold.from_script.text import spec_text
from stepwell.data.checks import check_data
from stepwell.errors import InputError
from stepwell.spec import Data, Mistake, load_spec
from stepwell.spec.loading import SPEC_FILE
from stepwell.spec.paths import existing_path, is_url
from stepwell.spec.scripts import Option
from stepwell.spec.scripts.values import is_known

_SECRET = r".*(token|secret|password|passwd|key|credentials?|url|uri|dsn)"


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
    # Its options are those that it has by default, and how it uses them shows on every branch.
    anyhow = read(layout)
    found = Draft(layout, replace(read(layout, {}), calls=anyhow.calls, tested=anyhow.tested))
    add_space(found)
    add_seed(found)
    add_data(found, data)
    add_outputs(found)
    _add_required_defaults(found)
    add_metrics(found)
    found.notes[:0] = [_ask_for(option, found) for option in found.missing]
    return found


def _add_required_defaults(found: Draft) -> None:
    """A default beside `required=True` is never used, but shows what is meant."""
    for option in found.missing:
        is_word = type(option.default) in (str, int, float) and is_known(option.default)
        if is_word and option.flags and option.takes == "one" and not is_named(option, _SECRET):
            found.fixed[option] = (shlex.quote(str(option.default)), option.default)


def _ask_for(option: Option, found: Draft) -> str:
    value = '"$VARIABLE"' if is_named(option, _SECRET) else "VALUE"
    start = " ".join([found.file, *found.script.subcommands[: option.level]])
    cure = f"Put {option.flag} {value} into train.command, after {start}."
    if option is data_option(found):
        cure = f"Delete {SPEC_FILE}, and run init again with --data PATH."
    elif not option.flags:
        positional = [e for e in found.script.options if not e.flags and e.level == option.level]
        place = positional.index(option) + 1
        cure = f"Put its value into train.command, as positional argument {place} after {start}."
    return f"{found.file} cannot start without {option.flag}. {cure}"
