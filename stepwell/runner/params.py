"""Handing a trial's parameters to a script that does not take them from its command."""

from collections.abc import Callable

from stepwell.errors import CannotStartError
from stepwell.runner.configs import Configs
from stepwell.runner.configs.yaml_text import as_yaml
from stepwell.runner.workspace import Workspace
from stepwell.spec.command_checks import placeholder_problems
from stepwell.spec.names import leaves, with_groups
from stepwell.spec.placeholders import Template
from stepwell.storage.records.trial import TrialKind

_WANDB_VARIABLE = "WANDB_SWEEP_PARAM_PATH"


def hand_over(space: Workspace, say: Callable[[str], object]) -> dict[str, str]:
    """Returns the variables that the script needs to find them.

    Only the baseline is refused, so a run that is past it can always go on.
    """
    if space.trial.kind == TrialKind.BASELINE:
        for key, problem in placeholder_problems(space.run.spec):
            raise CannotStartError(f"{'.'.join(key)}: {problem}")
    _write_configs(space, say)
    return _write_for_wandb(space)


def _write_configs(space: Workspace, say: Callable[[str], object]) -> None:
    spec, searched = space.run.spec, list(space.run.spec.space)
    scripts = (spec.train.setup, spec.evaluate.command if space.is_scoring else spec.train.command)
    commands = [Template(text, space.params, {}) for text in scripts if text]
    words = [*(each.preview() for each in commands), *spec.train.env.values()]
    configs = Configs(space.work, "\n".join(words), spec.train.config)
    values = dict(leaves(space.params, lambda name, _: name not in searched))
    for name, value in values.items():
        is_left_out = value is False or value is None
        if spec.train.config or not any(each.passes(name) for each in commands):
            configs.set(name, value)
        elif (name in searched or is_left_out) and any(c.passes_as_flag(name) for c in commands):
            configs.match_flag(name, value)
    for name in values if space.trial.kind == TrialKind.BASELINE else ():
        if (obstacle := _obstacle(name, commands, configs)) and name in searched:
            raise CannotStartError(f"{name} would not reach the script: {obstacle}")
        if obstacle:
            say(f"{name} of train.params may not reach the script: {obstacle}.")
    configs.save()
    configs.write_json(space.params, searched, say)


def _obstacle(name: str, commands: list[Template], configs: Configs) -> str | None:
    users = [each for each in commands if each.uses(name)]
    if not users:
        return configs.obstacle(name)
    [first, *others] = users  # on a second line, it may get there in another way
    is_only_a_flag = not others and first.passes_as_flag(name) and "\n" not in first.script.strip()
    return configs.obstacle_to_flag(name) if is_only_a_flag else None


def _write_for_wandb(space: Workspace) -> dict[str, str]:
    """The file that W&B's agent writes. Without a sweep's id, the run stays an ordinary one."""
    if not space.params or _WANDB_VARIABLE in space.run.spec.train.env:
        return {}
    path, values = space.root / "wandb-parameters.yaml", with_groups(space.params)
    path.write_text(as_yaml({name: {"value": value} for name, value in values.items()}))
    return {_WANDB_VARIABLE: str(path)}
