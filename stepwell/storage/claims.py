"""One driver at a time has the claim to a run. A resume takes it over by adding a record."""

from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.images import pinned
from stepwell.storage.ending import announce_resume
from stepwell.storage.records.run import Resume, RunRecord
from stepwell.storage.run import Run
from stepwell.storage.runs import resumed_by_key


def claim_run(run: Run, resume: Resume) -> Run:
    """Of several who try at once, one succeeds, and so do others with the same `job`."""
    if job := resume.job:
        run.store.write(resumed_by_key(job), run.id.encode())
    announce_resume(run, resume.number)
    won = run.store.create(run.resume_key(resume.number), resume.encode())
    resumed = Run(run.store, run.first_record)
    if resumed.resumes != resume.number or not (won or (job and resumed.record.job == job)):
        raise InputError(f"Another process has just resumed {run.id}.")
    return resumed


def earlier_jobs(run: Run) -> list[str]:
    """Those that drove it before its last resume."""
    resumes = (Resume.read(run.store, run.resume_key(number)) for number in range(1, run.resumes))
    jobs = [run.first_record.job, *(resume.job for resume in resumes)]
    return list(filter(None, jobs[: run.resumes]))


def spec_under(run: Run, resume: int) -> Spec:
    """As it was for the attempts of that resume."""
    return Spec.model_validate(_record_under(run, resume).spec)


def image_under(run: Run, resume: int) -> str | None:
    """`train.image` as it was for the attempts of that resume, with its digest."""
    record = _record_under(run, resume)
    image = Spec.model_validate(record.spec).train.image
    return image and pinned(image, record.image_digest)


def _record_under(run: Run, resume: int) -> RunRecord | Resume:
    return Resume.read(run.store, run.resume_key(resume)) if resume else run.first_record
