"""Where else a model is listed, so that a promotion by hand can tell that registry too."""

from typing import Literal

from stepwell.storage.records.base import Record

RegistryName = Literal["kubeflow", "mlflow"]


class Publication(Record):
    KIND = "publication"

    registry: RegistryName
    address: str


def publications_prefix(model: str) -> str:
    return f"models/{model}/published"
