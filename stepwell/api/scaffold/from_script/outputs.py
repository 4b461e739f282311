"""The model that a script saves, and the flags that make it save one in the trial's own folder."""

import shlex
from pathlib import PurePosixPath

from stepwell.api.scaffold.from_script import paths
from stepwell.api.scaffold.from_script.draft import PLACE, Draft
from stepwell.api.scaffold.from_script.space import is_named
from stepwell.spec.scripts import Option
from stepwell.spec.scripts.values import is_known

_SAVE_SWITCH = r"save(_(model|checkpoints?|weights|best|ckpt))?"
_OUTPUT = rf"(out(put)?|save|model|checkpoints?|ckpt|results?)(_(model|out|to))?{PLACE}"


def add_outputs(found: Draft) -> None:
    saved = paths.saved_models(found.as_started().calls)
    switches = [e for e in found.script.options if is_named(e, _SAVE_SWITCH) and e.const is True]
    for option in [each for each in switches if each.takes == "nothing" and not saved][:1]:
        found.fixed[option] = ("", True)
        saved = paths.saved_models(found.as_started().calls)
    for option in found.path_options(_OUTPUT):
        is_wanted = not saved or any(map(paths.is_outside, saved))
        if option not in found.fixed and (is_wanted or option.required):
            saved = _redirect(option, found) or saved
    prefix = found.layout.working.relative_to(found.layout.code)
    found.outputs = [str(prefix / path) for path in saved if not paths.is_outside(path)]
    if outside := [path for path in saved if paths.is_outside(path)]:
        found.notes.append(
            f"{found.file} saves {outside[0]}, which is no trial's own, so trials may overwrite "
            "it. Have it save at a relative path, and name that in train.outputs."
        )
    elif not saved:
        found.notes.append(
            f"{found.file} shows no model being saved, so there may be none to register. If it "
            "saves one, add `outputs: [FILE]` to train."
        )


def _redirect(option: Option, found: Draft) -> list[str]:
    """Have it save in the trial's own folder, if this option says where it saves."""
    default = option.default if isinstance(option.default, str) and is_known(option.default) else ""
    place = PurePosixPath(default).name if PurePosixPath(default).suffix else "output"
    calls = found.as_started({option: place}).calls
    saved = paths.saved_models(calls)
    if not any(path.startswith(place) for path in saved):
        if option.required and is_named(option, "(out(put)?|save|results?)_?(dir|folder)"):
            found.fixed[option] = (place, place)
        return []
    is_folder = any(path.startswith(f"{place}/") for path in saved)
    if is_folder and not any(each.startswith(place) for each in paths.made_folders(calls)):
        place = "."
    found.fixed[option] = (shlex.quote(place), place)
    return paths.saved_models(found.as_started().calls)
