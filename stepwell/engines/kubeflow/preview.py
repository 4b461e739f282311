"""What `--dry-run` prints: the pipeline, and what its tasks would create."""

import yaml

from stepwell.engines.kubeflow.katib.controllers import IndexedJob, Job, PyTorchJob
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.pipelines.ramp import pipeline_yaml
from stepwell.spec import Spec

_POD_OF = {"baseline": "the baseline, and of each trial", "test": "evaluate.command"}
_EXAMPLES = "Its names, user, disk and STEPWELL_ variables are examples. The task sets its own."


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def preview(spec: Spec, until: str | None) -> str:
    nodes, trainer = spec.train.resources.nodes, spec.kubeflow.trainer
    controller = Job() if nodes == 1 else PyTorchJob() if trainer == "PyTorchJob" else IndexedJob()
    manifests, documents = Manifests.before_a_run(spec, controller), {}
    if spec.trials:
        remark = " The cluster may get a TrainJob or a PyTorchJob in the place of this Job."
        undecided = nodes > 1 and trainer != controller.NAME
        documents[f"The search in Katib.{remark * undecided}"] = manifests.experiment(1)
    for label, resources in manifests.resources.items():
        documents[f"The pod of {_POD_OF[label]}.\n# {_EXAMPLES}"] = manifests.training_pod(
            label, resources
        )
    return pipeline_yaml(spec, until) + "".join(
        f"---\n# {title}\n{yaml.dump(document, Dumper=_Dumper, sort_keys=False)}"
        for title, document in documents.items()
    )
