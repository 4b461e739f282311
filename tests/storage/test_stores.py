"""One suite for every kind of store, and then what only a network can do wrong."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import pytest

from rig import servers
from rig.programs import with_servers
from rig.proxy import as_older_s3
from stepwell import InputError
from stepwell.errors import RefusedError, StepwellError, StorageError
from stepwell.spec import load_spec
from stepwell.storage import Access, Entry, bucket, in_parallel, open_store
from stepwell.storage.runs import create_run, open_run
from support import cli

BUCKETS = ["minio", "seaweedfs 4.18", "seaweedfs 4.09", "s3 without conditions"]
BUCKETS += ["gcs", "gcs without conditions"]


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    """Kubeflow ships 4.00, which loses races as 4.09 does."""
    with ExitStack() as running:

        @cache
        def start(version):
            folder = tmp_path_factory.mktemp("seaweedfs")
            url = running.enter_context(servers.seaweedfs(folder, version))
            return url, servers.new_bucket(url)

        yield start


@pytest.fixture(params=["folder", *with_servers(*BUCKETS)])
def location(request, monkeypatch):
    kind = request.param
    if kind == "folder":
        return "a store"
    if kind.startswith("seaweedfs"):
        url, name = request.getfixturevalue("seaweedfs")(kind.split()[1])
        for variable, value in servers.s3_variables(url).items():
            monkeypatch.setenv(variable, value)
        return f"s3://{name}/{os.urandom(4).hex()}"
    proxy = request.getfixturevalue("gs" if kind.startswith("gcs") else "s3")
    if "without" in kind:
        proxy.intercept = None if kind.startswith("gcs") else as_older_s3(proxy)
    return f"{proxy.bucket}/a store/"


@pytest.fixture(params=with_servers("s3", "gs"))
def service(request, monkeypatch):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "2")
    proxy = request.getfixturevalue(request.param)
    proxy.usual = proxy.intercept or proxy.forward
    return proxy


def test_objects_are_written_read_listed_and_removed(location):
    store = open_store(location)
    assert (store.read("data/a"), store.size("data/a"), store.children("data")) == (None, None, [])
    for key in ("data/a", "data/é +%#?/b", "data/.hidden", "data-old/c"):
        store.write(key, b"old")
    store.write("data/a", b"newer")
    store.write("data/empty", b"")
    assert [store.read(key) for key in ("data/a", "data/empty")] == [b"newer", b""]
    assert [store.size(key) for key in ("data/a", "data/empty", "data")] == [5, 0, None]
    assert store.children("data") == ["a", "empty", "é +%#?"]
    assert [entry.key for entry in store.entries("data/é +%#?")] == ["data/é +%#?/b"]
    assert [entry.key for entry in store.entries("data/a")] == ["data/a"]
    assert open_store(store.uri("data")).read("a") == b"newer"
    store.remove("data")
    assert [entry.key for entry in store.entries("")] == ["data-old/c"]


def test_files_and_folders_come_back_as_they_went(location):
    files = {"top": b"1", "deep/er/large": random.Random(0).randbytes(bucket.LARGE_OBJECT + 12345)}
    for name, data in files.items():
        Path("given", name).parent.mkdir(parents=True, exist_ok=True)
        Path("given", name).write_bytes(data)
    store = open_store(location)
    store.upload("kept", Path("given"))
    store.download("kept", Path("back"))
    assert {name: Path("back", name).read_bytes() for name in files} == files
    with store.fetched("kept/top") as path:
        assert path.read_bytes() == b"1"
    with pytest.raises(StorageError, match="kept/gone does not exist"):
        store.download("kept/gone", Path("nothing"))


def test_of_racing_creators_exactly_one_wins(location, request):
    stores = [open_store(location) for _ in range(6)]
    assert stores[0].honours_conditions() == (not re.search("without|4.09", request.node.name))
    with ThreadPoolExecutor(len(stores)) as threads:
        won = list(threads.map(lambda n: stores[n].create("race/1", b"%d" % n), range(6)))
    assert won.count(True) == 1
    assert stores[0].read("race/1") == b"%d" % won.index(True)
    assert not stores[0].create("race/1", b"%d" % won.index(True))
    assert stores[0].children("") == ["race"]
    assert stores[0].entries(".claims") == []


def test_of_several_who_add_the_same_trial_one_succeeds(location):
    spec = load_spec({"store": location, "data": {"source": "t", "target": "y"}})
    uri = create_run(spec, "x").uri

    def add(writer):
        with suppress(StepwellError):
            return open_run(uri).trials.add(0, 1, {"writer": writer}).record

    [won] = filter(None, in_parallel(add, range(5)))
    assert [trial.record for trial in open_run(uri).trials.search()] == [won]


def test_a_listing_has_every_page(service):
    store, names = (
        open_store(service.bucket),
        [f"{n:04}" for n in range(1005 if "s3" in service.bucket else 30)],
    )
    in_parallel(lambda name: store.write(f"many/{name}/x", b"x"), names)
    assert store.children("many") == names
    assert len(store.entries("many")) == len(names)


def test_a_passing_fault_is_retried(service, monkeypatch):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "60")
    store = open_store(service.bucket)
    store.write("a", b"whole answer")

    def cut_short(request, body):
        status, headers, answer = service.usual(request, body)
        return status, headers, answer[:3]

    faults = [lambda *_: None, lambda *_: (503, {}, b""), cut_short]
    service.intercept = lambda *request: (faults.pop() if faults else service.usual)(*request)
    assert (store.read("a"), faults) == (b"whole answer", [])


def test_a_creator_whose_answer_was_lost_knows_that_it_won(service):
    store = open_store(service.bucket)
    assert store.honours_conditions()

    def lose_the_answer(request, body):
        service.usual(request, body)
        service.intercept = service.usual

    service.intercept = lose_the_answer
    assert store.create("a", b"mine")


def test_retries_end(service):
    service.disconnect()
    began = time.monotonic()
    with pytest.raises(StorageError, match=r"Cannot read .*/a.*does not answer.*STEPWELL_TIMEOUT"):
        open_store(service.bucket).read("a")
    assert 2 <= len(service.seen) < 40
    assert time.monotonic() - began > 2


def test_a_refusal_is_not_retried_and_shows_no_key(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    result = cli("runs", "--store", s3.bucket)
    assert (result.returncode, len(s3.seen)) == (2, 1)
    assert f"Cannot list {s3.bucket}/runs" in result.stderr
    assert "SignatureDoesNotMatch" in result.stderr
    assert "not-the-secret" not in result.stderr


def test_a_missing_bucket_is_named_and_no_bucket_is_probed(s3):
    with pytest.raises(RefusedError, match="NoSuchBucket"):
        open_store("s3://no-such-bucket").write("a", b"")
    assert s3.seen == [("PUT", "/no-such-bucket/a")]


def test_nor_is_a_bucket_of_googles_probed(gs, monkeypatch):
    monkeypatch.delenv("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", raising=False)
    store = open_store(gs.bucket)
    store.write("a", b"x")
    assert (store.read("a"), store.read("b"), store.children("")) == (b"x", None, ["a"])
    assert [path for _, path in gs.seen if "/o" not in path] == []


def test_markers_of_folders_are_no_objects(s3):
    name = s3.bucket.removeprefix("s3://")
    for key in ("pets/", "pets/cats/", "pets/dogs/1.png"):
        s3.client.put_object(Bucket=name, Key=key, Body=b"" if key.endswith("/") else b"x")
    assert [entry.key for entry in open_store(f"{s3.bucket}/pets").entries("")] == ["dogs/1.png"]


def test_an_objects_name_cannot_lead_out_of_the_folder(monkeypatch):
    """AWS takes such names, though the services here do not."""
    store = open_store("store")
    store.write("escaped", b"x")
    monkeypatch.setattr(store, "entries", lambda _: [Entry("pets/../escaped", 1, "", 0)])
    with pytest.raises(StorageError, match="a name that no file can have"):
        store.download("pets", Path("copy"))
    assert not Path("escaped").exists()


def test_a_dead_writers_claim_runs_out(s3, monkeypatch):
    monkeypatch.setattr(bucket, "_STALE_CLAIM_SECONDS", 2)
    s3.intercept = as_older_s3(s3)
    store = open_store(s3.bucket)
    store.write(".claims/a/dead", b"claim")
    assert store.create("a", b"mine")


@pytest.mark.parametrize(
    ("endpoint", "reason"),
    [
        ("minio.lab:9000", "should start with https://"),
        ("https://minio.lab/bucket", "must not have a path"),
        ("https://me:hunter2@minio.lab", "must not hold keys"),
        ("https://minio.lab:port", "no number"),
    ],
)
def test_a_wrong_endpoint_is_explained(endpoint, reason, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    with pytest.raises(InputError, match=reason) as raised:
        open_store("s3://bucket")
    assert "hunter2" not in str(raised.value)


def test_keys_in_a_url_are_refused_without_being_shown():
    result = cli(
        "run", "s3://me:hunter2@bucket/t.csv", "--target", "y", "--store", "s3://me:hunter2@b"
    )
    assert result.returncode == 2
    assert result.stderr.count("without a host or keys") == 2
    assert "hunter2" not in result.stderr


def test_a_mounted_secret_overrules_the_environment(monkeypatch):
    def mount(role, **values):
        Path("secrets", role).mkdir(parents=True)
        for name, value in values.items():
            Path("secrets", role, name).write_text(f"{value}\n")

    monkeypatch.setenv("STEPWELL_SECRETS", "secrets")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    mount("store", accesskey="kubeflow", secretkey="its secret")
    mount(
        "source",
        AWS_ACCESS_KEY_ID="lab",
        AWS_SECRET_ACCESS_KEY="other",
        AWS_ENDPOINT_URL="https://eos.example/",
    )
    store, source = Access.to_store(), Access.to_source(None)
    assert (store.url, store.keys) == (
        "http://minio-service.kubeflow:9000",
        ("kubeflow", "its secret", None),
    )
    assert (source.url, source.keys) == ("https://eos.example", ("lab", "other", None))
    assert "its secret" not in repr(store)
    monkeypatch.setenv("STEPWELL_S3_ENDPOINT", "http://seaweedfs.kubeflow:9000")
    assert Access.to_store().url == "http://seaweedfs.kubeflow:9000"
    assert Access.to_source(None).url == "https://eos.example"
