"""`stepwell.log` and `stepwell.shards`, for a command whose Python does not have Stepwell."""

import shutil
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# These run in the command's Python, from 3.8 on, and import nothing else but NumPy.
MODULES = (
    *("script.py", "version.py", "data/__init__.py", "data/epochs.py", "data/hdf5_layout.py"),
    *("data/codes.py", "data/mapped_shards.py", "data/user_shards.py"),
)
TORCHRUN = "bin/torchrun.py"
LENT = {f"stepwell/{name}": name for name in MODULES}
LENT |= {"stepwell/__init__.py": "runner/lent_package.py", TORCHRUN: "training/torchrun.py"}


def lend(scratch: Path) -> Path:
    """Returns a folder for PYTHONPATH. It holds copies, which a container can see too."""
    folder = scratch / "lent-by-stepwell"
    for name, source in LENT.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_PACKAGE / source, folder / name)
    return folder
