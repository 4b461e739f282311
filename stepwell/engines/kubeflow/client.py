"""What the verbs for pipelines and schedules ask of this engine."""

from typing import Any

from stepwell.engines.kubeflow import schedules, versions
from stepwell.engines.kubeflow.board import board_manifest
from stepwell.engines.kubeflow.pipelines.ramp import pipeline_yaml
from stepwell.engines.kubeflow.server import Server
from stepwell.engines.kubeflow.staging import with_portable_code
from stepwell.spec import Spec


class PipelineClient:
    board_manifest = staticmethod(board_manifest)

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    def compile(self) -> str:
        return pipeline_yaml(with_portable_code(self._spec))

    def upload(self) -> dict[str, Any]:
        return dict(versions.upload(self._server(), self._spec))

    def schedule(self, cron: str, name: str, latest: bool) -> dict[str, Any]:
        return dict(schedules.set_schedule(self._server(), self._spec, cron, name, latest))

    def schedules(self) -> list[dict[str, Any]]:
        return [dict(each) for each in schedules.list_schedules(self._server())]

    def unschedule(self, name: str) -> None:
        schedules.remove_schedule(self._server(), name)

    def _server(self) -> Server:
        return Server(self._spec.kubeflow)
