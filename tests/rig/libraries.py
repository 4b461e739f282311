"""Small trainings with the libraries that people use. Each returns its true validation value.

`python libraries.py NAME...` runs each in NAME/work, with its output in NAME/output and that value
in NAME/truth. They share a process, since the imports take most of the time.
"""

import os
import sys
from pathlib import Path

import numpy as np

X = np.random.default_rng(0).normal(size=(96, 4)).astype("float32")
Y = (X.sum(1) > 0).astype("float32")
TRAIN, VALIDATION = (X[:64], Y[:64]), (X[64:], Y[64:])


def lightning(**options):
    import torch
    from lightning import LightningModule, Trainer

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def step(self, batch, name, **options):
            loss = torch.nn.functional.mse_loss(self.layer(batch[0])[:, 0], batch[1])
            self.log(name, loss, prog_bar=True, **options)
            return loss

        def training_step(self, batch):
            return self.step(batch, "train_loss", on_epoch=True)

        def validation_step(self, batch):
            self.step(batch, "val_loss")

        def test_step(self, batch):
            self.step(batch, "test_loss")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.05)

    train, validation = (
        torch.utils.data.DataLoader(list(zip(*split, strict=True)), batch_size=16)
        for split in (TRAIN, VALIDATION)
    )
    trainer = Trainer(max_epochs=3, log_every_n_steps=1, **options)
    trainer.fit(model := Model(), train, validation)
    value = float(trainer.callback_metrics["val_loss"])
    trainer.test(model, train)
    return value


def lightning_csv():
    from lightning.pytorch.loggers import CSVLogger

    return lightning(logger=CSVLogger("logs"))


def lightning_tensorboard():
    from lightning.pytorch.callbacks import TQDMProgressBar

    return lightning(callbacks=[TQDMProgressBar()])


def keras(verbose=1, log=None):
    os.environ["KERAS_BACKEND"] = "torch"
    from keras import Sequential, callbacks, layers

    model = Sequential([layers.Dense(1, activation="sigmoid")])
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    hooks = [callbacks.ModelCheckpoint("best.keras", save_best_only=True, verbose=verbose)]
    hooks += [callbacks.CSVLogger(log)] if log else []
    fitted = model.fit(
        *TRAIN, epochs=3, batch_size=8, validation_data=VALIDATION, verbose=verbose, callbacks=hooks
    )
    model.evaluate(*TRAIN, verbose=verbose)
    return fitted.history["val_loss"][-1]


def keras_lines():
    return keras(verbose=2)


def keras_csv():
    return keras(verbose=0, log="training.log")


def trainer(report_to="none"):
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = BertForSequenceClassification(BertConfig(vocab_size=9, intermediate_size=8, **sizes))
    rows = [{"input_ids": [at % 9] * 4, "labels": at % 9 // 5} for at in range(32)]
    plan = {"eval_strategy": "epoch", "logging_steps": 2, "learning_rate": 0.02}
    arguments = TrainingArguments("out", report_to=report_to, **plan)
    trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:8])
    trainer.log_metrics("train", trainer.train().metrics)
    return trainer.state.log_history[-2]["eval_loss"]


def trainer_tensorboard():
    return trainer("tensorboard")


def xgboost():
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=3).fit(*TRAIN, eval_set=[VALIDATION])
    return model.evals_result()["validation_0"]["logloss"][-1]


def lightgbm():
    from lightgbm import Dataset, log_evaluation, train

    sets = [Dataset(*TRAIN), Dataset(*VALIDATION)]
    model = train({"objective": "binary"}, sets[0], 3, sets, callbacks=[log_evaluation()])
    return model.best_score["valid_1"]["binary_logloss"]


def wandb():
    import wandb

    with wandb.init() as run:
        for epoch in range(3):
            run.log({"train": {"loss": 0.1}, "notes": "long " * 9000})  # longer than a block
            run.log({"val/loss": 1 / (epoch + 1), "epoch": epoch})
    return 1 / 3


def hypertune():
    os.environ["CLOUD_ML_HP_METRIC_FILE"] = "katib/metrics.json"
    from hypertune import HyperTune

    tuner = HyperTune()
    for step in (1, 2, 3):
        tuner.report_hyperparameter_tuning_metric("loss", 1 / step, step)
    return 1 / 3


def mlflow():
    import mlflow

    with mlflow.start_run():
        for step in range(3):
            mlflow.log_metrics({"val/loss": 1 / (step + 1), "train_loss": float("nan")}, step)
        with mlflow.start_run(nested=True):
            mlflow.log_metric("val/loss", 9)
    return 1 / 3


def mlflow_folder():
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    import mlflow as client

    client.set_tracking_uri(Path("mlruns").absolute().as_uri())
    return mlflow()


if __name__ == "__main__":
    home = Path.cwd()
    for name in sys.argv[1:]:
        (home / name / "work").mkdir(parents=True)
        os.chdir(home / name / "work")
        with (home / name / "output").open("w") as output:
            for stream in (1, 2):
                os.dup2(output.fileno(), stream)
            (home / name / "truth").write_text(str(globals()[name]()))
