"""Telling a model's weights from the files that are saved along with them."""

import filecmp
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from stepwell.spec.outputs import TRAINER_STATE, is_trainer_checkpoint

_WEIGHTS = re.compile(
    r""".*\.(pt2?|pth(\.tar)?|ckpt|safetensors|bin|onnx|pkl|pickle|joblib|skops|h5|hdf5|keras|np[yz]
        |pb|tflite|msgpack|gguf|ubj|bst|cbm|model|weights|rds|jld2|data-\d+-of-\d+)
    | (.*[._-])?(model|weights|booster)(\.(json|txt|dat|zip))?""",
    re.VERBOSE | re.IGNORECASE,
)
_DESCRIPTION = re.compile(
    r".*(config|params|args|metrics|results).*\.(json|txt|bin)|.*\.(ya?ml|toml|md|log)"
    r"|.*tfevents.*"
)
_TRAINER_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)")
_TRAINING_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state)(_\d+)?\.(pt|pth|bin)")


def is_weights(path: Path) -> bool:
    return bool(_WEIGHTS.fullmatch(path.name))


def missing_weights(files: Collection[Path]) -> list[Path]:
    """The empty files for which these are no model. A mere marker, such as DONE, is none."""
    empty = {path for path in files if not path.stat().st_size}
    has_more = any(not _DESCRIPTION.fullmatch(path.name) for path in {*files} - empty)
    return sorted(filter(is_weights, empty) if has_more else empty)


def spare_trainer_files(files: Collection[Path]) -> set[Path]:
    """What Hugging Face's Trainer has saved only so that it could go on training."""
    folders = set(filter(is_trainer_checkpoint, {path.parent for path in files}))
    kept = {
        checkpoint
        for output in {folder.parent for folder in folders}
        for checkpoint in _needed(output, [f for f in folders if f.parent == output], files)
    }
    return {
        path
        for path in files
        if not (folders - kept).isdisjoint(path.parents)
        or (path.parent in kept and _TRAINING_STATE.fullmatch(path.name))
    }


def _needed(output: Path, checkpoints: list[Path], files: Collection[Path]) -> Iterator[Path]:
    """The last unless the script has saved a model, and the best unless that is the model."""
    saved = [p for p in files if p.parent == output and _TRAINER_WEIGHTS.fullmatch(p.name)]
    last = max(checkpoints, key=lambda folder: int(folder.name.partition("-")[2]))
    if not saved:
        yield last
    with suppress(ValueError, KeyError, TypeError):  # it names no best
        state = json.loads((last / TRAINER_STATE).read_bytes())
        best = output / Path(state["best_model_checkpoint"]).name
        same, *_ = filecmp.cmpfiles(output, best, [path.name for path in saved], shallow=False)
        if not saved or len(same) < len(saved):
            yield best
