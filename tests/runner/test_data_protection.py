"""Whatever a script does to its data, the original is safe and every trial sees the same."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stepwell
from rig.machines import NOBODY, start_on
from stepwell.data import raw_changes
from stepwell.runner import data_view, landlock, mounts
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest
from stepwell.storage.files import files_below, sha256_of
from support import command_spec, houses, last_run, save, write
from support.advice import found

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the machines are Linux's")

FILES = ("top", "sub/a", "sub/b", "sub/c", "sub/d", "sub/e", "sub/f", "sub/deep/g")
SEE = 'test "$(cat data/top data/sub/? data/sub/deep/g data/linked | tr -d "\\n")" = 111111111'
# Each acts on a file of its own.
IN_PLACE = 'echo 2 > data/top; echo 2 >> "$DATA_DIR/sub/a"; truncate -s 0 data/sub/b'
BY_NAME = """
    echo 2 > data/sub/new; mv data/sub/new data/sub/c; rm data/sub/d; sed -i s/1/2/ data/sub/e
    rm -r data/sub/deep; mkdir data/sub/deep data/cache; touch data/sub/cache
"""
CHMOD = "chmod 777 data/sub/f"
ADVISED = 'cp data/sub/a "$TMPDIR/a"; chmod u+w "$TMPDIR/a"; echo 2 >> "$TMPDIR/a"'


@pytest.fixture(params=["root", "user"])
def user(request, monkeypatch):
    """In a folder that the user can reach."""
    is_root = os.getuid() == 0
    if request.param == "root" and not is_root:
        pytest.skip("it needs root")
    user = NOBODY if is_root and request.param == "user" else os.getuid()
    with tempfile.TemporaryDirectory(prefix="a, b:") as folder:
        monkeypatch.chdir(folder)
        yield user


@pytest.fixture
def large(monkeypatch):
    """So that any data is too large to be copied for each trial."""
    monkeypatch.setattr(data_view, "SMALL_BYTES", 0)


@pytest.fixture
def without_overlays(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(mounts, "_mount_overlay", refuse)


def require(machine, user):
    def probe():
        if machine == "workstation":
            assert mounts.Mounts(Path(), [], []).are_possible()
        assert machine != "pod" or landlock.is_available()

    if os.waitpid(start_on(machine, user, probe), 0)[1]:
        pytest.skip(f"this machine cannot stand for a {machine}")


def raw_data():
    write({f"project/data/{name}": "1" for name in (*FILES, "test/t", ".git/x")} | {"far": "1"})
    Path("project/data/linked").symlink_to("../../far")
    return {"data.source": "data"}


def state(*places):
    files = (path for place in places for path in files_below(Path(place)))
    return {path: (sha256_of(path), path.stat().st_mode, path.stat().st_mtime) for path in files}


def attempts(machine, user, settings, *commands, copies=False, is_spoilt=False):
    """A trial for each command, one after another, as a node's trials are run."""
    script = 'eval "$(cat "$SCRIPTS/$SUBID")"; echo loss=1'
    settings = settings | {"train.env.SCRIPTS": str(Path("scripts").resolve())}
    stepwell.run(command_spec(script, settings), until="preprocess", quiet=True)
    run, shared = last_run(), Path("shared").resolve()
    trials = [run.trials.add(number, 1, {}) for number in range(len(commands))]
    write({f"scripts/{number}": command for number, command in enumerate(commands)})
    subprocess.run(["chown", "-R", f"{user}:{user}" if user == NOBODY else str(user), "."])
    require(machine, user)
    before = state("project/data", "far")
    for trial in trials:
        request = TrialRequest(
            run.uri, trial.label, "cpu", shared if copies else None, shared=shared
        )
        run_on(machine, user, request)
    assert (state("project/data", "far") != before) == is_spoilt
    return [trial.reread().attempt for trial in trials]


def run_on(machine, user, request):
    def attempt():
        (scratch := Path(f"scratch/{request.trial}").resolve()).mkdir(parents=True)
        run_attempt(request, scratch, lambda *_: lambda _: False)
        shutil.rmtree(scratch)

    assert os.waitpid(start_on(machine, user, attempt), 0)[1] == 0


def errors(ended):
    return [attempt.error for attempt in ended]


def is_refused(attempt):
    return attempt.cause == "data-changed" and "write what it changes to $TMPDIR" in attempt.error


def test_a_script_does_as_it_likes_with_small_data(user):
    spoil = f"{IN_PLACE}; {CHMOD}; echo 2 > data/linked; {BY_NAME}"
    assert errors(attempts("old", user, raw_data(), spoil, SEE)) == [None, None]
    assert not Path("shared").exists()


