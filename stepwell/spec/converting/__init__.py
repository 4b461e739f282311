"""Reading a Katib Experiment or a W&B sweep as a spec. docs/coming-from.md has the rules."""

import json
import re
from pathlib import Path
from typing import Any

from stepwell.charsets import encoding_of
from stepwell.errors import InputError
from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field, Origin, read_documents
from stepwell.spec.converting.katib import convert_manifests, is_manifest
from stepwell.spec.converting.wandb import convert_sweep, is_sweep

# It spares Stepwell's own specs a second parse.
_TELLTALE = re.compile(r"""\b(apiVersion|kind|method|program|parameters)["']?\s*:""")


def from_yaml(text: str, file: Path) -> Draft | None:
    """None, here and below, for what is neither an Experiment nor a sweep."""
    documents = read_documents(text, str(file)) if _TELLTALE.search(text) else []
    return _convert(documents, file.absolute().parent)


def from_json(file: Path) -> Draft | None:
    try:
        raw = file.read_bytes()
        keys = json.loads(raw.decode(encoding_of(raw)).removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        is_lines = error.msg == "Extra data"
        if is_lines or not re.search(r'"(trialTemplate|parameters)"\s*:\s*\{', error.doc):
            return None
        line = f"{file}, line {error.lineno}"
        raise InputError(f"{line}: this is not valid JSON: {error.msg}.") from None
    except (OSError, ValueError, RecursionError):
        return None  # it is taken for a table, whose reader says what is wrong
    return from_keys(keys, str(file), file.absolute().parent)


def from_keys(keys: Any, name: str, folder: Path) -> Draft | None:
    is_foreign = is_manifest(keys) or is_sweep(keys)
    return _convert([Field(keys, Origin(name, {}))], folder) if is_foreign else None


def _convert(documents: list[Field], folder: Path) -> Draft | None:
    draft = Draft()
    if any(is_manifest(each.raw) for each in documents):
        convert_manifests(documents, draft)
    elif documents and is_sweep((sweep := documents[0]).raw):
        if documents[1:]:
            raise sweep.mistake("it has several documents, and a sweep is one. Split it at ---.")
        convert_sweep(sweep, folder, draft)
        draft.leave_unread(sweep)
    else:
        return None
    return draft
