"""Outside a pod, `train.image` goes through Apptainer. The harness stays outside the image."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.images import is_path
from stepwell.spec.paths import user_path
from stepwell.storage.files import file_lock, replacing

NO_APPTAINER = (
    "train.image needs Apptainer, which is not on this machine's PATH. Install it or load its "
    "module, or train in this machine's own environment with --set train.image=null"
)


def image_file(image: str) -> Path:
    """Where Apptainer finds it. A run keeps the reference, which holds on any machine."""
    if is_path(image):
        return Path(image)
    cache = user_path(os.environ.get("APPTAINER_CACHEDIR") or "~/.apptainer").absolute()
    return cache / "stepwell" / f"{image}.sif"


def require_image(spec: Spec, pull: bool = True) -> None:
    """Nodes may have no internet, so a reference is pulled now. A dry run passes `pull=False`."""
    if (image := spec.train.image) is None:
        return
    if not image_file(image).exists():
        if is_path(image):
            raise InputError(f"train.image: there is no image at {image}.")
        require_apptainer()
    if pull and not is_path(image):
        _pull_once(image, image_file(image))


def require_apptainer() -> None:
    if not shutil.which("apptainer"):
        raise InputError(f"{NO_APPTAINER}.")


def _pull_once(reference: str, path: Path) -> None:
    with file_lock(path):
        if path.exists():
            if "@" not in reference:  # a tag may have moved
                _say(f"{reference} was pulled before. To pull it again, delete {path}")
            return
        _say(f"Pulling {reference} to {path}")
        with replacing(path) as draft:
            command = ["apptainer", "--quiet", "pull", str(draft), f"docker://{reference}"]
            pulled = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if pulled.returncode:
                raise InputError(
                    f"train.image: Apptainer cannot pull {reference}. Check its name and, if it is "
                    f"private, run `apptainer registry login`. {pulled.stderr.strip()[-400:]}"
                )


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
