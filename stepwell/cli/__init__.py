"""The command line."""

import gc


def main() -> None:
    try:
        from stepwell.cli.commands import app

        app(prog_name="stepwell")
    except KeyboardInterrupt:  # before a command has begun, or after it has ended
        raise SystemExit(1) from None
    finally:
        gc.freeze()  # or Python would spend half a second collecting torch's objects as it exits
