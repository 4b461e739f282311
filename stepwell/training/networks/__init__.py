"""The networks, and their files.

A stored model names its architecture. What a name builds must never change: a new design gets
a new name, and the old one stays to open old models.
"""

from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from stepwell.errors import StepwellError
from stepwell.spec import Params
from stepwell.spec.builtins import OWN, PRETRAINED
from stepwell.storage.records.model import CODE_FILE, MODEL_FILE, WEIGHTS_FILE, ModelRecord
from stepwell.storage.records.transform import Transform
from stepwell.training.networks.cnn import Cnn
from stepwell.training.networks.custom import CustomNetwork
from stepwell.training.networks.pretrained import Pretrained


def _tabular(params: Params, transform: Transform) -> nn.Module:
    """Imported late: its libraries take over a second, and no other network needs them."""
    from stepwell.training.networks.tabular import Tabular

    return Tabular(params, transform)


_ARCHITECTURES: dict[str, Callable[[Params, Transform], nn.Module]] = {
    "tabular/1": _tabular,
    "cnn/2": Cnn,
}


def build(model: ModelRecord, folder: Path = Path()) -> nn.Module:
    """An untrained network. It maps a batch to (rows, outputs) or (rows, members, outputs).

    A project's own network comes from the code in `folder`, and a backbone from its files there.
    """
    if model.architecture == PRETRAINED.architecture:
        return Pretrained.for_fine_tuning(model, folder)
    if model.architecture == OWN.architecture and model.entry:
        return CustomNetwork(folder / CODE_FILE, model.entry, model.params, model.transform)
    if model.architecture not in _ARCHITECTURES:
        raise StepwellError(
            f"This Stepwell cannot build {model.architecture!r}. "
            "Install the newer release that trained it."
        )
    return _ARCHITECTURES[model.architecture](model.params, model.transform)


def load_matching_weights(network: nn.Module, weights: dict[str, Tensor]) -> tuple[int, int]:
    """Load the weights that match by name and shape. Return their count, and the network's."""
    skip_buffers = getattr(network, "BUFFERS_DEPEND_ON_DATA", False)
    wanted = dict(network.named_parameters()) if skip_buffers else network.state_dict()
    matching = {
        name: weights[name]
        for name, tensor in wanted.items()
        if name in weights and weights[name].shape == tensor.shape
    }
    network.load_state_dict(matching, strict=False)
    return len(matching), len(wanted)


def storable_copy(tensor: Tensor) -> Tensor:
    """A contiguous copy on the CPU, because safetensors refuses tied weights."""
    return tensor.detach().cpu().contiguous().clone()


def save_model(folder: Path, model: ModelRecord, network: nn.Module) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(network, Pretrained):
        network.save(folder)
    else:
        weights = {name: storable_copy(each) for name, each in network.state_dict().items()}
        (folder / WEIGHTS_FILE).write_bytes(save(weights))
    (folder / MODEL_FILE).write_bytes(model.encode())


def load_model(folder: Path) -> tuple[ModelRecord, nn.Module]:
    """The record and the trained network, on the CPU."""
    try:
        model = ModelRecord.decode((folder / MODEL_FILE).read_bytes(), str(folder / MODEL_FILE))
        if model.architecture == PRETRAINED.architecture:
            return model, Pretrained.load(model, folder).eval()
        weights = load_file(folder / WEIGHTS_FILE)
    except (OSError, SafetensorError) as error:
        raise StepwellError(f"The model in {folder} is damaged: {error}") from error
    network = build(model, folder)
    network.load_state_dict(weights)
    return model, network.eval()
