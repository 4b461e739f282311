"""Uploading a spec as a version of its pipeline."""

import hashlib
from typing import Any, TypedDict

from stepwell.engines.kubeflow.pipelines.ramp import (
    pipeline_description,
    pipeline_name,
    pipeline_yaml,
)
from stepwell.engines.kubeflow.server import Server, package
from stepwell.engines.kubeflow.staging import for_cluster
from stepwell.spec import Spec


class Version(TypedDict):
    pipeline: str
    pipeline_id: str
    version: str
    version_id: str
    new: bool
    url: str


def upload(server: Server, spec: Spec) -> Version:
    """Afterwards the newest version is this one. If it already was, nothing is sent."""
    name = pipeline_name(spec)
    pipeline_id = find_pipeline(server, name)
    yaml = pipeline_yaml(for_cluster(spec))
    label = f"{name}-{hashlib.sha256(yaml.encode()).hexdigest()[:12]}"
    about = pipeline_description(spec)
    with package(yaml) as file:
        if pipeline_id is None:
            created = server.call("upload_pipeline", file, name, about, namespace=server.namespace)
            pipeline_id = created.pipeline_id
        # KFP names a pipeline's first version itself, perhaps within the same second as ours.
        versions = [each for each in _versions(server, pipeline_id) if each.display_name != name]
        same = [version for version in versions if version.display_name.startswith(label)]
        if new := not same or same[0] is not versions[0]:
            # Going back to an earlier spec takes a new name, since names cannot repeat.
            label += f"-{len(versions)}" if same else ""
            same = [
                server.call("upload_pipeline_version", file, label, pipeline_id, description=about)
            ]
    version_id = same[0].pipeline_version_id
    return Version(
        pipeline=name,
        pipeline_id=pipeline_id,
        version=same[0].display_name,
        version_id=version_id,
        new=new,
        url=server.link(f"pipelines/details/{pipeline_id}/version/{version_id}"),
    )


def find_pipeline(server: Server, name: str) -> str | None:
    """The client's own search leaves out the namespace."""
    pipelines = server.pages("list_pipelines", "pipelines", namespace=server.namespace)
    return next((each.pipeline_id for each in pipelines if each.display_name == name), None)


def _versions(server: Server, pipeline_id: str) -> list[Any]:
    """Newest first."""
    query = {"pipeline_id": pipeline_id, "sort_by": "created_at desc"}
    return list(server.pages("list_pipeline_versions", "pipeline_versions", **query))
