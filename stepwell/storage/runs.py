"""Creating a run, and finding one: by its URI, its name, or the cluster's job that drives it."""

import hashlib
import re
import secrets
from datetime import datetime
from functools import partial
from itertools import count

from pydantic import ValidationError

from stepwell.errors import InputError, StepwellError, StorageError
from stepwell.spec import Spec
from stepwell.spec.paths import is_url
from stepwell.spec.steps import plan_steps
from stepwell.storage import Store, in_parallel, open_store
from stepwell.storage.index import indexed
from stepwell.storage.records.base import now
from stepwell.storage.records.heartbeat import Process
from stepwell.storage.records.run import RunRecord, software
from stepwell.storage.run import Run
from stepwell.storage.run_folder import RunFolder
from stepwell.text import listing, suggest


def create_run(
    spec: Spec,
    engine: str,
    *,
    until: str | None = None,
    job: str | None = None,
    driver: Process | None = None,
    id: str | None = None,
    image_digest: str | None = None,
) -> Run:
    """With a `job` that already has a run, as on a retry, that run is returned."""
    if spec.registration.trial is not None:
        raise InputError(
            "register.trial cannot be known before a run. Take it out, and afterwards use: "
            "stepwell register RUN --trial N"
        )
    store, steps = open_store(spec.store), plan_steps(spec, until)
    while True:
        record = RunRecord(
            id=id or new_id(store, spec.name, job),
            engine=engine,
            job=job,
            driver=driver,
            steps=steps,
            spec=spec.with_defaults(),
            image_digest=image_digest,
            architecture=spec.builtin.architecture if spec.model else None,
            software=software(),
            announces_resumes=True,
        )
        try:
            if store.create(_key(record.id), record.encode()) or job:
                return _read(store, record.id)
        except OSError as error:
            raise InputError(
                f"The store {store.uri()} cannot be written to: {error.strerror}. "
                "Choose another with --store."
            ) from error


def open_run(uri: str) -> Run:
    location, _, id = uri.rpartition("/runs/")
    return _read(
        open_store(location) if is_url(location) else RunFolder(location, f"runs/{id}"), id
    )


def get_run(store: Store, id: str) -> Run | None:
    record = RunRecord.find(store, _key(id))
    return Run(store, record) if record else None


def readable_run(store: Store, id: str) -> Run | None:
    """None also for one that is damaged, or that a colleague's newer release has written."""
    try:
        return run if (run := get_run(store, id)) and run.spec else None
    except StorageError:
        raise
    except (StepwellError, ValidationError):
        return None


def all_runs(store: Store) -> list[Run]:
    """Oldest first."""
    found = in_parallel(partial(get_run, store), store.children("runs"))
    return sorted(filter(None, found), key=lambda run: run.first_record.created)


def namesakes(run: Run, most: int) -> tuple[int, list[Run]]:
    """How many other runs have its name, and the newest of those that came before it."""
    pattern = re.compile(rf"{re.escape(run.spec.name)}-\d{{8}}-[0-9a-f]+")
    ids = [id for id in run.store.children("runs") if pattern.fullmatch(id) and id != run.id]
    # An id tells the day, but not the order within it.
    first_day = min((id.split("-")[-2] for id in sorted(ids)[-most:]), default="")
    recent = [id for id in ids if id.split("-")[-2] >= first_day]
    found = filter(None, in_parallel(partial(readable_run, run.store), recent))
    earlier = [each for each in found if each.first_record.created < run.first_record.created]
    return len(ids), sorted(earlier, key=lambda each: each.first_record.created)[: -most - 1 : -1]


def find_run(store: Store, name: str) -> Run:
    """The run with this id, the end of an id or a job's id, or the newest for "last"."""
    if name == "last" and (newest := _newest(store)):
        return newest
    ids = store.children("runs")
    matches = [name] if name in ids else [id for id in ids if id.endswith(f"-{name}")]
    if len(matches) > 1:
        raise InputError(f"{name!r} fits several runs: {listing(matches)}.")
    if matches:
        return _read(store, matches[0])
    if run := run_of_job(store, name):
        return run
    raise InputError(f"There is no run {name!r} in {store.uri()}. {suggest(name, ids)}")


def run_of_job(store: Store, job: str) -> Run | None:
    id = _id_of_job(store, job) or (store.read(resumed_by_key(job)) or b"").decode()
    return get_run(store, id) if id else None


def new_id(store: Store, name: str, job: str | None) -> str:
    """A random id, or one that follows from the job, even if it is retried after midnight."""
    if job is None:
        drawn = (f"{name}-{now():%Y%m%d}-{secrets.token_hex(2)}" for _ in count())
        return next(id for id in drawn if store.size(_key(id)) is None)
    return _id_of_job(store, job) or f"{name}-{now():%Y%m%d}-{job_tag(job)}"


def job_tag(job: str) -> str:
    """The end of the run's id, and the label on all that it starts on a cluster."""
    return hashlib.sha256(job.encode()).hexdigest()[:12]


def resumed_by_key(job: str) -> str:
    """Of an object that holds the id of the run which this job has resumed."""
    return f"jobs/{job_tag(job)}"


def _newest(store: Store) -> Run | None:
    def read(id: str) -> datetime | None:
        record = RunRecord.find(store, _key(id))
        return record.created if record else None

    created = indexed(store, "created", datetime, read)
    newest_first = sorted(created, key=lambda id: (created[id], id), reverse=True)
    return next(filter(None, map(partial(get_run, store), newest_first)), None)


def _id_of_job(store: Store, job: str) -> str | None:
    return next((id for id in store.children("runs") if id.endswith(f"-{job_tag(job)}")), None)


def _key(id: str) -> str:
    return f"runs/{id}/run.json"


def _read(store: Store, id: str) -> Run:
    return Run(store, RunRecord.read(store, _key(id)))
