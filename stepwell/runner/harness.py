"""The harness: runs one attempt of a trial in child processes, and records what became of it."""

import gc
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Literal

from stepwell.errors import StepwellError, StorageError
from stepwell.runner import exits
from stepwell.runner.checkpoint_sync import CheckpointSync
from stepwell.runner.gpus import ids_of
from stepwell.runner.messages import Failed, Job, Trained
from stepwell.runner.metrics import Metrics
from stepwell.runner.outputs import gather_model, keep_files, share_events
from stepwell.runner.process_tree import ProcessTree
from stepwell.runner.programs import prepare
from stepwell.runner.usage import Meter
from stepwell.runner.workspace import Workspace
from stepwell.spec import Spec, in_seconds
from stepwell.storage.records.base import now
from stepwell.storage.records.heartbeat import Process
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Point, Trial
from stepwell.tuning.pruning import History, Pruner

SECONDS_TO_CHECKPOINT = 20
_SECONDS_TO_END = 2
_SECONDS_BETWEEN_SIGNALS = 0.25  # Slurm may signal a program before its harness
_EVENTS_PAUSE = 5.0
_LOG_BYTES = 1 << 20
_TICK = 0.05
_PAUSE_IN_FOLDER, _PAUSE_IN_BUCKET, _LONGEST_PAUSE = 0.5, 5, 30

Stop = Literal["interrupted", "cancelled", "timeout", "pruned"]


def preload(spec: Spec) -> None:
    """Import all that a training needs, once, in the process from which it is forked."""
    gc.disable()  # it would walk torch's objects over and over as they come
    if spec.early_stopping != "none":
        import_module("optuna")
    if not spec.train.command and not spec.train.resources.distributed:
        import_module("stepwell.training.trainer")
        for on_first_use in ("torch._dynamo", "numpy.ma", "numpy.ctypeslib"):
            import_module(on_first_use)
        if spec.model == "tabular":
            _import_tabular()
        if spec.backbone:
            import_module("stepwell.training.networks.hf").preload()
    gc.freeze()  # or each child's collector would copy the pages that it shares
    gc.enable()


def _import_tabular() -> None:
    """Its embeddings load scikit-learn if they can, which takes a second and is of no use here."""
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    import_module("stepwell.training.networks.tabular")
    if sys.modules["sklearn"] is None:
        del sys.modules["sklearn"]


