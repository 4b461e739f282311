"""Why a difference has no interval, and what to do to get one."""

from typing import NoReturn

from stepwell.registry.evaluation.commands import PREDICTIONS
from stepwell.reporting.comparing.changes import have_same_data
from stepwell.reporting.comparing.sides import Side, names
from stepwell.spec import Override
from stepwell.spec.flag_text import as_flags
from stepwell.storage.advice import command_for
from stepwell.storage.records.dataset import Manifest, manifest_key
from stepwell.storage.status import is_test_held_out


class ObstacleError(Exception):
    """The obstacle completes the sentence "There is no interval because ..."."""

    def __init__(self, obstacle: str, advice: str | None = None, *commands: str) -> None:
        self.obstacle, self.advice, self.commands = obstacle, advice, commands


def require_two_models(a: Side, b: Side) -> None:
    """B is the last run unless it is named, and that has often made A."""
    is_one_training = a.trial and b.trial and a.trial.prefix == b.trial.prefix
    if is_one_training or (a.version and a.version == b.version):
        advice = "Name another run or version as B. This lists them:"
        raise ObstacleError("A and B are the same model", advice, command_for(a.store, "runs"))


def require_test_scores(a: Side, b: Side) -> None:
    """A search that may go on is not shown the test split."""
    for side in (a, b):
        is_tuned = side.state and any(each.code == "tuned-on-test" for each in side.state.findings)
        if is_tuned or (side.run and not is_test_held_out(side.run)):
            advice = "Have the script report a validation value, and tune by that."
            raise ObstacleError(f"{side.name} was chosen by its test score", advice)
    if a.is_network != b.is_network:
        raise ObstacleError(
            "one is a command's model, and the other a network of the built-in loop",
            "Train both with a command, or both with the built-in loop.",
        )
    unscored = [side for side in (a, b) if not side.test]
    if running := [s for s in unscored if s.state and s.state.status == "running"]:
        raise ObstacleError(
            f"{running[0].name} is still running", "Compare them once it has ended."
        )
    if stopped := [s for s in unscored if s.state and s.state.status == "stopped"]:
        advice = "This says why, and how to go on:"
        raise ObstacleError(
            f"a gate has stopped {names(stopped)}", advice, *_for_each(stopped, "status")
        )
    if unfinished := [s for s in unscored if s.state and not (s.version or s.state.evaluation)]:
        obstacle = f"{names(unfinished)} did not get as far as the test split"
        raise ObstacleError(obstacle, "To go on to that:", *_for_each(unfinished, "resume"))
    if modelless := [
        s for s in unscored if s.trial and s.trial.attempt and not s.trial.attempt.has_model
    ]:
        advice = "Save it under $RESULT_DIR/model, and score it with an evaluate.command."
        raise ObstacleError(f"{names(modelless)} saved no model", advice)
    if since := [s for s in unscored if s.run and s.state and s.state.test]:
        advice = f"Its run has been scored since, so name that: {since[0].summary()['run']}."
        raise ObstacleError(f"{since[0].name} was registered without a test score", advice)
    if unscored:
        ask_for_predictions(f"{names(unscored)} had no test script", unscored)


def require_test_rows(side: Side) -> None:
    """A version's own manifest may name shards that have been built again since."""
    from stepwell.data.datasets import are_stored

    manifest = side.manifest and Manifest.find(side.store, manifest_key(side.manifest.id))
    if not (manifest and are_stored(manifest.splits["test"].shards, side.store)):
        raise ObstacleError(
            f"the test rows of {side.name} have been removed, as `stepwell clean` does",
            "If its data is still the same, this stores them again:",
            *_for_each([side], "rerun", "--until", "preprocess"),
        )


def ask_for_predictions(obstacle: str, sides: list[Side], *more: str) -> NoReturn:
    settings = (word for each in ("evaluate.command=COMMAND", *more) for word in ("--set", each))
    raise ObstacleError(
        obstacle,
        f"Have a test script write $RESULT_DIR/{PREDICTIONS}, with the columns id, target and "
        "prediction. Then score with it, with the spec's file as each run had it:",
        *_for_each(sides, "resume", *settings),
    )


def ask_for_same_data(obstacle: str, host: Side, guest: Side) -> NoReturn:
    if not (host.spec and guest.spec) or have_same_data(host, guest):
        raise ObstacleError(obstacle)
    ours, theirs = (spec.with_defaults()["data"] for spec in (host.spec, guest.spec))
    flags = as_flags(
        [Override(f"data.{key}", ours[key]) for key in ours if ours[key] != theirs[key]]
    )
    raise ObstacleError(
        obstacle,
        f"With the spec's file and the code as {guest.name} had them, train on the data of "
        f"{host.name}, and compare that run:",
        *_for_each([guest], "rerun", *flags),
    )


def _for_each(sides: list[Side], verb: str, *flags: str) -> list[str]:
    commands = (
        side.masked(command_for(side.store, verb, side.run.id, *flags))
        for side in sides
        if side.run
    )
    return list(dict.fromkeys(commands))
