"""`stepwell check`: what a check finds, and those that every engine needs."""

import secrets
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, TypedDict

from stepwell.data.checks import require_data
from stepwell.errors import StepwellError
from stepwell.spec import Spec
from stepwell.storage import open_store
from stepwell.storage.snapshots import store_code
from stepwell.text import counted

Result = Literal["ok", "warning", "failed", "skipped"]
Outcome = tuple[Result, str]


class Check(TypedDict):
    check: str
    result: Result
    message: str


def checked(name: str, test: Callable[[], Outcome]) -> Check:
    """Our errors already name the cause and the cure."""
    try:
        result, message = test()
    except (StepwellError, OSError) as error:
        result, message = "failed", str(error)
    return Check(check=name, result=result, message=message)


def check_project(
    spec: Spec, mount_of: Callable[[str], str | None] = lambda _: None
) -> Iterator[Check]:
    """What lies on a cluster's volume is passed over where that is not mounted."""
    described = f"{spec.name}: {spec.model or 'a command'}, {counted(spec.trials, 'trial')}."
    yield Check(check="spec", result="ok", message=described)
    tests = [("data", spec.data.source, _data)] if spec.data.source else []
    if spec.train.code:
        tests.append(("code", spec.train.code, _code))
    if spec.backbone:
        tests.append(("model", spec.backbone, _backbone))
    for name, location, test in (*tests, ("store", spec.store, _store)):
        mount = mount_of(location)
        if mount and not Path(mount).is_dir():
            yield Check(check=name, result="skipped", message=f"{mount} is not mounted here.")
        else:
            yield checked(name, partial(test, spec))


def _data(spec: Spec) -> Outcome:
    require_data(spec.data)
    return "ok", f"{spec.data.source} can be read."


def _code(spec: Spec) -> Outcome:
    store_code(spec, dry_run=True)
    return "ok", f"{spec.train.code} fits in a snapshot."


def _backbone(spec: Spec) -> Outcome:
    from stepwell.training.networks.backbones import prepare_backbone

    size, store = spec.data.image_size, open_store(spec.store)
    backbone = prepare_backbone(spec.backbone or "", size, store, keep=False)
    described = f"{backbone.name} loads at revision {backbone.revision[:7]}"
    return "ok", f"{described}, and gets pictures of {size or backbone.size} pixels."


def _store(spec: Spec) -> Outcome:
    store, prefix = open_store(spec.store), f".checks/{secrets.token_hex(8)}"
    try:
        won = [store.create(f"{prefix}/object", data) for data in (b"first", b"second")]
        found = store.read(f"{prefix}/object"), store.children(prefix)
    finally:
        store.remove(prefix)
    if (won, found) != ([True, False], (b"first", ["object"])):
        return "failed", f"{store.uri()} does not show what was just written. Choose another."
    if not store.honours_conditions:
        return "warning", (
            f"{store.uri()} can be written, but its service may be one that ignores conditional "
            "writes when writers race. They take turns instead, which is slower, and safe while "
            "listings are up to date. AWS, Google, MinIO from 2025 and SeaweedFS from 4.18 need "
            "no turns, unless a proxy replaces their Server header."
        )
    return "ok", f"{store.uri()} can be written, and honours conditional writes."
