"""Recurring runs. KFP cannot edit one, so a changed schedule is made anew."""

import json
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from stepwell.engines.kubeflow import cron
from stepwell.engines.kubeflow.engine import ENDED
from stepwell.engines.kubeflow.server import Server
from stepwell.errors import InputError
from stepwell.text import suggest

_PARAMETERS = {"recurring": True}


class Schedule(NamedTuple):
    cron: str | None
    pipeline_id: str | None
    version_id: str | None  # None if it follows the newest
    service_account: str | None


def set_schedule(
    server: Server, name: str, wanted: Schedule, experiment_id: Callable[[], str]
) -> dict[str, Any]:
    earlier = [each for each in _recurring_runs(server) if each.display_name == name]
    if (kept := next((each for each in earlier if _is_in_force(each, wanted)), None)) is None:
        kept = _create(server, name, wanted, experiment_id())
        if wanted.service_account:
            _require_account(server, kept, wanted.service_account, earlier)
            server.call("enable_recurring_run", kept.recurring_run_id)
            kept.status = "ENABLED"
    # Only now, so that a failure above leaves the old schedule in force.
    _retire(server, [each for each in earlier if each is not kept])
    return _describe(server, kept)


def list_schedules(server: Server) -> list[dict[str, Any]]:
    return [_describe(server, each) for each in _recurring_runs(server)]


def remove_schedule(server: Server, name: str) -> None:
    every = _recurring_runs(server)
    if not (named := [each for each in every if each.display_name == name]):
        hint = suggest(name, (each.display_name for each in every))
        raise InputError(f"There is no schedule {name!r} in {server.namespace}. {hint}")
    _retire(server, named)


def _recurring_runs(server: Server) -> list[Any]:
    return list(server.pages("list_recurring_runs", "recurring_runs", namespace=server.namespace))


def _create(server: Server, name: str, wanted: Schedule, experiment_id: str) -> Any:
    """One that names an account is made paused, until KFP has shown that it kept the name."""
    version = {"pipeline_id": wanted.pipeline_id, "pipeline_version_id": wanted.version_id}
    body = {
        "display_name": name,
        "experiment_id": experiment_id,
        "pipeline_version_reference": {key: id for key, id in version.items() if id},
        "runtime_config": {"parameters": _PARAMETERS},
        "trigger": {"cron_schedule": {"cron": wanted.cron}},
        "mode": "ENABLE",
        "max_concurrency": "1",
        "no_catchup": True,
    }
    if wanted.service_account:
        body |= {"service_account": wanted.service_account, "mode": "DISABLE"}
    # The client's own method insists on a version, before kfp 2.18.
    return server.call("_recurring_run_api.recurring_run_service_create_recurring_run", body)


def _require_account(server: Server, made: Any, account: str, earlier: list[Any]) -> None:
    if made.service_account == account:
        return
    server.call("delete_recurring_run", made.recurring_run_id)
    wrong = [e for e in earlier if e.service_account != account and e.status == "ENABLED"]
    for each in wrong:
        server.call("disable_recurring_run", each.recurring_run_id)
    paused = ", and the earlier one is paused, since it runs as another account" if wrong else ""
    raise InputError(
        f"This KFP would run the schedule as {made.service_account!r}, and not as {account!r}: "
        "before 2.17, it keeps the account only of a schedule that follows the newest version. "
        f"Add --latest, or leave kubeflow.service_account out. No schedule was made{paused}."
    )


def _retire(server: Server, recurring_runs: list[Any]) -> None:
    """Deleting one would kill its running run, without even the exit task."""
    for each in recurring_runs:
        server.call("disable_recurring_run", id := each.recurring_run_id)
        its = {"key": "recurring_run_id", "operation": "EQUALS", "stringValue": id}
        query = {"filter": json.dumps({"predicates": [its]}), "sort_by": "created_at desc"}
        newest = server.call("list_runs", namespace=server.namespace, **query).runs or []
        if all(run.state in ENDED for run in newest):
            server.call("delete_recurring_run", id)
        else:
            warnings.warn(
                f"A run of {each.display_name!r} is going, so its schedule is only paused. "
                "The next change or removal deletes it.",
                stacklevel=2,
            )


def _read(found: Any) -> Schedule:
    """One that was made in the UI may lack any of these."""
    timing = found.trigger and found.trigger.cron_schedule
    version = found.pipeline_version_reference
    ids = version and version.pipeline_id, (version and version.pipeline_version_id) or None
    return Schedule(timing and timing.cron, *ids, found.service_account or None)


def _is_in_force(found: Any, wanted: Schedule) -> bool:
    if wanted.version_id and not wanted.service_account:  # KFP then fills in its default
        wanted = wanted._replace(service_account=found.service_account)
    return (
        _read(found) == wanted
        and (found.status, found.no_catchup, str(found.max_concurrency)) == ("ENABLED", True, "1")
        and (found.runtime_config and found.runtime_config.parameters) == _PARAMETERS
    )


def _describe(server: Server, found: Any) -> dict[str, Any]:
    schedule = _read(found)
    return {
        "name": found.display_name,
        "id": found.recurring_run_id,
        "cron": schedule.cron and cron.from_kfp(schedule.cron),
        "enabled": found.status == "ENABLED",
        "version_id": schedule.version_id,
        "url": server.link(f"recurringrun/details/{found.recurring_run_id}"),
    }
