"""A container's requests and limits."""

import math
import re

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.katib_pods import container_template
from stepwell.spec.kubeflow import Kubeflow

_SIZES = {"memory": "memory", "ephemeral-storage": "disk"}
_GPU = re.compile(r".+/(gpu(\.shared)?|mig-.+)")


def convert_resources(resources: Field, draft: Draft) -> None:
    """A training has one amount of each, which is the limit if there is one."""
    resources.allow_only("requests", "limits", "claims")
    requests, limits = resources["requests"].entries(), resources["limits"].entries()
    for name, amount in (requests | limits).items():
        if "${trialParameters." in amount.text():
            raise amount.mistake("cannot vary: all of a run's trials have the same resources.")
        if name in requests and requests[name].text() != amount.text():
            draft.leave(requests[name], "A training asks for as much as its limit.")
        if name == "cpu":
            _convert_cpu(amount, draft)
        elif name in _SIZES:
            size = amount.text().replace("k", "K")
            draft.offer(("train", "resources", _SIZES[name]), size, amount)
        elif _GPU.fullmatch(name):
            draft.set("train.resources.gpu", amount.whole(least=0), amount)
            if name != Kubeflow().gpu_resource:
                draft.set("kubeflow.gpu_resource", name, amount)
        else:
            own = container_template(amount, draft).setdefault("resources", {"limits": {}})
            own["limits"][name] = amount.raw
            draft.note(amount, "is asked for only on Kubeflow.")


def _convert_cpu(amount: Field, draft: Draft) -> None:
    if not (found := re.fullmatch(r"(\d{1,9}\.?\d*|\.\d+)(m?)", amount.text())):
        raise amount.mistake(f"should be as 2 or 500m, not {amount.text()!r:.60}.")
    cores = float(found[1]) / (1000 if found[2] else 1)
    draft.set("train.resources.cpu", whole := max(math.ceil(cores), 1), amount)
    if whole != cores:
        draft.note(amount, f"became {whole}, since a training has whole cores.")
