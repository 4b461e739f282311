"""The data that a script reads."""

import os
import re
import shlex
from pathlib import Path, PurePosixPath

from stepwell.api.scaffold.from_script import paths
from stepwell.api.scaffold.from_script.draft import PLACE, Draft
from stepwell.api.scaffold.from_script.space import is_named
from stepwell.data.raw import TEST_FOLDER
from stepwell.spec import Spec
from stepwell.spec.paths import is_url
from stepwell.spec.scripts import Option
from stepwell.spec.scripts.values import UNKNOWN
from stepwell.storage.snapshots import MAX_BYTES
from stepwell.storage.snapshots.selection import files_for_command

_OPTIONS = rf"(train_)?(data(set)?|input|csv|images)(_csv)?{PLACE}|train_?(dir|path|file|csv)"
_PROBE = "the-data"


def add_data(found: Draft, given: str | None) -> None:
    calls = found.as_started().calls
    inputs = paths.read_data(calls, found.layout.working)
    if given:
        _hand_over(found, given, inputs)
    elif inputs:
        written = [found.layout.working / path for path in paths.written(calls)]
        found.source = _source(found, inputs, list(filter(os.path.exists, written)))
        _note_left_behind(found, inputs)
    elif folders := [
        each for each in paths.downloaded(calls) if each[0] not in "/~" and each.strip("./")
    ]:
        found.notes.append(
            f"Each trial will download the data again. To avoid that, run {found.file} once by "
            f"hand, and add `data: {{source: {found.shown(found.layout.working / folders[0])}}}`."
        )


def data_option(found: Draft) -> Option | None:
    """`--dataset` may name a place or a dataset. What the script does with it tells."""

    def is_read(option: Option) -> bool:
        texts = paths.read(found.as_started({option: _PROBE}).calls)
        return any(text.startswith(_PROBE) for text in texts)

    named = found.path_options(_OPTIONS)
    clear = (each for each in named if not is_named(each, "dataset|input|images"))
    return next(filter(is_read, named), None) or next(clear, None)


def _source(found: Draft, inputs: list[Path], written: list[Path]) -> Path | None:
    """Their common folder or, if that holds more than data, the largest."""
    source = Path(os.path.commonpath(inputs))
    if any(path.is_relative_to(source) for path in [*found.script.trees, *written]):
        source = max(inputs, key=lambda path: (path.is_dir(), path.stat().st_size))
    names_test = any(re.search(rf"(^|/){TEST_FOLDER}(/|$)", text) for text in found.script.texts)
    if names_test and (source / TEST_FOLDER).is_dir():  # which trials would not see
        return None
    return source if source.is_relative_to(found.layout.code.parent) else None


def _note_left_behind(found: Draft, inputs: list[Path]) -> None:
    rest = [path for path in inputs if not (found.source and path.is_relative_to(found.source))]
    if not rest:
        return
    sources = [str(found.source)] if found.source else []
    copied = list(
        filter(Path.is_file, files_for_command(found.layout.code.resolve(), Spec(), sources))
    )
    fits = sum(file.stat().st_size for file in copied) <= MAX_BYTES
    for path in rest:
        if not (fits and any(file.is_relative_to(path.resolve()) for file in copied)):
            found.notes.append(
                f"Trials will not find {found.shown(path)}, which cannot be a part of the "
                "project's copy. Keep all data in one folder of the project, and name that as "
                f"data.source. Training does not see a subfolder that is named {TEST_FOLDER}."
            )
            return


def _hand_over(found: Draft, source: str, inputs: list[Path]) -> None:
    found.source = source if is_url(source) else Path(source)
    is_file = bool(PurePosixPath(source).suffix) if is_url(source) else Path(source).is_file()
    name = PurePosixPath(source).name if is_file and "*" not in source else ""
    word = f'"$DATA_DIR"/{shlex.quote(name)}' if name else '"$DATA_DIR"'
    if option := data_option(found):
        found.fixed[option] = (word, UNKNOWN)
    elif not any(path.is_relative_to(source) for path in inputs):
        found.notes.append(f"{found.file} has no option for its data. Have it read {word}.")
