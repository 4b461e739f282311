"""The parameters of a script's spec, and what to say of those that cannot be searched."""

import ast
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from stepwell.api.scaffold.from_script import space
from stepwell.api.scaffold.from_script.draft import TRAINING, Draft
from stepwell.api.scaffold.from_script.space import is_named
from stepwell.spec.scripts.values import UNKNOWN
from stepwell.spec.values import Seed

_MAX_SEARCHED = 6  # about as many as 20 trials can tell apart
_EPOCHS = r"(n_?|num_|max_)?(train_)?epochs?"
_SEEDS = ("seed", r"(random_|manual_?|rng_)seed", "random_state")  # the likeliest first


def add_space(found: Draft) -> None:
    script, file = found.script, found.file
    for option, kind in space.candidates(script):
        if reason := space.obstacle(option, script):
            found.notes.append(
                f"{option.flag} is not searched: {reason} add {option.name} to tune.space, and "
                "its baseline to train.params."
            )
        elif proposal := space.propose(option, kind, script):
            found.proposals.append(proposal)
    found.proposals = [
        each
        for at, each in enumerate(found.proposals)
        if at < _MAX_SEARCHED or each.option.required
    ]
    for option in script.options:
        if not found.has_place(option):
            found.proposals = [each for each in found.proposals if each.option is not option]
    unset = (each for each in found.proposals if each.option.default is None)
    if guessed := [each.option.flag for each in unset if each.baseline is not None]:
        found.notes.append(
            f"{file} has no default for {', '.join(guessed)}, so the baseline and the space hold "
            "usual values. Check them."
        )
    counts = (
        each for each in script.options if is_named(each, _EPOCHS) and each.flags and each.default
    )
    found.epochs = next((e for e in counts if type(e.default) is type(e.read("1")) is int), None)
    if script.subcommands and not script.subcommands[-1].startswith(TRAINING):
        found.notes.append(f"Check that the subcommand {script.subcommands[-1]} is what trains.")
    if not found.proposals:
        found.notes.append(f"Only the baseline will be trained, since {_why_no_space(found)}")


def add_seed(found: Draft) -> None:
    """Else tune.confirm would repeat one training. The spec takes the script's own default."""
    named = (each for name in _SEEDS for each in found.script.options if is_named(each, name))
    option = next(named, None)
    if not (option and option.flags and option.takes == "one") or option.choices:
        return
    if option.required or option.read("1") == 1:
        seed = 0 if option.required and option.default is None else option.default
        with suppress(ValidationError):
            found.seed = TypeAdapter(Seed).validate_python(seed)
            found.fixed[option] = ("{seed}", UNKNOWN)


def _why_no_space(found: Draft) -> str:
    if found.script.options:
        return f"no option of {found.file} is known to be worth a search. Add some to tune.space."
    start = f"{found.file} shows no options that init can read."
    names = {node.id for node in found.script.nodes(ast.Name)}
    names |= {str(node.module).partition(".")[0] for node in found.script.nodes(ast.ImportFrom)}
    if "hydra" in names:
        return (
            f"{start} Add {{overrides}} to train.command, and the keys of its config to tune.space."
        )
    return (
        f"{start} If it takes flags, add {{args}} to train.command, and their names to tune.space. "
        "The keys of a config file or of wandb.config go into tune.space alone."
    )
