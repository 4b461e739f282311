"""Which of a training's files are its model."""

import io
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import stepwell
from rig.programs import python_with_libraries
from stepwell.runner.outputs import collect_model
from stepwell.spec import load_spec
from stepwell.storage import open_store
from stepwell.storage.snapshots import store_code
from support import command_spec, last_run, run_command, write


def model_of(outputs, files):
    """`files` are in the working folder, or below ../model."""
    Path("work").mkdir()
    write({f"work/{name}": text for name, text in files.items()})
    space = SimpleNamespace(outputs=outputs, work=Path("work"), model=Path("model"))
    return collect_model(space, print)


def registered(summary):
    folder = Path(summary["model"]["uri"])
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("outputs", "kept"),
    [
        (["out", "!out/step-*"], "out/a.pt"),
        (["!./out/step-*/", "out/**"], "out/a.pt"),
        (["out", "!step-*"], "out/a.pt"),
        (["out", "!**/adam.pt"], "out/a.pt out/step-1/a.pt"),
        (["**/*.pt", "!adam.pt", "!./a.pt"], "out/a.pt out/step-1/a.pt"),
        (["*.pt", "!../a.pt", "!", "!\\", "!["], "a.pt"),
    ],
)
def test_exclusions_hold_in_any_order_and_spelling(outputs, kept):
    load_spec(command_spec("true", {"train.outputs": outputs}))
    files = dict.fromkeys(("a.pt", "out/a.pt", "out/step-1/a.pt", "out/step-1/adam.pt"), "1")
    model = model_of(outputs, files)
    assert (sorted(model.files), model.unwritten) == (kept.split(), [])


@pytest.mark.parametrize(
    ("empty", "full", "unwritten"),
    [
        ("model.pt", "", "model.pt"),
        ("../model/anything", "", "anything"),
        ("out/model.safetensors", "out/training_args.bin out/vocab.txt", "out/model.safetensors"),
        ("../model/net.xyz", "../model/config.json ../model/hparams.yaml", "net.xyz"),
        ("model.json", "labels.json", "model.json"),
        ("part-2.safetensors DONE", "part-1.safetensors", "part-2.safetensors"),
        ("DONE model.lock out/_SUCCESS", "model.pt", ""),
        ("../model/.done", "../model/model.json", ""),
    ],
)
def test_an_empty_file_is_no_model_but_may_lie_beside_one(empty, full, unwritten):
    files = dict.fromkeys(empty.split(), "") | dict.fromkeys(full.split(), "1")
    model = model_of([name for name in files if name[0] != "."], files)
    assert (model.is_whole, model.unwritten) == (not unwritten, unwritten.split())


def test_nothing_is_registered_from_an_empty_file():
    summary = run_command("touch model.pt; echo loss=1", {"train.outputs": "model.pt"})
    assert (summary["model"], stepwell.models()) == (None, [])
    assert last_run().trials.baseline().attempt.unwritten == ["model.pt"]


@pytest.mark.parametrize(
    ("saved", "best", "also", "kept"),
    [
        ("10", None, [], ""),
        ("9", 9, [], ""),
        ("10", 9, [], "9"),
        (None, None, [], "10"),
        (None, 8, [], "8 10"),
        ("10", None, ["out/checkpoint-8/*.safetensors"], "8"),
    ],
)
def test_a_trainers_checkpoint_is_kept_if_its_weights_are_needed(saved, best, also, kept):
    files = {"out/model.safetensors": saved} if saved else {}
    state = json.dumps({"best_model_checkpoint": best and f"/elsewhere/checkpoint-{best}"})
    for step in ("8", "9", "10"):
        own = {"model.safetensors": step, "optimizer.pt": "1", "trainer_state.json": state}
        files |= {f"out/checkpoint-{step}/{name}": text for name, text in own.items()}
    names = model_of(["out", *also], files).files
    weights = {f"out/checkpoint-{step}/model.safetensors" for step in kept.split()}
    assert {name for name in names if "-" in name and "state" not in name} == weights


