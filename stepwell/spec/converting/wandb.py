"""A W&B sweep's configuration as a spec."""

from pathlib import Path

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.wandb_command import convert_command
from stepwell.spec.converting.wandb_space import convert_parameters
from stepwell.spec.objective import usual_goal, words_of
from stepwell.spec.schema import DEFAULT_TRIALS

_SPLITS = {"val", "valid", "validation", "eval", "dev", "test", "train"}


def is_sweep(keys: object) -> bool:
    if not isinstance(keys, dict) or keys.keys() & {"data", "train", "tune"}:
        return False
    # By their types, since a table in JSON may have columns of these names.
    parameters = keys.get("parameters")
    if isinstance(parameters, dict) and any(isinstance(e, dict) for e in parameters.values()):
        return True
    return any(isinstance(keys.get(key), str) for key in ("method", "program"))


def convert_sweep(sweep: Field, folder: Path, draft: Draft) -> None:
    if name := sweep["name"] or sweep["project"]:
        draft.set_name(name)
    _convert_metric(sweep, draft)
    _convert_search(sweep, draft)
    tree = convert_parameters(sweep["parameters"], draft)
    convert_command(sweep, tree, folder, draft)
    if sweep["run_cap"] and draft.get("tune.space"):
        draft.set("tune.trials", sweep["run_cap"].whole(least=1), sweep["run_cap"])
    elif draft.get("tune.space") and draft.get("tune.algorithm") != "grid":
        draft.note(
            sweep["run_cap"],
            f"is not set, so W&B would never end. Stepwell runs up to {DEFAULT_TRIALS} trials, or "
            "as many as --trials says.",
        )
    for key in ("entity", "project"):  # as the agent tells the script
        if sweep[key]:
            draft.offer(("train", "env", f"WANDB_{key.upper()}"), sweep[key].text(), sweep[key])
    if sweep["image_uri"]:
        draft.set("train.image", sweep["image_uri"].text(), sweep["image_uri"])


def _convert_metric(sweep: Field, draft: Draft) -> None:
    metric = sweep["metric"]
    if sweep["metrics"]:
        raise sweep["metrics"].mistake(
            "Stepwell ranks trials by one metric. Name it in `metric` instead. A second one can go "
            "into the spec's tune.tradeoff."
        )
    if not metric:
        draft.needs["tune", "metric"] = metric.told(
            "is required, since Stepwell ranks the trials. Add `metric: {name: val_loss, goal: "
            "minimize}` with your metric's name, or pass --set tune.metric=NAME."
        )
        return
    draft.set("tune.metric", metric["name"].text(), metric["name"])
    if not words_of(metric["name"].text()) & _SPLITS:  # or val_loss would be taken for loss
        draft.set("tune.series", metric["name"].text(), metric["name"])
    goal = metric["goal"]
    draft.set("tune.goal", goal.choice(("minimize", "maximize"), "minimize"), goal)
    if not goal and usual_goal(metric["name"].text()) == "maximize":
        draft.note(goal, "is not set, so the lowest value wins, as in W&B. Did you mean maximize?")
    if target := metric["target"]:
        draft.set("tune.target", target.number(), target)


def _convert_search(sweep: Field, draft: Draft) -> None:
    method = sweep["method"]
    if method.raw == "custom":
        raise method.mistake("Stepwell cannot run a scheduler of yours. Use bayes, random or grid.")
    # Stepwell's default is a Gaussian process, as bayes is.
    if (name := method.choice(("grid", "random", "bayes"), "bayes")) != "bayes":
        draft.set("tune.algorithm", name, method)
    if stopping := sweep["early_terminate"]:
        stopping["type"].choice(["hyperband"])
        draft.set("tune.early_stopping", "asha", stopping)
        for key in ("min_iter", "max_iter", "s", "eta", "strict"):
            draft.leave(stopping[key], "asha sets its own steps, and keeps the best third.")
