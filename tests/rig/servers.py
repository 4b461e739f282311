import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from rig.programs import free_port, need, require_marker

KEY, SECRET = "rigkey", "rigsecret123"


def until(condition, seconds=120, what="the condition", pause=0.03):
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, f"{what} did not come about in {seconds} s"
        time.sleep(max(pause, min(waited / 30, 0.25)))
    return result


def answers(url, **options):
    try:
        return requests.get(url, timeout=2, **options).ok
    except OSError:
        return False


@contextmanager
def running(command, folder, ready=lambda: True, env=None):
    log = folder / f"{os.path.basename(command[0])}.log"  # noqa: PTH119
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            # Most servers are written in Go, whose collector would take much of their time.
            env=os.environ | {"GOGC": "400"} | (env or {}),
            cwd=folder,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        until(lambda: process.poll() is not None or ready(), what=f"{log} being ready")
        assert process.poll() is None, log.read_text()[-2000:]
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def minio(folder, key=KEY, secret=SECRET):
    address = f"127.0.0.1:{free_port()}"
    command = [need("minio"), "server", folder / "s3", "--address", address, "--certs-dir", folder]
    env = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret}
    env |= dict.fromkeys(("MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"), "off")
    with running(command, folder, lambda: answers(f"http://{address}/minio/health/cluster"), env):
        yield f"http://{address}"


@contextmanager
def seaweedfs(folder, version="4.18"):
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        *(
            need(f"weed-{version}"),
            "server",
            f"-dir={folder}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
        ),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=200"),
        "-master.peers=none",  # or the first write waits for an election
        *("-s3", "-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())),
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    env = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with running(command, folder, lambda: answers(f"{url}/healthz"), env):
        yield url


@contextmanager
def gcs_emulator(folder):
    require_marker("the emulator of Google's storage")
    port = free_port()
    start = ["start", "--host", "127.0.0.1", "--port", port, "--in-memory"]
    url = f"http://127.0.0.1:{port}"
    with running(
        [sys.executable, "-m", "gcp_storage_emulator", *start], folder, lambda: answers(url)
    ):
        yield url


@cache
def s3_client(url, key=KEY, secret=SECRET):
    import boto3

    keys = {"aws_access_key_id": key, "aws_secret_access_key": secret}
    return boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)


def new_bucket(url, *keys):
    name = f"bucket-{os.urandom(4).hex()}"
    s3_client(url, *keys).create_bucket(Bucket=name)
    return name


def s3_variables(url):
    return {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}


@contextmanager
def serving(respond, tls=None):
    """`respond(request, body)` gives a status, headers and a body, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            reply = respond(self, self.rfile.read(int(self.headers.get("Content-Length") or 0)))
            if reply is None:
                self.close_connection = True
                return
            status, headers, body = reply
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            self.close_connection |= self.command != "HEAD" and len(body) < int(
                headers.get("Content-Length", 0)
            )

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
