"""The register step: a version with its graphs and card, its challenge, and publishing it."""

from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.registry import publishing, registration
from stepwell.registry.challenges import challenge
from stepwell.registry.evaluation import score_champion
from stepwell.registry.exporting import wanted_graphs
from stepwell.registry.exporting.kserve import inference_service
from stepwell.registry.versions import Versions
from stepwell.spec import Spec
from stepwell.storage.records.base import Finding
from stepwell.storage.records.model import CARD_FILE, SERVICE_FILE, VersionRecord
from stepwell.storage.records.run import Run
from stepwell.storage.records.step import ChampionScore, Evaluation, Registration
from stepwell.storage.records.trial import Trial
from stepwell.tuning.executor import Searcher


def require_extras(spec: Spec) -> None:
    """So that one which is missing does not wait for the last step."""
    wanted_graphs(spec)
    publishing.require_extras(spec.registration.publish)


class Shipment:
    def __init__(self, run: Run, evaluation: Evaluation, best: Trial, searcher: Searcher) -> None:
        self._run, self._evaluation, self._best, self._searcher = run, evaluation, best, searcher
        self._versions = Versions(run.store, run.spec.name)
        self.findings: list[Finding] = []

    def register(self) -> Registration:
        run, evaluation = self._run, self._evaluation
        version = self._versions.find(run.id, evaluation.trial) or self._add_version()
        self._describe(version)
        challenger = registration.as_scored(version, run, evaluation)
        outcome = challenge(self._versions, challenger, run.spec.registration, self._compare)
        for place in publishing.remember(self._versions, run.spec.registration.publish):
            self.findings.append(publishing.publish(self._versions, version, place))
        return outcome

    def _add_version(self) -> VersionRecord:
        run = self._run
        draft = registration.store_files(run, self._best, self._evaluation, self._searcher.image())
        if graphs := wanted_graphs(run.spec):
            from stepwell.registry.exporting.graphs import Exporter

            with run.store.fetched(draft.files) as files:
                exporter = Exporter(run, files)
            with TemporaryDirectory(prefix="stepwell-") as scratch:
                draft = draft.model_copy(update={"graphs": exporter.export(graphs, Path(scratch))})
                run.store.upload(draft.extras, Path(scratch))
            self.findings += exporter.findings
        return self._versions.add(draft)

    def _describe(self, version: VersionRecord) -> None:
        """These name its number, so they cannot be stored before it."""
        from stepwell.registry.card import model_card

        store, extras = self._run.store, version.extras
        store.write(f"{extras}/{CARD_FILE}", model_card(version, version.manifest(store)).encode())
        if "onnx" in version.graphs:
            service = inference_service(store, version, self._run.spec.kubeflow)
            store.write(f"{extras}/{SERVICE_FILE}", service.encode())

    def _compare(self, champion: VersionRecord) -> ChampionScore | None:
        """It may not be the one that evaluate met."""
        met = self._evaluation.champion
        if not self._evaluation.test or (met and met.version == champion.version):
            return met
        rival, findings = score_champion(self._run, champion, self._searcher.train)
        said = self._run.finished_step("evaluate").findings
        self.findings += [each for each in findings if each not in said]
        return rival
