"""Trials on this machine's cores and GPUs."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.pool import HarnessPool
from stepwell.engines.local.processes import Exited, ProcessExecutor
from stepwell.runner.request import TrialRequest
from stepwell.spec import Spec
from stepwell.spec.paths import is_url
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


class LocalExecutor(ProcessExecutor):
    def __init__(self, run: Run, import_meanwhile: Iterable[str] = ()) -> None:
        """The modules are imported while the first trial runs, when this process has no work."""
        super().__init__(run)
        self._cleanup, self._modules = ExitStack(), iter(import_meanwhile)
        self._devices: dict[str, str] = {}  # of the trials that run
        self.pool = HarnessPool(run)

    def close(self) -> None:
        with self._cleanup:
            self.pool.close()

    @property
    def parallelism(self) -> int:
        return self._slots.total()

    @property
    def has_room(self) -> bool:
        return len(self._devices) < self.parallelism

    def _launch(self, trial: Trial) -> None:
        if trial.kind == TrialKind.SCORING:  # it runs alone, on resources of its own
            [device] = plan_devices(trial.resources(self._run.spec), 1, any_framework=True)
        else:
            [(device, _)] = (self._slots - Counter(self._devices.values())).most_common(1)
        self._devices[trial.label] = device
        copies = self._shared if _is_in_bucket(self._run.spec) else None
        request = TrialRequest(self._run.uri, trial.label, device, copies, shared=self._shared)
        self.pool.launch(request)

    def _interrupt(self, label: str) -> None:
        self.pool.interrupt(label)

    def _next_exit(self, timeout: float) -> Exited | None:
        for module in self._modules:
            import_module(module)
        if exited := self.pool.next_exit(timeout):
            del self._devices[exited.trial]
        return exited

    @cached_property
    def _slots(self) -> Counter[str]:
        spec = self._run.spec
        any_framework = not spec.workload.is_network
        return Counter(plan_devices(spec.train.resources, spec.tune.parallel, any_framework))

    @cached_property
    def _shared(self) -> Path | None:
        """For one copy of the data, if the trials here need one."""
        spec = self._run.spec
        if not spec.data.source or (spec.has_shards and not _is_in_bucket(spec)):
            return None
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="stepwell-")))


def _is_in_bucket(spec: Spec) -> bool:
    return is_url(spec.store if spec.has_shards else spec.data.source)
