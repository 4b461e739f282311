"""Which of a project's files belong in its snapshot."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.globs import matching
from stepwell.spec.images import is_path
from stepwell.spec.outputs import excluded_by, inclusions, is_trainer_checkpoint
from stepwell.spec.paths import is_url

IGNORE_FILES = (".gitignore", ".stepwellignore")

_DATA_SUFFIXES = (
    "csv tsv parquet feather arrow jsonl ndjson xls xlsx ods h5 hdf5 npy npz mat root db sqlite "
    "whl zip tar gz tgz bz2 xz zst jpg jpeg png gif bmp tif tiff webp wav mp3 mp4 "
    "pt pth ckpt safetensors onnx pkl pickle joblib bin"
)
# A line with ! in an ignore file takes one of these back in.
_JUNK = GitIgnoreSpec.from_lines(
    [
        *(".*", "__pycache__/", "node_modules/", "*.egg-info/", "local_outputs/", "/pipeline.yaml"),
        *("*.ipynb", "*.log", "*.pyc", "*.tfevents.*", "*.sif", "slurm-*.out"),
    ]
)
_DATA = GitIgnoreSpec.from_lines(
    f"*.{suffix}" for suffix in f"{_DATA_SUFFIXES} {_DATA_SUFFIXES.upper()}".split()
)
_TOKEN = r"token(?![_-](map|classif|count|ids|label|length|to[_-]))"  # not those of a text
_SECRET_NAME = re.compile(
    r".*\.(pem|key|p12|pfx|jks|keytab|env)|\.env.*|\.?netrc|id_(rsa|dsa|ecdsa|ed25519).*"
    rf"|(.*[._-])?(secrets?|credentials?|kubeconfig|passwords?|{_TOKEN})([._-].*)?(?<!\.py)",
    re.IGNORECASE,
)

Rules = Sequence[tuple[Path, GitIgnoreSpec]]  # each with the folder that its patterns start from


def files_for_network(root: Path, excluded: Sequence[str]) -> set[Path]:
    """Code alone."""
    rules = [(root, _JUNK), (root, _DATA), *_rules_above(root)]
    return set(filter(Path.is_file, _kept(root, root, rules, _resolved(excluded))))


def files_for_command(root: Path, spec: Spec, sources: Sequence[str]) -> set[Path]:
    """A script that works reads files of any kind beside it, and writes into folders that exist.

    What a run by hand has left of its outputs must not be taken for a trial's.
    """
    images = [spec.train.image] if spec.train.image and is_path(spec.train.image) else []
    tests = (f"{each}/test" for each in sources)
    left_out = _resolved([spec.store, *images, *sources, *tests]) - {root}
    patterns = inclusions(spec.train.outputs)
    outputs = {path for pattern in patterns for path in root.glob(pattern)}
    folders = {above for pattern in patterns for above in (root / pattern).parents}
    named = {path for path in _words(root, spec) if _may_be_named(path, root, left_out)}
    inputs = named - {root / pattern for pattern in patterns}
    is_excluded = excluded_by(spec.train.outputs, root)
    # A wildcard below a folder of outputs, as in !out/*.ckpt, speaks of what a training writes.
    plain = [pattern for pattern in spec.train.outputs if "*" not in pattern]
    is_excluded_by_name = excluded_by(plain, root)

    def is_leftover(path: Path) -> bool:
        lineage = {path, *path.parents}
        if outputs.isdisjoint(lineage) or path in inputs:
            return False
        if checkpoints := set(filter(is_trainer_checkpoint, lineage - {root, *root.parents})):
            return inputs.isdisjoint(checkpoints)
        is_input = is_excluded(path) if path in outputs else is_excluded_by_name(path)
        return path.is_file() and _DATA.match_file(path.name) and not is_input

    kept = _kept(root, root, [(root, _JUNK), *_rules_above(root)], left_out)
    expected = (p for p in outputs | folders if p.is_dir() and _may_be_named(p, root, left_out))
    return {path for path in (*kept, *named, *expected) if not is_leftover(path)}


def _resolved(locations: Sequence[str]) -> set[Path]:
    return {path.resolve() for each in locations if not is_url(each) for path in matching(each)}


def _kept(folder: Path, root: Path, rules: Rules, left_out: set[Path]) -> Iterator[Path]:
    """Files and folders. A folder that is ignored stays if nothing in it would be missed."""
    rules = [*rules, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        real = path.resolve()
        if real in left_out or not real.is_relative_to(root):
            continue
        if _is_ignored(path, rules):
            if path.is_dir() and path.name[0] not in "._" and not any(path.glob("[!.]*")):
                yield path
        elif path.is_dir():
            generated = any((path / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
            if not (generated or path.is_symlink() or path.name.lower() == "secrets"):
                yield path
                yield from _kept(path, root, rules, left_out)
        elif path.is_file() and not _is_named_as_secret(path):
            yield path


def _words(root: Path, spec: Spec) -> Iterator[Path]:
    """Each word of the spec's commands, as if it were a path."""
    for script in filter(None, (spec.train.setup, spec.train.command, spec.evaluate.command)):
        with suppress(ValueError):  # bash knows more kinds of quoting than shlex
            words = (word.rpartition("=")[2] for word in shlex.split(script))
            yield from (Path(os.path.normpath(root / word)) for word in words)


def _may_be_named(path: Path, root: Path, left_out: set[Path]) -> bool:
    """Being named overrules an ignore file, and nothing else."""
    with suppress(OSError):  # a word may be too long for a name
        real, parts = path.resolve(), [part.lower() for part in path.parts[len(root.parts) :]]
        inside = root in path.parents and root in real.parents
        hidden = "secrets" in parts or any(part.startswith(".") for part in parts)
        barred = hidden or _is_named_as_secret(path) or left_out & {real, *real.parents}
        return inside and not barred and (path.is_file() or path.is_dir())
    return False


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
        lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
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