def test_what_is_excluded_is_in_no_checkpoint_model_or_scoring():
    command = """
        [ ! -e $CHECKPOINT_DIR/state ] || { ls out/best; ! ls out/step-1 || exit 1; }
        mkdir -p out/step-1; echo 1 | tee out/best out/step-1/adam $RESULT_DIR/model/step-2
        [ -e $CHECKPOINT_DIR/state ] || { echo 1 >$CHECKPOINT_DIR/state; kill $$; }
        echo loss=1
    """
    settings = {
        "train.outputs": ["out", "!step-*"],
        "evaluate.command": "echo loss=$(ls out | wc -l)",
    }
    summary = run_command(command, settings)
    assert (registered(summary), summary["test"]) == ({"out/best"}, {"loss": 1})
    assert (summary["baseline"]["attempts"], last_run().trials.baseline().given_up) == (2, [])


def test_a_snapshot_has_excluded_inputs_and_nothing_that_a_run_by_hand_has_left():
    inputs = {"base-1.pt", "out/start.pt"}
    left = {"a.pt", "out/b.pt", "out/last.ckpt", "out/checkpoint-5/trainer_state.json"}
    write({f"project/{name}": "1" for name in inputs | left})
    outputs = ["*.pt", "!base*", "out", "!out/start.pt", "!out/*.ckpt"]
    spec = load_spec(command_spec("true", {"train.outputs": outputs}))
    names = zipfile.ZipFile(io.BytesIO(open_store(spec.store).read(store_code(spec)))).namelist()
    assert set(names) == {*inputs, "out/", "stepwell.yaml"}


TRAINER = """
    import torch, transformers as hf

    sizes = dict.fromkeys(("vocab_size", "hidden_size", "intermediate_size"), 12)
    model = hf.BertForSequenceClassification(hf.BertConfig(num_hidden_layers=1, **sizes))
    rows = [{"input_ids": torch.randint(12, (4,)), "labels": row % 2} for row in range(8)]
    often = dict.fromkeys(("eval_strategy", "save_strategy"), "epoch")
    arguments = hf.TrainingArguments("out", load_best_model_at_end=True, report_to=[], **often)
    trainer = hf.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    trainer.train()
    trainer.save_model()
"""


@pytest.mark.servers
def test_the_model_of_a_real_trainer_is_registered_without_its_checkpoints():
    settings = {
        "train.outputs": "out",
        "train.env": {"HF_HUB_OFFLINE": "1"},
        "tune.metric": "eval_loss",
    }
    summary = run_command(f"{python_with_libraries()} train.py", settings, train=TRAINER)
    assert registered(summary) == {
        f"out/{name}" for name in ("config.json", "model.safetensors", "training_args.bin")
    }
    assert not list(Path(".stepwell").rglob("optimizer.pt"))


@pytest.mark.parametrize("outputs", ["[out, !out/step-*]", "\n  - out\n  - !out/step-*"])
def test_an_exclusion_without_quotes_is_explained(outputs):
    text = f"train:\n  command: x\n  outputs: {outputs}\ntune: {{metric: loss}}"
    write({"stepwell.yaml": text})
    with pytest.raises(stepwell.InputError, match=r"Put !out/step-\* in quotes"):
        load_spec(".")
    write({"stepwell.yaml": text.replace("!out/step-*", "'!out/step-*'")})
    assert load_spec(".").train.outputs == ["out", "!out/step-*"]


@pytest.mark.parametrize(
    ("source", "pattern"), [("train.h5", "*.h5"), ("t*.h5", "*.h5"), ("more", "m*")]
)
def test_data_that_a_wildcard_matches_is_no_part_of_the_model(source, pattern):
    write({"project/train.h5" if "." in source else "project/more/a": "data"})
    settings = {"data.source": source, "train.outputs": [pattern]}
    assert registered(run_command("echo w > model.h5; echo loss=1", settings)) == {"model.h5"}
