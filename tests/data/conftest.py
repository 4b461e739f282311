"""Datasets that many tests compare theirs with. Each is preprocessed once, and only read."""

from contextlib import chdir
from functools import cache

import pytest

from support import Prepared, houses, pictures, save


@pytest.fixture(scope="session")
def prepare_once(tmp_path_factory):
    """Takes a function that writes a source, and preprocesses that in a folder of its own."""

    def prepare(write, target=None):
        with chdir(tmp_path_factory.mktemp("reference")):
            prepared = Prepared(write(), target)
        prepared.array = cache(prepared.array)
        return prepared

    return prepare


@pytest.fixture(scope="session")
def clean(prepare_once):
    return prepare_once(lambda: save(houses()), "price")


@pytest.fixture(scope="session")
def clean_60(prepare_once):
    return prepare_once(lambda: save(houses(60)), "price")


@pytest.fixture(scope="session")
def clean_photos(prepare_once):
    return prepare_once(lambda: pictures("photos"))
