"""AWS's settings, as its own tools find them: in the environment, or else in a profile."""

import configparser
import os
from dataclasses import dataclass, field
from typing import Self

from stepwell.errors import InputError
from stepwell.spec.paths import user_path

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


@dataclass(frozen=True)
class Profile:
    name: str
    values: dict[str, str] = field(repr=False)

    @classmethod
    def current(cls) -> Self:
        return cls.named(
            os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or "default"
        )

    @classmethod
    def named(cls, name: str) -> Self:
        config, credentials = map(_sections, _FILES)
        default = config.get("default") if name == "default" else None
        parts = [default, config.get(f"profile {name}"), credentials.get(name)]
        if name != "default" and parts == [None] * 3:
            files = " or ".join(map(_path, _FILES))
            raise InputError(f"There is no AWS profile {name!r} in {files}.")
        values = {key: value for part in parts for key, value in (part or {}).items()}
        return cls(name, config.get(f"services {values.get('services')}", {}) | values)

    def get(self, key: str) -> str | None:
        return self.values.get(key) or None

    def setting(self, key: str) -> str | None:
        """One that a variable overrules."""
        return os.environ.get(f"AWS_{key.upper()}") or self.get(key)

    def endpoint(self, service: str) -> str | None:
        variables = f"AWS_ENDPOINT_URL_{service.upper()}", "AWS_ENDPOINT_URL"
        keys = f"{service}.endpoint_url", "endpoint_url"
        return next(filter(None, (*map(os.environ.get, variables), *map(self.get, keys))), None)


def _path(variable: str) -> str:
    return str(user_path(os.environ.get(variable) or _FILES[variable]))


def _sections(variable: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_path(variable), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):  # its message would quote a line, with the key
        raise InputError(
            f"{_path(variable)} cannot be read. It should be UTF-8 text, with lines such as "
            "[default] and name = value."
        ) from None
    return {
        " ".join(title.replace('"', "").replace("'", "").split()): _flat(dict(parser[title]))
        for title in parser.sections()
    }


def _flat(section: dict[str, str]) -> dict[str, str]:
    """What is indented below `s3 =` becomes `s3.name`."""
    return section | {
        f"{key}.{name.strip()}": value.strip()
        for key, block in section.items()
        for name, _, value in (line.partition("=") for line in block.splitlines()[1:])
    }
