import errno
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stepwell import InputError, StepwellError
from stepwell.spec import load_spec
from stepwell.storage import open_store
from stepwell.storage.files import output_file
from stepwell.storage.records.trial import TrialRecord
from stepwell.storage.runs import create_run, find_run, open_run

SPEC = {"data": {"source": "t.csv", "target": "y"}}


@pytest.fixture(params=["hard links", "no hard links"])
def store(request, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(Path, "hardlink_to", unsupported)
    return open_store("store")


def test_of_racing_creators_exactly_one_wins_and_no_draft_is_left(store):
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda n: store.create("a/key", b"%d" % n), range(32)))
    assert won.count(True) == 1
    assert store.read("a/key") == b"%d" % won.index(True)
    assert [path.name for path in Path("store/a").iterdir()] == ["key"]


def test_an_interrupted_output_leaves_the_old_file():
    def write_half():
        with output_file(Path("out.csv")) as file:
            file.write("half")
            raise KeyboardInterrupt

    Path("out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.csv": "old"}


def test_an_output_is_written_through_a_link():
    Path("link").symlink_to("real")
    with output_file(Path("link")) as file:
        file.write("new")
    assert Path("link").is_symlink()
    assert Path("real").read_text() == "new"


@pytest.mark.parametrize(("location", "reason"), [("ftp://host/p", "s3://"), ("f", "a file")])
def test_a_store_must_be_a_folder_or_a_bucket(location, reason):
    Path("f").touch()
    with pytest.raises(InputError, match=reason):
        open_store(location)


def test_a_record_may_grow_but_a_newer_format_is_refused():
    fields = json.loads(TrialRecord(kind="search", number=1, stage=1, params={}).encode())
    assert (fields["record"], fields["format"]) == ("trial", 1)
    assert TrialRecord.decode(json.dumps(fields | {"new": 1}).encode(), "here").number == 1
    with pytest.raises(StepwellError, match="here has format 2"):
        TrialRecord.decode(json.dumps(fields | {"format": 2}).encode(), "here")
    with pytest.raises(StepwellError, match="here is not a valid trial record"):
        TrialRecord.decode(b"{", "here")


def test_a_retried_job_finds_its_run():
    spec = load_spec(SPEC)
    first = create_run(spec, "kubeflow", job="a")
    assert create_run(spec, "kubeflow", job="a").record == first.record
    assert create_run(spec, "kubeflow", job="b").id != first.id


def test_a_run_is_found_by_id_by_its_end_and_as_last():
    old, new = (create_run(load_spec(SPEC), "local") for _ in range(2))
    assert find_run(old.store, old.id).id == find_run(old.store, old.id[-4:]).id == old.id
    assert find_run(old.store, "last").id == open_run(new.uri).id == new.id


def test_each_attempt_and_each_trial_takes_its_own_number():
    run = create_run(load_spec(SPEC), "local")
    trial = run.trials.add(0, 1, {})
    with ThreadPoolExecutor(4) as threads:
        numbers = threads.map(lambda _: trial.begin_attempt().attempts, range(12))
    assert sorted(numbers) == list(range(1, 13))
    assert trial.reread().attempts == 12
    with pytest.raises(StepwellError, match="Another process"):
        run.trials.add(0, 1, {})
