"""The command line."""

from stepwell.cli.commands import app


def main() -> None:
    app(prog_name="stepwell")
