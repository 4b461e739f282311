"""Storing a run's best model as a version, and deciding whether it becomes the champion."""

from stepwell.records.model import MODEL_FILE, SEEN_FILE, Lineage, ModelRecord, VersionRecord
from stepwell.records.plan import software
from stepwell.records.run import Run
from stepwell.records.step import Evaluation, Registration, Rival
from stepwell.records.trial import Trial
from stepwell.registry.versions import Versions
from stepwell.spec import Objective
from stepwell.spec.schema import Register
from stepwell.text import listing


def register(run: Run, evaluation: Evaluation) -> Registration:
    versions = Versions(run.store, run.spec.name)
    version = _store_version(run, evaluation, versions)
    # A resumed run may have scored the same version anew.
    scored = {"test": evaluation.test, "test_objective": _test_objective(run)}
    challenger = version.model_copy(update=scored)
    promoted, reason = challenge(versions, challenger, run.spec.registration, evaluation.champion)
    return Registration(
        name=version.name, version=version.version, promoted=promoted, reason=reason
    )


def _store_version(run: Run, evaluation: Evaluation, versions: Versions) -> VersionRecord:
    store, best = run.store, run.trial(evaluation.trial)
    assert best is not None
    assert best.attempt is not None
    lineage, validation = _lineage(run, best), best.attempt.metrics
    if stored := versions.find(lineage):
        return stored
    # A copy, so that the run's folder and the shards can be deleted.
    files = versions.files_prefix(run.id, run.resumes)
    with store.fetched(best.model_key) as folder:
        store.upload(files, folder)
    params = run.spec.train.params | best.record.params
    if not run.spec.train.command:
        _store_seen_rows(run, files)
        params = ModelRecord.read(store, f"{files}/{MODEL_FILE}").params
    return versions.add(
        VersionRecord(
            name=versions.name,
            version=0,
            files=files,
            params=params,
            objective=run.objective,
            test_objective=_test_objective(run),
            validation=validation,
            test=evaluation.test,
            lineage=lineage,
        )
    )


def _test_objective(run: Run) -> Objective | None:
    return run.spec.evaluate.objective(run.objective) if run.spec.evaluate.metric else None


def _lineage(run: Run, best: Trial) -> Lineage:
    step = run.finished_step("preprocess")
    of_files = step.files.fingerprint if step.files else None
    return Lineage(
        run=run.id,
        trial=best.record.number,
        attempt=best.attempts,
        dataset=step.dataset or (of_files and of_files[:16]),
        source=run.spec.data.source,
        fingerprint=run.manifest.fingerprint if step.dataset else of_files,
        seed=run.spec.seed,
        epochs=run.epochs,
        software=software(),  # not the run's, which may be that of whoever submitted it
        code=run.code,
        command=run.spec.train.command,
    )


def _store_seen_rows(run: Run, files: str) -> None:
    import numpy as np
    from safetensors.numpy import save

    from stepwell.data.shards import row_keys

    splits = run.manifest.splits
    seen = {s: np.unique(row_keys(run.store, splits[s])) for s in ("train", "validation")}
    run.store.write(f"{files}/{SEEN_FILE}", save(seen, metadata={"format": "1"}))


def challenge(
    versions: Versions, challenger: VersionRecord, rules: Register, rival: Rival | None = None
) -> tuple[bool, str]:
    """Promote the challenger if it deserves it. If the champion moves meanwhile, compare again."""
    while True:
        promotions = versions.promotions()
        for promotion in promotions:
            if promotion.version == challenger.version:
                return True, promotion.reason
        last = promotions[-1] if promotions else None
        champion = versions.get(last.version) if last else None
        wins, reason = _judge(challenger, champion, rules, rival)
        if not wins or versions.promote(challenger.version, reason, after=last):
            return wins, reason


def _judge(
    challenger: VersionRecord, champion: VersionRecord | None, rules: Register, rival: Rival | None
) -> tuple[bool, str]:
    """Without test scores, it is judged by those of validation."""
    split, scores = (
        ("test", challenger.test) if challenger.test else ("validation", challenger.validation)
    )
    if unmet := rules.unmet(scores):
        missed = ", ".join(f"{metric} {condition}" for metric, condition in unmet.items())
        absent = [metric for metric in unmet if metric not in scores]
        hint = f" (it reported no {listing(absent)}, only {listing(scores)})" if absent else ""
        return False, f"its {split} scores miss register.require: {missed}{hint}"
    if champion is None:
        return True, "there was no champion"
    by_row = None
    if rival and rival.version == champion.version:
        known, by_row = rival.test, rival.by_row
    elif champion.lineage.dataset == challenger.lineage.dataset:
        known = champion.test if challenger.test else champion.validation
    else:
        return False, (
            f"{champion.reference} had other data, or another target or split, so their scores "
            "cannot be compared. Ask for this version by its number, or give it its own name"
        )
    objective = challenger.judged_by
    metric = objective.metric
    ours, theirs = scores.get(metric), known.get(metric)
    if metric not in known:
        return False, f"{champion.reference} has no {split} {metric} to compare it with"
    if ours is None or theirs is None:
        return False, f"{metric} is undefined on the {split} split"
    wins = objective.loss(ours) < objective.loss(theirs)
    verb = "beats" if wins else "does not beat"
    reason = f"its {split} {metric} {verb} the {theirs:.5g} of {champion.reference}"
    if not (wins and by_row):
        return wins, reason
    luck = ", by more than luck" if by_row.is_clear else ", but that may be luck"
    tally = f"it is better on {by_row.better:,} and worse on {by_row.worse:,} of {by_row.rows:,}"
    return by_row.is_clear, f"{reason}{luck}: {tally} rows"
