"""The command line."""


def main() -> None:
    try:
        from stepwell.cli.commands import app

        app(prog_name="stepwell")
    except KeyboardInterrupt:  # before a command has begun, or after it has ended
        raise SystemExit(1) from None
