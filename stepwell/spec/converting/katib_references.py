"""What Katib puts in for ${trialParameters.NAME}, and Kubernetes for $(NAME)."""

import re

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.katib_search import parameter_name
from stepwell.spec.converting.words import Parameter, Variable, Word, replaced
from stepwell.text import suggest

_PLACEHOLDER = r"\$\{trialParameters\.([^{}]*)\}"
_METADATA = re.compile(r"\$\{trialSpec\.(\w+)(?:\[(.+)\])?\}")
# The operators give these to every pod, and so does torchrun.
_DISTRIBUTED = re.compile(r"RANK|WORLD_SIZE|MASTER_(ADDR|PORT)|PET_[A-Z_]+")


class References:
    def __init__(self, experiment: Field, job: Field, container: Field, draft: Draft) -> None:
        self._experiment, self._job, self._draft = experiment, job, draft
        self._has_unknown_variables = bool(container["envFrom"])
        self._variables: set[str] = set()
        entries = experiment["spec"]["trialTemplate"]["trialParameters"]
        self._values = {each["name"].text(): self._value(each) for each in entries.elements()}
        descriptions = [each["description"].take() for each in entries.elements()]
        if any(descriptions):
            draft.note(entries, "their descriptions are not carried over.")

    def define(self, variable: str) -> None:
        self._variables.add(variable)

    def resolve(self, field: Field) -> Word:
        def value(found: re.Match[str]) -> Word:
            if found[1] not in self._values:
                advice = suggest(found[1], self._values)
                raise field.mistake(f"trialParameters has no {found[1]}. {advice}")
            return self._values[found[1]]

        word = replaced([field.text("")], _PLACEHOLDER, value)
        return replaced(word, r"\$\$|\$\(([A-Za-z_]\w*)\)", self._variable)

    def _variable(self, found: re.Match[str]) -> Word:
        """Kubernetes reads $$ as $, and leaves a name that it does not know."""
        if not (name := found[1]):
            return ["$"]
        is_set = name in self._variables or (self._has_unknown_variables and name.isupper())
        is_set |= bool(_DISTRIBUTED.fullmatch(name) and self._draft.get("train.resources.nodes"))
        return [Variable(name) if is_set else found[0]]

    def _value(self, entry: Field) -> Word:
        reference = entry["reference"]
        if found := _METADATA.fullmatch(reference.text()):
            return self._metadata(found[1], found[2], reference)
        if (name := parameter_name(reference.text())) not in self._draft.parameters:
            advice = suggest(name, self._draft.parameters)
            raise reference.mistake(f"spec.parameters has no {reference.text()}. {advice}")
        return [Parameter(name)]

    def _metadata(self, key: str, index: str | None, reference: Field) -> Word:
        metadata = self._experiment["metadata"]
        match key, index:
            case "Name", None:
                name = metadata["name"].text("trial")
                self._draft.note(reference, f"is {name}-NUMBER, and so the same in every run.")
                return [f"{name}-", Variable("SUBID")]
            case "Namespace", None:
                return [metadata["namespace"].text("default")]
            case "Kind", None:
                return [self._job["kind"].text()]
            case "APIVersion", None:
                return [self._job["apiVersion"].text()]
            case "Labels" | "Annotations", str():
                return [self._job["metadata"][key.lower()][index].text()]
        known = ("Name", "Namespace", "Kind", "APIVersion", "Labels[KEY]", "Annotations[KEY]")
        raise reference.mistake(f"Katib knows no {key} of a trial. {suggest(key, known)}")
