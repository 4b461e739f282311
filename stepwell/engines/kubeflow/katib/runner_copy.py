"""What the init container runs: it assembles the runner from the environment that it runs in."""

import os
import re
import struct
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import cache_from_source
from pathlib import Path

from stepwell.engines.kubeflow.katib.injection import CERTIFICATES, LIBRARIES, LOADER, PYTHON
from stepwell.engines.kubeflow.katib.runner_start import trusted_certificates
from stepwell.errors import StepwellError, exit_on_error

# Each comes with all that it requires.
DISTRIBUTIONS = (
    "certifi",
    "google-cloud-storage",
    "grpcio",
    "minio",
    "nvidia-ml-py",
    "pathspec",
    "protobuf",
    "psutil",
    "pydantic",
    "ruamel.yaml",
    "tenacity",
    "tomlkit",
)
_EVENT_FORMAT = re.compile(r"tensorboard/(compat/)?(__init__|lazy|version|proto/\w+)\.py")
_UNUSED = re.compile(
    r"""(.*/)?(__pycache__|tests?|SelfTest)(/|$) | .*\.(pyi|proto|[ch])$ | \.\./
    | (site-packages|dist-packages|config-.*|distutils|ensurepip|idlelib|lib2to3|pydoc_data
       |tkinter|turtledemo|unittest|venv|Crypto/(Math|PublicKey))(/|$)
    | lib-dynload/(_?(ctypes_)?test|_?xx|_curses|_g?dbm|_tkinter|nis|readline)""",
    re.VERBOSE,
)
# These are loaded later, to look up a host or by the GPU's driver, and must match the C library.
_PARTS_OF_GLIBC = (
    *("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"),
    *("libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"),
)
_ELF_HEADERS = 2048
_MODULES = f"{sys.platlibdir}/python{sysconfig.get_python_version()}"

Files = Iterator[tuple[str, str]]  # each by its place in the runner, and by its path here


def copy_runner(folder: Path) -> None:
    modules = dict([*_standard_library(), *_stepwell(), *_packages()])
    modules |= dict(_bytecode(modules))
    files = {f"{_MODULES}/{name}": path for name, path in modules.items()}
    files |= dict(_interpreter(path for path in modules.values() if path.endswith(".so")))
    for parent in {name.rpartition("/")[0] for name in files}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for name, path in files.items():
        _copy(Path(path), folder / name)
    for program in (LOADER, PYTHON):
        (folder / program).chmod(0o755)
    (folder / CERTIFICATES).write_bytes(trusted_certificates())


def _copy(source: Path, target: Path) -> None:
    with source.open("rb", buffering=0) as original, target.open("wb", buffering=0) as copy:
        status = os.fstat(original.fileno())
        size = min(_loaded_size(original.read(_ELF_HEADERS)) or sys.maxsize, status.st_size)
        while (done := copy.tell()) < size:
            os.sendfile(copy.fileno(), original.fileno(), done, size - done)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # or bytecode counts as stale


def _loaded_size(start: bytes) -> int | None:
    """Where a binary's last segment ends. After it come debugging symbols, often its bulk."""
    if not start.startswith(b"\x7fELF\x02\x01"):
        return None
    table, entry, count = struct.unpack_from("<32xQ14xHH", start)
    if table + entry * count > len(start):
        return None
    return max(sum(struct.unpack_from("<8xQ16xQ", start, table + entry * n)) for n in range(count))


def _standard_library() -> Files:
    return _files_below(sysconfig.get_path("stdlib"))


def _stepwell() -> Files:
    package = str(Path(__file__).parents[3])
    return ((f"stepwell/{name}", path) for name, path in _files_below(package))


def _files_below(root: str) -> Files:
    for parent, folders, names in os.walk(root):
        prefix = f"{parent}/".removeprefix(f"{root}/")
        folders[:] = [name for name in folders if not _UNUSED.match(prefix + name)]
        used = (name for name in names if not _UNUSED.match(prefix + name))
        yield from ((prefix + name, f"{parent}/{name}") for name in used)


def _packages() -> Files:
    for distribution in _with_requirements(DISTRIBUTIONS):
        yield from (file for file in _files_of(distribution) if not _UNUSED.match(file[0]))
    tensorboard = metadata.distribution("tensorboard")
    yield from (file for file in _files_of(tensorboard) if _EVENT_FORMAT.fullmatch(file[0]))


def _files_of(distribution: metadata.Distribution) -> Files:
    root, names = distribution.locate_file(""), distribution.files
    if names is None:  # as with a system's packages
        raise StepwellError(f"{distribution.name} does not list its files. Install it with pip.")
    return ((str(name), f"{root}/{name}") for name in names)


def _with_requirements(names: Iterable[str]) -> Iterable[metadata.Distribution]:
    found, wanted = {}, list(names)
    while wanted:
        if (name := wanted.pop()) not in found:
            with suppress(metadata.PackageNotFoundError):  # it is for another Python or system
                found[name] = distribution = metadata.distribution(name)
                needs = (need for need in distribution.requires or [] if "extra ==" not in need)
                wanted += [re.split(r"[^\w.-]", need)[0] for need in needs]
    return found.values()


def _bytecode(modules: dict[str, str]) -> Files:
    for name, path in modules.items():
        if name.endswith(".py") and os.access(compiled := cache_from_source(path), os.R_OK):
            parent, slash, _ = name.rpartition("/")
            yield f"{parent}{slash}__pycache__/{compiled.rpartition('/')[2]}", compiled


def _interpreter(extensions: Iterable[str]) -> Files:
    """With its loader and the shared libraries, which the loader lists as it does for ldd."""
    yield PYTHON, sys.executable
    preloaded = ":".join([*_PARTS_OF_GLIBC, *extensions])
    variables = os.environ | {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": preloaded}
    listing = subprocess.check_output([sys.executable], env=variables, text=True)
    for name, path in re.findall(r"^\t([^/\s]+) => (/.+) \(0x", listing, re.MULTILINE):
        yield f"{LIBRARIES}/{name}", path
    yield LOADER, re.findall(r"^\t(/\S+/ld[^/\s]*\.so\.\d) ", listing, re.MULTILINE)[0]


if __name__ == "__main__":
    with exit_on_error():
        copy_runner(Path(sys.argv[1]))
