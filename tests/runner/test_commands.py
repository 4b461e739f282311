"""The trial contract, with real commands in real runs."""

import json
import re
import shutil
from pathlib import Path

import psutil
import pytest

import stepwell
from stepwell import InputError
from stepwell.spec import load_spec
from stepwell.storage import open_store
from support import (
    ROOT,
    alive,
    cli,
    command_spec,
    houses,
    last_run,
    run_command,
    save,
    write,
)

NASTY = """it's "a b" $(touch hit) {x}"""
REPORTER = """
    import json, os, sys
    from pathlib import Path

    names = ("DATA_DIR", "RESULT_DIR", "CHECKPOINT_DIR", "LOG_DIR")
    data = Path(os.environ["DATA_DIR"])
    Path("out/seen.json").write_text(json.dumps({
        "arguments": sys.argv[1:],
        "config": json.load(open("config.json")),
        "variables": {name: os.environ[name] for name in ("SUBID", "MINE", "FROM_SETUP")},
        "folders": [Path(os.environ[name]).is_dir() for name in names],
        "data": [path.relative_to(data).as_posix() for path in sorted(data.rglob("*"))],
        "by its usual path": open("corpus/train/a.txt").read(),
        "beside it": sorted(name for name in os.listdir() if name[0] != "."),
    }))
    Path(os.environ["RESULT_DIR"], "model/own.bin").write_text("weights")
    Path(os.environ["RESULT_DIR"], "plot.txt").write_text("kept")
    Path(os.environ["LOG_DIR"], "notes.txt").write_text("kept")
    Path("train.py").write_text("spoilt")
    print("loss=9\\nloss:", sys.argv[1])
"""


def failure(summary):
    [stop] = (each for each in summary["findings"] if each["level"] == "stop")
    assert (summary["status"], summary["trials"]) == ("stopped", [])
    return stop["code"], stop["message"]


def test_a_command_is_given_all_that_the_contract_says():
    write({f"project/corpus/{split}/a.txt": split for split in ("train", "test")})
    write({f"project/{name}": "x" for name in ("words.csv", "extra.whl", "old.pt", "out/old.ckpt")})
    write({"project/plots/.gitkeep": "", "project/token_map.json": "", "project/hf_token": ""})
    write(
        {"project/.gitignore": "*.whl\n*.pt\ncorpus", "project/config.json": '{"own": 1, "x": 0}'}
    )
    settings = {
        "data.source": "corpus",
        "train.setup": "test -f extra.whl\nexport FROM_SETUP={x}",
        "train.env": {"MINE": NASTY},
        "train.outputs": ["out"],
        "train.params": {"text": NASTY, "shape": [8, 4]},
        "tune.algorithm": "grid",
        "tune.space": {"x": [3, 2, 1]},
    }
    summary = run_command("python train.py {x} {text} {other}", settings, train=REPORTER)
    best, files = summary["best"], Path(summary["model"]["uri"])
    assert (summary["baseline"]["value"], best["value"], summary["test"]) == (2, 1, None)
    assert json.loads((files / "out/seen.json").read_text()) == {
        "arguments": ["1", NASTY, "{other}"],
        "config": {"own": 1, "x": 1, "text": NASTY, "shape": [8, 4]},
        "variables": {"SUBID": str(best["trial"]), "MINE": NASTY, "FROM_SETUP": "1"},
        "folders": [True] * 4,
        "data": ["train", "train/a.txt"],
        "by its usual path": "train",
        "beside it": [
            *("config.json", "corpus", "extra.whl", "out", "plots"),
            *("stepwell.yaml", "token_map.json", "train.py", "words.csv"),
        ],
    }
    assert sorted(path.name for path in files.rglob("*")) == ["out", "own.bin", "seen.json"]
    trial = last_run().trials.get(best["trial"])
    assert trial.store.read(f"{trial.result_key}/plot.txt") == b"kept"
    assert trial.store.read(f"{trial.logs_key}/notes.txt") == b"kept"
    assert "validation score only" in summary["findings"][-1]["message"]
    assert "import" in Path("project/train.py").read_text()
    result = cli("predict", "own", "project/words.csv")
    assert (result.returncode, str(files) in result.stderr) == (2, True)


