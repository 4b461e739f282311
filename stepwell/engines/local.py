"""The local engine: every step in this process, one after the other."""

from contextlib import closing

from stepwell.engines.signals import signals_as_interrupt
from stepwell.progress import Watcher
from stepwell.records.run import Driver, Run
from stepwell.spec import Spec
from stepwell.steps import run_step
from stepwell.trials.launcher import Launcher
from stepwell.trials.slots import plan_slots


def start(spec: Spec, until: str | None) -> Run:
    if spec.train.resources.gpu:
        plan_slots(spec.train.resources, spec.tune.parallel)  # refuses before any work is done
    return Run.create(spec, "local", until=until, driver=Driver.current())


def execute(run: Run, watcher: Watcher) -> None:
    with signals_as_interrupt(), closing(watcher), Launcher(run) as launcher:
        watcher.run_started(run)
        if "train" in run.record.steps:
            launcher.warm_up()
        for name in run.record.steps:
            run_step(run, name, launcher, watcher)
