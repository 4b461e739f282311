"""Whether one of a project's files has a secret in it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from stepwell.spec.secrets import TOKEN_SHAPES, Secret, is_distinctive, is_secret

_SHAPES = TOKEN_SHAPES.encode() + rb"|(?m:^kind: *Secret\b)|client-key-data:"
_ASSIGNMENT = (
    rb"(?i:aws_secret_access_key|secretkey|kubeflow_(token|cookie|password))['\"]?\]? *[=:] *"
)
_LITERAL = rb"[^\s'\"${<]{8}"
_IN_TEXT = re.compile(rb"%b|%b['\"]?%b" % (_SHAPES, _ASSIGNMENT, _LITERAL))
# In Python, a value without quotes is a name.
_IN_PYTHON = re.compile(rb"%b|%b['\"]%b" % (_SHAPES, _ASSIGNMENT, _LITERAL))
_EXPORT = re.compile(rb"export +(\w+)=['\"]?([\w/+=.~!@#%^*-]+)['\"]?(?![^\s;])")


def holds_secret(path: Path, content: bytes, known: Iterable[Secret]) -> bool:
    if (_IN_PYTHON if path.suffix == ".py" else _IN_TEXT).search(content):
        return True
    exported = ((name.decode(), value.decode()) for name, value in _EXPORT.findall(content))
    if path.suffix not in (".md", ".py") and any(
        is_secret(name, value) and is_distinctive(value) for name, value in exported
    ):
        return True
    return any(os.fsencode(secret.value) in content for secret in known)
