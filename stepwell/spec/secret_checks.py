"""A spec is stored and shown, so it may hold no secret. No message here repeats one."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from stepwell.spec.mistakes import Mistake
from stepwell.spec.overrides import KeyPath, Override
from stepwell.spec.schema import Spec
from stepwell.spec.secrets import MASK, Secret, is_secret, secrets_in, secrets_in_shell

_NAMED_BY_USER = (("train", "env"), ("train", "params"), ("tune", "space"), ("tune", "settings"))
_SCRIPTS = (("train", "command"), ("train", "setup"), ("evaluate", "command"))
# A variable or its name, a command's output, a parameter, a blank to fill in, or a field in code.
_REFERENCE = re.compile(
    r"\$[A-Za-z_].*|.*(\$[{(A-Z]|`).*|\$\d?|\{.*\}|<.*>|[A-Z]+(_[A-Z]+)*_(KEY|TOKEN|PASSWORD)"
    r"|(args|cfg|config|self|os)\.[\w.]+",
    re.DOTALL,
)
_EXPORT = (
    "export {0} in your shell or, on Kubeflow, make it a key of a Secret that kubeflow.env_secrets "
    "names"
)


def exposed_secrets(spec: Spec, only: Sequence[Override] | None = None) -> Iterator[Mistake]:
    """What a run has stored must not keep it from resuming, so then `only` its changes count."""
    in_shell = secrets_in_shell()
    changed = [()] if only is None else [override.path for override in only]
    for path, text in _texts(spec.as_given(), ()):
        is_new = any(path[: len(each)] == each for each in changed)
        if is_new and (secret := next(_found(path, text, in_shell), None)):
            yield Mistake(path, _refusal(path, secret))


def without_secrets(text: str) -> str:
    """For a message that quotes what the user has typed."""
    for secret in (*filter(_is_literal, secrets_in(text)), *secrets_in_shell()):
        text = re.sub(rf"(?<!\w){re.escape(secret.value)}(?!\w)", MASK, text)
    return text


def _texts(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _texts(each, (*path, key))
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, path)
        if all(isinstance(each, str) for each in value):  # as in [--api-key, ...]
            yield from ((path, f"{a} {b}") for a, b in pairwise(value) if a.startswith("--"))
    elif isinstance(value, str) or (type(value) is int and value > 999):
        yield path, str(value)


def _found(path: KeyPath, text: str, in_shell: list[Secret]) -> Iterator[Secret]:
    name = ".".join(map(str, path[2:]))
    named = [Secret(name, text)] if path[:2] in _NAMED_BY_USER and is_secret(name, text) else []
    yield from filter(_is_literal, [*named, *secrets_in(text)])
    yield from (secret for secret in in_shell if secret.value in text)


def _is_literal(secret: Secret) -> bool:
    return not _REFERENCE.fullmatch(secret.value)


def _refusal(path: KeyPath, secret: Secret) -> str:
    is_named = " " not in secret.name
    variable = _variable(secret.name) if is_named else "MY_SECRET"
    if path[:2] == ("train", "env"):
        cure = f"Remove it, and {_EXPORT.format(path[2])}. The command then has it."
    elif path in _SCRIPTS:
        cure = f'Write "${variable}" in place of the value, and {_EXPORT.format(variable)}.'
    elif path[:2] in _NAMED_BY_USER:
        variable = _variable(str(path[-1]))
        cure = f'Remove it, {_EXPORT.format(variable)}, and use "${variable}" in the command.'
    else:
        cure = f"Remove the secret. If a training needs it, {_EXPORT.format(variable)}."
    what = f"holds what looks like a secret ({secret.name})"
    if secret.name == ".".join(map(str, path[2:])):
        what = "looks like a secret"
    return f"{what}, and a spec is stored and shown with its run. {cure}"


def _variable(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_").upper()
