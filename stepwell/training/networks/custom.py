"""A user's own network: `build(params, data)` in a file of the project's snapshot."""

import atexit
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from torch import Tensor, nn

from stepwell.errors import CannotStartError
from stepwell.spec import Params, Task
from stepwell.storage.records.transform import ImageInputs, Transform
from stepwell.text import suggest
from stepwell.training.networks.transforms import Normalize

HOOK_PREFIX = "stepwell_"  # so that no ordinary function is mistaken for a hook


@dataclass(frozen=True)
class DataShape:
    """The `data` argument of `build`. Its fields are public."""

    inputs: int | tuple[int, int, int]
    outputs: int
    task: Task


class CustomNetwork(nn.Module):
    def __init__(self, snapshot: Path, entry: str, params: Params, transform: Transform) -> None:
        super().__init__()
        inputs, self.entry, self._outputs = transform.inputs, entry, transform.outputs
        self.scale: nn.Module = nn.Identity()
        shape: int | tuple[int, int, int]
        if isinstance(inputs, ImageInputs):
            self.scale = Normalize(inputs.mean, inputs.std)
            shape = (inputs.channels, inputs.size, inputs.size)
        else:
            shape = len(inputs.names)
        data = DataShape(shape, transform.outputs, transform.target.task)
        file, _, name = entry.partition(":")
        with _import_from_snapshot(snapshot, file) as module:
            network = _find_function(module, file, name)(dict(params), data)
        if not isinstance(network, nn.Module):
            kind = type(network).__name__
            raise CannotStartError(f"{entry} should return a torch.nn.Module, not {kind}")
        self.network, self.params = network, dict(params)
        self.hooks: dict[str, object] = {
            key.removeprefix(HOOK_PREFIX): value
            for key, value in vars(module).items()
            if key.startswith(HOOK_PREFIX) and key != name
        }

    def forward(self, x: Tensor) -> Tensor:
        outputs, shape = self.network(self.scale(x)), (x.shape[0], self._outputs)
        actual = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if actual != shape and (*actual, 1) != shape:  # one value for each row may come flat
            raise ValueError(f"the network of {self.entry} should give {shape}, but gave {actual}")
        shaped: Tensor = outputs.reshape(shape)
        return shaped


def _find_function(module: ModuleType, file: str, name: str) -> Callable[..., object]:
    function: Callable[..., object] | None = getattr(module, name, None)
    if not callable(function):
        known = (key for key, value in vars(module).items() if callable(value))
        raise CannotStartError(f"{file} has no function {name!r}. {suggest(name, known)}")
    return function


@contextmanager
def _import_from_snapshot(snapshot: Path, file: str) -> Iterator[ModuleType]:
    folder = Path(tempfile.mkdtemp(prefix="stepwell-code-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # the network may read files later
    with zipfile.ZipFile(snapshot) as archive:
        archive.extractall(folder)
    with _isolated_imports([folder, (folder / file).parent]):
        try:
            module = import_module(file.removesuffix(".py").replace("/", "."))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise CannotStartError(f"{file} cannot be imported ({reason})") from error
        yield module


@contextmanager
def _isolated_imports(folders: list[Path]) -> Iterator[None]:
    """Keep the snapshot's modules apart from the caller's, which may be later edits of them."""
    names = {path.stem for folder in folders for path in folder.iterdir()}
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))

    def unload_project_modules() -> dict[str, ModuleType]:
        same_name = [name for name in sys.modules if name.partition(".")[0] in names]
        files = {name: getattr(sys.modules[name], "__file__", None) for name in same_name}
        return {
            n: sys.modules.pop(n) for n, f in files.items() if f and not f.startswith(libraries)
        }

    callers_modules, paths = unload_project_modules(), list(dict.fromkeys(map(str, folders)))
    sys.path[:0] = paths
    try:
        yield
    finally:
        unload_project_modules()
        sys.modules.update(callers_modules)
        sys.path.sort(key=paths.__contains__)  # moved to the end, for imports inside `forward`
