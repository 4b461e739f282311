"""Masking for the steps that run a user's network in their own process, with no harness."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from stepwell.runner.masking import Masker
from stepwell.spec import Spec


class _MaskedText:
    def __init__(self, stream: TextIO, masker: Masker) -> None:
        self._stream, self._masker = stream, masker

    def write(self, text: str) -> int:
        self._stream.write(self._masker.mask_text(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def masking_own_output(spec: Spec) -> Iterator[None]:
    """In what the block prints, and in the messages of what it raises."""
    masker = Masker.of(spec)
    out, err = (_MaskedText(stream, masker) for stream in (sys.stdout, sys.stderr))
    try:
        with redirect_stdout(out), redirect_stderr(err):  # type: ignore[type-var,unused-ignore]
            yield
    except Exception as error:
        _mask_messages(error, masker)
        raise


def _mask_messages(error: BaseException, masker: Masker) -> None:
    error.args = tuple(masker.mask_text(arg) if type(arg) is str else arg for arg in error.args)
    if earlier := error.__cause__ or error.__context__:
        _mask_messages(earlier, masker)
