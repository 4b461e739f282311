"""MLflow's loader module. A published model has a copy, beside one of Stepwell's code."""

import sys
from importlib.util import find_spec
from pathlib import Path


def _load_pyfunc(path: str) -> object:
    if not find_spec("stepwell"):  # the copy would hide an editable install from the caller
        sys.path.append(str(Path(path, "code", "stepwell.zip")))
    from stepwell.registry.publishing.pyfunc import Predictor

    return Predictor(Path(path))
