"""Getting a pretrained model's files from the Hub or a folder, and keeping them in the store."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from stepwell.errors import InputError
from stepwell.spec.builtins import is_on_hub
from stepwell.spec.paths import existing_path, is_url
from stepwell.storage import Store, open_store
from stepwell.storage.files import sha256_of
from stepwell.storage.records.model import PROCESSOR_FILE
from stepwell.training.networks import hf

_CONFIG = "config.json"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
_FILES = (*_WEIGHTS, PROCESSOR_FILE, _CONFIG)


class Found(NamedTuple):
    folder: Path
    revision: str  # the Hub's commit, or a hash of a folder's files

    @property
    def key(self) -> str:
        return _key(self.revision)

    def upload_to(self, store: Store) -> None:
        """The config goes last, and shows that the rest is there."""
        if not _is_kept(self.revision, store):
            for path in _files_in(self.folder):
                store.upload(f"{self.key}/{path.name}", path)


@contextmanager
def fetch_backbone(name: str, store: Store) -> Iterator[Found]:
    """A commit that the store already holds needs no network."""
    repository, _, revision = name.partition("@")
    if not is_on_hub(name):
        with open_store(name if is_url(name) else existing_path(name)).fetched("") as folder:
            _require_weights(name, folder)
            listed = "".join(f"{path.name} {sha256_of(path)}\n" for path in _files_in(folder))
            yield Found(folder, hashlib.sha256(listed.encode()).hexdigest()[:40])
    elif re.fullmatch(r"[0-9a-f]{40}", revision) and _is_kept(revision, store):
        with store.fetched(_key(revision)) as folder:
            yield Found(folder, revision)
    else:
        # The config first: a language model's weights would be gigabytes for nothing.
        folder = _download(repository, revision or None, [_CONFIG])
        require_image_model(name, folder)
        folder = _download(repository, folder.name, list(_FILES))
        _require_weights(name, folder)
        yield Found(folder, folder.name)


def require_image_model(name: str, folder: Path) -> None:
    library = hf.imported()
    try:
        config = dict(json.loads((folder / _CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise refusal(name, f"has no {_CONFIG} of transformers or timm") from None
    kind = config.get("model_type") or ("timm_wrapper" if "pretrained_cfg" in config else None)
    if kind not in library.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        fault = f"is of the type {kind!r}, for which transformers has no image classifier"
        own_code = ", and its own code is never run" if "auto_map" in config else ""
        raise refusal(name, f"{fault}{own_code}. Choose one such as microsoft/resnet-50")
    if kind == "timm_wrapper" and not library.utils.is_timm_available():
        raise refusal(name, "needs timm, and the torchvision that was built for your torch")


def refusal(name: str, fault: str) -> InputError:
    return InputError(f"train.model: {name} {fault}.")


def _download(repository: str, revision: str | None, files: list[str]) -> Path:
    """Into the Hub's own cache, which also answers when the Hub does not."""
    with hf.quietly():
        from huggingface_hub import errors, snapshot_download

        try:
            return Path(snapshot_download(repository, revision=revision, allow_patterns=files))
        except errors.GatedRepoError:
            fault = "is gated. Accept its terms on its page at Hugging Face, and set HF_TOKEN"
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            fault = (
                "is neither a folder nor a model at Hugging Face. "
                "Check the name or, if the model is private, set HF_TOKEN"
            )
        except errors.RevisionNotFoundError:
            fault = f"has no revision {revision!r}"
        except Exception as error:  # those of its HTTP client share no base with OSError
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
            fault = (
                f"cannot be fetched from Hugging Face ({hf.reason(cause or error)}). "
                "Check the name and the network, or download it elsewhere and name it as hf:FOLDER"
            )
    raise refusal(repository, fault)


def _require_weights(name: str, folder: Path) -> None:
    if not any(any(folder.glob(pattern)) for pattern in _WEIGHTS):
        raise refusal(
            name, "has no model.safetensors. Other formats can run code, so they are not opened"
        )


def _files_in(folder: Path) -> list[Path]:
    return [path for pattern in _FILES for path in sorted(folder.glob(pattern))]


def _key(revision: str) -> str:
    return f"backbones/{revision}"


def _is_kept(revision: str, store: Store) -> bool:
    return store.size(f"{_key(revision)}/{_CONFIG}") is not None
