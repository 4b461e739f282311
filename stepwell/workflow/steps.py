"""Running steps. Each reads the run's records and adds to them, and is safe to run twice."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from stepwell.errors import (
    GateStopError,
    NoRoomError,
    StepwellError,
    StorageError,
    explaining_no_room,
)
from stepwell.registry.evaluation import evaluate
from stepwell.reporting.html.report import write_report
from stepwell.runner.own_output import masking_own_output
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.records.step import Status, StepRecord, StepResult
from stepwell.storage.run import Run
from stepwell.storage.run_folder import is_away
from stepwell.tuning.executor import Executor
from stepwell.tuning.samplers import MakeSampler, make_sampler
from stepwell.workflow.callback import Callback
from stepwell.workflow.changed_data import stop_if_data_changed
from stepwell.workflow.preprocess import preprocess
from stepwell.workflow.register import register

if TYPE_CHECKING:
    from stepwell.tuning.tuner import Tuner


def run_steps(
    run: Run,
    names: Sequence[str],
    executor: Executor,
    callback: Callback,
    sampler: MakeSampler = make_sampler,
) -> None:
    """Run each that has no verdict yet. Raises GateStopError at one whose verdict is a stop.

    The trials of one step may begin during another, but none runs once this has returned.
    """

    @cache
    def tuner() -> "Tuner":
        from stepwell.tuning.tuner import Tuner  # with scipy, which is slow to import

        return Tuner(run, executor, partial(callback.on_trial, run), sampler, names)

    for name in names:
        with retry.waiting_out_outages(callback.on_wait):
            if position := run.record.steps.index(name):
                run.finished_step(run.record.steps[position - 1])
            step = run.step(name)
            if step is None or step.state not in ("succeeded", "stopped"):
                step = _recorded(run, name, partial(_run, run, name, executor, callback, tuner))
            callback.on_step_end(run, step)
        if step.state == "stopped":
            raise GateStopError(" ".join(f.message for f in step.findings if f.level == "stop"))
        if run.ends_at(step):
            break


def _run(
    run: Run, name: str, executor: Executor, callback: Callback, tuner: Callable[[], "Tuner"]
) -> StepResult:
    if name == "preprocess":
        return _outlasting_outages(run, partial(preprocess, run, callback))
    if stopped := stop_if_data_changed(run, name):
        return stopped
    match name.split("-"):
        case ["train"]:
            return tuner().run_baseline()
        case ["tune", stage]:
            return tuner().run_stage(int(stage))
        case ["confirm"]:
            return tuner().run_confirmation()
        case ["evaluate"]:
            with masking_own_output(run.spec):
                return _outlasting_outages(run, partial(evaluate, run, tuner().run_alone))
        case ["register"]:
            with masking_own_output(run.spec):
                return _outlasting_outages(
                    run, partial(register, run, tuner().run_alone, executor.image)
                )
    raise StepwellError(f"This Stepwell has no step {name!r}.")


def _outlasting_outages(run: Run, work: Callable[[], StepResult]) -> StepResult:
    """These steps read files in place, where no request can wait for them. So they begin anew."""

    def is_outage(error: BaseException) -> bool:
        has_waited = isinstance(error, StorageError)
        return isinstance(error, Exception) and not has_waited and is_away(run.store, error)

    return retry.with_retries(work, is_outage)


def _recorded(run: Run, name: str, work: Callable[[], StepResult]) -> StepRecord:
    step = StepRecord(step=name)

    def end(state: Status, **fields: object) -> StepRecord:
        run.save_step(ended := step.replace(state=state, ended=now(), **fields))
        return ended

    with ExitStack() as ending:
        try:
            with explaining_no_room():
                run.save_step(step)
                result = work()
                stopped = any(finding.level == "stop" for finding in result.findings)
                return end("stopped" if stopped else "succeeded", result=result)
        except KeyboardInterrupt:
            with suppress(StorageError, OSError):
                end("cancelled")
            raise
        except Exception as error:
            if isinstance(error, StorageError):  # it has waited already
                ending.enter_context(retry.briefly())
            explained = isinstance(error, StepwellError)
            with suppress(StorageError, OSError):  # which would hide the first error
                if isinstance(error, NoRoomError):
                    run.store.write(run.report_key, b"")  # to make room for the record
                end("failed", error=str(error) if explained else f"{type(error).__name__}: {error}")
            raise
        finally:
            write_report(run)
