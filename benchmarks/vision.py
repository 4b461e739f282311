"""The image models: `cnn` on Fashion-MNIST, and a pretrained backbone on a few photos."""

import gzip
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from figures import Bench, Figure, UnavailableError
from numpy.typing import NDArray
from PIL import Image
from scipy.stats import binomtest
from sklearn.ensemble import RandomForestClassifier

from stepwell.storage import open_store
from stepwell.storage.runs import find_run

BACKBONE = "facebook/dinov2-small"  # the photos are from ImageNet, whose labels it never saw
FASHION_EPOCHS = 4
FASHION = Path("/usr/share/datasets/fashion-mnist")
GARMENTS = [
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle-boot",
]


def fashion(part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The images and labels of the official `train` or `test` set."""
    if not FASHION.exists():
        raise UnavailableError("install Debian's dataset-fashion-mnist")
    prefix = {"train": "train", "test": "t10k"}[part]
    pixels = gzip.decompress((FASHION / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)
    return images, np.frombuffer(labels, np.uint8, offset=8)


def write_fashion(folder: Path) -> Path:
    """As PNG files in FOLDER/{train,test}/CLASS."""
    for part in ("train", "test"):
        for garment in GARMENTS:
            (folder / part / garment).mkdir(parents=True)
        for index, (image, label) in enumerate(zip(*fashion(part), strict=True)):
            Image.fromarray(image).save(folder / part / GARMENTS[label] / f"{index:05}.png")
    return folder


def measure(bench: Bench) -> Iterator[Figure]:
    yield from _photos(bench)
    yield _fashion(bench)


def _fashion(bench: Bench) -> Figure:
    """The official test set, after one training on the rest."""
    folder = write_fashion(bench.scratch / "fashion")
    summary = _one_training(bench, folder, {"train.epochs": FASHION_EPOCHS})
    assert summary["data"]["rows"]["test"] == 10_000
    (x, y), (test_x, test_y) = fashion("train"), fashion("test")
    started = time.process_time()
    forest = RandomForestClassifier(random_state=bench.seed).fit(x.reshape(len(x), -1), y)
    seconds = time.process_time() - started
    peer = forest.score(test_x.reshape(len(test_x), -1), test_y)
    return Figure(
        "Fashion-MNIST, cnn, test accuracy",
        summary["test"]["accuracy"],
        f"{FASHION_EPOCHS} epochs in {_seconds(bench, summary):.0f} s; "
        f"a default random forest {peer:.3f} in {seconds:.0f} s",
        at_least=0.92,
    )


def _photos(bench: Bench) -> Iterator[Figure]:
    """All of val/ is the test split, so that it has no say in which epoch is kept."""
    given, folder = bench.real("hymenoptera"), bench.scratch / "photos"
    shutil.copytree(given / "train", folder / "train")
    shutil.copytree(given / "val", folder / "test")
    for model, target in ((f"hf:{BACKBONE}", 0.9), ("cnn", None)):
        summary = _one_training(bench, folder, {"train.model": model})
        rows, accuracy = summary["data"]["rows"]["test"], summary["test"]["accuracy"]
        low, high = binomtest(round(accuracy * rows), rows).proportion_ci(method="wilson")
        yield Figure(
            f"hymenoptera, {model}, test accuracy",
            accuracy,
            f"{low:.2f} to {high:.2f} on {rows} photos, in {_seconds(bench, summary):.0f} s",
            at_least=target,
        )


def _one_training(bench: Bench, folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    common = {"seed": bench.seed, "tune.trials": 0, "train.resources.gpu": 0}
    return bench.run(folder, common | settings).summary


def _seconds(bench: Bench, summary: dict[str, Any]) -> float:
    """The CPU time of the run's one training."""
    run = find_run(open_store(bench.scratch / "store"), summary["run"])
    attempt = run.trials.baseline().attempt
    return attempt.usage.cpu * (attempt.ended - attempt.started).total_seconds()