@pytest.mark.parametrize(
    ("user", "source"),
    [
        ("root", "data"),
        ("user", "data"),
        ("user", "."),
        ("user", "data/sub/a"),
        ("root", "data/*/?"),
    ],
    indirect=["user"],
)
def test_but_not_with_the_original_which_it_may_only_read(user, source):
    raw_data()
    file = f"'{Path('project/data/sub/a').resolve()}'"
    writes = (f"echo 2 >> {file}", f"rm {file}", f"chmod 777 {file}", f"touch a; mv a {file}")
    advised = f'grep 1 {file}; echo 2 >> "$(find "$DATA_DIR" -name a)"'
    *refused, last = attempts("workstation", user, {"data.source": source}, *writes, advised)
    assert [each.cause for each in refused] == ["data-changed"] * 4, errors(refused)
    assert all("have it use $DATA_DIR" in error for error in errors(refused))
    assert last.error is None


@pytest.mark.parametrize("name", ["project/data/test/t", "project/data/new", "far"])
def test_nor_does_a_setup_reach_test_data_or_a_linked_file_or_add_a_file(name):
    settings = raw_data() | {"train.setup": f"echo 2 > '{Path(name).resolve()}'"}
    [attempt] = attempts("workstation", os.getuid(), settings, "true")
    assert "tried to change your original data" in attempt.error


def test_nor_does_a_script_change_the_source_of_its_shards():
    source = save(houses(60)).resolve()
    before, settings = state(source), {"data": {"source": str(source), "target": "price"}}
    [attempt] = attempts("workstation", os.getuid(), settings, f"echo > '{source}'")
    assert ("your original data" in attempt.error, state(source)) == (True, before)


@pytest.mark.parametrize("source", [".", "data/*/?"])
def test_what_lies_beside_the_originals_can_be_written_to(user, source):
    settings = raw_data() | {"data.source": source}
    write = f"cd '{Path('project').resolve()}'; echo > train.log; mkdir .cache; echo > .cache/a"
    assert errors(attempts("workstation", user, settings, write)) == [None]


@pytest.mark.parametrize(("source", "key"), [("data", "sub/a"), ("data/sub/a", "a")])
@pytest.mark.parametrize("spoil", ["echo 2 >", "rm"])
def test_without_mounts_a_spoilt_original_can_be_put_back(source, key, spoil):
    raw_data()
    original = Path("project/data/sub/a").resolve()
    [attempt] = attempts(
        "pod", os.getuid(), {"data.source": source}, f"{spoil} '{original}'", is_spoilt=True
    )
    saved = Path(found(r"is saved in (.*?)\. If", attempt.error)[1])
    assert list(files_below(saved)) == [saved / key]
    shutil.copyfile(saved / key, original)
    assert original.read_text() == "1"
    raw_changes.require_unchanged(last_run(), raw_changes.read_listing(last_run()))


@pytest.mark.parametrize(
    ("user", "copies"), [("root", False), ("user", False), ("user", True)], indirect=["user"]
)
def test_and_with_large_data_under_an_overlay(user, large, copies):
    look = """
        test "$(ls -A "$DATA_DIR" | xargs)" = "linked sub top"
        test "$(find "$DATA_DIR" -type f ! -name linked | wc -l)" = 8
    """
    spoil = f"{IN_PLACE}; {CHMOD}; {BY_NAME}"
    ended = attempts("workstation", user, raw_data(), spoil, look + SEE, copies=copies)
    assert errors(ended) == [None, None]
    assert Path("shared").exists() == copies


def test_a_test_script_has_such_a_view_of_the_test_data_too(large):
    require("workstation", os.getuid())
    settings = raw_data() | {"train.outputs": "m"}
    settings["evaluate.command"] = """
        echo -n 0 >> $TEST_DIR/t; echo -n 0 >> data/top; echo loss=$(cat data/test/t data/top)
    """
    stepwell.run(command_spec("echo 1 > m; echo loss=1", settings), until="train", quiet=True)
    before, run = state("project/data"), last_run()
    scoring = run.trials.add_scoring("baseline", run.trials.baseline().model_key, {}, None, None)
    request = TrialRequest(run.uri, scoring.label, "cpu")
    run_on("workstation", os.getuid(), request)
    assert (scoring.reread().value, state("project/data")) == (1010, before)


def test_an_overlay_copies_no_huge_file_and_shows_no_way_to_the_original(user, large, monkeypatch):
    monkeypatch.setattr(data_view, "_HUGE_BYTES", 1)
    settings = raw_data()
    write({"project/data/huge": "22"})
    original = f"echo 2 > '{Path('project/data/top').resolve()}'"
    writes = ("echo 3 >> data/huge", "rm data/huge", "echo 2 > data/linked", original)
    ended = attempts("workstation", user, settings, *writes)
    assert all(map(is_refused, ended)), errors(ended)


