"""The metrics that Stepwell knows, and which way is better."""

from dataclasses import dataclass
from typing import Literal

Task = Literal["regression", "classification"]
Goal = Literal["minimize", "maximize"]

# The first metric of a task is the one that is tuned by default.
METRICS: dict[Task, dict[str, Goal]] = {
    "regression": {"rmse": "minimize", "mae": "minimize", "r2": "maximize"},
    "classification": {
        "log_loss": "minimize",
        "accuracy": "maximize",
        "f1": "maximize",
        "auc": "maximize",
    },
}
GOALS = METRICS["regression"] | METRICS["classification"]


@dataclass(frozen=True)
class Objective:
    """The one rule by which epochs, trials and versions are ranked."""

    metric: str
    goal: Goal

    def loss(self, value: float) -> float:
        """The value, turned so that lower is better."""
        return value if self.goal == "minimize" else -value
