"""A run's batch jobs since its last resume. An engine that submits none stores nothing here."""

from stepwell.spec import Spec
from stepwell.storage.records.jobs import BatchJob, Chain
from stepwell.storage.run import Run
from stepwell.storage.status import RunState


def jobs_prefix(run: Run) -> str:
    return f"{run.prefix}/{run.record.engine}/{run.resumes}"


def read_chain(run: Run) -> Chain | None:
    return Chain.find(run.store, f"{jobs_prefix(run)}/chain.json")


def save_chain(run: Run, chain: Chain) -> None:
    run.store.write(f"{jobs_prefix(run)}/chain.json", chain.encode())


def jobs_of(run: Run) -> list[BatchJob]:
    return chain.jobs if (chain := read_chain(run)) else []


def may_be_at_work(run: Run, state: RunState) -> bool:
    return state.status == "running" or any(job.is_queued for job in jobs_of(run))


def submitted_spec(run: Run) -> Spec:
    """With the code as it was when its jobs were submitted."""
    chain = read_chain(run)
    if not (chain and chain.code):
        return run.spec
    code = {"code": run.store.uri(chain.code), "commit": chain.commit}
    return run.spec.model_copy(update={"train": run.spec.train.model_copy(update=code)})
