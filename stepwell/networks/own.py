"""A user's own network: `build(params, data)` in a file of the project's snapshot."""

import atexit
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from pathlib import Path

from torch import Tensor, nn

from stepwell.errors import CannotStartError
from stepwell.networks.pixels import PixelScale
from stepwell.records.transform import ImageInputs, Transform
from stepwell.spec import Params, Task
from stepwell.text import suggest

_unpacked: list[Path] = []


@dataclass(frozen=True)
class DataShape:
    """What `build` is told of the data. Its fields are public."""

    inputs: int | tuple[int, int, int]
    outputs: int
    task: Task


class Own(nn.Module):
    def __init__(self, snapshot: Path, entry: str, params: Params, transform: Transform) -> None:
        super().__init__()
        inputs, self._entry, self._outputs = transform.inputs, entry, transform.outputs
        self.scale: nn.Module = nn.Identity()
        shape: int | tuple[int, int, int]
        if isinstance(inputs, ImageInputs):
            self.scale, shape = PixelScale(inputs), (inputs.channels, inputs.size, inputs.size)
        else:
            shape = len(inputs.names)
        data = DataShape(shape, transform.outputs, transform.target.task)
        network = _function(snapshot, entry)(dict(params), data)
        if not isinstance(network, nn.Module):
            kind = type(network).__name__
            raise CannotStartError(f"{entry} should return a torch.nn.Module, not {kind}")
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.network(self.scale(x))
        wanted = (len(x), self._outputs)
        if isinstance(outputs, Tensor) and outputs.shape in (
            wanted,
            wanted[: 2 - (wanted[1] == 1)],
        ):
            return outputs.reshape(wanted)
        found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        raise ValueError(f"the network of {self._entry} should give {wanted}, but gave {found}")


def _function(snapshot: Path, entry: str) -> Callable[[Params, DataShape], object]:
    file, _, name = entry.partition(":")
    path = _unpack(snapshot) / file
    module_name = file.removesuffix(".py").replace("/", ".")
    # The caller may have a module of that name, such as a later edit of the same file.
    callers = sys.modules.pop(module_name, None)
    sys.path.insert(1, str(path.parent))
    try:
        module = import_module(module_name)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise CannotStartError(f"{file} cannot be imported ({reason})") from error
    finally:
        if callers:
            sys.modules[module_name] = callers
    if not callable(function := getattr(module, name, None)):
        known = (key for key, value in vars(module).items() if callable(value))
        raise CannotStartError(f"{file} has no function {name!r}. {suggest(name, known)}")
    return function  # type: ignore[no-any-return]


def _unpack(snapshot: Path) -> Path:
    """Put the code first on the path, in the place of the snapshot that was opened before."""
    for earlier in _unpacked[-1:]:
        sys.path[:] = [each for each in sys.path if not Path(each).is_relative_to(earlier)]
        for name, module in list(sys.modules.items()):
            if (vars(module).get("__file__") or "").startswith(str(earlier)):
                del sys.modules[name]
    folder = Path(tempfile.mkdtemp(prefix="stepwell-code-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    _unpacked.append(folder)
    with zipfile.ZipFile(snapshot) as archive:
        archive.extractall(folder)
    sys.path.insert(0, str(folder))
    invalidate_caches()
    return folder
