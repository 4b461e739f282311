"""Storing a run's best model as a version, and deciding whether it becomes the champion."""

import numpy as np
from safetensors.numpy import save

from stepwell.data.shards import row_keys
from stepwell.records.model import MODEL_FILE, SEEN_FILE, Lineage, ModelRecord, VersionRecord
from stepwell.records.run import Run, software
from stepwell.records.step import Evaluation, Registration
from stepwell.registry.versions import Versions
from stepwell.spec.schema import Register


def register(run: Run, evaluation: Evaluation) -> Registration:
    versions = Versions(run.store, run.spec.name)
    version = _store_version(run, evaluation, versions)
    promoted, reason = challenge(versions, version, run.spec.registration)
    return Registration(
        name=version.name, version=version.version, promoted=promoted, reason=reason
    )


def _store_version(run: Run, evaluation: Evaluation, versions: Versions) -> VersionRecord:
    store, manifest, best = run.store, run.manifest, run.trial(evaluation.trial)
    assert best is not None
    assert best.attempt is not None
    # A copy, so that the run's folder and the shards can be deleted.
    files = versions.files_prefix(run.id)
    with store.fetched(best.model_key) as folder:
        store.upload(files, folder)
    seen = {s: np.unique(row_keys(store, manifest.splits[s])) for s in ("train", "validation")}
    store.write(f"{files}/{SEEN_FILE}", save(seen, metadata={"format": "1"}))
    params, validation = (
        ModelRecord.read(store, f"{files}/{MODEL_FILE}").params,
        best.attempt.metrics,
    )
    lineage = Lineage(
        run=run.id,
        trial=evaluation.trial,
        attempt=best.attempts,
        dataset=manifest.id,
        source=run.spec.data.source,
        fingerprint=manifest.fingerprint,
        seed=run.spec.seed,
        epochs=run.spec.train.epochs,
        software=software(),  # not the run's, which may be that of whoever submitted it
        code=run.code,
    )
    return versions.add(
        run.id,
        lambda number: VersionRecord(
            name=versions.name,
            version=number,
            files=files,
            params=params,
            objective=run.objective,
            validation=validation,
            test=evaluation.test,
            lineage=lineage,
        ),
    )


def challenge(versions: Versions, challenger: VersionRecord, rules: Register) -> tuple[bool, str]:
    """Promote the challenger if it deserves it. If the champion moves meanwhile, compare again."""
    while True:
        promotions = versions.promotions()
        for promotion in promotions:
            if promotion.version == challenger.version:
                return True, promotion.reason
        last = promotions[-1] if promotions else None
        wins, reason = _judge(challenger, versions.get(last.version) if last else None, rules)
        if not wins or versions.promote(challenger.version, reason, after=last):
            return wins, reason


def _judge(
    challenger: VersionRecord, champion: VersionRecord | None, rules: Register
) -> tuple[bool, str]:
    if unmet := rules.unmet(challenger.test):
        missed = ", ".join(f"{metric} {condition}" for metric, condition in unmet.items())
        return False, f"its test scores miss register.require: {missed}"
    if champion is None:
        return True, "there was no champion"
    if champion.lineage.dataset != challenger.lineage.dataset:
        return False, (
            f"{champion.reference} had other data, or another target or split, so their scores "
            "cannot be compared. Ask for this version by its number, or give it its own name"
        )
    objective = challenger.objective
    ours, theirs = challenger.test.get(objective.metric), champion.test.get(objective.metric)
    if ours is None or theirs is None:
        return False, f"{objective.metric} is undefined on the test split"
    wins = objective.loss(ours) < objective.loss(theirs)
    verb = "beats" if wins else "does not beat"
    return wins, f"its test {objective.metric} {verb} the {theirs:.5g} of {champion.reference}"
