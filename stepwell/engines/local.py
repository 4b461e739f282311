"""The local engine: every step in this process, one after the other."""

from contextlib import closing

from stepwell.engines.signals import signals_as_interrupt
from stepwell.progress import Watcher
from stepwell.records.run import Run
from stepwell.steps import run_step
from stepwell.trials.launcher import Launcher


def execute(run: Run, watcher: Watcher) -> None:
    with signals_as_interrupt(), closing(watcher), Launcher(run) as launcher:
        watcher.run_started(run)
        if "train" in run.record.steps:
            launcher.warm_up()
        for name in run.record.steps:
            run_step(run, name, launcher, watcher)
