"""The task on one node of an allocation. It has all of the job's share of that node."""

import os
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.engines.local.allocation import limit_to_allocation
from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.srun.channel import Channel, Left, Ready
from stepwell.engines.local.srun.worker import Worker, hide_ranks, rendezvous
from stepwell.errors import InputError, StepwellError, exit_on_error
from stepwell.spec import Spec
from stepwell.spec.globs import split_glob
from stepwell.spec.paths import is_url
from stepwell.storage.runs import open_run
from stepwell.text import printable


def serve(uri: str, channel: Channel, number: int) -> Left:
    try:
        run = open_run(uri)
        devices = _devices(spec := run.spec)
    except StepwellError as error:  # the others can do without it
        address = rendezvous(number)
        print(printable(f"Warning: No trial runs on {address.host}. {error}"), file=sys.stderr)
        channel.send(Ready(task=number, slots=0, rendezvous=address))
        channel.orders.get()
        return Left(task=number)
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        in_bucket = is_url(spec.store if spec.has_shards else spec.data.source)
        worker = Worker(run, channel, number, Path(scratch), in_bucket)
        signal.signal(signal.SIGTERM, lambda *_: setattr(worker, "is_signalled", True))
        alone = spec.train.resources.model_copy(update={"processes": 1, "nodes": 1})
        return worker.serve(lambda: devices, scoring=spec.evaluate.resources or alone)


def _devices(spec: Spec) -> list[str]:
    source = spec.data.source
    if source and not (spec.has_shards or is_url(source) or Path(split_glob(source)[0]).exists()):
        raise InputError(f"It does not see {source}.")
    return plan_devices(spec.train.resources, spec.tune.parallel, not spec.workload.is_network)


def main() -> None:
    number = int(os.environ["SLURM_PROCID"])
    limit_to_allocation()
    hide_ranks()
    channel = Channel.of_task(number)
    channel.send(serve(sys.argv[1], channel, number))


if __name__ == "__main__":
    with exit_on_error():
        main()