class Harness:
    """It takes all of this process's children for the trial's, so it needs a process of its own."""

    def __init__(
        self,
        job: Job,
        scratch: Path,
        on_point: Callable[[Point], object] = lambda _: None,
        on_output: Callable[[bytes], object] = lambda _: None,
    ) -> None:
        self._job, self._scratch = job, scratch
        self._on_point, self._on_output = on_point, on_output
        self._parent, self._terminated = os.getppid(), False
        self._log = bytearray()
        self._told_step, self._events_due = -math.inf, _EVENTS_PAUSE

    def run(self) -> Trial:
        """SIGTERM, or the death of the parent, ends the attempt as interrupted."""
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self._run = Run.at(self._job.run)
        self._spec, before = self._run.spec, self._run.trial(self._job.trial)
        assert before is not None
        if before.is_asked_to_cancel():
            return before.cancel()
        me = Process.current()
        self._trial = before.begin_attempt(
            self._run.resumes,
            host=me.host,
            harness=me,
            scratch=self._scratch.name,
            device=self._job.device,
        )
        cause = "cannot-start"
        try:
            self._prepare(before)
            cause = "storage"  # what is left to fail is a disk
            return self._conclude(*self._supervise())
        except (StepwellError, OSError) as error:
            self._say(str(error))
            cause = "storage" if isinstance(error, StorageError) else cause
            return self._save(state="failed", ended=now(), cause=cause, error=str(error))

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True

    def _prepare(self, before: Trial) -> None:
        space = self._space = Workspace(self._run, self._trial, self._job, self._scratch)
        self._program, restored = prepare(space, self._say)
        self._checkpoints, self._restored = space.checkpoints, restored and restored.number
        self._pause = _PAUSE_IN_FOLDER if self._run.store.path() else _PAUSE_IN_BUCKET
        self._mirror = CheckpointSync(space, restored, self._pause)
        renamed = self._spec.evaluate.metric if before.record.model else None
        self._metrics = Metrics(
            renamed or self._run.objective.metric,
            earlier=before.attempt.curve if restored and before.attempt else [],
            pattern=None if renamed else self._spec.tune.pattern,
            logged=space.reports,
            dict_list=space.result / "val_dict_list.json",
            event_folders=[space.logs, space.result, space.work]
            if self._spec.train.command
            else [],
        )
        if restored:
            self._save(checkpoint=restored.number, curve=self._metrics.curve.points())

    def _supervise(self) -> tuple[Stop | None, int]:
        self._meter, self._oom_kills = Meter(ids_of(self._job.device)), exits.oom_kills()
        family, stop = ProcessTree(self._program.main, self._hear), None
        try:
            stop = self._watch(family)
        finally:
            family.end(SECONDS_TO_CHECKPOINT if stop == "interrupted" else _SECONDS_TO_END)
            self._mirror.close()
        self._meter.finish()
        if stop is None and "SLURM_JOB_ID" in os.environ:
            time.sleep(_SECONDS_BETWEEN_SIGNALS)
        self._metrics.finish(bytes(self._log))
        self._tell_points()
        # A scheduler may signal all at once, and a script that has saved its state exits with 0.
        return stop or ("interrupted" if self._terminated else None), family.exit_code or 0

    def _watch(self, family: ProcessTree) -> Stop | None:
        pruner, timeout = Pruner(self._run, self._trial), self._spec.train.timeout
        began = ticked = saved = time.monotonic()
        while True:
            family.wait(_TICK)
            if self._terminated or os.getppid() != self._parent:
                return "interrupted"
            if family.exit_code is not None:
                return None
            if (moment := time.monotonic()) - ticked < _TICK:
                continue
            if timeout and moment - began > in_seconds(timeout):
                return "timeout"
            self._meter.sample(family)
            self._metrics.read_files()
            copying = self._mirror.follow(family.members)  # then the curve so far is saved too
            with suppress(StorageError):  # the store may be back by the end
                curve = self._metrics.curve
                if pruner.should_stop(History(curve.values(), curve.reports)):
                    return "pruned"
                pause = min(max(self._pause, (moment - began) / 100), _LONGEST_PAUSE)
                if copying or moment - saved > pause:
                    saved = moment
                    self._tell_points()
                    self._share_events(moment - began)
                    if self._save(**self._progress()).is_asked_to_cancel():
                        return "cancelled"
            ticked = time.monotonic()

    def _share_events(self, seconds_in: float) -> None:
        """Each time sends whole files, so the pauses grow with the training."""
        if seconds_in >= self._events_due:
            share_events(self._space, self._metrics.events.files)
            self._events_due = 1.1 * seconds_in + _EVENTS_PAUSE

    def _conclude(self, stop: Stop | None, code: int) -> Trial:
        self._program.require_intact_data()
        log = bytes(self._log)
        outcome = self._program.outcome(None if stop else code, log, self._metrics)
        trained = isinstance(outcome, Trained)
        if not stop and not trained:
            outcome = self._failure(outcome if isinstance(outcome, Failed) else None, code, log)
            if self._got_nowhere(outcome):
                return self._fall_back(outcome)
        from_outside = isinstance(outcome, Failed) and outcome.from_outside
        if trained or from_outside or stop in ("interrupted", "timeout"):
            self._mirror.copy_last(with_model=not trained)
        model = gather_model(self._space)._asdict() if trained else {}
        keep_files(self._space, self._metrics.events.files)
        self._save(**self._progress())
        if isinstance(outcome, Trained):
            self._checkpoints.discard(self._checkpoints.numbers()[:-1])
            return self._end("succeeded", **model, **outcome._asdict())
        if isinstance(outcome, Failed) and from_outside:
            return self._trial.interrupted(outcome.cause, outcome.error, self._spec.train.restarts)
        if isinstance(outcome, Failed):
            return self._end("failed", cause=outcome.cause, error=outcome.error)
        if stop == "timeout":
            error = f"it was still running after {self._spec.train.timeout}"
            return self._end("failed", cause="timeout", error=error)
        return self._pruned() if stop == "pruned" else self._end(stop or "interrupted")

    def _failure(self, said: Failed | None, code: int, log: bytes) -> Failed:
        ended_by = exits.signal_of(code, log)
        if ended_by == signal.SIGKILL:  # without proof that it was the kernel, it gets another try
            proven = exits.oom_kills() > self._oom_kills
            return Failed("out-of-memory", f"it {exits.explain_exit(-ended_by)}", not proven)
        if ended_by == signal.SIGTERM and not said:
            return Failed("evicted", f"it {exits.explain_exit(-ended_by)}", from_outside=True)
        failed = said or exits.diagnose(code, log, proven=self._has_started_before())
        if self._job.nodes > 1 and exits.lost_a_peer(failed.error):
            return Failed("evicted", f"it lost another node: {failed.error}", from_outside=True)
        if failed.cause != "crashed":
            return failed
        if self._metrics.curve.reports and self._metrics.curve.value is None:
            error = f"its {self._metrics.name} was no longer finite, and {failed.error}"
            return Failed("diverged", error)
        return failed

    def _has_started_before(self) -> bool:
        """Since the last resume, which may have brought another environment."""
        if self._metrics.has_news:
            return True
        if not self._run.resumes:
            return bool(self._trial.record.stage or self._restored)
        ended = (trial.attempt for trial in self._run.trainings() if trial.state == "succeeded")
        return any(attempt and attempt.resume == self._run.resumes for attempt in ended)

    def _got_nowhere(self, failed: Failed) -> bool:
        """As after a script was killed while it saved, or between its last save and its report."""
        unreadable = failed.cause == "crashed" and not self._mirror.changed
        silent = self._restored and self._spec.train.command and not self._metrics.has_news
        return bool(silent) and (unreadable or failed.cause == "metric-missing")

    def _fall_back(self, failed: Failed) -> Trial:
        """It needs no restart to spare: there are only so many checkpoints to give up."""
        assert self._restored
        with_heirs = {number for number in self._checkpoints.numbers() if number >= self._restored}
        self._say(f"Nothing came of checkpoint {self._restored}, so it is given up.")
        self._save(given_up=sorted({*self._trial.given_up, *with_heirs}))
        return self._end("interrupted", cause=failed.cause, error=failed.error)

    def _pruned(self) -> Trial:
        """The built-in loop would have kept its best epoch, and a command its last."""
        finite = [value for value in self._metrics.curve.values() if value is not None]
        if not finite:
            return self._end(
                "failed", cause="diverged", error=f"no {self._metrics.name} was finite"
            )
        best = min(finite, key=self._run.objective.loss)
        value = finite[-1] if self._spec.train.command else best
        return self._end("pruned", value=value, metrics={self._metrics.name: value})

    def _hear(self, output: bytes) -> None:
        self._note(output)
        if self._spec.train.command:
            self._metrics.printed.feed(output)

    def _say(self, line: str) -> None:
        self._note(f"stepwell: {line}\n".encode(errors="replace"))

    def _note(self, output: bytes) -> None:
        self._log += output
        del self._log[:-_LOG_BYTES]
        self._on_output(output)

    def _tell_points(self) -> None:
        for point in self._metrics.curve.points():
            if point.step > self._told_step:
                self._told_step = point.step
                self._on_point(point)

    def _progress(self) -> dict[str, object]:
        curve = self._metrics.curve
        return {"curve": curve.points(), "reports": curve.reports, "usage": self._meter.usage}

    def _end(self, state: str, **outcome: object) -> Trial:
        return self._trial.update(state=state, ended=now(), **outcome)

    def _save(self, **changes: object) -> Trial:
        self._trial.store.write(self._trial.log_key, bytes(self._log))
        self._trial = self._trial.update(**changes)
        return self._trial
