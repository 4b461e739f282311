"""Outside a pod, `train.image` goes through Apptainer. The harness stays outside the image.

A tag can move and a file can be built again, so a run records the digest of the image it means.
"""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.images import is_path, pinned
from stepwell.spec.paths import user_path
from stepwell.storage.files import sha256_of, temporary_file

NO_APPTAINER = (
    "train.image needs Apptainer, which is not on this machine's PATH. Install it or load its "
    "module, or train in this machine's own environment with --set train.image=null"
)

_DIGEST = re.compile(r"source image digest for \S+ is ([0-9a-f]{64})")
_LOG_PREFIX = re.compile(r"\[U=\d+,P=\d+\] +\S+ +")
_HEADER_BYTES = 1 << 20  # they hold a SIF file's id and the time of its build


def image_file(image: str, digest: str | None) -> Path:
    """Where Apptainer finds it. A run keeps the reference, which holds on any machine."""
    if is_path(image):
        return Path(image)
    cache = user_path(os.environ.get("APPTAINER_CACHEDIR") or "~/.apptainer").absolute()
    return cache / "stepwell" / f"{pinned(image, digest)}.sif"


def require_image(spec: Spec) -> None:
    """As far as that can be told without a pull."""
    if (image := spec.train.image) is None or image_file(image, None).exists():
        return
    if is_path(image):
        raise InputError(f"train.image: there is no image at {image}.")
    require_apptainer()


def fetch_image(spec: Spec, digest: str | None = None) -> str | None:
    """Returns its digest. Without one, a tag is looked up now: nodes may have no internet."""
    if (image := spec.train.image) is None:
        return None
    if is_path(image):
        require_image(spec)
        if error := replacement(image, digest):
            raise InputError(f"{error}.")
        return _file_digest(Path(image))
    digest = digest or image.partition("@")[2] or None
    if digest and image_file(image, digest).exists():
        return digest
    require_apptainer()
    return _pull(image, digest)


def replacement(image: str, digest: str | None) -> str | None:
    """What to say if the file is no longer the one that the run began with."""
    if not (is_path(image) and digest) or _file_digest(Path(image)) == digest:
        return None
    return (
        f"train.image: {image} has been replaced since the run began. Put the old file back, or "
        "start anew with `stepwell rerun`"
    )


def require_apptainer() -> None:
    if not shutil.which("apptainer"):
        raise InputError(f"{NO_APPTAINER}.")


def _file_digest(path: Path) -> str | None:
    """A folder has none."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return f"header:{hashlib.sha256(file.read(_HEADER_BYTES)).hexdigest()}"


def _pull(image: str, digest: str | None) -> str:
    """Only Apptainer's debug log tells a tag's digest. If that one is here, the pull is ended."""
    reference, said = pinned(image, digest), ""
    print(f"Pulling {reference}, unless it is here already.", file=sys.stderr, flush=True)
    with temporary_file(image_file(image, digest)) as draft:
        command = ["apptainer", "--debug", "pull", str(draft), f"docker://{reference}"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ) as pull:
            for line in pull.stdout or ():
                said += "" if line.startswith("DEBUG") else _LOG_PREFIX.sub("", line)
                if not digest and (found := _DIGEST.search(line)):
                    digest = f"sha256:{found[1]}"
                    if image_file(image, digest).exists():
                        pull.send_signal(signal.SIGINT)
        if digest and image_file(image, digest).exists():
            return digest
        if pull.returncode:
            raise _cannot_pull(image, reference, said.strip()[-400:])
        digest = digest or f"sha256:{sha256_of(draft)}"  # from an Apptainer that does not tell
        draft.replace(image_file(image, digest))
    return digest


def _cannot_pull(image: str, reference: str, said: str) -> InputError:
    message = (
        f"train.image: Apptainer cannot pull {reference}. Check its name and, if it is private, "
        f"run `apptainer registry login`. {said}"
    )
    copies = image_file(image, "sha256:*")
    if found := list(copies.parent.glob(copies.name)):
        digest = max(found, key=os.path.getmtime).stem.partition("@")[2]
        name = pinned(image, digest)
        message += f"\nTo use the last image pulled under that name: --set train.image={name}"
    return InputError(message)
