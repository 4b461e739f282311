"""An engine for what only a GPU or a cluster shows. Its trainings are records, and run nothing."""

from contextlib import suppress
from datetime import timedelta

from stepwell.engines.base import Engine
from stepwell.errors import GateStopError
from stepwell.storage.records.base import now
from stepwell.storage.runs import create_run
from stepwell.storage.trial import Failure
from stepwell.tuning.executor import Executor
from stepwell.workflow.resuming import reopen
from stepwell.workflow.steps import run_steps


class MadeUpCluster(Engine):
    outcome = None  # from a spec and a trial, to a Failure or to fields of a successful attempt

    def submit(self, spec, until):
        return create_run(spec, self.name, until=until)

    def resume(self, run, spec, until):
        return reopen(run, spec, self.name, until=until)

    def wait(self, run, callback):
        with suppress(GateStopError):
            for name in run.record.steps:
                run_steps(run, [name], HourlyTrainings(run, type(self).outcome), callback)

    def cancel(self, run):
        run.end("cancelled")


class HourlyTrainings(Executor):
    """Each takes an hour, by a clock that is a year ahead."""

    def __init__(self, run, outcome):
        self.run, self.outcome, self.running = run, outcome, []

    @property
    def parallelism(self):
        return self.run.spec.tune.parallel or 1

    @property
    def has_room(self):
        return len(self.running) < self.parallelism

    def start(self, trial):
        self.running.append(trial.begin_attempt(self.run.resumes))

    def poll(self, timeout):
        trial, spec = self.running.pop(0), self.run.spec
        if isinstance(outcome := self.outcome(spec, trial) or {}, Failure):
            return [trial.fail(outcome, spec.train.restarts)]
        place = 0 if trial.record.number is None else trial.record.number // self.parallelism + 1
        started = now() + timedelta(days=365, hours=place)
        times = {"started": started, "ended": started + timedelta(hours=1)}
        result = {"value": trial.record.params.get("x", 1), "has_model": False}
        return [trial.update(state="succeeded", **times | result | outcome)]

    def cancel(self):
        self.running.clear()
