"""What Stepwell says about a run on this machine, followed.

The runs are in a store that commands do not find by themselves, so advice has to name it.
"""

import operator
import os
import re
import shlex
import subprocess
from ast import literal_eval
from pathlib import Path
from types import SimpleNamespace

import pytest

import stepwell
from advice.made_up_cluster import MadeUpCluster
from rig import warm
from rig.programs import need, unavailable
from rig.servers import until
from stepwell.engines import ENGINES, get_engine
from stepwell.engines.local import devices
from stepwell.errors import Cause
from stepwell.spec import load_spec, parse_overrides
from stepwell.storage import open_store
from stepwell.storage.advice import command_for
from stepwell.storage.runs import create_run
from stepwell.storage.snapshots import store_code
from stepwell.storage.trial import Failure
from support import COMMAND, TINY, cli, command_spec, houses, pictures, save, write
from support.advice import command_in, finding, found, refusal, typed

STORE = "lab store"
TRAIN = "echo 1 > $RESULT_DIR/model/m; echo loss=1"
GRID = {"tune.space": {"x": [1, 2]}, "tune.algorithm": "grid", "tune.ramp": []}
HOLDS = {"≥": operator.ge, "≤": operator.le, "=": operator.eq}


def run(command=TRAIN, settings=(), **options):
    return stepwell.run(command_spec(command, settings), store=STORE, quiet=True, **options)


def last():
    return stepwell.status(store=STORE)


def paste(printed, after):
    """Type the command that stands on the line after these words."""
    _, *arguments = shlex.split(found(rf"{after}[^\n]*\n([^\n]*)", printed)[1])
    return typed(*arguments)


def test_a_command_names_its_store_only_if_it_has_to(monkeypatch):
    def advised(location):
        return command_for(open_store(location), "status")

    assert advised(".stepwell") == "stepwell status"
    assert advised("s3://lab/s") == "stepwell status --store s3://lab/s"
    monkeypatch.setenv("STEPWELL_STORE", "s3://lab/s/")
    assert advised("s3://lab/s") == "stepwell status"
    write({"stepwell.yaml": "{"})
    assert advised("s3://lab/s") == "stepwell status --store s3://lab/s"


def test_a_run_goes_on_with_the_line_that_it_ends_with():
    project = command_spec(TRAIN, GRID | {"data.source": "../data"})
    write({"data/a": ""})
    paste(typed("run", project, "--store", STORE, "--until=train"), "To go on")
    assert last()["model"]["version"] == 1
    paste(typed("run", project, "--store", STORE, "--recurring"), "To train all the same")
    assert last()["model"]["version"] == 2


def test_a_gate_is_overruled_with_the_line_that_it_gives():
    project = command_spec(f"{TRAIN}; [ $SUBID = baseline ] # {{x}}", GRID)
    paste(typed("run", project, "--store", STORE, status=3), "to overrule the gate")
    assert last()["status"] == "succeeded"


def test_a_finished_run_is_given_more_trials_or_another_grid():
    run(f"{TRAIN}{{x}}", GRID | {"tune.trials": 1})
    flag = found(r"nothing left to do\. (--\w+) N", typed("resume", "--store", STORE))[1]
    typed("resume", "--store", STORE, flag, 2)
    assert len(last()["trials"]) == 2
    verb = found(r"whole grid.*stepwell (\w+)", typed("resume", "--store", STORE))[1]
    typed(verb, "--store", STORE, "--set=tune.space.x=[3]", "--until=tune")
    assert [trial["params"] for trial in last()["trials"]] == [{"x": 3}]


@pytest.mark.parametrize("told_by", ["the error", "status"])
def test_a_run_whose_trials_cannot_be_started_any_more_is_resumed(told_by):
    once = Path("once").resolve()
    killer = "kill -KILL $(cut -d ' ' -f 4 /proc/$PPID/stat); sleep 900"  # the harness's parent
    message = refusal(run, f"if mkdir {once}; then {killer}; fi; {TRAIN}")
    if told_by == "status":
        paste(typed("status", "--store", STORE), "To go on from here")
    else:
        typed(*command_in(message))
    assert last()["status"] == "succeeded"


def test_a_run_that_is_still_going_is_cancelled_and_then_goes_on():
    began = Path("began").resolve()
    project = command_spec(f"if mkdir {began}; then sleep 900; fi; {TRAIN}")
    going = warm.Popen([*COMMAND, "run", project, "--store", STORE], stderr=subprocess.PIPE)
    try:
        until(began.exists)
        message = refusal(stepwell.cancel, "last", trial="baseline", store=STORE)
        assert "Cancel the whole run" in message
        typed(*command_in(refusal(stepwell.resume, store=STORE)))
    except BaseException:
        going.terminate()
        raise
    finally:
        said = going.communicate()[1].decode()
    paste(said, "To go on from here")
    assert last()["status"] == "succeeded"


