"""Recurring runs. KFP cannot edit one, so a changed schedule is made anew."""

import warnings
from typing import Any, TypedDict

from stepwell.errors import InputError
from stepwell.kubeflow import cron
from stepwell.kubeflow.server import Server
from stepwell.kubeflow.staging import has_local_data
from stepwell.kubeflow.versions import find_pipeline, upload
from stepwell.pipelines.ramp import pipeline_name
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
    account = spec.kubeflow.service_account
    earlier = [each for each in _recurring_runs(server) if each.display_name == name]
    kept = next((e for e in earlier if _is(e, expression, pipeline_id, version_id, account)), None)
    kept = kept or server.call(
        "create_recurring_run",
        server.experiment(pipeline_name(spec)),
        name,
        cron_expression=expression,
        max_concurrency="1",  # the API spells its 64-bit numbers as text
        no_catchup=True,
        pipeline_id=pipeline_id,
        version_id=version_id,
        service_account=account,
    )
    # Only now, so that a failure above leaves the old schedule in force.
    _delete(server, [each for each in earlier if each is not kept])
    return _describe(server, kept)


def list_schedules(server: Server) -> list[Schedule]:
    return [_describe(server, each) for each in _recurring_runs(server)]


def remove_schedule(server: Server, name: str) -> None:
    every = _recurring_runs(server)
    if not (named := [each for each in every if each.display_name == name]):
        hint = suggest(name, (each.display_name for each in every))
        raise InputError(f"There is no schedule {name!r} in {server.namespace}. {hint}")
    _delete(server, named)


def _recurring_runs(server: Server) -> list[Any]:
    return list(server.pages("list_recurring_runs", "recurring_runs", namespace=server.namespace))


def _delete(server: Server, recurring_runs: list[Any]) -> None:
    for each in recurring_runs:
        server.call("delete_recurring_run", each.recurring_run_id)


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
        and not (found.runtime_config and found.runtime_config.parameters)
    )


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
