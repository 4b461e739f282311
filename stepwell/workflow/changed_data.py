"""Comparing all of a run's raw data, which a trial has no time for if the files are very many."""

from pathlib import Path

from stepwell.data import raw_changes
from stepwell.errors import Cause, DataChangedError
from stepwell.spec.globs import split_glob
from stepwell.storage.records.base import stop
from stepwell.storage.records.step import RESULTS, StepResult
from stepwell.storage.run import Run


def stop_if_data_changed(run: Run, step: str) -> StepResult | None:
    """Before the first step of a resume, and before the best model is chosen."""
    # A step may run where only the trainings see the data, or have the keys to its bucket.
    if not (run.preprocessed.files and Path(split_glob(run.spec.data.source)[0]).exists()):
        return None
    before = run.finished_step(run.record.steps[run.record.steps.index(step) - 1])
    if step == "evaluate" or before.resume < run.resumes:
        try:
            raw_changes.require_unchanged(run, raw_changes.read_listing(run))
        except DataChangedError as error:
            return RESULTS[step.partition("-")[0]](findings=[stop(Cause.DATA_CHANGED, str(error))])
    return None