def test_a_test_script_is_named_mended_and_replaced_without_training_again():
    key = found(r"Name an (\S+)", finding(run(), "validation-only"))[1]
    write({"project/test.sh": "exit 1"})
    stopped = stepwell.resume(set={key: "bash test.sh"}, store=STORE, quiet=True)
    message = finding(stopped, "crashed")
    write({"project/test.sh": "echo loss=2"})
    typed(*command_in(message))
    assert last()["test"] == {"loss": 2}
    change = found(r"add --set (\S+=)COMMAND", message)[1]
    typed(*command_in(message), "--set", f"{change}echo loss=3")
    assert (last()["test"], last()["baseline"]["attempts"]) == ({"loss": 3}, 1)


def test_a_rerun_starts_from_a_checkpoint_once_the_command_saves_one():
    run(until="train")
    message = refusal(stepwell.rerun, from_checkpoint=True, store=STORE)
    folder = found(r"save one in (\$\w+)", message)[1]
    run(f"echo loss=$(cat {folder}/state || echo 1); echo 2 > {folder}/state", until="train")
    rerun = ["rerun", "--store", STORE, "--until=train", "--trial=baseline"]
    typed(*rerun, found(r"Add (--[\w-]+)", typed(*rerun, status=2))[1])
    assert last()["baseline"]["value"] == 2


SCORED = {"train": {"command": "true"}, "tune": {"metric": "loss"}}
SCORED["evaluate"] = {"command": "true", "resources": {"gpu": 1}}


@pytest.mark.parametrize(
    ("gpus", "keys"),
    [
        (0, {"train": {"resources": {"gpu": 0.5}}}),
        (1, {"train": {"resources": {"gpu": 4, "processes": 4}}}),
        (0, SCORED),
    ],
)
def test_a_machine_with_too_few_gpus_says_what_to_ask_for(monkeypatch, gpus, keys):
    def submit(*settings):
        table = {"data": {"source": "t.csv", "target": "y"}}
        return get_engine("local").submit(load_spec(table | keys, parse_overrides(settings)), None)

    monkeypatch.setattr(devices, "_gpus", lambda: ["cuda:0"] * gpus)
    monkeypatch.setattr(devices, "count_gpus", lambda: gpus)
    assert submit(*re.findall(r"--set (\S+)", refusal(submit))).id


def test_without_apptainer_the_command_trains_in_this_machines_environment(monkeypatch):
    project = command_spec(TRAIN, {"train.image": "lab/torch:1"})
    monkeypatch.setattr("stepwell.runner.apptainer.shutil", SimpleNamespace(which=lambda _: None))
    flags = found(r"with (--set \S+)\.", typed("run", project, status=2))[1]
    assert "own@1 is registered" in typed("run", project, *flags.split())


def test_a_command_exports_its_own_graph():
    message = refusal(run, TRAIN, {"register.export": "onnx"})
    assert "Remove this key, and have the script save its graph with the model" in message
    summary = run("echo graph > $RESULT_DIR/model/model.onnx; echo loss=1")
    assert Path(summary["model"]["uri"], "model.onnx").exists()


NEAREST = r"(?:Did you mean|Choose from|several runs:) '(.*?)'"


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ("status own-2030-aaab", NEAREST, r"status \1"),
        ("status zzz", NEAREST, r"status \1"),
        ("status aaaa", NEAREST, r"status \1"),
        ("logs --trial basline", NEAREST, r"logs --trial \1"),
        ("run projekt --dry-run", NEAREST, r"run \1 --dry-run"),
        ("run project --on slrum --dry-run", NEAREST, r"run project --on \1 --dry-run"),
        ("run project --until preproces", NEAREST, r"run project --until \1"),
        ("run project --no-wait", "has to be waited for", "run project --until preprocess"),
        ("report -o project", "Name a file", "report -o page.html"),
        ("report -o page.pdf", r"written as (\.\w+)", r"report -o page\1"),
        ("trials -o all.xlsx", r"written as (\.\w+)", r"trials -o all\1"),
        ("runs --store file", "Name a folder", "runs --store folder"),
        (
            "run project --store file/store",
            r"Choose another with (--\w+)",
            r"run project \1 other --until preprocess",
        ),
    ],
)
def test_a_command_is_typed_again_as_advised(wrong, advice, mended):
    Path("file").touch()
    spec = load_spec(command_spec(TRAIN))
    runs = [create_run(spec, "local", id=id) for id in ("own-2030-aaaa", "own-2031-aaaa")]
    runs[-1].trials.add_baseline({})
    typed(*found(advice, typed(*wrong.split(), status=2)).expand(mended).split())