def test_evaluate_command_scores_the_best_model_and_the_champion_on_unseen_data(bucket):
    for name in ("train/a.txt", "test/answer.txt"):
        open_store(bucket).write(f"raw/{name}", b"5")
    train = 'test ! -e "$DATA_DIR/test"; echo {x} > "$RESULT_DIR/model/x"; echo loss={x}'
    scorer = 'echo "miss=$(( $(cat "$TEST_DIR/answer.txt") - $(cat "$MODEL_DIR/x") ))"; echo n={x}'
    settings = {
        "store": f"{bucket}/store",
        "data.source": f"{bucket}/raw",
        "evaluate": {"command": scorer, "metric": "miss"},
        "register.require": {"miss": "< 5"},
    }

    def run(x):
        return run_command(train, settings | {"train.params": {"x": x}})

    first = run(2)
    assert (first["test"], first["model"]["promoted"]) == ({"miss": 3, "n": 2}, True)
    open_store(bucket).write("raw/test/answer.txt", b"7")
    second = run(3)["model"]
    assert second["reason"] == "its test miss beats the 5 of own@1, but that may be luck"
    assert "miss 4" in cli("models", "--store", settings["store"]).stdout


def test_an_unchanged_test_script_scores_the_trials_model_by_its_own_metric_and_goal():
    write({"project/model.pt": "777", "project/first.pt": "1", "data/deep/n.txt": "0"})
    train = "cat first.pt ../data/deep/n.txt; echo {x} > model.pt; echo scored 0.{x}"
    settings = {
        "data.source": "../data",
        "train.outputs": ["*.pt", "config.json", "model.onnx"],
        "tune.pattern": "scored (.*)",
        "evaluate": {
            "command": 'echo "loss=0.$(cat model.pt) acc=$(cat model.pt)"',
            "metric": "acc",
        },
    }
    first, second = (run_command(train, settings | {"train.params": {"x": x}}) for x in (9, 1))
    assert (first["test"]["acc"], second["test"]["acc"]) == (9, 1)
    assert second["model"]["reason"] == "its test acc does not beat the 9 of own@1"
    assert json.loads(Path(first["model"]["uri"], "config.json").read_text()) == {"x": 9}
    assert "did not write 'model.onnx'" in first["findings"][0]["message"]


def test_other_data_takes_the_place_that_the_projects_own_has():
    write({"project/data/n.txt": "loss=1", "project/data/test/n.txt": "", "newer/n.txt": "loss=2"})
    spec = command_spec("test ! -e data/test; cat data/n.txt", {"data.source": "data"})
    assert stepwell.run(spec, set={"data.source": "newer"}, quiet=True)["best"]["value"] == 2


def test_odd_files_do_not_undo_a_training():
    command = """
        rm -r "$LOG_DIR" "$RESULT_DIR/model"; echo 1 > "$RESULT_DIR/model"
        mkdir out real; echo 1 >real/a; mkfifo out/pipe; ln -s ../real out/linked; ln -s . out/loop
        grep comment config.json; echo loss=1
    """
    write({"project/config.json": "// a comment"})
    files = Path(run_command(command, {"train.outputs": "out"})["model"]["uri"])
    kept = [path.relative_to(files).as_posix() for path in files.rglob("*") if path.is_file()]
    assert sorted(kept) == ["model", "out/linked/a"]


