"""Finding out what pictures a pretrained model expects, and that it works, before any trial."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from stepwell.errors import InputError
from stepwell.spec import PretrainedParams
from stepwell.storage import Store
from stepwell.storage.records.model import PROCESSOR_FILE, Backbone
from stepwell.training.networks import hf
from stepwell.training.networks.backbone_files import (
    Found,
    fetch_backbone,
    refusal,
    require_image_model,
)
from stepwell.training.networks.pretrained import Pretrained


def prepare_backbone(name: str, size: int | None, store: Store, keep: bool = True) -> Backbone:
    """Fetch it, try it on pictures of this size or its own, and keep it in the store."""
    with fetch_backbone(name, store) as files:
        require_image_model(name, files.folder)
        try:
            backbone = _described(name, files)
            _try_out(backbone, files.folder, size or backbone.size)
        except InputError:
            raise
        except Exception as error:
            raise refusal(name, f"does not load ({hf.reason(error)})") from error
        if keep:
            files.upload_to(store)
    return backbone


def _described(name: str, files: Found) -> Backbone:
    """Each family words its settings differently, so its processor is shown black and white."""
    with hf.quietly() as transformers:
        config = transformers.AutoConfig.from_pretrained(files.folder, **hf.SAFELY)
        if config.model_type != "timm_wrapper" and not (files.folder / PROCESSOR_FILE).exists():
            raise refusal(name, f"has no {PROCESSOR_FILE}. Save its image processor beside it")
        processor = transformers.AutoImageProcessor.from_pretrained(files.folder, **hf.SAFELY)
        mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
        plain = [Image.new(mode, (224, 224), colour) for colour in ("black", "white")]
        seen = processor(plain, return_tensors="pt")["pixel_values"].double().numpy()
    black, white = np.median(seen, axis=(2, 3))
    return Backbone(
        name=name,
        revision=files.revision,
        files=files.key,
        size=min(seen.shape[2:]),
        mean=(black / (black - white)).round(6).tolist(),
        std=(1 / (white - black)).round(6).tolist(),
        bgr=bool(getattr(processor, "do_flip_channel_order", False)),
        software=hf.versions(),
    )


@torch.inference_mode()
def _try_out(backbone: Backbone, folder: Path, size: int) -> None:
    network = Pretrained(folder, backbone, PretrainedParams(), ["no", "yes"]).eval()
    if len(network.untrained) > len(network.body.state_dict()) / 2:
        raise refusal(backbone.name, "has weights that do not fit its config")
    try:
        network(torch.zeros(1, 3, size, size))
    except (ValueError, RuntimeError, AssertionError) as error:
        if size == backbone.size:
            raise
        fault = f"cannot take pictures of {size} pixels. Without data.image_size it gets"
        raise refusal(backbone.name, f"{fault} {backbone.size}") from error
