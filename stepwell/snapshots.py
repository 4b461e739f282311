"""A project's code as one zip file, named by its content, without its data source or secrets."""

import hashlib
import io
import os
import re
import shlex
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from stepwell.errors import InputError
from stepwell.paths import existing_path, is_url
from stepwell.spec import Spec
from stepwell.storage import open_store
from stepwell.text import listing

MOST_BYTES = 50 << 20
IGNORE_FILES = (".gitignore", ".stepwellignore")

_SOURCE_PLACE = ".stepwell-source"  # a member that says where the data lay in the project
_DATA_SUFFIXES = (
    "csv tsv parquet feather arrow jsonl xls xlsx h5 hdf5 npy npz mat root db sqlite "
    "whl zip tar gz tgz bz2 xz zst jpg jpeg png gif bmp tif tiff webp wav mp3 mp4 "
    "pt pth ckpt safetensors onnx pkl pickle joblib bin"
)
# A line with ! in an ignore file takes one of these back in.
_LITTER = GitIgnoreSpec.from_lines(
    [
        *(".*", "__pycache__/", "node_modules/", "*.egg-info/", "local_outputs/", "/pipeline.yaml"),
        *("*.ipynb", "*.log", "*.pyc", "*.tfevents.*"),
    ]
)
_DATA = GitIgnoreSpec.from_lines(
    f"*.{suffix}" for suffix in f"{_DATA_SUFFIXES} {_DATA_SUFFIXES.upper()}".split()
)
_SECRET_NAME = re.compile(
    r".*\.(pem|key|p12|pfx|jks|keytab|env)|\.env.*|\.?netrc|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|(.*[._-])?(secrets?|credentials?|kubeconfig|passwords?|token)([._-].*)?(?<!\.py)",
    re.IGNORECASE,
)
_SECRET_BY_SHAPE = (
    rb"-----BEGIN [A-Z ]*PRIVATE KEY|(?m:^kind: *Secret\b)|client-key-data:"
    rb"|\bAKIA[0-9A-Z]{16}\b|\bglpat-[\w-]{20}|\beyJ[\w-]{10,}\.[\w-]{10,}\."
)
_ASSIGNMENT = (
    rb"(?i:aws_secret_access_key|secretkey|kubeflow_token|kubeflow_cookie)['\"]?\]? *[=:] *"
)
_LITERAL = rb"[^\s'\"${<]{8}"
_SECRET_IN_TEXT = re.compile(rb"%b|%b['\"]?%b" % (_SECRET_BY_SHAPE, _ASSIGNMENT, _LITERAL))
# In Python, a value without quotes is a name.
_SECRET_IN_PYTHON = re.compile(rb"%b|%b['\"]%b" % (_SECRET_BY_SHAPE, _ASSIGNMENT, _LITERAL))

Rules = Sequence[tuple[Path, GitIgnoreSpec]]  # each with the folder that its patterns start from


def store_code(spec: Spec, dry_run: bool = False) -> str | None:
    """The key of the spec's code in its store, or None if the model is built in."""
    if spec.train.code is None or not spec.has_code:
        return None
    if spec.train.code.endswith(".zip") or is_url(spec.train.code):
        snapshot = _read_snapshot(spec.train.code)
    elif spec.train.command:
        snapshot = _pack_for_command(existing_path(spec.train.code), spec)
    else:
        snapshot = pack(existing_path(spec.train.code), [spec.data.source, spec.store])
    file = spec.entry and spec.entry.partition(":")[0]
    if file and file not in zipfile.ZipFile(io.BytesIO(snapshot)).namelist():
        raise InputError(
            f"train.model: the code in {spec.train.code} has no {file}. It is missing, or is left "
            f"out because {' or '.join(IGNORE_FILES)} names it or it holds a secret."
        )
    key = f"code/{hashlib.sha256(snapshot).hexdigest()[:32]}.zip"
    if not dry_run and (store := open_store(spec.store)).size(key) != len(snapshot):
        store.write(key, snapshot)
    return key


def _pack_for_command(folder: Path, spec: Spec) -> bytes:
    """A script that works reads the files beside it, whatever their kind, and those it is given."""
    source, scripts = (
        spec.data.source,
        (spec.train.setup, spec.train.command, spec.evaluate.command),
    )
    named: set[str] = set()
    for script in filter(None, scripts):
        with suppress(ValueError):  # bash knows more kinds of quoting than shlex
            named |= {word.rpartition("=")[2] for word in shlex.split(script)}
    here = [source, f"{source}/test"] if source and not is_url(source) else []
    place = os.path.relpath(source, folder) if here and not spec.has_shards else "."
    marks = {} if place == "." or place.startswith("..") else {_SOURCE_PLACE: place}
    return pack(folder, [*here, spec.store], named, marks)


