"""A pretrained image model with a new head."""

import inspect
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from stepwell.errors import StepwellError
from stepwell.spec.builtins import PretrainedParams
from stepwell.storage.records.model import PROCESSOR_FILE, Backbone, ModelRecord
from stepwell.storage.records.transform import Classes
from stepwell.training.networks import hf
from stepwell.training.networks.transforms import Augmentation, Normalize


class Pretrained(nn.Module):
    """Takes pixels from 0 to 255, grey or colour, and converts them for the backbone."""

    def __init__(
        self, folder: Path, backbone: Backbone, settings: PretrainedParams, names: list[str]
    ) -> None:
        super().__init__()
        self.augment, self.scale = Augmentation(settings), Normalize(backbone.mean, backbone.std)
        self.body, self.missing_weights = _load_classifier(folder, names)
        self._backbone, self._head_lr = backbone, settings.head_lr
        processor = folder / PROCESSOR_FILE
        self._processor = processor.read_bytes() if processor.exists() else None
        interpolate = "interpolate_pos_encoding"
        arguments = inspect.signature(self.body.base_model.forward).parameters
        self._options = {interpolate: True} if interpolate in arguments else {}
        layers = list(filter(None, (list(each.parameters(False)) for each in self.body.modules())))
        self._head = next(each for each in reversed(layers) if each[0].shape[:1] == (len(names),))
        layers = [each for each in layers if each is not self._head]
        for layer in layers[: round(settings.frozen * len(layers))]:
            for weight in layer:
                weight.requires_grad_(False)

    @classmethod
    def for_fine_tuning(cls, model: ModelRecord, folder: Path) -> Self:
        """The head starts at zero, so that it sends no random gradients into the backbone."""
        network = cls._from_record(model, folder)
        for weight in network._head:
            nn.init.zeros_(weight)
        return network

    @classmethod
    def load(cls, model: ModelRecord, folder: Path) -> Self:
        assert model.backbone is not None
        versions = " and ".join(map(" ".join, model.backbone.software.items()))
        advice = f"The model does not open here. It was trained with {versions}"
        try:
            network = cls._from_record(model, folder)
        except StepwellError:
            raise
        except Exception as error:
            raise StepwellError(f"{advice}. {hf.describe_error(error)}") from error
        if network.missing_weights:
            raise StepwellError(f"{advice}, and has no {min(network.missing_weights)}.")
        return network

    @classmethod
    def _from_record(cls, model: ModelRecord, folder: Path) -> Self:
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
            trainable = any(weight.requires_grad for weight in layer.parameters(False))
            if hasattr(layer, "running_mean") and not trainable:
                layer.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = set(self._head)
        rest = [each for each in self.parameters() if each.requires_grad and each not in head]
        return [{"params": rest}, {"params": self._head, "lr": self._head_lr}]

    def save(self, folder: Path) -> None:
        """Save in the Hub's format, which stays loadable when transformers renames its layers."""
        with hf.quiet_transformers():
            self.body.save_pretrained(folder)
        if self._processor:
            (folder / PROCESSOR_FILE).write_bytes(self._processor)


def _load_classifier(folder: Path, names: list[str]) -> tuple[Any, set[str]]:
    """A classifier with an output for each name, and the weights that the folder lacks."""
    with hf.quiet_transformers() as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, **hf.LOAD_OPTIONS)
        config.id2label, config.problem_type = dict(enumerate(names)), None
        config.label2id = {name: index for index, name in enumerate(names)}
        body, report = transformers.AutoModelForImageClassification.from_pretrained(
            folder,
            config=config,
            dtype="float32",
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **hf.LOAD_OPTIONS,
        )
    return body, {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
