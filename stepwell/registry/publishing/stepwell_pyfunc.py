"""MLflow's loader module. A published model has a copy, beside one of Stepwell's code."""

import sys
from pathlib import Path


def _load_pyfunc(path: str) -> object:
    # Last on the path, so that it never hides a Stepwell that is installed.
    sys.path.append(str(Path(path, "code", "stepwell.zip")))
    from stepwell.registry.publishing.pyfunc import Predictor

    return Predictor(Path(path))
