"""Loading a spec's text or keys with `--set`."""

from pathlib import Path

import pytest

from stepwell import InputError
from stepwell.spec import load_spec, parse_overrides


def load_with(*settings, source):
    if isinstance(source, str):
        Path("stepwell.yaml").write_text(source)
        source = "stepwell.yaml"
    return load_spec(source, parse_overrides(settings))


def refusal_with(*settings, source):
    with pytest.raises(InputError) as caught:
        load_with(*settings, source=source)
    return str(caught.value)
