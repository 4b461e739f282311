"""Fetching a pretrained model, checking it before any trial, and keeping it in the store."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from stepwell.errors import InputError
from stepwell.spec.builtins import PretrainedParams, is_on_hub
from stepwell.spec.paths import existing_path, is_url
from stepwell.storage import Store, open_store
from stepwell.storage.files import sha256_of
from stepwell.storage.records.model import PROCESSOR_FILE, Backbone
from stepwell.training.networks import hf
from stepwell.training.networks.pretrained import Pretrained

_TIMM = "timm_wrapper"  # the model type that transformers gives to every timm model
_CONFIG = "config.json"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
_FILES = (*_WEIGHTS, PROCESSOR_FILE, _CONFIG)


class BackboneFiles(NamedTuple):
    folder: Path
    revision: str  # the Hub's commit, or a hash of a folder's files

    @property
    def key(self) -> str:
        return _key(self.revision)

    def upload_to(self, store: Store) -> None:
        """The config is uploaded last, so its presence marks a complete copy."""
        if not _is_stored(self.revision, store):
            for path in _files_in(self.folder):
                store.upload(f"{self.key}/{path.name}", path)


def prepare_backbone(name: str, size: int | None, store: Store, keep: bool = True) -> Backbone:
    """Fetch the model, run it on images of `size` or its own size, and keep it in the store."""
    with fetch_backbone(name, store) as files:
        _require_image_model(name, files.folder)
        try:
            backbone = _inspect(name, files)
            _check_forward_pass(backbone, files.folder, size or backbone.size)
        except InputError:
            raise
        except Exception as error:
            raise _model_error(name, f"does not load ({hf.describe_error(error)})") from error
        if keep:
            files.upload_to(store)
    return backbone


def _inspect(name: str, files: BackboneFiles) -> Backbone:
    """Image processors name their settings differently, so measure one on black and white."""
    with hf.quiet_transformers() as transformers:
        config = transformers.AutoConfig.from_pretrained(files.folder, **hf.LOAD_OPTIONS)
        if config.model_type != _TIMM and not (files.folder / PROCESSOR_FILE).exists():
            raise _model_error(name, f"has no {PROCESSOR_FILE}. Save its image processor beside it")
        processor = transformers.AutoImageProcessor.from_pretrained(files.folder, **hf.LOAD_OPTIONS)
        mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
        probes = [Image.new(mode, (224, 224), colour) for colour in ("black", "white")]
        processed = processor(probes, return_tensors="pt")["pixel_values"].double().numpy()
    black, white = np.median(processed, axis=(2, 3))
    return Backbone(
        name=name,
        revision=files.revision,
        files=files.key,
        size=min(processed.shape[2:]),
        mean=(black / (black - white)).round(6).tolist(),
        std=(1 / (white - black)).round(6).tolist(),
        bgr=bool(getattr(processor, "do_flip_channel_order", False)),
        software=hf.versions(),
    )


@torch.inference_mode()
def _check_forward_pass(backbone: Backbone, folder: Path, size: int) -> None:
    network = Pretrained(folder, backbone, PretrainedParams(), ["no", "yes"]).eval()
    if len(network.missing_weights) > len(network.body.state_dict()) / 2:
        raise _model_error(backbone.name, "has weights that do not fit its config")
    try:
        network(torch.zeros(1, 3, size, size))
    except (ValueError, RuntimeError, AssertionError) as error:
        if size == backbone.size:
            raise
        problem = f"cannot take pictures of {size} pixels. Without data.image_size it gets"
        raise _model_error(backbone.name, f"{problem} {backbone.size}") from error


@contextmanager
def fetch_backbone(name: str, store: Store) -> Iterator[BackboneFiles]:
    """A commit that the store already holds needs no network."""
    repository, _, revision = name.partition("@")
    if not is_on_hub(name):
        with open_store(name if is_url(name) else existing_path(name)).fetched("") as folder:
            _require_weights(name, folder)
            listed = "".join(f"{path.name} {sha256_of(path)}\n" for path in _files_in(folder))
            yield BackboneFiles(folder, hashlib.sha256(listed.encode()).hexdigest()[:40])
    elif re.fullmatch(r"[0-9a-f]{40}", revision) and _is_stored(revision, store):
        with store.fetched(_key(revision)) as folder:
            yield BackboneFiles(folder, revision)
    else:
        # The config first: a language model's weights would be gigabytes for nothing.
        folder = _download(repository, revision or None, [_CONFIG])
        _require_image_model(name, folder)
        folder = _download(repository, folder.name, list(_FILES))
        _require_weights(name, folder)
        yield BackboneFiles(folder, folder.name)


def _require_image_model(name: str, folder: Path) -> None:
    transformers = hf.import_transformers()
    try:
        config = dict(json.loads((folder / _CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise _model_error(name, f"has no {_CONFIG} of transformers or timm") from None
    model_type = config.get("model_type") or (_TIMM if "pretrained_cfg" in config else None)
    auto = transformers.models.auto.modeling_auto
    if model_type not in auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        problem = f"is of the type {model_type!r}, for which transformers has no image classifier"
        own_code = ", and its own code is never run" if "auto_map" in config else ""
        raise _model_error(name, f"{problem}{own_code}. Choose one such as microsoft/resnet-50")
    if model_type == _TIMM and not transformers.utils.is_timm_available():
        raise _model_error(name, "needs timm, and the torchvision that was built for your torch")


def _model_error(name: str, problem: str) -> InputError:
    return InputError(f"train.model: {name} {problem}.")


def _download(repository: str, revision: str | None, files: list[str]) -> Path:
    """Download into the Hub's cache, which also serves the files when offline."""
    with hf.quiet_transformers():
        from huggingface_hub import errors, snapshot_download

        try:
            return Path(snapshot_download(repository, revision=revision, allow_patterns=files))
        except errors.GatedRepoError:
            problem = "is gated. Accept its terms on its page at Hugging Face, and set HF_TOKEN"
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            problem = (
                "is neither a folder nor a model at Hugging Face. "
                "Check the name or, if the model is private, set HF_TOKEN"
            )
        except errors.RevisionNotFoundError:
            problem = f"has no revision {revision!r}"
        except Exception as error:  # its HTTP client's errors are not OSErrors
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
            problem = (
                f"cannot be fetched from Hugging Face ({hf.describe_error(cause or error)}). "
                "Check the name and the network, or download it elsewhere and name it as hf:FOLDER"
            )
    raise _model_error(repository, problem)


def _require_weights(name: str, folder: Path) -> None:
    if not any(any(folder.glob(pattern)) for pattern in _WEIGHTS):
        raise _model_error(
            name, "has no model.safetensors. Other formats can run code, so they are not opened"
        )


def _files_in(folder: Path) -> list[Path]:
    return [path for pattern in _FILES for path in sorted(folder.glob(pattern))]


def _key(revision: str) -> str:
    return f"backbones/{revision}"


def _is_stored(revision: str, store: Store) -> bool:
    return store.size(f"{_key(revision)}/{_CONFIG}") is not None
