"""What a user asks of Kubeflow Pipelines: to compile, upload, schedule or run a spec's pipeline."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stepwell.engines.kubeflow import cron, schedules, staging
from stepwell.engines.kubeflow.board import board_manifest
from stepwell.engines.kubeflow.katib.space import require_fit
from stepwell.engines.kubeflow.pipelines import ramp
from stepwell.engines.kubeflow.server import Server
from stepwell.errors import InputError
from stepwell.spec import Spec


class PipelineClient:
    board_manifest = staticmethod(board_manifest)

    def __init__(self, spec: Spec) -> None:
        self._spec, self._name = spec, ramp.pipeline_name(spec)

    @cached_property
    def server(self) -> Server:
        return Server(self._spec.kubeflow)

    def compile(self) -> str:
        require_fit(self._spec)
        return ramp.pipeline_yaml(staging.with_portable_code(self._spec))

    def experiment_id(self) -> str:
        """Of the group in which KFP lists this model's runs. It is created if it is missing."""
        group = self.server.call("create_experiment", self._name, namespace=self.server.namespace)
        return str(group.experiment_id)

    def pipeline_id(self) -> str | None:
        """The client's own search leaves out the namespace."""
        found = self.server.pages("list_pipelines", "pipelines", namespace=self.server.namespace)
        return next((each.pipeline_id for each in found if each.display_name == self._name), None)

    def run(
        self, experiment: str, staged: Spec, until: str | None, readers: int, resumed: str = ""
    ) -> str:
        """Returns the run's id in KFP. The pipeline is sent along, and becomes no version."""
        _ = staging.reachable_store(staged).honours_conditions  # a write, to fail before a run does
        with _as_file(ramp.pipeline_yaml(staged, until, resumed, readers)) as file:
            account = {"service_account": staged.kubeflow.service_account}
            job = self.server.call("run_pipeline", experiment, staged.name, file, **account)
        return str(job.run_id)

    def upload(self) -> dict[str, Any]:
        """Afterwards the newest version is this one. If it already was, nothing is sent."""
        require_fit(self._spec)
        server, name, pipeline = self.server, self._name, self.pipeline_id()
        yaml = ramp.pipeline_yaml(staging.for_cluster(self._spec))
        about = ramp.pipeline_description(self._spec)
        label = f"{name}-{hashlib.sha256(yaml.encode()).hexdigest()[:12]}"
        with _as_file(yaml) as file:
            if pipeline is None:
                made = server.call("upload_pipeline", file, name, about, namespace=server.namespace)
                pipeline = made.pipeline_id
            query = {"pipeline_id": pipeline, "sort_by": "created_at desc"}
            listed = server.pages("list_pipeline_versions", "pipeline_versions", **query)
            # KFP names a pipeline's first version itself, perhaps within the same second as ours.
            versions = [each for each in listed if each.display_name != name]
            same = [each for each in versions if each.display_name.startswith(label)]
            if new := not same or same[0] is not versions[0]:
                # Going back to an earlier spec takes a new name, since names cannot repeat.
                label += f"-{len(versions)}" if same else ""
                sent = file, label, pipeline
                same = [server.call("upload_pipeline_version", *sent, description=about)]
        version = same[0].pipeline_version_id
        return {
            "pipeline": name,
            "pipeline_id": pipeline,
            "version": same[0].display_name,
            "version_id": version,
            "new": new,
            "url": server.link(f"pipelines/details/{pipeline}/version/{version}"),
        }

    def schedule(self, line: str, name: str, latest: bool) -> dict[str, Any]:
        spec, expression, version = self._spec, cron.to_kfp(line), None
        if staging.has_local_data(spec) and not latest:
            raise InputError(
                f"The cluster cannot see {spec.data.source}, so every run would get today's copy. "
                "Put the data in a bucket or on one of kubeflow.volumes, and name it there in "
                "data.source. Or add --latest, and run `stepwell upload` after each change of it."
            )
        if not (pipeline := latest and self.pipeline_id()):
            uploaded = self.upload()
            pipeline, version = uploaded["pipeline_id"], None if latest else uploaded["version_id"]
        wanted = schedules.Schedule(expression, pipeline, version, spec.kubeflow.service_account)
        return schedules.set_schedule(self.server, name, wanted, self.experiment_id)

    def schedules(self) -> list[dict[str, Any]]:
        return schedules.list_schedules(self.server)

    def unschedule(self, name: str) -> None:
        schedules.remove_schedule(self.server, name)


@contextmanager
def _as_file(yaml: str) -> Iterator[str]:
    """KFP's client takes a pipeline only as a file."""
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        (path := Path(scratch, "pipeline.yaml")).write_text(yaml, encoding="utf-8")
        yield str(path)