def test_a_run_from_a_snapshot_is_given_the_folder_of_its_mended_script():
    write({"project/test.sh": "exit 1"})
    settings = {"evaluate.command": "bash test.sh"}
    snapshot = Path(store_code(load_spec(command_spec(TRAIN, settings))))
    stopped = run(TRAIN, settings | {"train.code": f"../.stepwell/{snapshot}"})
    write({"project/test.sh": "echo loss=2"})
    change = found(r"add --set (\S+=)FOLDER", message := finding(stopped, "crashed"))[1]
    typed(*command_in(message), "--set", f"{change}project")
    assert last()["test"] == {"loss": 2}


@pytest.mark.parametrize("verb", ["resume", "rerun"])
def test_a_run_whose_snapshot_is_gone_is_given_its_folder(verb):
    snapshot = Path(".stepwell", store_code(load_spec(command_spec(TRAIN))))
    run(TRAIN, {"train.code": f"../{snapshot}"}, until="preprocess")
    snapshot.unlink()
    again = [verb, "--store", STORE, "--set=train.setup=true"]
    change = found(r"no snapshot.* --set (\S+=)FOLDER", typed(*again, status=2))[1]
    assert "own@1 is registered" in typed(*again, "--set", f"{change}project")


def test_a_large_file_that_the_command_names_is_moved_out_of_the_project(monkeypatch):
    monkeypatch.setattr("stepwell.storage.snapshots.MAX_BYTES", 999)
    write({"project/weights": "1" * 1000, "project/.stepwellignore": "weights"})
    command = "echo loss=$(wc -c < {} )"
    advice = r"with '(.*?)'.* move it out, and name it by its absolute path"
    name = found(advice, refusal(run, command.format("weights")))[1]
    moved = Path("project", name).rename(name).resolve()
    assert run(command.format(moved))["baseline"]["value"] == 1000


def test_a_store_whose_listings_lag_gives_way_to_another(monkeypatch):
    kind = type(open_store("lagging"))
    children = kind.children
    monkeypatch.setattr(
        kind, "children", lambda own, key: [] if own.uri().endswith("ing") else children(own, key)
    )
    project = command_spec(TRAIN)
    assert "Choose another" in typed("check", project, "--store=lagging", status=1)
    typed("check", project, "--store=other")


def test_a_cancelled_run_is_resumed_as_its_report_says():
    def page():
        return stepwell.report(output="page.html").read_text()

    create_run(load_spec(command_spec(TRAIN)), "local").end("cancelled")
    typed(found(r"(\w+) it to go on", page())[1].lower())
    assert "The run was cancelled" not in page()
    assert stepwell.status()["model"]["version"] == 1


def test_a_run_that_has_only_its_baseline_is_given_a_search():
    run(f"{TRAIN}{{x}}", {"train.params.x": 3})
    flags = found(r"To search, add (.*)\.", typed("resume", "--store", STORE))[1]
    typed("resume", "--store", STORE, *shlex.split(flags.replace("NAME", "x").replace(" N", " 2")))
    assert sorted(trial["value"] for trial in last()["trials"]) == [11, 12]


def test_a_rerun_is_given_the_parameters_that_its_checkpoint_fits():
    command = "cd $CHECKPOINT_DIR; [ -e width ] || echo {x} > width; grep {x} width; echo loss=1"
    run(command, {"train.params.x": 1}, until="train")
    options = {"until": "train", "store": STORE, "quiet": True}
    stopped = stepwell.rerun(from_checkpoint=True, set={"train.params.x": 2}, **options)
    assert "Check that it fits these parameters" in finding(stopped, "crashed")
    assert stepwell.resume(set={"train.params.x": 1}, **options)["status"] == "succeeded"


def test_a_network_starts_from_another_trial_or_from_none():
    def trained(origin):
        settings = TINY | {"train.start_from": f"{origin['run']}/baseline", "train.epochs": 1}
        return stepwell.run(save(houses(60)), target="price", set=settings, **options)

    options = {"until": "train", "store": STORE, "quiet": True}
    stopped = trained(run(f"echo 1 > $CHECKPOINT_DIR/state; {TRAIN}", until="train"))
    assert "Name another trial, or none" in finding(stopped, "cannot-start")
    afresh = stepwell.resume(set={"train.start_from": None}, **options)
    assert afresh["status"] == trained(afresh)["status"] == "succeeded"


