"""What a run's trainings printed."""

from collections.abc import Iterator
from pathlib import Path

from stepwell.reporting.messages import job_state, step_outcome
from stepwell.storage import in_parallel
from stepwell.storage.files import read_tail
from stepwell.storage.jobs import jobs_of
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial

_LAST_LINES = 10


def run_log(run: Run) -> str:
    """Each step, after the last lines of each of its trainings. Then its batch jobs."""
    return "".join(f"{line}\n" for line in _lines(run))


def trial_log(run: Run, which: str) -> str:
    """The logs of all of a trial's attempts."""
    logs = (run.store.read(key) or b"" for key in run.trials.named(which).log_keys)
    return b"".join(logs).decode(errors="replace")


def _lines(run: Run) -> Iterator[str]:
    state, trials = RunState.of(run), run.trials.all()
    outputs = in_parallel(_output, trials)
    begun = {trial.step for trial in trials}  # a stage may open during the step before its own
    for name in (each for each in run.record.steps if each in state.steps or each in begun):
        for trial, output in zip(trials, outputs, strict=True):
            if trial.step == name:
                yield f"{trial.name}: {trial.cause or shown_state(trial, state.status)}"
                yield from (f"  {line}" for line in output.splitlines()[-_LAST_LINES:])
        if step := state.steps.get(name):
            yield f"{name}: {step.error or step_outcome(run, step)}"
            yield from (f"{each.level} ({each.code}): {each.message}" for each in step.findings)
    for job in jobs_of(run):
        output = read_tail(Path(job.log))
        yield f"job {job.id or '?'}, for {job.step}: {job_state(job)}" + (
            output and f", in {job.log}"
        )
        if job.state != "completed":
            yield from (f"  {line}" for line in output.splitlines()[-_LAST_LINES:])


def _output(trial: Trial) -> str:
    return (trial.store.read(trial.log_key) or b"").decode(errors="replace")
