"""Whether a run would only repeat the last one that succeeded."""

from typing import Any

from stepwell.storage.records.step import PreprocessResult
from stepwell.storage.run import Run
from stepwell.storage.runs import all_runs
from stepwell.storage.snapshots import is_same_code

# Where things lie, and labels. What they hold is compared by its content.
_NO_DIFFERENCE = {"data": ("source", "image_folder"), "train": ("code", "commit")}


def unchanged_since(run: Run, prepared: PreprocessResult) -> str | None:
    """The id of the run that has done this one's work. `prepared` is not stored yet."""
    if not run.spec.data.source:
        return None  # the command fetches its own data, which may be new
    earlier = (each for each in reversed(all_runs(run.store)) if each.id != run.id)
    named = (each for each in earlier if each.record.spec["name"] == run.spec.name)
    last = next((each for each in named if each.current_step() is None), None)
    if last is None:
        return None
    theirs = last.preprocessed
    if _identity(last, theirs) != _identity(run, prepared):
        return None
    if not is_same_code(run.store, theirs.code, prepared.code):
        return None
    return theirs.unchanged_since if last.ends_at(last.finished_step("preprocess")) else last.id


def _identity(run: Run, prepared: PreprocessResult) -> tuple[Any, ...]:
    spec: dict[str, Any] = run.spec.settled() | {"recurring": None, "store": None}
    for section, keys in _NO_DIFFERENCE.items():
        spec[section] |= dict.fromkeys(keys)
    data = (prepared.dataset, prepared.files, prepared.backbone)
    return spec, data, run.record.steps, run.record.software["stepwell"]