@pytest.mark.parametrize(
    ("user", "machine"),
    [("root", "workstation"), ("root", "pod"), ("user", "pod"), ("user", "old")],
    indirect=["user"],
)
def test_without_one_a_write_in_place_is_refused_with_advice_that_works(
    user, large, without_overlays, machine
):
    writes = [*IN_PLACE.split(";"), "echo 2 > data/linked"]
    tolerant = "echo 2 > data/top || true"
    ended = attempts(machine, user, raw_data(), *writes, f"{ADVISED}; {tolerant}; {BY_NAME}", SEE)
    assert all(map(is_refused, ended[:4])), errors(ended)
    assert errors(ended[4:]) == [None] * 2
    assert Path("shared").exists() == (machine == "old")


def test_under_landlock_no_original_is_removed_or_replaced_through_its_link(large):
    real = '"$(realpath data/top)"'
    writes = (f"rm {real}", f"touch a; mv a {real}", f'cd "$(dirname {real})"; mv "$PWD/sub" other')
    ended = attempts("pod", os.getuid(), raw_data(), *writes)
    assert all(map(is_refused, ended)), errors(ended)


def test_where_nothing_guards_a_shared_copy_no_trial_counts_once_it_is_spoilt(user, large):
    ended = attempts("old", user, raw_data(), SEE, f"{CHMOD}; echo 2 > data/sub/f", "true")
    assert [attempt.cause for attempt in ended] == [None, "data-changed", "data-changed"]


def test_under_landlock_a_script_writes_anywhere_but_into_the_folders_above_its_data(user, large):
    settings, here = raw_data(), Path.cwd()
    write({"beside/old": ""})
    beside = f"cd '{here}/beside'; echo > new; mkdir in; ln new in/new; echo > /dev/null"
    advised = 'echo > "$RESULT_DIR/new"'
    *fine, above = attempts("pod", user, settings, beside, advised, f"echo > '{here}/new'")
    assert errors(fine) == [None, None]
    assert "the folders above it" in above.error


@pytest.mark.parametrize(
    ("user", "machine", "source"),
    [
        ("user", "workstation", "data/sub/a"),
        ("root", "pod", "data/sub/[ab]"),
        ("user", "old", "data/sub/[ab]"),
    ],
    indirect=["user"],
)
def test_one_large_file_or_a_glob_is_guarded_too(user, large, machine, source):
    raw_data()
    look = 'test "$(cat data/sub/a "$DATA_DIR/a")" = 11; test ! -e "$DATA_DIR/c"'
    first, second = attempts(machine, user, {"data.source": source}, look, "echo > data/sub/a")
    assert (first.error, is_refused(second)) == (None, True), second.error


@pytest.mark.parametrize(
    ("user", "machine", "is_large"),
    [
        ("root", "old", False),
        ("root", "old", True),
        ("root", "pod", True),
        ("user", "workstation", True),
    ],
    indirect=["user"],
)
def test_no_trial_counts_that_could_have_read_a_spoilt_shard(user, machine, is_large, request):
    if is_large:
        request.getfixturevalue("large")
    settings = {"data": {"source": str(save(houses(60))), "target": "price"}}
    shard = '"$DATA_DIR/train/00000.h5"'
    spoil = f"chmod u+w {shard}; echo spoilt 1<> {shard}"
    first, second = attempts(machine, user, settings, spoil, f"test $(grep -c spoilt {shard}) = 0")
    assert first.cause == ("data-changed" if is_large else None)
    assert second.cause == ("storage" if is_large and machine == "old" else None)
    assert stepwell.run("project", set={"train.command": "echo loss=1"}, quiet=True)["best"]


@pytest.mark.parametrize("start", ["data", '"$DATA_DIR"'])
def test_a_find_that_would_pass_over_links_stops_the_baseline(start):
    write({"project/count.sh": f"echo loss=$(find {start} -type f | wc -l)"})
    write({"project/data/a": "1"})
    with Path("far").open("wb") as file:
        file.truncate(data_view.SMALL_BYTES + 1)
    Path("project/data/b").symlink_to("../../far")
    stopped = stepwell.run(command_spec("bash count.sh", {"data.source": "data"}), quiet=True)
    assert "Write `find -L` for `find`" in stopped["findings"][-1]["message"]
    write({"project/count.sh": f"echo loss=$(find -L {start} -type f | wc -l)"})
    assert stepwell.resume(quiet=True)["baseline"]["value"] == 2
