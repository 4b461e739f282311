"""The register step: a version with its graphs and card, its challenge, and publishing it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.registry import publishing, registration
from stepwell.registry.challenges import Search, challenge
from stepwell.registry.evaluation import score_champion, trial_to_ship
from stepwell.registry.evaluation.commands import PREDICTIONS
from stepwell.registry.evaluation.evaluator import RunTrial
from stepwell.registry.exporting import graphs_to_export
from stepwell.registry.exporting.kserve import inference_service, triton_service
from stepwell.registry.versions import Versions
from stepwell.reporting.gains import claim
from stepwell.spec import Spec
from stepwell.spec.requirements import constraints_in, is_feasible
from stepwell.storage import retry
from stepwell.storage.advice import command_for
from stepwell.storage.claims import image_under
from stepwell.storage.ranking import values_with_new_seeds
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.model import (
    CARD_FILE,
    SERVICE_FILE,
    TRITON_SERVICE_FILE,
    VersionRecord,
)
from stepwell.storage.records.step import ChampionScore, EvaluateResult, RegisterResult
from stepwell.storage.records.trial import Interval
from stepwell.storage.run import Run
from stepwell.storage.runs import readable_run
from stepwell.storage.status import RunState, is_test_held_out
from stepwell.storage.trial import Trial


def require_extras(spec: Spec) -> None:
    """So that one which is missing does not wait for the last step."""
    graphs_to_export(spec)
    publishing.require_extras(spec.registration.publish)


def register(run: Run, run_trial: RunTrial, image: Callable[[], str | None]) -> RegisterResult:
    evaluated = run.result("evaluate", EvaluateResult)
    evaluation, best = evaluated.evaluation, trial_to_ship(run)
    if not (evaluation and best.attempt and best.attempt.has_model):
        return RegisterResult()
    versions, findings = Versions(run.store, run.spec.name), list[Finding]()
    if (version := versions.find(run.id, evaluation.trial, run.baseline_resume)) is None:
        trained_in = image_under(run, best.attempt.resume)  # a resume may change it
        trained_in = image() if trained_in == run.image else trained_in
        draft = registration.draft_version(run, best, evaluation, trained_in)
        draft, findings = _export(run, draft)
        version = versions.add(draft, run.baseline_resume)
    challenger = registration.brought_up_to_date(version, run, evaluation)
    _describe(run, challenger, best)

    def compare(champion: VersionRecord) -> ChampionScore | None:
        """It may not be the one that evaluate met."""
        met = evaluation.champion
        if not evaluation.test or (met and met.version == champion.version):
            return met
        score, found = score_champion(run, champion, run_trial)
        if champion.version == versions.champion():  # and not an earlier one
            findings.extend(each for each in found if each not in evaluated.findings)
        return score

    champion = versions.champion_record()
    outcome = challenge(versions, challenger, run.spec.registration, compare, _search(run, best))
    if outcome.evidence == "values" and champion:
        findings.append(_compared_by_value(run, version, champion, outcome.promoted))
    if outcome.promoted and run.resumes and (present := versions.champion()) != version.version:
        reason = f"it was the champion, and {versions.name}@{present} is now"
        outcome = outcome.replace(promoted=False, reason=reason)
    for place in publishing.save_destinations(versions, run.spec.registration.publish):
        with retry.briefly():  # nothing is lost without that registry
            findings.append(publishing.publish(versions, version, place))
    return RegisterResult(registration=outcome, findings=findings)


def _search(run: Run, shipped: Trial) -> Search:
    limits = constraints_in(run.spec.tune.require)
    is_waived = "infeasible" in run.spec.tune.ignore and not is_feasible(shipped.metrics, limits)
    return Search(() if is_waived else limits, partial(_lead_with_new_seeds, run, shipped))


def _lead_with_new_seeds(run: Run, shipped: Trial, champion: VersionRecord) -> Interval | None:
    ours = values_with_new_seeds(run, shipped.record.number)
    if not (ours and (earlier := readable_run(run.store, champion.lineage.run))):
        return None
    from stepwell.registry.evaluation.intervals import lead_over_seeds

    theirs = values_with_new_seeds(earlier, champion.lineage.trial)
    return lead_over_seeds(ours, theirs, run.objective, run.spec.tune.confirm + 1)


def _compared_by_value(
    run: Run, version: VersionRecord, champion: VersionRecord, is_promoted: bool
) -> Finding:
    way = "name an evaluate.command that writes"
    way = "have evaluate.command write" if run.spec.evaluate.command else way
    way = way if is_test_held_out(run) else f"tune by a validation value, and {way}"
    earlier = readable_run(run.store, champion.lineage.run)
    is_unconfirmed = earlier and min(run.spec.tune.confirm, earlier.spec.tune.confirm) < 2
    may_confirm = is_unconfirmed and version.is_validated_like(champion)
    seeds = ", or set tune.confirm for the runs of both" if may_confirm else ""
    message = (
        "Two values cannot show whether the model is better than the champion, or only luckier. "
        f"For evidence, {way} $RESULT_DIR/{PREDICTIONS}{seeds}."
    )
    if not is_promoted:
        promote = command_for(run.store, "promote", version.reference)
        message += f" To promote it all the same: {promote}"
    return note("compared-by-value", message)


def _export(run: Run, draft: VersionRecord) -> tuple[VersionRecord, list[Finding]]:
    if not (graphs := graphs_to_export(run.spec)):
        return draft, []
    from stepwell.registry.exporting.graphs import Exporter

    with run.store.fetched(draft.files) as files:
        exporter = Exporter(run, files)
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        draft = draft.replace(graphs=exporter.export(graphs, Path(scratch)))
        run.store.upload(draft.extras, Path(scratch))
    return draft, exporter.findings


def _describe(run: Run, version: VersionRecord, shipped: Trial) -> None:
    """These name its number, so they cannot be stored before it."""
    from stepwell.registry.card import caveats, model_card

    gain = claim(run, RunState.of(run), version.lineage.trial)
    card = model_card(version, version.manifest(run.store), gain, caveats(run, shipped))
    run.store.write(f"{version.extras}/{CARD_FILE}", card.encode())
    if version.is_network:
        service = inference_service(run.store, version, run.spec.kubeflow)
        run.store.write(f"{version.extras}/{SERVICE_FILE}", service.encode())
    if "onnx" in version.graphs:
        service = triton_service(run.store, version, run.spec.kubeflow)
        run.store.write(f"{version.extras}/{TRITON_SERVICE_FILE}", service.encode())
