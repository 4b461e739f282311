"""The local engine: every step in this process, one after the other."""

import warnings
from collections.abc import Iterator
from contextlib import closing

from stepwell.engines.claims import driving
from stepwell.engines.resuming import reopen
from stepwell.engines.signals import signals_as_interrupt
from stepwell.exporting import wanted_graphs
from stepwell.progress import Watcher
from stepwell.records.driver import Process
from stepwell.records.run import Run
from stepwell.records.trial import stage_step
from stepwell.shipping import require_extras
from stepwell.snapshots import store_code
from stepwell.spec import Spec
from stepwell.steps import run_step
from stepwell.trials.launcher import Launcher
from stepwell.trials.slots import plan_slots
from stepwell.tuning.local import LocalSearcher


def start(spec: Spec, until: str | None) -> Run:
    _require_machine(spec)
    store_code(spec, dry_run=True)  # these refuse before any work is done
    require_extras(spec)
    return Run.create(spec, "local", until=until, driver=Process.current())


def resume(run: Run, spec: Spec, until: str | None) -> Run:
    _require_machine(spec)
    require_extras(spec)
    return reopen(run, spec, "local", until=until, driver=Process.current())


def execute(run: Run, watcher: Watcher) -> None:
    with signals_as_interrupt(), driving(run), closing(watcher), Launcher(run) as launcher:
        watcher.run_started(run)
        if "train" in run.record.steps:
            launcher.warm_up()
        searcher = LocalSearcher(run, launcher, watcher, list(_slow_imports(run)))
        for name in run.record.steps:
            run_step(run, name, searcher, watcher)
            if name == "preprocess" and run.ends_at(run.finished_step(name)):
                break


def _slow_imports(run: Run) -> Iterator[str]:
    """Of the steps after the baseline. They take seconds, in which no trial would run."""
    if run.spec.trials and stage_step(1) in run.record.steps:
        yield "stepwell.tuning.search"
    if run.spec.model and "evaluate" in run.record.steps:
        yield from ("stepwell.networks", "stepwell.training.boosting")
    if "register" in run.record.steps and (graphs := wanted_graphs(run.spec)):
        yield from ("stepwell.exporting.graphs", "torch._dynamo")
        yield from ("onnxscript",) * ("onnx" in graphs)


def _require_machine(spec: Spec) -> None:
    for resources in filter(None, (spec.train.resources, spec.evaluate.resources)):
        if resources.gpu:
            plan_slots(resources, spec.tune.parallel, command=not spec.model)
    if spec.train.resources.nodes > 1:
        warnings.warn("train.resources.nodes needs a cluster. Here it is 1.", stacklevel=2)
