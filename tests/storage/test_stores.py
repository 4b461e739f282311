"""One suite for every kind of store, and then what only a network can do wrong."""

import os
import random
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import pytest
import urllib3

from rig import servers
from rig.programs import with_servers
from rig.proxy import as_older_s3
from stepwell import InputError
from stepwell.engines.checks import check_project
from stepwell.errors import RefusedError, StepwellError, StorageError
from stepwell.spec import load_spec
from stepwell.storage import Access, Entry, bucket, in_parallel, open_store, retry
from stepwell.storage.runs import create_run, open_run
from support import cli
from support.advice import found, refusal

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


def winners(stores, key):
    """Of a race in which all start at the same moment."""
    start = threading.Barrier(len(stores))

    def create(number):
        start.wait()
        return stores[number].create(key, b"%d" % number)

    won = in_parallel(create, range(len(stores)))
    return [b"%d" % number for number in range(len(stores)) if won[number]]


def test_of_racing_creators_exactly_one_wins(location):
    store, *_ = stores = [open_store(location) for _ in range(4)]
    for key in (f"race/{number}" for number in range(3)):
        assert winners(stores, key) == [store.read(key)]
        assert not store.create(key, store.read(key))
    assert store.children("") == ["race"]
    assert store.entries(".claims") == []


def test_check_trusts_only_a_service_that_decides_races(location, request):
    spec = load_spec({"store": location, "data": {"source": "t", "target": "y"}})
    *_, found = check_project(spec)
    loses_races = re.search("without|4.09", request.node.name)
    assert found["result"] == ("warning" if loses_races else "ok")


def calling_itself(proxy, server):
    def intercept(request, body):
        status, headers, answer = proxy.forward(request, body)
        return status, headers | {"Server": server}, answer

    return intercept


@pytest.mark.parametrize(
    ("server", "is_trusted"),
    [
        *((name, True) for name in ("AmazonS3", "MinIO", "SeaweedFS 8000GB 5.01")),
        *((name, False) for name in ("SeaweedFS 30GB 4.00", "SeaweedFS 30GB 3.99", "SeaweedFS")),
        *((name, False) for name in ("MinIO/RELEASE.2019-08-14T20-37-41Z", "envoy", "")),
    ],
)
def test_a_process_pays_one_request_to_know_the_service(s3, server, is_trusted):
    s3.intercept = calling_itself(s3, server)
    assert open_store(s3.bucket).create("first", b"")
    s3.seen.clear()
    store = open_store(s3.bucket)
    assert [store.create(key, b"") for key in "ab"] == [True, True]
    assert store.honours_conditions == is_trusted
    assert len(s3.seen) == 1 + 2 * (1 if is_trusted else 5)


def test_writers_who_take_turns_are_safe_beside_those_who_do_not(s3, minio):
    s3.intercept = calling_itself(s3, "envoy")
    direct = Access(minio, keys=(servers.KEY, servers.SECRET, None))
    rival, proxied = open_store(s3.bucket, direct), s3.intercept

    def overtake(request, body):
        if request.command == "PUT" and body == b"in turn":
            assert rival.create("a", b"direct")
        return proxied(request, body)

    s3.intercept = overtake
    assert not open_store(s3.bucket).create("a", b"in turn")
    assert rival.read("a") == b"direct"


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


@pytest.mark.parametrize(
    "location", with_servers("minio", "seaweedfs 4.18", "seaweedfs 4.09", "gcs"), indirect=True
)
@pytest.mark.parametrize("is_first", [True, False])
def test_a_creator_whose_answer_was_lost_knows_whether_it_won(location, is_first, monkeypatch):
    store, lost = open_store(location), []
    put_new = store._put_new

    def lose_the_first_answer(name, data, writer):
        if name.endswith("/a") and not lost:
            lost.append(put_new(name, data, writer if is_first else "a rival"))
            raise urllib3.exceptions.ProtocolError
        return put_new(name, data, writer)

    monkeypatch.setattr(store, "_put_new", lose_the_first_answer)
    assert (store.create("a", b"same"), lost) == (is_first, [True])


def test_parts_travel_at_once_and_a_fault_costs_one_of_them(s3):
    Path("large").write_bytes(data := random.Random(0).randbytes(bucket.LARGE_OBJECT))
    together, parts = threading.Barrier(4, timeout=60), Counter()

    def fail_each_part_once(request, body):
        if part := request.headers["Range"] or ("partNumber" in request.path and request.path):
            parts[part] += 1
            if parts[part] == 1:
                together.wait()
                return 503, {}, b""
        return s3.forward(request, body)

    s3.intercept, store = fail_each_part_once, open_store(s3.bucket)
    store.upload("large", Path("large"))
    store.download("large", Path("back"))
    assert Path("back").read_bytes() == data
    assert list(parts.values()) == [2] * 8


def test_an_object_that_changes_during_a_download_is_not_mixed(s3, minio):
    store, once = open_store(s3.bucket), threading.Lock()
    direct = open_store(s3.bucket, Access(minio, keys=(servers.KEY, servers.SECRET, None)))
    direct.write("large", b"a" * bucket.LARGE_OBJECT)

    def replace_after_a_part(request, body):
        with once:
            answer = s3.forward(request, body)
            if answer[2].startswith(b"a"):
                direct.write("large", b"b" * bucket.LARGE_OBJECT)
        return answer

    s3.intercept = replace_after_a_part
    store.download("large", Path("back"))
    assert Path("back").read_bytes().count(b"b") == bucket.LARGE_OBJECT


def test_an_upload_that_fails_after_its_status_was_sent_is_repeated(s3):
    late = [(200, {}, b"<Error><Code>InternalError</Code></Error>")]

    def fail_to_join(request, body):
        is_join = request.command == "POST" and "uploadId" in request.path
        return late.pop() if is_join and late else s3.forward(request, body)

    s3.intercept, store = fail_to_join, open_store(s3.bucket)
    store.write("large", bytes(bucket.LARGE_OBJECT))
    assert (store.size("large"), late) == (bucket.LARGE_OBJECT, [])


@pytest.mark.parametrize(
    ("status", "reason"), [(200, "not that of an S3 service"), (404, r"Not Found \(404\)")]
)
def test_a_web_page_is_not_taken_for_an_empty_store(s3, status, reason):
    s3.intercept = lambda *_: (status, {}, b"<html><br>Sign in</html>")
    with pytest.raises(RefusedError, match=reason):
        open_store(s3.bucket).children("runs")


def test_retries_end(service):
    service.disconnect()
    began = time.monotonic()
    with pytest.raises(StorageError, match=r"Cannot read .*/a.*does not answer.*STEPWELL_TIMEOUT"):
        open_store(service.bucket).read("a")
    assert 2 <= len(service.seen) < 40
    assert time.monotonic() - began > 2


def test_an_outage_is_outlasted_by_the_variable_that_the_message_names(s3, monkeypatch):
    def is_back_soon(request, body):
        return s3.forward(request, body) if time.monotonic() > back else (503, {}, b"")

    store, s3.intercept, back = open_store(s3.bucket), is_back_soon, float("inf")
    monkeypatch.setenv("STEPWELL_TIMEOUT", "1")
    monkeypatch.setenv(found(r"which (\w+) sets", refusal(store.read, "a"))[1], "60")
    back = time.monotonic() + 1.5
    assert store.read("a") is None


def test_requests_in_parallel_are_tried_as_often_as_their_caller_asks(s3):
    s3.disconnect()
    with retry.once(), pytest.raises(StorageError, match="tried once"):
        in_parallel(open_store(s3.bucket).read, "ab")
    assert len(s3.seen) <= 2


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
