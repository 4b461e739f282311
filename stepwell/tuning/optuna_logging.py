"""Optuna talks about its study, which the user never sees."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def optuna_quietly() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
