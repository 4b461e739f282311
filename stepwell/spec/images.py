"""`train.image`: a reference to an image in a registry, or the path of an Apptainer image."""

import re
from typing import Annotated

from pydantic import AfterValidator

from stepwell.spec.values import Text

_HOST = r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?(:\d+)?"
_NAME = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"({_HOST}/)?{_NAME}(/{_NAME})*(:\w[\w.-]{{0,127}})?(@sha256:[0-9a-f]{{64}})?", re.ASCII
)
_MAX_REFERENCE = 255 + 200  # a name, with a tag and a digest


def is_path(image: str) -> bool:
    return "://" not in image and (image.startswith(("/", ".", "~")) or image.endswith(".sif"))


def pinned(image: str, digest: str | None) -> str:
    """The reference with the digest in the place of its tag. A path stays as it is."""
    if digest is None or is_path(image):
        return image
    return re.sub(r"(:[^:/@]+)?(@.*)?$", f"@{digest}", image, count=1)


def _image(text: str) -> str:
    """The ValueError does not quote it, since it may hold a password."""
    if is_path(text):
        if found := re.search(r"[\x00-\x1f]|\$[({]|\{\{", text):
            raise ValueError(f"cannot have {found[0]!r} in it. Write the path out.")
        return text
    reference = text.removeprefix("docker://")
    if len(reference) > _MAX_REFERENCE or not _REFERENCE.fullmatch(reference):
        raise ValueError(
            "should name an image in a registry, as nvcr.io/nvidia/pytorch:24.01-py3, or be the "
            "path of an Apptainer image, as ./pytorch.sif."
        )
    return reference


Image = Annotated[Text, AfterValidator(_image)]
