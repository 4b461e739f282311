"""How long `status` and `runs` take in a store of 1,000 runs, beside a store of one."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from figures import Bench, Figure, UnavailableError
from made_up_trials import SPACE
from minio import Minio

from stepwell.storage import Store, in_parallel, open_store
from stepwell.storage.records.base import now
from stepwell.storage.records.run import RunRecord
from stepwell.storage.records.step import StepRecord
from stepwell.storage.retry import wait_until

RUNS, TRIALS, FAILED_EVERY = 1000, 100, 10
KEY = "benchmark"
SPEC = """
train:
  command: for n in $(seq 20); do echo loss=$n{a}; done; echo weights > $MODEL_DIR/model
tune: {metric: loss, algorithm: random, early_stopping: none}
"""


def measure(bench: Bench) -> Iterator[Figure]:
    spec = bench.scratch / "project" / "stepwell.yaml"
    spec.parent.mkdir()
    spec.write_text(SPEC)
    id = bench.run(spec, {"tune.space": SPACE}, f"--trials={TRIALS}").summary["run"]
    original = bench.scratch / "store"
    yield from figures("a folder", open_store(bench.scratch / "large"), original, id)
    with bucket_in_minio(bench.scratch / "minio") as bucket:
        yield from figures("MinIO", open_store(bucket), original, id)


def figures(kind: str, store: Store, original: Path, id: str) -> Iterator[Figure]:
    for folder in original.iterdir():
        store.upload(folder.name, folder)
    alone = {verb: best_seconds(verb, store) for verb in ("status", "runs")}
    add_earlier_runs(store, id)
    for verb, small in alone.items():
        first, large = seconds(verb, store), best_seconds(verb, store)
        evidence = f"{large / small:.2f} times that with one run; {first:.1f} s without an index"
        yield Figure(f"seconds of `{verb}`, {RUNS:,} runs in {kind}", large, evidence, at_most=1)


def add_earlier_runs(store: Store, id: str) -> None:
    """Copies without trials, since neither command looks at the trials of an earlier run."""
    record = RunRecord.read(store, f"runs/{id}/run.json")
    steps = {name: store.read(f"runs/{id}/steps/{name}.json") for name in record.steps}
    failure = StepRecord(step="train", state="failed", ended=now(), error="It ran out of memory.")
    failed = {"preprocess": steps["preprocess"], "train": failure.encode()}

    def add(number: int) -> None:
        copy = record.replace(id=f"{id}{number:03}", created=record.created.replace(year=2000))
        store.write(f"runs/{copy.id}/run.json", copy.encode())
        for name, step in (steps if number % FAILED_EVERY else failed).items():
            store.write(f"runs/{copy.id}/steps/{name}.json", step)

    in_parallel(add, range(RUNS - 1))


def best_seconds(verb: str, store: Store) -> float:
    return min(seconds(verb, store) for _ in range(5))


def seconds(verb: str, store: Store) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "stepwell", verb, "--store", store.uri()]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


@contextmanager
def bucket_in_minio(folder: Path) -> Iterator[str]:
    """The environment names it for as long as it runs."""
    if not (program := shutil.which("minio", path=Path(__file__).parents[1] / ".rig/bin")):
        raise UnavailableError("MinIO is not installed: .ci/install-conda-tools installs it")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
    variables = {"AWS_ENDPOINT_URL_S3": f"http://{host}:{port}", "AWS_SESSION_TOKEN": ""}
    variables |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), KEY)
    variables |= dict.fromkeys(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), KEY)
    variables |= dict.fromkeys(("MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"), "off")
    command = [program, "server", folder, f"--address={host}:{port}", "--certs-dir", folder.parent]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with mock.patch.dict(os.environ, variables), subprocess.Popen(command, **quiet) as server:
        try:
            wait_until(lambda: is_listening(host, port), 60)
            Minio(f"{host}:{port}", access_key=KEY, secret_key=KEY, secure=False).make_bucket("lab")
            yield "s3://lab"
        finally:
            server.kill()


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((host, port)) == 0
