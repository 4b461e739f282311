"""The local engine: every step in this process, one after the other."""

from contextlib import closing

from stepwell.engines.signals import signals_as_interrupt
from stepwell.progress import Watcher
from stepwell.records.driver import Process
from stepwell.records.run import Run
from stepwell.snapshots import store_code
from stepwell.spec import Spec
from stepwell.steps import run_step
from stepwell.trials.launcher import Launcher
from stepwell.trials.slots import plan_slots
from stepwell.tuning.local import LocalSearcher


def start(spec: Spec, until: str | None) -> Run:
    if spec.train.resources.gpu:
        plan_slots(spec.train.resources, spec.tune.parallel)  # refuses before any work is done
    store_code(spec, dry_run=True)  # and so does this
    return Run.create(spec, "local", until=until, driver=Process.current())


def execute(run: Run, watcher: Watcher) -> None:
    with signals_as_interrupt(), closing(watcher), Launcher(run) as launcher:
        watcher.run_started(run)
        if "train" in run.record.steps:
            launcher.warm_up()
        searcher = LocalSearcher(run, launcher, watcher)
        for name in run.record.steps:
            run_step(run, name, searcher, watcher)
