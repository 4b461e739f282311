"""An ordinary cron line as KFP's, whose first field is seconds: it would run 0 2 * * * hourly."""

import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from stepwell.errors import InputError

_MACROS = {
    "@hourly": "0 * * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_USAGE = (
    "It takes five fields in quotes: minute (0-59), hour (0-23), day (1-31), month (1-12) and "
    "day of the week (0-7). '0 2 * * *' is every night at 02:00."
)


def to_kfp(line: str) -> str:
    line = line.strip().lower()
    fields = _MACROS.get(line, line).split()
    if len(fields) != 5:
        raise InputError(f"--cron: {line!r} has {len(fields)} fields. {_USAGE}")
    try:
        weekdays = CronSim(" ".join(fields), datetime.now(UTC)).weekdays
    except CronSimError as error:  # also for a date that never comes
        raise InputError(f"--cron: {line!r} has a {str(error).lower()}. {_USAGE}") from None
    if re.search(r"[l#]", fields[2] + fields[4]) or re.search(r"/\w*/", line):
        raise InputError(f"--cron: KFP knows no L, # or second step, as in {line!r}.")
    if 7 in weekdays and not fields[4].startswith("*"):  # KFP knows Sunday only as 0
        fields[4] = ",".join(str(day) for day in range(7) if day == 0 or day in weekdays)
    return " ".join(["0", *fields])


def from_kfp(line: str) -> str:
    """A line that needs its seconds is shown as it is."""
    first, *rest = line.split() or [""]
    return " ".join(rest) if first == "0" and len(rest) == 5 else line