def test_a_failing_evaluate_command_is_mended_without_training_again():
    settings = {"train.outputs": "m", "evaluate.command": "python score.py"}
    summary = run_command("echo 1 >m; echo loss=2", settings, score="import typo")
    assert (failure(summary)[0], summary["model"]) == ("cannot-start", None)
    assert "No module named 'typo'" in stepwell.logs()
    write({"project/score.py": "print('loss=3')"})
    summary = stepwell.resume(quiet=True)
    assert (summary["test"], summary["baseline"]["attempts"]) == ({"loss": 3}, 1)
    write({"project/score.py": "print('loss=999')"})
    assert stepwell.resume(set={"register.require.loss": "> 0"}, quiet=True)["test"] == {"loss": 3}


def test_a_users_own_loop_opens_the_shards():
    fit = """
        import os, pickle, numpy as np, stepwell
        train, validation = stepwell.shards("train"), stepwell.shards("validation")
        assert set(os.listdir(os.environ["DATA_DIR"])) == {"manifest.json", "train", "validation"}
        try:
            stepwell.shards("test")
        except stepwell.InputError:
            batches = list(train.batches(64, seed=1))
        x, y = (np.concatenate(parts) for parts in zip(*batches))
        assert sorted(y[:, 0]) == sorted(train.y[:, 0]) and (y != train.y).any()
        assert (pickle.loads(pickle.dumps(train))[-1][0] == train.x[-1]).all()
        assert len(train.input_names) == x.shape[1] and train.classes is None
        weights = np.linalg.lstsq(x, y)[0]
        np.save("weights.npy", weights)
        stepwell.log(1, loss=np.abs(validation.x @ weights - validation.y).mean())
    """
    score = """
        import os, numpy as np, stepwell
        test, weights = stepwell.shards("test"), np.load(os.environ["MODEL_DIR"] + "/weights.npy")
        stepwell.log(0, loss=np.abs(test.x @ weights - test.y).mean(), rows=len(test))
    """
    settings = {
        "data": {"source": str(save(houses())), "target": "price"},
        "train.outputs": "*.npy",
        "evaluate.command": "python score.py",
    }
    summary = run_command("python fit.py", settings, fit=fit, score=score)
    assert summary["test"]["rows"] == summary["data"]["rows"]["test"]
    assert max(summary["test"]["loss"], summary["best"]["value"]) < houses().price.std() / 5


@pytest.mark.parametrize(
    ("command", "settings", "code", "words"),
    [
        ("pyton train.py", {}, "cannot-start", "pyton: command not found"),
        ("echo loss=1", {"train.setup": "false && true"}, "cannot-start", "train.setup failed"),
        ("python -c 'open(\"x\")' | cat", {}, "crashed", "FileNotFoundError.*.gitignore"),
        ("python -c 'open(\"/no/x\")'", {}, "crashed", "'/no/x'. Check the code"),
        ("echo loss=1; python -c 'import typo'", {}, "crashed", "No module named"),
        ("python -c 'bytearray(10**15)'", {}, "out-of-memory", "MemoryError"),
        ("echo loss=1; kill -SEGV $$", {}, "crashed", "signal 11"),
        ("echo loss=1; echo loss=nan", {}, "diverged", "not finite"),
        ("echo aux_loss=1 f1=2", {}, "metric-missing", "only 'aux_loss', 'f1'"),
        ("read answer", {}, "crashed", "status 1"),
    ],
)
def test_a_failing_command_has_its_cause(command, settings, code, words):
    found, message = failure(run_command(command, settings))
    assert found == code
    assert re.search(words, message)


def test_without_a_model_nothing_is_registered():
    summary = run_command("echo loss=1", {"train.outputs": "model.pt"})
    assert (summary["status"], summary["model"], stepwell.models()) == ("succeeded", None, [])
    assert "no-model" in {finding["code"] for finding in summary["findings"]}


STRAYS = """
    import os, signal, subprocess, sys, time

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"])
    if (daemon := os.fork()) == 0:
        os.setsid()
        os.execvpe("sleep", ["sleep", "600"], {})
    print(os.getpid(), child.pid, daemon, file=open(sys.argv[1], "w"))
    print("loss=1")
    time.sleep(float(sys.argv[2]))
"""


