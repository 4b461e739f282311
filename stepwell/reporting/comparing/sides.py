"""One side of a comparison: a training, with its run and its version as far as there are any."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import Self

from stepwell.errors import InputError
from stepwell.registry.versions import Versions, resolve
from stepwell.reporting.summary import Json
from stepwell.runner.masking import Masker
from stepwell.spec import Objective, Params, Spec
from stepwell.spec.secret_checks import without_secrets
from stepwell.storage import Store
from stepwell.storage.claims import spec_under
from stepwell.storage.ranking import contenders, leader
from stepwell.storage.records.dataset import Manifest, manifest_key
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.run import Environment
from stepwell.storage.records.step import PreprocessResult
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run, get_run
from stepwell.storage.status import RunState
from stepwell.storage.trial import Trial
from stepwell.text import nearest


@dataclass(eq=False)
class Side:
    """A version outlives its run, and a run may not have trained yet. So any part may be None."""

    name: str
    store: Store
    run: Run | None
    spec: Spec | None
    trial: Trial | None
    version: VersionRecord | None

    @classmethod
    def named(cls, store: Store, name: str) -> Self:
        models = store.children("models")
        if "@" in name or (name in models and name != "last"):
            return cls._of_version(store, resolve(store, name))
        try:
            run = find_run(store, name)
        except InputError:
            if (model := nearest(name, models)) and not name.startswith(f"{model}-"):
                raise InputError(
                    f"There is no run or model {name!r}. Did you mean {model!r}?"
                ) from None
            raise
        state = RunState.of(run)
        made = state.registration
        version = Versions(store, made.name).get(made.version) if made else None
        return cls(run.id, store, run, run.spec, leader(run, state), version)

    @classmethod
    def _of_version(cls, store: Store, version: VersionRecord) -> Self:
        """Its run may have been resumed since, with another spec or a new baseline."""
        if (run := get_run(store, version.lineage.run)) is None:
            return cls(version.reference, store, None, None, None, version)
        suffix = re.search(r"-r(\d+)$", version.files)
        resume = int(suffix[1]) if suffix else 0
        is_current = resume >= run.baseline_resume
        trial = run.trials.training(version.lineage.trial) if is_current else None
        return cls(version.reference, store, run, spec_under(run, resume), trial, version)

    @cached_property
    def state(self) -> RunState | None:
        return RunState.of(self.run) if self.run else None

    @property
    def prepared(self) -> PreprocessResult | None:
        return self.state.preprocessed if self.state else None

    @property
    def is_version(self) -> bool:
        return "@" in self.name

    @property
    def is_network(self) -> bool:
        return self.version.is_network if self.version else self._spec.workload.is_network

    @property
    def created(self) -> datetime:
        if self.version:
            return self.version.created
        assert self.run is not None
        return self.run.first_record.created

    @property
    def objective(self) -> Objective | None:
        origin = self.version or self.prepared
        return origin.objective if origin else None

    @property
    def test_objective(self) -> Objective | None:
        if self.version and self.is_version:
            return self.version.evaluation_objective
        return self.objective and self._spec.evaluate.objective(self.objective)

    @property
    def test(self) -> Scores:
        scored = self.version if self.is_version else self.state and self.state.evaluation
        return scored.test if scored else {}

    @property
    def params(self) -> Params | None:
        if self.version:
            return self.version.params
        if self.trial is None:
            return None
        problem = self.manifest.problem if self.manifest else None
        return self._spec.workload.params(self.trial.record.params, problem)

    @cached_property
    def manifest(self) -> Manifest | None:
        if self.version:
            return self.version.manifest(self.store)
        dataset = self.prepared and self.prepared.dataset
        return Manifest.find(self.store, manifest_key(dataset)) if dataset else None

    @property
    def fingerprint(self) -> str | None:
        """Of its data's source, if it has one."""
        if self.version:
            return self.version.lineage.fingerprint
        read = self.manifest or (self.prepared and self.prepared.files)
        return read.fingerprint if read else None

    @cached_property
    def environment(self) -> Environment | None:
        """Of the resume under which it trained."""
        if self.run is None:
            return None
        attempt = self.trial and self.trial.attempt
        resume = attempt.resume if attempt else self.run.resumes
        return Environment.find(self.store, self.run.environment_key(resume))

    def masked(self, text: str) -> str:
        """The first release stored secrets that are now refused."""
        return without_secrets(self._masker.mask_text(text))

    def summary(self) -> Json:
        version, trial, objective = self.version, self.trial, self.objective
        validation = version.validation if version else trial.metrics if trial else {}
        scored = version if self.is_version else self.state and self.state.evaluation
        label = trial.record.number if trial else version and version.lineage.trial
        origin = version.lineage if version else self.prepared
        curve = trial.attempt.curve if trial and trial.attempt else []
        return {
            "name": self.name,
            "run": self.run.id if self.run else version and version.lineage.run,
            "status": self.state.status if self.state else None,
            "model": version.reference if version else None,
            "commit": origin.commit if origin else None,
            "trial": "baseline" if label is None and (trial or version) else label,
            "objective": asdict(objective) if objective else None,
            "value": trial.value if trial else objective and validation.get(objective.metric),
            "validation": validation,
            "test": self.test,
            "intervals": (scored.model_dump(mode="json")["intervals"] or {}) if scored else {},
            "step_name": "epoch" if self.is_network else "step",
            "curve": [point.model_dump() for point in curve],
            "search": list(self._best_so_far()),
        }

    def _best_so_far(self) -> Iterator[Json]:
        """The best value after each number of trials, from the baseline's after none."""
        if not (self.run and self.prepared and self.trial):
            return
        trainings, best = self.run.trials.trainings(), None
        ranks = {
            t.prefix: n
            for n, t in enumerate(contenders(trainings, self.run.spec, self.run.objective))
        }
        for count, trial in enumerate(trainings):
            if trial.prefix in ranks and (best is None or ranks[trial.prefix] < ranks[best.prefix]):
                best = trial
            if best and (best is trial or trial is trainings[-1]):
                yield {"trials": count, "value": best.value}

    @property
    def _spec(self) -> Spec:
        """Of a side that was named as a run, or has no version."""
        assert self.spec is not None
        return self.spec

    @cached_property
    def _masker(self) -> Masker:
        return Masker.of(self.spec or Spec())


def names(sides: Iterable[Side]) -> str:
    return " and ".join(dict.fromkeys(side.name for side in sides))
