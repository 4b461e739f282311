"""Handing a trial's parameters to a script that does not take them from its command."""

from collections.abc import Callable, Iterable

from stepwell.errors import CannotStartError
from stepwell.runner.configs import Configs
from stepwell.runner.configs.yaml_text import as_yaml
from stepwell.runner.workspace import Workspace
from stepwell.spec import Params
from stepwell.spec.command_checks import placeholder_problems
from stepwell.spec.names import leaves, with_groups
from stepwell.spec.placeholders import Template
from stepwell.spec.space import prerequisites
from stepwell.storage.records.trial import TrialKind

_WANDB_VARIABLE = "WANDB_SWEEP_PARAM_PATH"


def hand_over(space: Workspace, say: Callable[[str], object]) -> dict[str, str]:
    """Returns the variables that the script needs to find them.

    Only the baseline is refused, so a run that is past it can always go on.
    """
    spec, is_baseline = space.run.spec, space.trial.kind == TrialKind.BASELINE
    for key, problem in placeholder_problems(spec) if is_baseline else ():
        raise CannotStartError(f"{'.'.join(key)}: {problem}")
    handover = _Handover(space, space.params)
    if is_baseline:
        handover.check(_meant_for_script(space, handover.values))
        _check_inactive(space)
    handover.configs.save()
    handover.configs.write_json(space.params, list(spec.space), say)
    return _write_for_wandb(space)


class _Handover:
    """The commands and the configs with these parameters. No file is written yet."""

    def __init__(self, space: Workspace, params: Params) -> None:
        spec = space.run.spec
        command = spec.evaluate.command if space.is_scoring else spec.train.command
        self._searched, inactive = list(spec.space), spec.inactive(params)
        self._commands = commands = [
            Template(text, params, {}, inactive) for text in (spec.train.setup, command) if text
        ]
        words = [*(each.preview() for each in commands), *spec.train.env.values()]
        self.values = dict(leaves(params, lambda name, _: name not in self._searched))
        fixed = self.values.keys() - self._searched
        self.configs = Configs(space.work, "\n".join(words), spec.train.config, fixed)
        for name, value in self.values.items():
            may_matter = name in self._searched or value is False or value is None
            if spec.train.config or not any(each.passes(name) for each in commands):
                self.configs.set(name, value)
            elif may_matter and any(each.passes_as_flag(name) for each in commands):
                self.configs.match_flag(name, value)

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            if obstacle := _obstacle(name, self._commands, self.configs):
                raise CannotStartError(f"{name} would not reach the script: {obstacle}")


def _meant_for_script(space: Workspace, names: Iterable[str]) -> list[str]:
    """A fixed parameter may be there only for a condition, or for the test script."""
    spec = space.run.spec
    scoring = Template(spec.evaluate.command or "", spec.every_param, {})
    configs = Configs(space.work, scoring.script, spec.train.config)
    parents = {parent for condition in spec.conditions.values() for parent in condition}

    def is_for_test(name: str) -> bool:
        return bool(spec.evaluate.command) and (scoring.uses(name) or configs.takes(name))

    return [n for n in names if n in spec.space or not (n in parents or is_for_test(n))]


def _check_inactive(space: Workspace) -> None:
    """Each as in a trial that has it, since its parents may choose another config file."""
    spec = space.run.spec
    for name, needs in prerequisites(spec.space, spec.conditions).items():
        if name not in space.params:
            parents = {parent: values[0] for parent, values in needs.items()}
            _Handover(space, spec.workload.params(space.params | parents, None)).check([name])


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
