"""One run in the store: what it was asked to do, and the records of its steps."""

from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from stepwell.errors import StepwellError
from stepwell.spec import Objective, Spec
from stepwell.spec.builtins import USUAL_EPOCHS
from stepwell.spec.images import pinned
from stepwell.spec.steps import training_steps
from stepwell.storage import Store, open_store
from stepwell.storage.folder import FolderStore
from stepwell.storage.records.base import now, numbers_in
from stepwell.storage.records.dataset import Manifest, manifest_key
from stepwell.storage.records.run import Origin, Resume, RunRecord
from stepwell.storage.records.step import PreprocessResult, Status, StepRecord, StepResult
from stepwell.storage.run_folder import RunFolder
from stepwell.storage.trials import Trials

Result = TypeVar("Result", bound=StepResult)

_READ_ONCE = ("last_resume", "preprocessed", "manifest")
_RENEWED = ("engine", "job", "driver", "steps", "spec", "image_digest")


class Run:
    def __init__(self, store: Store, record: RunRecord) -> None:
        self.id, self.first_record, self.prefix = record.id, record, f"runs/{record.id}"
        self.store = RunFolder(store.uri(), self.prefix) if type(store) is FolderStore else store
        self.uri = store.uri(self.prefix)
        self.report_key = f"{self.prefix}/report.html"
        self.comparisons_key = f"{self.prefix}/comparisons"
        self.standings_key = f"{self.prefix}/standings.json"
        self.trials = Trials(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is spared reading what never changes. It gets connections of its own."""
        known = {name: vars(self)[name] for name in _READ_ONCE if name in vars(self)}
        return _open, (self.store.uri(), self.store.honours_conditions, self.first_record), known

    @property
    def heartbeat_key(self) -> str:
        return f"{self.prefix}/pulses/{self.resumes}.json"

    def environment_key(self, resume: int) -> str:
        return f"{self.prefix}/environments/{resume}.json"

    def resume_key(self, number: int) -> str:
        return f"{self.prefix}/resumes/{number}.json"

    @cached_property
    def last_resume(self) -> Resume | None:
        """When the run was opened."""
        number = self._count_resumes()
        return Resume.read(self.store, self.resume_key(number)) if number else None

    @property
    def resumes(self) -> int:
        return self.last_resume.number if self.last_resume else 0

    @property
    def baseline_resume(self) -> int:
        """What was trained and scored under an earlier resume than this one no longer counts."""
        return self.last_resume.baseline if self.last_resume else 0

    @cached_property
    def resumed_at(self) -> list[datetime]:
        keys = map(self.resume_key, range(1, self.resumes + 1))
        return [Resume.read(self.store, key).created for key in keys]

    def require_claim(self) -> None:
        """A driver that was given up for dead may wake, as a laptop does."""
        if self._count_resumes() != self.resumes:
            raise StepwellError(f"Another process has resumed {self.id}, so this one ends.")

    def _count_resumes(self) -> int:
        return max(numbers_in(self.store, f"{self.prefix}/resumes"), default=0)

    @cached_property
    def record(self) -> RunRecord:
        """As its last resume has left it."""
        keys = _RENEWED if self.last_resume else ()
        return self.first_record.replace(**{key: getattr(self.last_resume, key) for key in keys})

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.record.spec)

    @property
    def image(self) -> str | None:
        """`train.image`, with the digest that the run keeps."""
        image = self.spec.train.image
        return image and pinned(image, self.record.image_digest)

    def origin(self) -> Origin | None:
        return Origin.find(self.store, f"{self.prefix}/origin.json")

    def save_origin(self, origin: Origin) -> None:
        self.store.write(f"{self.prefix}/origin.json", origin.encode())

    def step(self, name: str) -> StepRecord | None:
        step = StepRecord.find(self.store, f"{self.prefix}/steps/{name}.json")
        oldest = self.last_resume.reopened.get(name, 0) if self.last_resume else 0
        return step if step and step.resume >= oldest else None

    def has_passed(self, name: str) -> bool:
        return bool((step := self.step(name)) and step.state == "succeeded")

    def save_step(self, record: StepRecord) -> None:
        self.require_claim()
        data = record.replace(resume=self.resumes).encode()
        self.store.write(f"{self.prefix}/steps/{record.step}.json", data)

    def current_step(self) -> StepRecord | None:
        """The first step that has not succeeded, whether or not it has begun."""
        for name in self.record.steps:
            step = self.step(name) or StepRecord(step=name)
            if step.state != "succeeded":
                return step
            if self.ends_at(step):
                break
        return None

    def unfinished_training(self) -> StepRecord | None:
        """The first such step that has not succeeded, also if `register` has gone on without it."""
        steps = (self.step(name) or StepRecord(step=name) for name in training_steps(self.spec))
        return next((step for step in steps if step.state != "succeeded"), None)

    def ends_at(self, step: StepRecord) -> bool:
        """A recurring run that has found nothing new. To resume it is to ask for the rest."""
        unchanged = isinstance(step.result, PreprocessResult) and step.result.unchanged_since
        return bool(unchanged) and step.resume == self.resumes

    def end(self, state: Status, error: str | None = None, even_if_failed: bool = False) -> None:
        """Record the end of a run whose step could not do so itself."""
        step = self.current_step()
        if step and (step.state == "running" or (even_if_failed and step.state == "failed")):
            self.save_step(step.replace(state=state, error=error, ended=now(), waiting=None))

    def finished_step(self, name: str) -> StepRecord:
        record = self.step(name)
        if record is None or record.state != "succeeded":
            raise StepwellError(f"Run {self.id} has not got through its {name} step.")
        return record

    def result(self, name: str, kind: type[Result]) -> Result:
        result = self.finished_step(name).result
        assert isinstance(result, kind)
        return result

    @cached_property
    def preprocessed(self) -> PreprocessResult:
        return self.result("preprocess", PreprocessResult)

    @property
    def has_precedent(self) -> bool:
        """Whether its baseline may run beside its first trials. A resume may change resources."""
        step = None if self.resumes else self.step("preprocess")
        return bool(step and isinstance(step.result, PreprocessResult) and step.result.precedent)

    @cached_property
    def manifest(self) -> Manifest:
        """Only if the spec `has_shards`."""
        assert self.preprocessed.dataset is not None
        return Manifest.read(self.store, manifest_key(self.preprocessed.dataset))

    @property
    def objective(self) -> Objective:
        return self.preprocessed.objective

    @property
    def epochs(self) -> int:
        """Of a whole training. Unless the spec says, they follow from the amount of data."""
        return self.spec.train.epochs or self.preprocessed.epochs or USUAL_EPOCHS


def _open(location: str, honours_conditions: bool, record: RunRecord) -> Run:
    store = open_store(location)
    store.honours_conditions = honours_conditions
    return Run(store, record)
