"""Whether a run would only repeat the last one that succeeded."""

from typing import Any

from stepwell.storage.records.run import Run
from stepwell.storage.records.step import StepRecord
from stepwell.storage.snapshots import is_same_code

# Where things lie, and labels. What they hold is compared by its content.
_NO_DIFFERENCE = {"data": ("source", "image_folder"), "train": ("code", "commit")}


def unchanged_since(run: Run, prepared: StepRecord) -> str | None:
    """The id of the run that has done this one's work. `prepared` is this one's first step."""
    if not run.spec.data.source:
        return None  # the command fetches its own data, which may be new
    earlier = (each for each in reversed(Run.all(run.store)) if each.id != run.id)
    named = (each for each in earlier if each.record.spec["name"] == run.spec.name)
    last = next((each for each in named if each.current_step() is None), None)
    if last is None:
        return None
    theirs = last.finished_step("preprocess")
    if _identity(last, theirs) != _identity(run, prepared):
        return None
    if not is_same_code(run.store, theirs.code, prepared.code):
        return None
    return theirs.unchanged_since if last.ends_at(theirs) else last.id


def _identity(run: Run, prepared: StepRecord) -> tuple[Any, ...]:
    spec: dict[str, Any] = run.spec.settled() | {"recurring": None, "store": None}
    for section, keys in _NO_DIFFERENCE.items():
        spec[section] |= dict.fromkeys(keys)
    data = (prepared.dataset, prepared.files, prepared.backbone)
    return spec, data, run.record.steps, run.record.software["stepwell"]
