"""Recurring runs. KFP cannot edit one, so a changed schedule is made anew."""

import json
import warnings
from typing import Any, TypedDict

import kfp_server_api

from stepwell.engines.kubeflow import cron
from stepwell.engines.kubeflow.engine import ENDED
from stepwell.engines.kubeflow.pipelines.ramp import pipeline_name
from stepwell.engines.kubeflow.server import Server
from stepwell.engines.kubeflow.staging import has_local_data
from stepwell.engines.kubeflow.versions import find_pipeline, upload
from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.text import suggest


class Schedule(TypedDict):
    name: str
    id: str
    cron: str | None
    enabled: bool
    version_id: str | None  # None if it follows the newest
    url: str


def set_schedule(server: Server, spec: Spec, line: str, name: str, latest: bool) -> Schedule:
    expression = cron.to_kfp(line)
    pipeline_id = find_pipeline(server, pipeline_name(spec)) if latest else None
    version_id = None
    if pipeline_id is None:
        if has_local_data(spec):
            warnings.warn(f"Every run will use today's copy of {spec.data.source}.", stacklevel=2)
        version = upload(server, spec)
        pipeline_id, version_id = version["pipeline_id"], None if latest else version["version_id"]
    parameters = {"recurring": True}
    account = spec.kubeflow.service_account
    earlier = [each for each in _recurring_runs(server) if each.display_name == name]
    alike = (e for e in earlier if _is(e, expression, pipeline_id, version_id, account))
    kept = next((each for each in alike if _given(each) == parameters), None)
    if kept is None:
        body = kfp_server_api.V2beta1RecurringRun(
            display_name=name,
            experiment_id=server.experiment(pipeline_name(spec)),
            pipeline_version_reference=kfp_server_api.V2beta1PipelineVersionReference(
                pipeline_id=pipeline_id, pipeline_version_id=version_id
            ),
            runtime_config=kfp_server_api.V2beta1RuntimeConfig(parameters=parameters),
            trigger=kfp_server_api.V2beta1Trigger(
                cron_schedule=kfp_server_api.V2beta1CronSchedule(cron=expression)
            ),
            mode="ENABLE",
            max_concurrency="1",
            no_catchup=True,
            service_account=account,
        )
        # The client's own method insists on a version, before kfp 2.18.
        kept = server.call("_recurring_run_api.recurring_run_service_create_recurring_run", body)
    # Only now, so that a failure above leaves the old schedule in force.
    _retire(server, [each for each in earlier if each is not kept])
    return _describe(server, kept)


def list_schedules(server: Server) -> list[Schedule]:
    return [_describe(server, each) for each in _recurring_runs(server)]


def remove_schedule(server: Server, name: str) -> None:
    every = _recurring_runs(server)
    if not (named := [each for each in every if each.display_name == name]):
        hint = suggest(name, (each.display_name for each in every))
        raise InputError(f"There is no schedule {name!r} in {server.namespace}. {hint}")
    _retire(server, named)


def _recurring_runs(server: Server) -> list[Any]:
    return list(server.pages("list_recurring_runs", "recurring_runs", namespace=server.namespace))


def _retire(server: Server, recurring_runs: list[Any]) -> None:
    """Deleting one would kill its running run, without even the exit task."""
    for each in recurring_runs:
        server.call("disable_recurring_run", each.recurring_run_id)
        if _has_a_run_going(server, each):
            warnings.warn(
                f"A run of {each.display_name!r} is going, so its schedule is only paused. "
                "The next change or removal deletes it.",
                stacklevel=2,
            )
        else:
            server.call("delete_recurring_run", each.recurring_run_id)


def _has_a_run_going(server: Server, recurring_run: Any) -> bool:
    its = {
        "key": "recurring_run_id",
        "operation": "EQUALS",
        "stringValue": recurring_run.recurring_run_id,
    }
    query = {"filter": json.dumps({"predicates": [its]}), "sort_by": "created_at desc"}
    newest = server.call("list_runs", namespace=server.namespace, **query).runs or []
    return any(run.state not in ENDED for run in newest)


def _is(
    found: Any, expression: str, pipeline_id: str, version_id: str | None, account: str | None
) -> bool:
    reference = found.pipeline_version_reference
    return bool(
        reference
        and (reference.pipeline_id, reference.pipeline_version_id or None)
        == (pipeline_id, version_id)
        and _expression(found) == expression
        and found.status == "ENABLED"
        and found.no_catchup
        and str(found.max_concurrency) == "1"
        and account in (None, found.service_account)
    )


def _given(found: Any) -> dict[str, Any]:
    return (found.runtime_config and found.runtime_config.parameters) or {}


def _expression(found: Any) -> str | None:
    schedule = found.trigger and found.trigger.cron_schedule
    return str(schedule.cron) if schedule else None


def _describe(server: Server, found: Any) -> Schedule:
    expression, reference = _expression(found), found.pipeline_version_reference
    return Schedule(
        name=found.display_name,
        id=found.recurring_run_id,
        cron=expression and cron.from_kfp(expression),
        enabled=found.status == "ENABLED",
        version_id=(reference and reference.pipeline_version_id) or None,
        url=server.link(f"recurringrun/details/{found.recurring_run_id}"),
    )
