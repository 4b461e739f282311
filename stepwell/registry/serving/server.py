"""Listening on one address, in a thread. kserve's own server would take every interface."""

import shlex
import socket
import sys
import threading
from importlib.util import find_spec
from typing import Self
from unittest.mock import patch

from stepwell.errors import InputError, StepwellError
from stepwell.registry.model import Model
from stepwell.registry.signature import example_request

_GRACE_SECONDS = 25  # for the requests in progress, within the 30 that a pod has to end


class Server:
    """What `stepwell.serve` returns. It answers at `url` until it is closed, or Python ends."""

    def __init__(self, model: Model, host: str, port: int) -> None:
        if not find_spec("kserve"):
            raise InputError(
                "Serving needs Stepwell's serve extra, and for that Python 3.13 or earlier. "
                "Run `pip install '.[serve]'` in Stepwell's clone, or build the image with it."
            )
        import uvicorn

        with patch.object(sys, "argv", sys.argv[:1]):  # kserve parses it as it is imported
            from stepwell.registry.serving.app import create_app

        self.model = model
        config = uvicorn.Config(
            create_app(model),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_keep_alive=65,  # longer than that of KServe's proxy, which else gets 503s
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        listener = _listen(host, port)
        self.port: int = listener.getsockname()[1]
        self.url: str = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        self._server, self._ended = uvicorn.Server(config), threading.Event()
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()

    @property
    def example(self) -> str:
        """A command for the shell, which asks for one prediction."""
        address = shlex.quote(f"{self.url}/v2/models/{self.model.name}/infer")
        body = shlex.quote(example_request(self.model.transform))
        return f"curl {address} -H 'Content-Type: application/json' -d {body}"

    def __repr__(self) -> str:
        return f"<Server of {self.model.name}@{self.model.version} at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the server is closed or interrupted."""
        self._ended.wait()
        if not self._server.should_exit:
            raise StepwellError("The server has ended, with the error above.")

    def close(self) -> None:
        self._server.should_exit = True
        self._ended.wait()

    def _serve(self, listener: socket.socket) -> None:
        try:
            with listener:
                self._server.run([listener])
        finally:
            self._ended.set()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another with --port or "
            "--host. With --port 0, any free port is taken."
        ) from None
