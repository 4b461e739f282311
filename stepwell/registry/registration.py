"""Storing a run's best model as a version."""

from stepwell.registry.versions import Versions
from stepwell.spec import Objective
from stepwell.storage.ranking import confirmation_of, is_chosen_by_hand
from stepwell.storage.records.model import (
    DATASET_FILE,
    MODEL_FILE,
    ChosenBy,
    Lineage,
    ModelRecord,
    VersionRecord,
)
from stepwell.storage.records.run import software
from stepwell.storage.records.step import Evaluation
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


def draft_version(
    run: Run, best: Trial, evaluation: Evaluation, image: str | None
) -> VersionRecord:
    """Store the model's files, and return a version that has no number yet."""
    assert best.attempt is not None
    store, versions = run.store, Versions(run.store, run.spec.name)
    # A copy, so that the run's folder and the shards can be deleted.
    files = versions.files_prefix(run.id, run.resumes)
    with store.fetched(best.model_key) as folder:
        store.upload(files, folder)
    params = run.spec.params_of(best.record.params)
    if run.spec.workload.is_network:
        params = ModelRecord.read(store, f"{files}/{MODEL_FILE}").params
    draft = VersionRecord(
        name=versions.name,
        version=0,
        files=files,
        extras=versions.extras_prefix(run.id, run.resumes),
        params=params,
        objective=run.objective,
        test_objective=_test_objective(run),
        validation=best.attempt.metrics,
        test=evaluation.test,
        intervals=evaluation.intervals,
        lineage=_lineage(run, best, image),
    )
    if run.spec.has_shards:
        _store_data_description(run, draft)
    return draft


def brought_up_to_date(version: VersionRecord, run: Run, evaluation: Evaluation) -> VersionRecord:
    """A resumed run may have evaluated the same version again, or chosen it for another reason."""
    return version.replace(
        test=evaluation.test,
        intervals=evaluation.intervals,
        test_objective=_test_objective(run),
        lineage=version.lineage.replace(chosen_by=_chosen_by(run)),
    )


def _test_objective(run: Run) -> Objective | None:
    return run.spec.evaluate.objective(run.objective) if run.spec.evaluate.metric else None


def _chosen_by(run: Run) -> ChosenBy:
    if is_chosen_by_hand(run):
        return "hand"
    if run.spec.searches_only_seeds:
        return "median"
    return "mean" if confirmation_of(run) else "value"


def _lineage(run: Run, best: Trial, image: str | None) -> Lineage:
    step = run.preprocessed
    files_fingerprint = step.files.fingerprint if step.files else None
    return Lineage(
        run=run.id,
        trial=best.record.number,
        chosen_by=_chosen_by(run),
        attempt=best.attempts,
        dataset=step.dataset or (files_fingerprint and files_fingerprint[:16]),
        source=run.spec.data.source,
        fingerprint=run.manifest.fingerprint if step.dataset else files_fingerprint,
        seed=best.record.seed,
        epochs=run.epochs,
        software=software(),  # not the run's, which may be that of whoever submitted it
        code=run.preprocessed.code,
        command=run.spec.train.command,
        commit=step.commit,
        image=image,
    )


def _store_data_description(run: Run, draft: VersionRecord) -> None:
    """The manifest and the keys of the training rows, which later comparisons need."""
    from stepwell.data.keys import learnt_keys, write_keys

    write_keys(run.store, draft.seen_key, learnt_keys(run))
    run.store.write(f"{draft.extras}/{DATASET_FILE}", run.manifest.encode())
