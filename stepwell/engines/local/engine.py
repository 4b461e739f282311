"""One run in this process."""

import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from stepwell.engines.base import Engine
from stepwell.engines.checks import Check, Outcome, checked
from stepwell.engines.local.allocation import (
    allocated_spread,
    limit_to_allocation,
    relaunch_in_allocation,
)
from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.executor import LocalExecutor
from stepwell.engines.local.heartbeat import heartbeats, require_no_driver
from stepwell.engines.local.srun.spread import SpreadExecutor
from stepwell.engines.signals import SECONDS_TO_CANCEL, signals_as_interrupt
from stepwell.errors import GateStopError, InputError, StepwellError
from stepwell.registry.exporting import graphs_to_export
from stepwell.reporting.html.report import write_report
from stepwell.runner.apptainer import fetch_image, require_apptainer, require_image
from stepwell.spec import Spec
from stepwell.spec.plugins import SAMPLERS
from stepwell.spec.steps import stage_step
from stepwell.storage.records.heartbeat import Process
from stepwell.storage.retry import wait_until, waiting_out_outages
from stepwell.storage.run import Run
from stepwell.storage.runs import create_run
from stepwell.storage.snapshots import store_code
from stepwell.storage.status import is_running
from stepwell.workflow.callback import Callback
from stepwell.workflow.register import require_extras
from stepwell.workflow.resuming import kept_digest, reopen
from stepwell.workflow.steps import run_steps


class LocalEngine(Engine):
    DETACHES = False

    def submit(self, spec: Spec, until: str | None) -> Run:
        _require_machine(spec)
        store_code(spec, dry_run=True)  # these refuse before any work is done
        require_extras(spec)
        digest = fetch_image(spec)
        return create_run(
            spec, self.name, until=until, driver=Process.current(), image_digest=digest
        )

    def resume(self, run: Run, spec: Spec, until: str | None) -> Run:
        _require_machine(spec)
        require_extras(spec)
        digest = fetch_image(spec, kept_digest(run, spec, until))
        return reopen(
            run, spec, self.name, until=until, driver=Process.current(), image_digest=digest
        )

    def wait(self, run: Run, callback: Callback) -> None:
        with (
            suppress(GateStopError),
            signals_as_interrupt(),
            heartbeats(run),
            waiting_out_outages(callback.on_wait),
            closing(_executor(run)) as executor,
        ):
            try:
                if isinstance(executor, LocalExecutor) and "train" in run.record.steps:
                    executor.pool.warm_up()
                run_steps(run, run.record.steps, executor, callback)
            except KeyboardInterrupt:
                run.end("cancelled")  # between two steps, neither of them records it
                write_report(run)
                raise

    def cancel(self, run: Run) -> None:
        """Ask the run's process to end it, and wait until it has."""
        if not is_running(run):
            return
        driver = run.record.driver
        if driver is None or not driver.is_here:
            raise InputError(f"{run.id} runs on {driver and driver.host}. Cancel it there.")
        os.kill(driver.pid, signal.SIGTERM)
        if not wait_until(lambda: not is_running(run), SECONDS_TO_CANCEL):
            raise StepwellError(f"Process {driver.pid}, which runs {run.id}, has not ended it yet.")

    def check(self, spec: Spec) -> Iterator[Check]:
        yield from super().check(spec)
        if spec.train.image:
            yield checked("image", partial(_image, spec))

    def require_idle(self, run: Run) -> None:
        require_no_driver(run)

    def relaunch_command(self) -> None:
        relaunch_in_allocation()


def _image(spec: Spec) -> Outcome:
    require_apptainer()
    require_image(spec)
    return "ok", f"Commands would run in {spec.train.image}, through Apptainer."


def _executor(run: Run) -> LocalExecutor | SpreadExecutor:
    if (spread := allocated_spread()).nodes > 1:
        return SpreadExecutor(run, spread)
    return LocalExecutor(run, _slow_imports(run))


def _slow_imports(run: Run) -> Iterator[str]:
    """Of the steps after the baseline. They take seconds, in which no trial would run."""
    if run.spec.trials and stage_step(1) in run.record.steps:
        yield SAMPLERS[run.spec.tune.algorithm].partition(":")[0]
    if run.spec.workload.is_network and "evaluate" in run.record.steps:
        yield from ("stepwell.training.networks", "stepwell.training.boosting")
        yield from ("stepwell.training.networks.tabular",) * (run.spec.model == "tabular")
    if "register" in run.record.steps and (graphs := graphs_to_export(run.spec)):
        yield from ("stepwell.registry.exporting.graphs", "torch._dynamo")
        yield from ("onnxscript",) * ("onnx" in graphs)


def _require_machine(spec: Spec) -> None:
    limit_to_allocation()
    if spec.train.image:
        require_apptainer()
    nodes = allocated_spread().nodes
    asked = {"train": spec.train.resources, "evaluate": spec.evaluate.resources}
    for section, resources in asked.items():
        if resources and resources.gpu and nodes == 1:  # of several, each looks for its own
            plan_devices(resources, spec.tune.parallel, not spec.workload.is_network, section)
    if spec.train.resources.nodes > nodes:
        warnings.warn(f"train.resources.nodes needs a cluster. Here it is {nodes}.", stacklevel=2)
