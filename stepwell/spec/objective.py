"""The metrics that Stepwell knows, and which way is better."""

import re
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
        "balanced_accuracy": "maximize",
    },
}
GOALS = METRICS["regression"] | METRICS["classification"]
# Words in the names that scripts give their metrics.
_WORDS: dict[Goal, str] = {
    "minimize": """loss error err rmse mse mae mape rmsle nll perplexity ppl wer cer fid logloss
        mlogloss merror""",
    "maximize": """accuracy acc f1 auc auroc aucpr auprc r2 precision recall iou miou dice bleu psnr
        ssim reward ndcg mrr""",
}


def words_of(metric: str) -> set[str]:
    """Of its name, as in val_loss, ValLoss or Accuracy/test."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", metric)
    return set(re.split(r"[^a-z0-9]+", spaced.lower()))


def usual_goal(metric: str) -> Goal | None:
    """None if the words of its name leave a doubt."""
    words = words_of(metric)
    goals = [goal for goal, known in _WORDS.items() if words & set(known.split())]
    return goals[0] if len(goals) == 1 and not words & {"neg", "negative"} else None


@dataclass(frozen=True)
class Objective:
    """The one rule by which epochs, trials and versions are ranked."""

    metric: str
    goal: Goal

    def loss(self, value: float) -> float:
        """The value, turned so that lower is better."""
        return value if self.goal == "minimize" else -value