def unpack(snapshot: Path, folder: Path) -> str | None:
    """Returns where in the project its raw data lay, if it lay there."""
    with zipfile.ZipFile(snapshot) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)
    return os.fsdecode(mark.read_bytes()) if (mark := folder / _SOURCE_PLACE).exists() else None


def pack(
    folder: Path,
    excluded: Sequence[str] = (),
    named: Collection[str] | None = None,
    marks: Mapping[str, str] | None = None,
) -> bytes:
    """The same files give the same bytes, whenever they were saved.

    With `named`, files of data are kept, and so are these files even if they are ignored.
    """
    root = folder.resolve()
    left_out = {Path(location).resolve() for location in excluded if not is_url(location)}
    rules = [(root, _LITTER), *([(root, _DATA)] if named is None else []), *_rules_above(root)]
    wanted = {*_kept_files(root, root, rules, left_out), *_named_files(root, named or (), left_out)}
    sizes: dict[str, int] = {}
    buffer, total = io.BytesIO(), 0
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in (marks or {}).items():
            archive.writestr(zipfile.ZipInfo(name), os.fsencode(text))
        for path in sorted(wanted):
            name, status = path.relative_to(root).as_posix(), path.stat()
            sizes[name] = status.st_size
            if (total := total + status.st_size) > MOST_BYTES:
                largest = listing(sorted(sizes, key=sizes.__getitem__, reverse=True)[:3])
                raise InputError(
                    f"The code in {root} is over the limit of {MOST_BYTES >> 20} MiB, with "
                    f"{largest}. Name what it can do without in .stepwellignore, and its data as "
                    "data.source."
                )
            secret = _SECRET_IN_PYTHON if path.suffix == ".py" else _SECRET_IN_TEXT
            if secret.search(content := path.read_bytes()):
                warnings.warn(f"{name} seems to hold a secret, so it is left out.", stacklevel=1)
            else:
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o100755 if status.st_mode & 0o100 else 0o100644) << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _read_snapshot(location: str) -> bytes:
    folder, _, name = location.rpartition("/")
    snapshot = open_store(folder).read(name)
    if snapshot is None or not zipfile.is_zipfile(io.BytesIO(snapshot)):
        raise InputError(f"train.code: there is no snapshot at {location}. Upload the code again.")
    return snapshot


def _kept_files(folder: Path, root: Path, rules: Rules, left_out: set[Path]) -> Iterator[Path]:
    rules = [*rules, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        real = path.resolve()
        if real in left_out or not real.is_relative_to(root) or _is_ignored(path, rules):
            continue
        if path.is_dir():
            generated = any((path / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
            if not (generated or path.is_symlink() or path.name.lower() == "secrets"):
                yield from _kept_files(path, root, rules, left_out)
        elif path.is_file() and not _is_named_as_secret(path):
            yield path


def _named_files(root: Path, names: Collection[str], left_out: set[Path]) -> Iterator[Path]:
    for path in (Path(os.path.normpath(root / name)) for name in names):
        with suppress(OSError):  # a word may be too long for a name
            real, folders = path.resolve(), {part.lower() for part in path.parts[len(root.parts) :]}
            inside = path.is_relative_to(root) and real.is_relative_to(root)
            hidden = "secrets" in folders or any(part.startswith(".") for part in folders)
            apart = (left_out - {root}) & {real, *real.parents}
            barred = hidden or _is_named_as_secret(path) or apart
            if inside and path.is_file() and not barred:
                yield path


def _is_named_as_secret(path: Path) -> bool:
    return any(_SECRET_NAME.fullmatch(each.name) for each in (path, path.resolve()))


def _is_ignored(path: Path, rules: Rules) -> bool:
    """As in git, the last rule that speaks of a path decides."""
    slash = "/" if path.is_dir() else ""
    for start, patterns in reversed(rules):
        verdict = patterns.check_file(path.relative_to(start).as_posix() + slash).include
        if verdict is not None:
            return verdict
    return False


def _rules_in(folder: Path) -> Iterator[tuple[Path, GitIgnoreSpec]]:
    for file in filter(Path.is_file, (folder / name for name in IGNORE_FILES)):
        lines = os.fsdecode(file.read_bytes()).removeprefix("\ufeff").splitlines()
        try:
            yield folder, GitIgnoreSpec.from_lines(lines)
        except ValueError as error:
            raise InputError(f"{file} has a pattern that cannot be read: {error}") from None


def _rules_above(root: Path) -> Rules:
    """Those of the repository that the project is a part of."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    above = (folder for folder in reversed(root.parents) if folder.is_relative_to(top))
    rules = [rule for folder in above for rule in _rules_in(folder)]
    return [] if _is_ignored(root, rules) else rules
