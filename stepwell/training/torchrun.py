"""torchrun, with its store on loopback when there is one node. It takes torchrun's arguments.

It also runs as a script in a command's own Python, so it imports nothing of Stepwell.
"""

import os
import socket
import sys

from torch.distributed import TCPStore, run  # type: ignore[attr-defined]

_HOST = "127.0.0.1"


def main() -> None:
    if os.environ.get("PET_NNODES", "1") != "1":
        run.main(sys.argv[1:])
        return
    port, _store = _serve_store()  # it serves for as long as it is held
    # Only with a static rendezvous do the workers use torchrun's store, and open none of their own.
    static = ["--rdzv_backend=static", f"--rdzv_endpoint={_HOST}:{port}", "--node_rank=0"]
    run.main([*static, *sys.argv[1:]])


def _serve_store() -> "tuple[int, object]":
    """torchrun would listen on every interface, but shares a server that already has its port."""
    with socket.create_server((_HOST, 0)) as listener:
        port = listener.getsockname()[1]
        if "master_listen_fd" not in (TCPStore.__init__.__doc__ or ""):  # before 2.1
            return port, None
        return port, TCPStore(
            _HOST, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
        )


if __name__ == "__main__":
    main()