@pytest.mark.servers
def test_a_full_scratch_folder_gives_way_to_a_larger_disk():
    mounted = [need("unshare"), "-rm", "bash", "-c"]
    if subprocess.run([*mounted, "true"]).returncode:
        unavailable("a mount namespace")
    project = command_spec("head -c 2M /dev/zero > $RESULT_DIR/model/m; echo loss=1")
    script = 'mkdir small; mount -t tmpfs -o size=1m small small; TMPDIR=$PWD/small "$@"'
    subprocess.run([*mounted, script, "-", *COMMAND, "run", project, "--until=train"])
    variable = found(r"set \$(\w+) to a larger disk", finding(stepwell.status(), "storage"))[1]
    (large := Path("large").resolve()).mkdir()
    assert cli("resume", "--until=train", env=os.environ | {variable: str(large)}).returncode == 0


@pytest.mark.parametrize(
    ("space", "breaks", "cure"),
    [
        ({"x": range(12)}, lambda x: x < 6, "Raise that bound"),
        ({"x": "abc", "y": range(5)}, lambda x, y: x == "c", "Take that value out"),
        ({"x": range(30)}, lambda x: 7 < x < 21, "out of that region"),
        ({"x": "abcdef", "y": range(6)}, lambda x, y: x in "ab", "out of these"),
    ],
)
def test_the_space_is_kept_out_of_where_trials_fail(monkeypatch, space, breaks, cure):
    def outcome(_, trial):
        is_broken = trial.label != "baseline" and breaks(**trial.record.params)
        return Failure(Cause.CRASHED, "it broke") if is_broken else {"value": 1}

    def is_outside(x):
        return not any(all(HOLDS[sign](x, literal_eval(end)) for sign, end in r) for r in regions)

    monkeypatch.setitem(ENGINES, "made-up", "advice.made_up_cluster:MadeUpCluster")
    monkeypatch.setattr(MadeUpCluster, "outcome", outcome)
    settings = {"tune.space": {name: list(each) for name, each in space.items()}}
    summary = run("true", GRID | settings | {"tune.max_failed": 1}, on="made-up", until="tune")
    where = found(rf"trials with (.*?) crashed.*{cure}", finding(summary, "crashed"))[1]
    regions = [re.findall(r"x (.) (\S+)", each) for each in where.split(", or with ")]
    kept = {"tune.space.x": list(filter(is_outside, space["x"]))}
    again = stepwell.rerun(set=kept, until="tune", store=STORE, quiet=True)
    assert {trial["state"] for trial in again["trials"]} == {"succeeded"}


def test_clean_removes_with_the_flags_that_it_names():
    save(houses(60))
    stepwell.run("table.csv", target="price", until="preprocess", quiet=True)
    everything = found(r"With (--\w+), there may be", typed("clean"))[1]
    typed("clean", everything, found(r"With (--\w+),", typed("clean", everything))[1])
    assert not list(Path(".stepwell").rglob("*.h5"))


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        ("new --target price", r"with (--\w+)", r"new --target price \1 table.csv"),
        ("photos --data photos", "another folder", "new --data photos"),
        ("taken", "in a new folder", "new"),
        ("table.csv/new", "another place", "new"),
    ],
)
def test_a_project_is_started_as_advised(wrong, advice, mended):
    save(houses(60)), pictures("photos", each=10), write({"taken/model.py": ""})
    message = typed("init", *wrong.split(), status=2)
    typed("init", *found(advice, message).expand(mended).split())
    assert load_spec("new").name == "new"


def test_a_value_that_cannot_stand_in_the_command_is_read_from_its_file():
    settings = {"train.params.x": "a\nb"}
    stopped = run("cat <<'END'\n{x}\nEND", settings)
    file = found(r"Read (\w+\.json)", finding(stopped, "cannot-start"))[1]
    assert run(f"echo loss=$(grep -c a.nb {file})", settings)["baseline"]["value"] == 1


def test_a_run_whose_report_cannot_be_written_shows_where_else_to_look(monkeypatch):
    monkeypatch.setattr("stepwell.reporting.html.report.render", lambda _: 1 / 0)
    with pytest.warns(UserWarning, match="report could not be written"):
        summary = stepwell.run(command_spec(TRAIN), until="preprocess", quiet=True)
    page = Path(".stepwell/runs", summary["run"], "report.html").read_text()
    assert summary["run"] in typed(*command_in(page))
