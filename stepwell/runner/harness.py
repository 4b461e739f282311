"""The harness runs one attempt at a trial, and is the only writer of that attempt's record."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from stepwell.errors import (
    Cause,
    DataChangedError,
    NoRoomError,
    SecretSavedError,
    StepwellError,
    StorageError,
    explaining_no_room,
)
from stepwell.runner import diagnosis, outputs
from stepwell.runner.builtin_loop import LoopProgram
from stepwell.runner.checkpoint_sync import CheckpointSync
from stepwell.runner.command import CommandProgram
from stepwell.runner.environment import EnvironmentRecorder
from stepwell.runner.gpus import ids_of, model_of
from stepwell.runner.masked_files import MaskedFiles
from stepwell.runner.masked_output import MaskedOutput
from stepwell.runner.masking import Masker
from stepwell.runner.metrics import Metrics
from stepwell.runner.metrics.curve import Curve
from stepwell.runner.process_tree import ProcessTree
from stepwell.runner.program import Outcome, Program
from stepwell.runner.recorder import Recorder
from stepwell.runner.request import TrialRequest
from stepwell.runner.supervisor import Exit, Stop, Supervisor
from stepwell.runner.timer import Timer
from stepwell.runner.usage import UsageMeter
from stepwell.runner.workspace import Workspace
from stepwell.spec.workloads import BuiltinLoop, Command, Workload
from stepwell.storage import retry
from stepwell.storage.records.checkpoint import Checkpoint
from stepwell.storage.records.heartbeat import Process
from stepwell.storage.records.trial import Point, TrialKind, TrialState
from stepwell.storage.run import Run
from stepwell.storage.run_folder import is_away
from stepwell.storage.runs import open_run
from stepwell.storage.trial import Failure, Success, Trial

PROGRAMS: dict[type[Workload], type[Program]] = {Command: CommandProgram, BuiltinLoop: LoopProgram}

_CAUSES = {
    StorageError: Cause.STORAGE,
    DataChangedError: Cause.DATA_CHANGED,
    SecretSavedError: Cause.SECRET_SAVED,
}

# Makes the function that says, from a trial's curve so far, whether to stop it early.
MakePruner = Callable[[Run, Trial], Callable[[Curve], bool]]


def run_attempt(
    request: TrialRequest,
    scratch: Path,
    pruner: MakePruner,
    on_point: Callable[[Point], object] = lambda _: None,
    on_output: Callable[[bytes], object] = lambda _: None,
    run: Run | None = None,
    before: Trial | None = None,
) -> Trial:
    """It needs a process of its own. SIGTERM ends the attempt as interrupted.

    A caller that has read the `run`, or the trial as it was `before`, spares it some requests. It
    raises StorageError if not even a failure can be recorded.
    """
    supervisor = Supervisor(request.signal_delay)
    with _waiting_for_the_store(on_output), explaining_no_room():
        run, me = run or open_run(request.run), Process.current()
        before = before or run.trials.named(request.trial)
        if before.is_asked_to_cancel():
            return before.cancel()
        trial = before.begin_attempt(
            run.resumes, host=me.host, harness=me, scratch=scratch.name, device=request.device
        )
        if trial.finished:
            return trial
        recorder, cause = Recorder(trial, Masker.of(run.spec), on_output), Cause.CANNOT_START
        try:
            with explaining_no_room(f"its scratch folder in {scratch.parent}"):
                space = Workspace(run, trial, request, scratch)
                earlier = before.attempt.curve if before.attempt else []
                harness = Harness(space, earlier, recorder, pruner, on_point)
                cause = Cause.STORAGE  # what is left to fail is a disk
                return harness.run(supervisor)
        except (StepwellError, OSError) as error:
            if isinstance(error, OSError) and is_away(run.store, error):
                return recorder.fail(_outage(str(error)), run.spec.train.restarts)
            cause = next((each for kind, each in _CAUSES.items() if isinstance(error, kind)), cause)
            return _record_error(recorder, Failure(cause, str(error)))


def _waiting_for_the_store(on_output: Callable[[bytes], object]) -> AbstractContextManager[None]:
    """It is not said in the stored log, whose last lines are to be the program's."""
    return retry.waiting_out_outages(lambda reason: on_output(f"stepwell: {reason}\n".encode()))


def _outage(error: str) -> Failure:
    return Failure(Cause.STORAGE, f"the store was away, and {error}", from_outside=True)


def _record_error(recorder: Recorder, failure: Failure) -> Trial:
    recorder.say(failure.error)
    with retry.briefly() if failure.cause == Cause.STORAGE else nullcontext():  # it has waited
        with suppress(StorageError, OSError):  # the record may fit where the log does not
            recorder.save_log()
        return recorder.fail(failure)


