"""A model's own description, its numbered versions, and the history of its champion."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from stepwell.spec import Objective, Params
from stepwell.spec.schema import Graph
from stepwell.storage import Store
from stepwell.storage.records.base import Part, Record, now
from stepwell.storage.records.dataset import Manifest
from stepwell.storage.records.transform import Transform
from stepwell.storage.records.trial import Interval, Scores

MODEL_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
SEEN_FILE = "seen.safetensors"
DATASET_FILE = "dataset.json"
CARD_FILE = "README.md"
SERVICE_FILE = "inferenceservice.yaml"
TRITON_SERVICE_FILE = "inferenceservice-triton.yaml"
CODE_FILE = "code.zip"
PROCESSOR_FILE = "preprocessor_config.json"


RegistryName = Literal["kubeflow", "mlflow"]
ChosenBy = Literal["value", "mean", "median", "hand"]  # the mean and the median are over seeds


class Backbone(Part):
    """A pretrained model, and the pictures that it expects. Mean and std are from 0 to 1."""

    name: str
    revision: str
    files: str  # a prefix, from the root of the store
    size: int
    mean: list[float]
    std: list[float]
    bgr: bool = False
    software: dict[str, str]


class ModelRecord(Record):
    """With the weights beside it, all that prediction needs."""

    KIND = "model"
    FORMAT = OLDEST_FORMAT = 2

    architecture: str
    entry: str | None = None  # FILE:FUNCTION in the code beside it
    backbone: Backbone | None = None
    params: Params
    transform: Transform


class Lineage(Part):
    run: str
    trial: int | None  # None for the baseline
    chosen_by: ChosenBy = "value"
    attempt: int
    dataset: str | None  # None for a command without data
    source: str
    fingerprint: str | None
    seed: int
    epochs: int
    software: dict[str, str]
    code: str | None = None  # the snapshot's key
    command: str | None = None  # if one made the files, which are then in a format of its own
    commit: str | None = None
    image: str | None = None  # with its digest, where that is known


class ExportedGraph(Part):
    """A graph that runs without Stepwell."""

    file: str  # below the version's extras
    rows: int  # on which it was checked against the trained model
    difference: float  # the largest that was found


class VersionRecord(Record):
    """Created once its files are stored, which is how a version takes its number."""

    KIND = "version"
    FORMAT = OLDEST_FORMAT = 2

    name: str
    version: int
    created: datetime = Field(default_factory=now)
    files: str  # a prefix, from the root of the store
    extras: str  # another, for its card, its graphs and its data's manifest
    graphs: dict[Graph, ExportedGraph] = Field(default_factory=dict)
    params: Params
    objective: Objective
    test_objective: Objective | None = None  # if evaluate.metric names another
    validation: Scores
    test: Scores
    intervals: dict[str, Interval] | None = None
    lineage: Lineage

    @property
    def evaluation_objective(self) -> Objective:
        return self.test_objective or self.objective

    @property
    def is_network(self) -> bool:
        """As its workload has it."""
        return self.lineage.command is None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def seen_key(self) -> str:
        """Of the keys of the rows that it has learnt from. A command's files are all its own."""
        prefix = self.files if self.is_network else self.extras
        return f"{prefix}/{SEEN_FILE}"

    def is_validated_like(self, other: "VersionRecord") -> bool:
        return (self.lineage.dataset, self.objective) == (other.lineage.dataset, other.objective)

    def manifest(self, store: Store) -> Manifest | None:
        """Of the dataset that it was trained on, if it had one."""
        return Manifest.find(store, f"{self.extras}/{DATASET_FILE}")


class Promotion(Record):
    """One move of the champion. Moves are numbered and never changed; the last one holds."""

    KIND = "promotion"
    FORMAT = OLDEST_FORMAT = 2

    number: int
    version: int
    created: datetime = Field(default_factory=now)
    reason: str
    by: Literal["run", "hand", "rollback"] = "run"
    pinned: bool = False  # no run may then move it
    unbeaten: list[int] = Field(default_factory=list)  # earlier champions that may be better


class Publication(Record):
    """Another registry that lists the model, so that a promotion by hand can tell it too."""

    KIND = "publication"

    registry: RegistryName
    address: str


def publications_prefix(model: str) -> str:
    return f"models/{model}/published"
