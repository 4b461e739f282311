"""A pretrained image model with a new head."""

import inspect
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from stepwell.errors import StepwellError
from stepwell.spec import PretrainedParams
from stepwell.storage.records.model import PROCESSOR_FILE, Backbone, ModelRecord
from stepwell.storage.records.transform import Classes
from stepwell.training.networks import hf
from stepwell.training.networks.augmentation import Augmentation
from stepwell.training.networks.pixels import PixelScale


class Pretrained(nn.Module):
    """Takes pixels from 0 to 255, in grey or in colour, whichever the backbone has seen."""

    def __init__(
        self, folder: Path, backbone: Backbone, settings: PretrainedParams, names: list[str]
    ) -> None:
        super().__init__()
        self.augment, self.scale = Augmentation(settings), PixelScale(backbone.mean, backbone.std)
        self.body, self.untrained = _classifier(folder, names)
        self._backbone, self._head_lr = backbone, settings.head_lr
        processor = folder / PROCESSOR_FILE
        self._processor = processor.read_bytes() if processor.exists() else None
        resizes = "interpolate_pos_encoding"
        takes = inspect.signature(self.body.base_model.forward).parameters
        self._options = {resizes: True} if resizes in takes else {}
        layers = [own for each in self.body.modules() if (own := list(each.parameters(False)))]
        self._head = next(own for own in reversed(layers) if own[0].shape[:1] == (len(names),))
        layers = [own for own in layers if own is not self._head]
        for layer in layers[: round(settings.frozen * len(layers))]:
            for weight in layer:
                weight.requires_grad_(False)

    @classmethod
    def to_tune(cls, model: ModelRecord, folder: Path) -> Self:
        """A head of zeros sends no noise into the backbone while it finds its feet."""
        network = cls._of(model, folder)
        for weight in network._head:
            nn.init.zeros_(weight)
        return network

    @classmethod
    def tuned(cls, model: ModelRecord, folder: Path) -> Self:
        assert model.backbone is not None
        then = " and ".join(map(" ".join, model.backbone.software.items()))
        advice = f"The model does not open here. It was trained with {then}"
        try:
            network = cls._of(model, folder)
        except StepwellError:
            raise
        except Exception as error:
            raise StepwellError(f"{advice}. {hf.reason(error)}") from error
        if network.untrained:
            raise StepwellError(f"{advice}, and has no {min(network.untrained)}.")
        return network

    @classmethod
    def _of(cls, model: ModelRecord, folder: Path) -> Self:
        assert model.backbone is not None
        target = model.transform.target
        names = list(map(str, target.labels if isinstance(target, Classes) else target.columns))
        return cls(folder, model.backbone, PretrainedParams.model_validate(model.params), names)

    def forward(self, x: Tensor) -> Tensor:
        x = self.augment(x)
        if len(self._backbone.mean) == 1:
            x = x.mean(1, keepdim=True)
        x = self.scale(x.flip(1) if self._backbone.bgr else x)  # grey spreads to each channel
        outputs: Tensor = self.body(pixel_values=x, **self._options).logits
        return outputs

    def train(self, mode: bool = True) -> Self:
        """A frozen batch norm keeps its statistics too."""
        super().train(mode)
        for layer in self.body.modules():
            learns = any(weight.requires_grad for weight in layer.parameters(False))
            if hasattr(layer, "running_mean") and not learns:
                layer.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = set(self._head)
        rest = [each for each in self.parameters() if each.requires_grad and each not in head]
        return [{"params": rest}, {"params": self._head, "lr": self._head_lr}]

    def save(self, folder: Path) -> None:
        """In the Hub's format, which outlasts the names that one release gives to its layers."""
        with hf.quietly():
            self.body.save_pretrained(folder)
        if self._processor:
            (folder / PROCESSOR_FILE).write_bytes(self._processor)


def _classifier(folder: Path, names: list[str]) -> tuple[Any, set[str]]:
    """With an output for each name. Also gives the weights that the folder does not hold."""
    with hf.quietly() as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, **hf.SAFELY)
        config.id2label, config.problem_type = dict(enumerate(names)), None
        config.label2id = {name: at for at, name in enumerate(names)}
        body, report = transformers.AutoModelForImageClassification.from_pretrained(
            folder,
            config=config,
            dtype="float32",
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **hf.SAFELY,
        )
    return body, {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