def prepare(
    space: Workspace, say: Callable[[str], object], is_first_attempt: bool = False
) -> tuple[Program, Checkpoint | None]:
    """The program, and the checkpoint of its own from which it goes on."""
    program = PROGRAMS[type(space.run.spec.workload)](space, say)
    restored = None
    if not is_first_attempt:
        restored = space.checkpoints.restore(space.root, say, code=space.code)
    if restored:
        say(f"It goes on from checkpoint {restored.number}.")
    elif origin := space.origin():
        program.start_from(origin)
        say(f"It starts from {space.run.spec.train.start_from}.")
    return program, restored


class Harness:
    """Connects the parts: the program, its metrics, its usage, its checkpoints and its record."""

    def __init__(
        self,
        space: Workspace,
        earlier: list[Point],
        recorder: Recorder,
        pruner: MakePruner,
        on_point: Callable[[Point], object],
    ) -> None:
        self._space, self._spec, self._recorder = space, space.run.spec, recorder
        self._program, self._restored = prepare(space, recorder.say, space.trial.attempts == 1)
        self._output = MaskedOutput(space, recorder.masker, self._on_output)
        self._masked = MaskedFiles(recorder.masker, Cause.SECRET_SAVED in self._spec.tune.ignore)
        self._sync = CheckpointSync(space, self._restored, recorder.interval, self._masked)
        self._metrics = Metrics(space, self._program.SOURCES, earlier if self._restored else [])
        if self._restored:
            recorder.save(checkpoint=self._restored.number, curve=self._metrics.curve.points())
        if space.trial.kind == TrialKind.BASELINE and (reads := self._program.parameters_read()):
            recorder.save(reads=reads)
        self._should_prune = pruner(space.run, recorder.trial)
        self._events = outputs.EventSync(space, self._masked)
        gpus = ids_of(space.request.device)
        self._meter, self._gpu = UsageMeter(gpus), model_of(gpus)
        self._environment = EnvironmentRecorder(space)
        self._timer = Timer(space.run, space.trial, bool(self._restored))
        self._oom_kills = diagnosis.oom_kills()
        self._on_point, self._last_step = on_point, -math.inf

    def run(self, supervisor: Supervisor) -> Trial:
        try:
            self._timer.start()
            exit = supervisor.run(self._program.main, self._output.write, self._on_tick)
            self._timer.stop()
            self._output.close()
            self._meter.finish()
            self._metrics.finish(self._recorder.log)
            self._publish_points()
            outcome = self._outcome(exit)
        finally:  # these may wait for the store
            self._recorder.stop()
            self._sync.close()
        if exit.stop == "timeout" and self._has_only_waited:
            self._timer.refund()
        if not isinstance(outcome, Success):
            self._timer.save()
        store = self._space.run.store
        log = self._recorder.log if isinstance(outcome, Failure) else b""
        require_intact_data = partial(self._program.require_intact_data, log)
        retry.with_retries(require_intact_data, partial(is_away, store))
        if isinstance(outcome, Failure) and self._blames_checkpoint(outcome):
            return self._give_up_checkpoint(outcome)
        files = self._store_files(outcome, exit.stop)
        with suppress(NoRoomError):  # the record has its last lines, and a model matters more
            self._recorder.save_log()
            self._environment.save()
        return self._end(outcome, exit.stop, files)

    def _on_output(self, output: bytes) -> None:
        self._recorder.write(output)
        self._metrics.feed(output)

    def _on_tick(self, tree: ProcessTree, seconds: float) -> Stop | None:
        if self._timer.is_up:
            return "timeout"
        self._output.poll()
        self._meter.sample(tree)
        self._environment.sample(tree, seconds)
        self._metrics.read()
        copying = self._sync.poll(tree.processes)  # then the curve so far is saved too
        if self._should_prune(self._metrics.curve):
            return "pruned"
        is_first_report = self._last_step == -math.inf and bool(self._metrics.curve.reports)
        if self._recorder.is_due(seconds, force=copying or is_first_report):  # a stage waits for it
            self._publish_points()
            also = partial(self._save_in_background, seconds, list(self._metrics.files))
            self._recorder.save_progress(also, **self._progress())
        return "cancelled" if self._recorder.is_asked_to_cancel else None

    def _save_in_background(self, seconds: float, metric_files: list[Path]) -> None:
        self._timer.save()
        self._events.poll(seconds, metric_files)

    def _outcome(self, exit: Exit) -> Outcome:
        """None if it was stopped before it had one."""
        log = self._recorder.log
        said = self._program.outcome(None if exit.stop else exit.code, log, self._metrics)
        if isinstance(said, Success):
            return said
        if exit.stop:
            return None
        failure = diagnosis.diagnose(
            self._space, self._metrics, exit.code, log, said, self._oom_kills, bool(self._restored)
        )
        return _outage(failure.error) if is_away(self._space.run.store, failure.error) else failure

    def _blames_checkpoint(self, failure: Failure) -> bool:
        """As after a script was killed while it saved, or between its last save and its report."""
        if not self._restored or self._program.CHECKS_CHECKPOINTS or self._metrics.has_reported:
            return False
        unreadable = failure.cause == Cause.CRASHED and not self._sync.changed
        return unreadable or failure.cause == Cause.METRIC_MISSING

    def _give_up_checkpoint(self, failure: Failure) -> Trial:
        """It needs no restart to spare: there are only so many checkpoints to give up."""
        assert self._restored
        recorder, first = self._recorder, self._restored.number
        with_later = {number for number in self._space.checkpoints.numbers() if number >= first}
        recorder.say(f"Nothing came of checkpoint {first}, so it is given up.")
        recorder.save_log()
        given_up = sorted({*recorder.trial.given_up, *with_later})
        return recorder.end(
            "interrupted", given_up=given_up, cause=failure.cause, error=failure.error
        )

    def _store_files(self, outcome: Outcome, stop: Stop | None) -> dict[str, object]:
        """Returns the attempt's fields that describe its files."""
        succeeded = isinstance(outcome, Success)
        restarts = isinstance(outcome, Failure) and outcome.from_outside
        if succeeded or restarts or stop in ("interrupted", "timeout"):
            self._sync.copy_last(with_model=not succeeded)
        model = outputs.collect_model(self._space, self._recorder.say) if succeeded else None
        has_logs = outputs.upload(self._space, model, self._metrics.files, self._masked)
        for note in sorted(self._masked.notes):
            self._recorder.say(note)
        has_logs |= self._events.has_copied or self._space.trial.attempts > 1
        fields = {"has_model": model.is_whole, "unwritten": model.unwritten} if model else {}
        return {"has_logs": has_logs, **fields}

    def _end(self, outcome: Outcome, stop: Stop | None, files: dict[str, object]) -> Trial:
        checkpoints = self._space.checkpoints
        if isinstance(outcome, Success):
            if self._sync.has_copied or self._space.trial.attempts > 1:
                checkpoints.discard(checkpoints.numbers()[:-1])
            return self._recorder.end("succeeded", **self._progress() | files | outcome._asdict())
        if stop == "pruned":
            return self._end_pruned()
        if stop == "timeout":
            outcome = self._timeout()
        if outcome:
            return self._fail(outcome)
        state: TrialState = "cancelled" if stop == "cancelled" else "interrupted"
        return self._recorder.end(state, **self._progress())

    def _end_pruned(self) -> Trial:
        curve, name = self._metrics.curve, self._metrics.name
        if not (finite := [value for value in curve.values() if value is not None]):
            return self._fail(Failure(Cause.DIVERGED, f"no {name} was finite"))
        if curve.values()[-1] is None and not self._spec.workload.keeps_best:
            return self._fail(Failure(Cause.DIVERGED, f"its last {name} was not finite"))
        value = self._spec.workload.kept_value(finite, self._space.run.objective)
        # All from one step, since they are shown as those of one model.
        *_, kept = (point for point in curve.points() if point.metrics.get(name) == value)
        outcome = {"value": value, "metrics": kept.metrics}
        return self._recorder.end("pruned", **self._progress() | outcome)

    @property
    def _has_only_waited(self) -> bool:
        """A program that reads from the store begins by waiting for it."""
        return self._recorder.has_missed_the_store and not self._metrics.has_reported

    def _timeout(self) -> Failure:
        error = f"it was still running after {self._spec.train.timeout}"
        error += ", counting its earlier attempts" if self._timer.earlier else ""
        return _outage(error) if self._has_only_waited else Failure(Cause.TIMEOUT, error)

    def _fail(self, failure: Failure) -> Trial:
        return self._recorder.fail(failure, self._spec.train.restarts, **self._progress())

    def _publish_points(self) -> None:
        for point in self._metrics.curve.points():
            if point.step > self._last_step:
                self._last_step = point.step
                self._on_point(point)

    def _progress(self) -> dict[str, Any]:
        return self._metrics.progress | {"usage": self._meter.usage, "gpu": self._gpu}
