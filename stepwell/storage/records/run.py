"""A run in its store: the way to its plan, its steps and its trials."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import takewhile
from typing import Self

from stepwell.errors import InputError, StepwellError
from stepwell.spec import Objective, Params, Spec
from stepwell.spec.builtins import USUAL_EPOCHS
from stepwell.storage import Store, in_parallel, open_store
from stepwell.storage.records.base import now, numbers_in
from stepwell.storage.records.dataset import Manifest, manifest_key
from stepwell.storage.records.heartbeat import Heartbeat, Process
from stepwell.storage.records.ids import id_of_job, new_id, resumed_by
from stepwell.storage.records.jobs import Batch
from stepwell.storage.records.plan import Resume, RunRecord, plan_steps, software
from stepwell.storage.records.step import Status, StepRecord
from stepwell.storage.records.trial import Trial, TrialRecord
from stepwell.text import listing, suggest


class Run:
    """A run's folder in the store."""

    def __init__(self, store: Store, record: RunRecord) -> None:
        self.store = store
        self.id = record.id
        self._first = record
        self._prefix = f"runs/{record.id}"
        self._finished: dict[int, Trial] = {}  # only a resume changes them

    @classmethod
    def create(
        cls,
        spec: Spec,
        engine: str,
        *,
        until: str | None = None,
        job: str | None = None,
        driver: Process | None = None,
        id: str | None = None,
    ) -> Self:
        """Start a run. With a `job` that already has one, as on a retry, return that run."""
        store = open_store(spec.store)
        steps = plan_steps(spec, until)
        while True:
            record = RunRecord(
                id=id or new_id(store, spec.name, job),
                engine=engine,
                job=job,
                driver=driver,
                steps=steps,
                spec=spec.settled(),
                architecture=spec.builtin.architecture if spec.model else None,
                software=software(),
            )
            key = f"runs/{record.id}/run.json"
            try:
                if store.create(key, record.encode()) or job:
                    return cls(store, RunRecord.read(store, key))
            except OSError as error:
                raise InputError(
                    f"The store {store.uri()} cannot be written to: {error.strerror}. "
                    "Choose another with --store."
                ) from error

    @classmethod
    def at(cls, uri: str) -> Self:
        location, _, run = uri.rpartition("/runs/")
        store = open_store(location)
        return cls(store, RunRecord.read(store, f"runs/{run}/run.json"))

    @classmethod
    def of_job(cls, store: Store, job: str) -> Self | None:
        id = id_of_job(store, job) or (store.read(resumed_by(job)) or b"").decode()
        record = RunRecord.find(store, f"runs/{id}/run.json") if id else None
        return cls(store, record) if record else None

    @classmethod
    def all(cls, store: Store) -> list[Self]:
        """Every run, oldest first."""
        keys = (f"runs/{id}/run.json" for id in store.children("runs"))
        found = in_parallel(partial(RunRecord.find, store), keys)
        records = sorted(filter(None, found), key=lambda record: record.created)
        return [cls(store, record) for record in records]

    @classmethod
    def find(cls, store: Store, name: str) -> Self:
        """The run with this id, the end of an id or a job's id, or the newest for "last"."""
        ids = store.children("runs")
        if name == "last" and (runs := cls.all(store)):
            return runs[-1]
        matches = [name] if name in ids else [id for id in ids if id.endswith(f"-{name}")]
        if len(matches) > 1:
            raise InputError(f"{name!r} fits several runs: {listing(matches)}.")
        if not matches and (run := cls.of_job(store, name)):
            return run
        if not matches:
            raise InputError(f"There is no run {name!r} in {store.uri()}. {suggest(name, ids)}")
        return cls(store, RunRecord.read(store, f"runs/{matches[0]}/run.json"))

    @property
    def uri(self) -> str:
        return self.store.uri(self._prefix)

    @property
    def report_key(self) -> str:
        return f"{self._prefix}/report.html"

    @property
    def comparisons_key(self) -> str:
        return f"{self._prefix}/comparisons"

    @cached_property
    def _resume(self) -> Resume | None:
        number = self._last_resume()
        return Resume.read(self.store, f"{self._prefix}/resumes/{number}.json") if number else None

    def _last_resume(self) -> int:
        return max(numbers_in(self.store, f"{self._prefix}/resumes"), default=0)

    @property
    def resumes(self) -> int:
        """How often it had been resumed when it was opened."""
        return self._resume.number if self._resume else 0

    @cached_property
    def record(self) -> RunRecord:
        """As its last resume has left it."""
        replaced = ("engine", "job", "driver", "steps", "spec") if self._resume else ()
        return self._first.model_copy(update={key: getattr(self._resume, key) for key in replaced})

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.record.spec)

    @property
    def batch(self) -> Batch:
        """Its jobs on Slurm, since its last resume."""
        return Batch(self.store, f"{self._prefix}/slurm/{self.resumes}")

    @property
    def submitted_spec(self) -> Spec:
        """With the code as it was when its jobs were submitted."""
        chain = self.batch.chain()
        if not (chain and chain.code):
            return self.spec
        code = {"code": self.store.uri(chain.code), "commit": chain.commit}
        return self.spec.model_copy(update={"train": self.spec.train.model_copy(update=code)})

    @property
    def first_spec(self) -> Spec:
        """Before any resume."""
        return Spec.model_validate(self._first.spec)

    def resume(
        self,
        spec: Spec,
        steps: list[str],
        reopened: list[str],
        engine: str,
        job: str | None = None,
        driver: Process | None = None,
    ) -> Self:
        """Claim the run. Of several who try at once, only those with the same `job` succeed."""
        number, earlier = self.resumes + 1, self._resume.reopened if self._resume else {}
        resume = Resume(
            number=number,
            engine=engine,
            job=job,
            driver=driver,
            steps=steps,
            spec=spec.settled(),
            reopened=earlier | dict.fromkeys(reopened, number),
        )
        if job:
            self.store.write(resumed_by(job), self.id.encode())
        won = self.store.create(f"{self._prefix}/resumes/{number}.json", resume.encode())
        resumed = type(self)(self.store, self._first)
        if resumed.resumes != number or not (won or (job and resumed.record.job == job)):
            raise InputError(f"Another process has just resumed {self.id}.")
        return resumed

    def earlier_jobs(self) -> list[str]:
        """Those that drove it before its last resume."""
        keys = (f"{self._prefix}/resumes/{number}.json" for number in range(1, self.resumes))
        jobs = [self._first.job, *(Resume.read(self.store, key).job for key in keys)]
        return list(filter(None, jobs[: self.resumes]))

    def require_claim(self) -> None:
        """A driver that was given up for dead may wake, as a laptop does."""
        if self._last_resume() != self.resumes:
            raise StepwellError(f"Another process has resumed {self.id}, so this one ends.")

    def pulse(self) -> Heartbeat | None:
        return Heartbeat.find(self.store, f"{self._prefix}/pulses/{self.resumes}.json")

    def beat(self, ended: bool = False) -> None:
        self.store.write(
            f"{self._prefix}/pulses/{self.resumes}.json", Heartbeat(ended=ended).encode()
        )

    def step(self, name: str) -> StepRecord | None:
        step = StepRecord.find(self.store, f"{self._prefix}/steps/{name}.json")
        oldest = self._resume.reopened.get(name, 0) if self._resume else 0
        return step if step and step.resume >= oldest else None

    def save_step(self, record: StepRecord) -> None:
        self.require_claim()
        record = record.model_copy(update={"resume": self.resumes})
        self.store.write(f"{self._prefix}/steps/{record.step}.json", record.encode())

    def current_step(self) -> StepRecord | None:
        """The first step that has not succeeded, whether or not it has begun."""
        for name in self.record.steps:
            step = self.step(name) or StepRecord(step=name)
            if step.state != "succeeded":
                return step
            if self.ends_at(step):
                break
        return None

    def ends_at(self, step: StepRecord) -> bool:
        """A recurring run that has found nothing new. To resume it is to ask for the rest."""
        return bool(step.unchanged_since) and step.resume == self.resumes

    def end(self, state: Status, error: str | None = None, even_if_failed: bool = False) -> None:
        """Record the end of a run whose step could not do so itself."""
        step = self.current_step()
        if step and (step.state == "running" or (even_if_failed and step.state == "failed")):
            outcome = {"state": state, "error": error, "ended": now(), "waiting": None}
            self.save_step(step.model_copy(update=outcome))

    def finished_step(self, name: str) -> StepRecord:
        record = self.step(name)
        if record is None or record.state != "succeeded":
            raise StepwellError(f"Run {self.id} has not got through its {name} step.")
        return record

    @cached_property
    def manifest(self) -> Manifest:
        """Only if the spec `has_shards`."""
        dataset = self.finished_step("preprocess").dataset
        assert dataset is not None
        return Manifest.read(self.store, manifest_key(dataset))

    @cached_property
    def objective(self) -> Objective:
        objective = self.finished_step("preprocess").objective
        assert objective is not None
        return objective

    @cached_property
    def epochs(self) -> int:
        """Of a whole training. Unless the spec says, they follow from the amount of data."""
        epochs = self.spec.train.epochs or self.finished_step("preprocess").epochs
        return epochs or USUAL_EPOCHS

    def loop_params(self, searched: Params) -> Params:
        """Every parameter of a training in the built-in loop."""
        rows, task = self.manifest.splits["train"].rows, self.manifest.transform.target.task
        inputs = self.manifest.transform.inputs
        side = inputs.size if inputs.kind == "images" else 0
        # The baseline holds the defaults of the release that began the run.
        begun = baseline.record.params if (baseline := self.trial(None)) else {}
        return self.spec.builtin.baseline(
            self.spec.train.params | begun | searched, rows, task, side
        )

    @cached_property
    def code(self) -> str | None:
        return self.finished_step("preprocess").code

    def trainings(self) -> list[Trial]:
        """The baseline, once there is one, and the trials."""
        return [trial for trial in (self.trial(None), *self.trials()) if trial]

    def trial(self, which: int | str | None) -> Trial | None:
        """The trial with this number or label, or the baseline for None."""
        return Trial.find(self.store, self.trial_prefix(which))

    def named_trial(self, which: int | str) -> Trial:
        """As a user names it."""
        labels = self.trial_labels()
        if str(which) in labels and (trial := self.trial(which)):
            return trial
        raise InputError(f"{self.id} has no trial {str(which)!r}. {suggest(str(which), labels)}")

    def scorings(self) -> list[Trial]:
        found = (self.trial(label) for label in self.trial_labels() if label.startswith("test-"))
        return [trial for trial in found if trial]

    def trial_labels(self) -> list[str]:
        return self.store.children(f"{self._prefix}/trials")

    def trials(self) -> list[Trial]:
        """The search's trials in launch order, without the baseline."""
        numbers = numbers_in(self.store, f"{self._prefix}/trials")
        unknown = [number for number in numbers if number not in self._finished]
        read = dict(zip(unknown, in_parallel(self.trial, unknown), strict=True))
        self._finished |= {n: trial for n, trial in read.items() if trial and trial.finished}
        return [trial for n in numbers if (trial := self._finished.get(n) or read[n])]

    def add_trial(self, number: int | None, stage: int, params: Params) -> Trial:
        return self._add(number, TrialRecord(number=number, stage=stage, params=params))

    def add_scoring(
        self, whose: str, model: str, params: Params, code: str | None, data: str | None = None
    ) -> Trial:
        """A turn of `evaluate.command`, which runs as a training does. Each resume has its own."""
        label = f"test-{whose}" + (f"-r{self.resumes}" if self.resumes else "")
        record = TrialRecord(number=None, stage=0, params=params, model=model, code=code, data=data)
        return self.trial(label) or self._add(label, record)

    def _add(self, which: int | str | None, record: TrialRecord) -> Trial:
        self.require_claim()
        trial = Trial.claim(self.store, self.trial_prefix(which), record)
        if trial is None:
            raise StepwellError(f"Another process is running the trials of {self.id}.")
        return trial

    def claim_trial(
        self, job: str, stage: int, choose: Callable[[list[Params]], Params | None]
    ) -> Trial | None:
        """Give the job the next free number, unless it has one. Any number of jobs may race.

        `choose` sees the parameters of all the trials before that number, and may decline.
        """
        known = len(numbers_in(self.store, f"{self._prefix}/trials"))
        keys = (f"{self.trial_prefix(number)}/trial.json" for number in range(known))
        found = in_parallel(partial(TrialRecord.find, self.store), keys)
        earlier = list(filter(None, takewhile(bool, found)))
        while not (own := [record for record in earlier if record.job == job]):
            if (params := choose([record.params for record in earlier])) is None:
                return None
            record = TrialRecord(number=len(earlier), stage=stage, params=params, job=job)
            prefix = self.trial_prefix(record.number)
            if not Trial.claim(self.store, prefix, record):
                record = TrialRecord.read(self.store, f"{prefix}/trial.json")
            earlier.append(record)
        return self.trial(own[0].number)

    def trial_prefix(self, which: int | str | None) -> str:
        return f"{self._prefix}/trials/{'baseline' if which is None else which}"
