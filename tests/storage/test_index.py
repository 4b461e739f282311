"""`runs` and "last" in a store that has an index: few requests, and never another answer."""

import json
import random
from datetime import timedelta

import pytest

import stepwell
from rig.programs import with_servers
from stepwell.spec import load_spec
from stepwell.storage import index, open_store
from stepwell.storage.claims import claim_run
from stepwell.storage.records.base import now
from stepwell.storage.records.heartbeat import Heartbeat, Process
from stepwell.storage.records.run import Resume
from stepwell.storage.records.step import StageResult, StepRecord
from stepwell.storage.runs import create_run, find_run, open_run

ELSEWHERE = Process(host="another machine", pid=1, started=0)


@pytest.fixture(autouse=True)
def every_store_is_large(monkeypatch):
    monkeypatch.setattr(index, "_MIN_RUNS", 1)


@pytest.fixture(params=["folder", *with_servers("minio")])
def store(request):
    return open_store("store" if request.param == "folder" else request.getfixturevalue("bucket"))


def new_run(store, state="succeeded"):
    """Of one step."""
    spec = load_spec({"store": store.uri(), "data": {"source": "t.csv", "target": "y"}})
    run = create_run(spec, "local", driver=ELSEWHERE)
    store.write(f"{run.prefix}/run.json", run.record.replace(steps=["train"]).encode())
    return end(open_run(run.uri), state)


def end(run, state):
    ended = None if state == "running" else now()
    result = StageResult() if state in ("succeeded", "stopped") else None
    run.save_step(StepRecord(step="train", state=state, ended=ended, result=result))
    return run


def next_resume(run):
    plan = {"steps": ["train"], "spec": run.record.spec, "reopened": {"train": run.resumes + 1}}
    return Resume(number=run.resumes + 1, engine="local", driver=ELSEWHERE, **plan)


def beat(run, minutes_ago):
    heartbeat = Heartbeat(at=now() - timedelta(minutes=minutes_ago))
    run.store.write(run.heartbeat_key, heartbeat.encode())


def states(store):
    return [row["status"] for row in stepwell.runs(store=store.uri())]


def test_a_resume_shows_before_it_has_begun_a_step(store):
    run = new_run(store)
    assert states(store) == ["succeeded"]
    resumed = claim_run(run, next_resume(run))
    assert states(store) == ["running"]
    end(resumed, "stopped")
    assert states(store) == states(store) == ["stopped"]


def test_a_retry_of_a_failed_step_shows(store):
    run = new_run(store, "failed")
    assert states(store) == ["failed"]
    end(run, "succeeded")
    assert states(store) == ["succeeded"]


def test_a_driver_that_goes_silent_and_wakes_shows_as_it_is(store):
    run = new_run(store, "running")
    for minutes_ago, state in ((0, "running"), (60, "failed"), (60, "failed"), (0, "running")):
        beat(run, minutes_ago)
        assert states(store) == [state]


def test_a_deleted_run_is_gone(store):
    older, newer = new_run(store), new_run(store)
    assert (len(states(store)), find_run(store, "last").id) == (2, newer.id)
    store.remove(newer.prefix)
    assert (len(states(store)), find_run(store, "last").id) == (1, older.id)


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"record": "index", "format": 9}'])
def test_a_damaged_index_is_made_anew(store, damage):
    run = new_run(store)
    for name in ("runs", "created"):
        store.write(f"index/{name}.json", damage)
    assert (states(store), find_run(store, "last").id) == (["succeeded"], run.id)
    assert list(json.loads(store.read("index/runs.json"))["runs"]) == [run.id]


def test_the_index_changes_no_answer(store, monkeypatch):
    rng, runs = random.Random(1), []
    ends = ["succeeded", "stopped", "failed", "cancelled", "running"]

    def answers():
        return stepwell.runs(store=store.uri()), find_run(store, "last").id

    for _ in range(25 if store.uri().startswith("s3:") else 100):
        if len(runs) < 3:
            runs.append(new_run(store, rng.choice(ends)))
        run, event = runs[place := rng.randrange(len(runs))], rng.random()
        if event < 0.25:
            runs[place] = claim_run(run, next_resume(run))
        elif event < 0.7 and run.current_step():
            end(run, rng.choice(ends))
        elif event < 0.9:
            beat(run, rng.choice([0, 60]))
        elif len(runs) > 1:
            store.remove(runs.pop(place).prefix)
        with monkeypatch.context() as patch:
            patch.setattr(index, "_MIN_RUNS", 1000)
            expected = answers()
        assert answers() == expected


def test_a_store_that_cannot_be_written_is_listed_all_the_same(s3):
    store = open_store(s3.bucket)
    new_run(store)
    states(store)
    newer = new_run(store, "failed")
    s3.intercept = lambda request, body: (
        (403, {}, b"") if request.command == "PUT" else s3.forward(request, body)
    )
    assert (states(store), find_run(store, "last").id) == (["succeeded", "failed"], newer.id)


def test_a_small_store_is_only_read(store, monkeypatch):
    monkeypatch.setattr(index, "_MIN_RUNS", 3)
    new_run(store), new_run(store)
    assert states(store) == ["succeeded"] * 2
    assert store.children("") == ["runs"]


def requests_of(s3, ask):
    """The second time."""
    ask()
    s3.seen.clear()
    ask()
    return len(s3.seen)


def test_only_runs_that_could_go_on_unannounced_cost_a_request(s3):
    store = open_store(s3.bucket)
    for _ in range(2):
        run, *_ = (new_run(store) for _ in range(3))
        end(claim_run(run, next_resume(run)), "succeeded")
        assert requests_of(s3, lambda: find_run(store, "last")) == 3
        assert requests_of(s3, lambda: states(store)) == 3
    new_run(store, "failed")
    assert requests_of(s3, lambda: states(store)) == 4


def test_a_resume_by_the_last_release_shows(store):
    run = new_run(store)
    store.write(f"{run.prefix}/run.json", run.record.replace(announces_resumes=False).encode())
    assert states(store) == ["succeeded"]
    store.create(run.resume_key(1), next_resume(run).encode())
    assert states(store) == ["running"]


def test_a_deleted_run_is_gone_though_the_bucket_keeps_its_versions(s3):
    name, enabled = s3.bucket.removeprefix("s3://"), {"Status": "Enabled"}
    s3.client.put_bucket_versioning(Bucket=name, VersioningConfiguration=enabled)
    test_a_deleted_run_is_gone(open_store(s3.bucket))
