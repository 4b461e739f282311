"""The files that a script's source shows it to save and to read."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from stepwell.spec.scripts import Call
from stepwell.spec.scripts.values import HOLE, Value

_MODEL_SUFFIX = re.compile(
    r".*\.(pth?|pth\.tar|ckpt|safetensors|onnx|joblib|keras|h5|hdf5|model|ubj|cbm|msgpack)"
)
_MODEL_WORD = re.compile(r"model|weight|checkpoint|ckpt|net|clf|classifier|pipeline|param")
_NO_MODEL = re.compile(r".*(\.(png|jpe?g|gif|svg|pdf|log|csv|html|py)|/)|.*cache.*")
_SAVING = re.compile(r"(?i)(save|dump|export|write|copy|to_(csv|parquet|pickle)).*|ModelCheckpoint")
_SAVING_MODELS = re.compile(r"torch\.(jit\.)?save|joblib\.dump|.*save_(model|pretrained|weights)")
_READING = re.compile(r"read.*|load.*|open|genfromtxt|fromfile|i?r?glob|listdir|iterdir|walk|File")
_DATASET = re.compile(r".*(datasets\.\w+|Dataset|from_directory|DMatrix)")
_SETTINGS = (".py", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".md")


def saved_models(calls: list[Call]) -> list[str]:
    """As paths or globs. Those of each epoch are left out if there are others."""
    paths = dict.fromkeys(_pattern(path) for call in calls for path in _saved_by(call, calls))
    found = [path for path in paths if re.search(r"\w", path)]
    return [path for path in found if "*" not in PurePosixPath(path).name] or found


def _saved_by(call: Call, calls: list[Call]) -> Iterator[str]:
    origin, name = call.origin, call.name
    if (
        name == "Trainer"
        and "lightning" in origin
        and call.get("enable_checkpointing") is not False
    ):
        yield f"{HOLE}/{HOLE}.ckpt"
    if name == "save_model" and origin.startswith("transformers.") and not call.values:
        settings = (each for each in calls if each.name.endswith("TrainingArguments"))
        yield from _texts([each.get("output_dir", 0) for each in settings])
    if _SAVING.fullmatch(name) or _opens_to_write(call):
        # A method's first value is the path itself, and what follows is content.
        texts = _texts(call.args[:1] if origin[:1] == "." and "write" in name else call.values)
        for path in texts[-1:] if name.startswith("copy") else texts[:1]:
            file = PurePosixPath(path).name.lower()
            is_model = _MODEL_SUFFIX.fullmatch(file) or _SAVING_MODELS.fullmatch(origin)
            is_printed = name == "write" and origin != ".write"
            is_named = _MODEL_WORD.search(file) and " " not in file and not is_printed
            if (is_model or is_named) and not _NO_MODEL.fullmatch(path.lower()):
                yield re.sub(r"\{[^{}]*\}", HOLE, path)  # as Keras fills in


def _opens_to_write(call: Call) -> bool:
    mode = call.get("mode", 1)
    return call.name in ("open", "File") and isinstance(mode, str) and mode[:1] in ("w", "a", "x")


def _texts(values: list[Value]) -> list[str]:
    return [each for each in values if isinstance(each, str) and each and "\n" not in each]


def _pattern(path: str) -> str:
    path = os.path.normpath(path.replace(HOLE, "\x01"))
    pattern = re.sub("\x01+", "*", glob.escape(path))
    return f"*{pattern}" if pattern.startswith("*/") else pattern


def made_folders(calls: list[Call]) -> set[str]:
    making = (
        c for c in calls if re.fullmatch(r"makedirs|mkdir|save_pretrained|.*Arguments", c.name)
    )
    return {os.path.normpath(path) for call in making for path in _texts(call.values)}


def is_outside(path: str) -> bool:
    return path.startswith(("/", "~", "../")) or "://" in path or ":/" in path


def downloaded(calls: list[Call]) -> list[str]:
    fetching = (call for call in calls if call.keywords.get("download") is True)
    paths = (path for call in fetching for path in _texts([call.get("root", 0)]))
    return list(dict.fromkeys(path for path in paths if HOLE not in path))


def written(calls: list[Call]) -> set[str]:
    writing = (call for call in calls if _opens_to_write(call) or _SAVING.fullmatch(call.name))
    return {os.path.normpath(p) for call in writing for p in _texts(call.values) if HOLE not in p}


def read(calls: list[Call]) -> list[str]:
    reading = (c for c in calls if _READING.fullmatch(c.name) or _DATASET.fullmatch(c.origin))
    return [path for c in reading if not _opens_to_write(c) for path in _texts(c.values)[:1]]


def read_data(calls: list[Call], folder: Path) -> list[Path]:
    """Those of its inputs that exist at a relative path. It reads others wherever it runs."""
    paths = {os.path.normpath(_fixed_part(path)) for path in read(calls)} - written(calls)
    places = (Path(os.path.normpath(folder / path)) for path in paths if path[0] not in "/~")
    return sorted(place for place in places if _is_data(place, folder))


def _fixed_part(path: str) -> str:
    start, *rest = re.split(f"[{HOLE}*]", path)
    return start.rpartition("/")[0] if rest else start


def _is_data(place: Path, folder: Path) -> bool:
    name = place.name.lower()
    is_setting = name.endswith(_SETTINGS) or re.match(r"\.|conf|param|setting|secret|cred", name)
    is_weights = re.search(r"\.(pth|ckpt|safetensors)$|pretrained|checkpoint", name)
    is_own = folder.is_relative_to(place)
    return os.path.exists(place) and not (is_setting or is_weights or is_own)  # noqa: PTH110