@pytest.mark.parametrize(("sleep", "timeout", "cause"), [(0, "1h", None), (600, "4s", "timeout")])
def test_no_process_outlives_its_trial(sleep, timeout, cause):
    settings = {"train.params": {"pids": str(Path("pids").resolve())}, "train.timeout": timeout}
    summary = run_command(f"python strays.py {{pids}} {sleep}", settings, strays=STRAYS)
    assert summary["baseline"]["cause"] == cause
    pids = list(map(int, Path("pids").read_text().split()))
    assert len(pids) == 3
    assert not any(psutil.pid_exists(pid) and alive(psutil.Process(pid)) for pid in pids)


def test_a_flood_of_any_bytes_takes_bounded_memory():
    flood = """
        import os, sys, psutil

        harness = next(p for p in psutil.Process().parents() if "python" in p.name())
        before = harness.memory_info().rss
        for _ in range(300):
            sys.stdout.buffer.write(b"\\xff\\x00\\xc3" * 350_000)  # and never a line's end
        for step in range(100_000):
            print(f"\\nloss={step} name{step}=1")
        print("loss =", (harness.memory_info().rss - before) / 2**20)
    """
    summary = run_command("python flood.py", flood=flood)
    assert summary["baseline"]["value"] < 30
    trial = last_run().trials.baseline()
    assert trial.store.size(trial.log_key) == 1 << 20
    assert (trial.attempt.reports, len(trial.attempt.curve) <= 600) == (100_001, True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tune.metric": None}, "tune.metric: is required"),
        ({"tune.metric": "score"}, "tune.goal: is required"),
        ({"tune.trials": 5}, "tune.space: is required"),
        ({"train.model": "cnn"}, "cannot stand beside train.command"),
        ({"train.outputs": "../x"}, "inside the working folder"),
        ({"train.outputs": "**.pt"}, "only as a whole folder"),
        ({"train.env": {"DATA_DIR": "x"}}, "cannot set DATA_DIR"),
        ({"train.env": {"HF_TOKEN": "hf_" + "x" * 20}}, "looks like a secret"),
        ({"tune.pattern": "loss"}, "needs one group"),
        ({"tune.ignore": "gpu-idel"}, "Did you mean 'gpu-idle'"),
        ({"train.resources.gpu": 1.5}, "a share of one"),
        ({"data": {"source": ".", "drop": "x"}}, "data.drop: does not apply to raw data"),
        ({"data.target": "y"}, "data.source: is required"),
        ({"evaluate.resources": {"gpus": 1}}, "Did you mean 'gpu'"),
        ({"train": {"setup": "x"}, "data.source": "d"}, "train.setup: has no meaning"),
    ],
)
def test_a_mistake_in_a_commands_spec_is_named(settings, words):
    with pytest.raises(InputError, match=words) as raised:
        load_spec(command_spec("true", settings))
    assert "xxxx" not in str(raised.value)


@pytest.mark.slow
def test_the_painting_example_runs_unchanged_and_its_pictures_are_kept():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    project = shutil.copytree(ROOT / "examples/painting", "painting")
    assert "stepwell" not in Path(project, "paint.py").read_text()
    assert load_spec(project).trials == 9
    summary = stepwell.run(project, trials=0, set={"train.epochs": 4}, quiet=True)
    assert Path(summary["model"]["uri"], "painting.png").exists()
    trial = last_run().trials.baseline()
    events = EventAccumulator(trial.store.uri(f"{trial.logs_key}/logs/tb/test")).Reload()
    assert [event.value for event in events.Scalars("val_loss")] == trial.values("val_loss")
    assert (events.Images("painting")[-1].step, trial.value < 0.03) == (4, True)


def test_the_table_of_trials_has_the_fixed_parameters_in_every_row():
    search = {"tune.space.x": [1, 2], "tune.algorithm": "grid", "train.params.depth": 3}
    run_command("echo loss={x}{depth}", search)
    assert list(stepwell.trial_table()["params.depth"]) == [3, 3, 3]
