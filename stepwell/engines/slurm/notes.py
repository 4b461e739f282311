"""Telling the user why a stage's trials are packed, or go out as an array."""

import re

from stepwell.engines.slurm.job_logs import log_of_last_attempt
from stepwell.engines.slurm.requests import has_long_trials, plan
from stepwell.engines.slurm.scripts import KEPT_MARK
from stepwell.storage.records.jobs import BatchJob
from stepwell.storage.records.step import Precedent
from stepwell.storage.run import Run
from stepwell.text import duration

_ARRAY, _PACKED = "Trials go out as an array of small jobs", "Trials are packed into one job"


def with_notes(run: Run, jobs: list[BatchJob], steps: set[str]) -> list[BatchJob]:
    """On the own jobs of these steps, if they run several trials at once."""
    wide = {each.step for each in plan(run.spec, run.record.steps) if each.groups > 1} & steps
    usual = run.trials.usual_training() if wide else None
    return [
        job.replace(note=_note(run, usual, job.step, jobs[:place]))
        if job.step in wide and job.element is None
        else job
        for place, job in enumerate(jobs)
    ]


def _note(run: Run, usual: Precedent | None, step: str, earlier: list[BatchJob]) -> str | None:
    setting, is_long = run.spec.slurm.array, has_long_trials(run.spec, usual)
    has_array = any(job.step == step for job in earlier)
    if has_array and not is_long:
        return f"{_ARRAY} from here on, because slow ones kept a packed job's other GPUs idle."
    if isinstance(setting, bool):
        is_as_set = has_array == setting
        way = _ARRAY if setting else _PACKED
        return f"{way}, because slurm.array is {str(setting).lower()}." if is_as_set else None
    is_undecided = any(job.step == "train" and job.state != "completed" for job in earlier)
    if is_undecided or not (usual and run.has_passed("train")):
        return None
    evidence = f"the baseline took {duration(usual.seconds)} and slurm.array is {setting}"
    if has_array == is_long:
        return f"{_ARRAY if is_long else _PACKED}, because {evidence}."
    if not (obstacle := _obstacle(earlier)):
        return None  # one small job takes all that is left
    return (
        f"{_PACKED}, although {evidence}. The jobs could not be replaced: {obstacle}. "
        "With slurm.array=true, arrays are submitted at the start."
    )


def _obstacle(earlier: list[BatchJob]) -> str | None:
    done = [job for job in earlier if job.state == "completed"]
    found = done and re.search(f"{KEPT_MARK}(.*)", log_of_last_attempt(done[-1]))
    return found[1].strip(". ")[:300] if found else None
