"""One run in this process."""

import json
import os
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress

from stepwell.engines.local import heartbeat
from stepwell.engines.local.devices import plan_slots
from stepwell.engines.local.executor import Machine
from stepwell.engines.local.salloc import keep_to_allocation
from stepwell.engines.signals import PATIENCE_SECONDS, signals_as_interrupt
from stepwell.errors import GateStopError, InputError, StepwellError
from stepwell.registry.exporting import wanted_graphs
from stepwell.reporting.summary import Progress
from stepwell.spec import Spec
from stepwell.storage.records.heartbeat import Process
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import stage_step
from stepwell.storage.snapshots import store_code
from stepwell.tuning.tuner import OptunaSearcher
from stepwell.workflow.callback import Callback
from stepwell.workflow.register import require_extras
from stepwell.workflow.resuming import reopen
from stepwell.workflow.steps import run_step

require_free = heartbeat.require_free


def preview(spec: Spec, until: str | None) -> str:
    """The spec with its defaults."""
    return json.dumps(spec.settled(), indent=2) + "\n"


def start(spec: Spec, until: str | None) -> Run:
    _require_machine(spec)
    store_code(spec, dry_run=True)  # these refuse before any work is done
    require_extras(spec)
    return Run.create(spec, "local", until=until, driver=Process.current())


def resume(run: Run, spec: Spec, until: str | None) -> Run:
    _require_machine(spec)
    require_extras(spec)
    return reopen(run, spec, "local", until=until, driver=Process.current())


def see_through(run: Run, watcher: Callback) -> None:
    with (
        suppress(GateStopError),
        signals_as_interrupt(),
        heartbeat.driving(run),
        closing(watcher),
        Machine(run) as machine,
    ):
        watcher.run_started(run)
        if "train" in run.record.steps:
            machine.warm_up()
        searcher = OptunaSearcher(run, machine, watcher, list(_slow_imports(run)))
        for name in run.record.steps:
            run_step(run, name, searcher, watcher)
            if name == "preprocess" and run.ends_at(run.finished_step(name)):
                break


def location(run: Run) -> None:
    return None


def refresh(run: Run) -> None:
    """The records tell of a driver that has died."""


def cancel(run: Run) -> None:
    """Ask the run's process to end it, and wait until it has."""
    if Progress.of(run).status != "running":
        return
    driver = run.record.driver
    if driver is None or not driver.is_here:
        raise InputError(f"{run.id} runs on {driver and driver.host}. Cancel it there.")
    os.kill(driver.pid, signal.SIGTERM)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while Progress.of(run).status == "running":
        if time.monotonic() > deadline:
            raise StepwellError(f"Process {driver.pid}, which runs {run.id}, has not ended it yet.")
        time.sleep(0.1)


def _slow_imports(run: Run) -> Iterator[str]:
    """Of the steps after the baseline. They take seconds, in which no trial would run."""
    if run.spec.trials and stage_step(1) in run.record.steps:
        yield "stepwell.tuning.samplers.optuna"
    if run.spec.model and "evaluate" in run.record.steps:
        yield from ("stepwell.training.networks", "stepwell.training.boosting")
        yield from ("stepwell.training.networks.tabular",) * (run.spec.model == "tabular")
    if "register" in run.record.steps and (graphs := wanted_graphs(run.spec)):
        yield from ("stepwell.registry.exporting.graphs", "torch._dynamo")
        yield from ("onnxscript",) * ("onnx" in graphs)


def _require_machine(spec: Spec) -> None:
    keep_to_allocation()
    for resources in filter(None, (spec.train.resources, spec.evaluate.resources)):
        if resources.gpu:
            plan_slots(resources, spec.tune.parallel, command=not spec.model)
    if spec.train.resources.nodes > 1:
        warnings.warn("train.resources.nodes needs a cluster. Here it is 1.", stacklevel=2)
