"""A container's command, args, env and workingDir, as one command for bash."""

import re

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.katib_metrics import convert_collector
from stepwell.spec.converting.katib_pods import ONLY_THERE, add_to_container, as_it_is
from stepwell.spec.converting.katib_references import References
from stepwell.spec.converting.katib_shell import command_line
from stepwell.spec.converting.words import Parameter, Word, quoted, text_of
from stepwell.spec.secrets import secrets_among

# Stepwell sets these for each trial, so the Experiment's own are set after that.
_OURS = re.compile(r"(DATA|RESULT|CHECKPOINT|LOG|MODEL|TEST)_DIR|SUBID")


def convert_command(experiment: Field, job: Field, container: Field, draft: Draft) -> None:
    spec, references = experiment["spec"], References(experiment, job, container, draft)
    variables = _variables(container["env"], references, draft)
    fields = [*container["command"].elements(), *container["args"].elements()]
    words = {each: references.resolve(each) for each in fields}
    place = references.resolve(container["workingDir"]) if container["workingDir"] else None
    everything = [*variables.values(), *words.values()]
    names = {each["name"].text() for each in variables}
    if not (free := [name for name in ("LOG_DIR", "RESULT_DIR") if name not in names]):
        raise container["env"].mistake("sets LOG_DIR and RESULT_DIR, and Stepwell needs one.")
    move = convert_collector(spec["metricsCollectorSpec"], everything, free[0], draft)
    lines = [f"cd {quoted(place)}"] if place else []
    for field, value in variables.items():
        lines += _convert_variable(field, move(value), draft)
    if not container["command"]:
        draft.needs["train", "command"] = container["command"].told(
            "is required, since Stepwell does not run an image's ENTRYPOINT. Write it here."
        )
        return
    _require_all_passed([*everything, place or []], draft)
    if place:
        draft.note(
            container["workingDir"],
            "became a cd, which leaves the trial's own copy of this file's folder. To run without "
            "the image, take it out.",
        )
    else:
        _note_relative_script(words, draft)
    lines.append(command_line({field: move(word) for field, word in words.items()}, draft))
    draft.set("train.command", "\n".join(lines), container["command"])


def _variables(env: Field, references: References, draft: Draft) -> dict[Field, Word]:
    """Those whose value is in the file."""
    variables = {}
    for each in env.elements():
        if each["valueFrom"]:
            add_to_container("env", as_it_is(each), each, draft)
            draft.note(each, f"{ONLY_THERE} Elsewhere, export the variable.")
        else:
            variables[each] = references.resolve(each["value"])
        references.define(each["name"].text())
    return variables


def _convert_variable(field: Field, value: Word, draft: Draft) -> list[str]:
    """Returns the line that exports it, if train.env cannot hold it."""
    name, is_fixed = field["name"].text(), all(isinstance(piece, str) for piece in value)
    if is_fixed and any(secrets_among({name: text_of(value)})):
        draft.leave(
            field,
            "It looks like a secret, and a spec is stored with its run. Export it in your shell "
            "or, on Kubeflow, name a Secret in kubeflow.env_secrets.",
        )
        return []
    if is_fixed and not _OURS.fullmatch(name):
        draft.offer(("train", "env", name), text_of(value), field)
        return []
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise field["name"].mistake("bash cannot set such a name. Use letters, digits and _.")
    return [f"export {name}={quoted(value)}"]


def _require_all_passed(words: list[Word], draft: Draft) -> None:
    passed = {piece.name for word in words for piece in word if isinstance(piece, Parameter)}
    for name in draft.get("tune.space") or {}:
        if name not in passed:
            raise draft.origin_of(name).mistake(
                "never reaches the script. Give it an entry in trialParameters, and use that in "
                "the container's command, args or env."
            )


def _note_relative_script(words: dict[Field, Word], draft: Draft) -> None:
    for field, word in words.items():
        if found := re.search(r"(?<![^\s])(?!/|-)[\w./-]+\.(py|sh)\b", text_of(word)):
            if not re.search(r"\bcd\s", text_of(word)):
                draft.note(
                    field,
                    f"{found[0]} is looked for in a copy of this file's folder. If it is in the "
                    "image, set the container's workingDir to the image's WORKDIR.",
                )
            return
