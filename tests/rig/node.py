"""A stand-in for a scheduler and a node. A pod's command runs as a plain process, with only the
pod's own variables, and with folders in the place of its volumes. No image is involved.
"""

import base64
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from rig.katib import collect
from rig.webhooks import COLLECTOR
from support import NO_DEFAULT_HOSTS


def waiting(reason, message):
    return {"containerStatuses": [_container({"waiting": {"reason": reason, "message": message}})]}


def terminated(code, reason="Error", message=""):
    state = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": [_container(state)]}


def unschedulable(message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return {"conditions": [condition | {"message": message}]}


def _container(state):
    return {
        "name": "training",
        "state": state,
        "image": "",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
    }


class Node:
    def __init__(self, namespace, katib, folder):
        self.namespace, self.katib, self.folder = namespace, katib, folder
        self.fate = lambda index, pod: None  # a status to give the pod instead of running it
        self.pods = {}  # every pod that it has seen, by name
        self.processes = {}

    def reconcile(self):
        found = {
            p["metadata"]["name"]: p
            for p in self.namespace.all("pods")
            if "job-name" in p["metadata"].get("labels", {})
        }
        for name in list(self.processes):
            if name not in found or "deletionTimestamp" in found[name]["metadata"]:
                self.end(name)
            elif self.processes[name][0].poll() is not None:
                self._report(found[name])
        for name, pod in found.items():
            if pod["status"]["phase"] == "Pending" and "deletionTimestamp" not in pod["metadata"]:
                self.pods[name] = pod
                status = self.fate(list(self.pods).index(name), pod) or self._start(pod)
                self.namespace.patch(f"pods/{name}/status", {"status": status})

    def end(self, name):
        for process in self.processes.pop(name):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start(self, pod):
        name, [container, *others] = pod["metadata"]["name"], pod["spec"]["containers"]
        root, volumes = self.folder / name, {v["name"]: v for v in pod["spec"]["volumes"]}
        moved = set()
        for mount in container["volumeMounts"]:
            volume, path = volumes[mount["name"]], mount["mountPath"]
            if (
                "persistentVolumeClaim" not in volume
            ):  # a claim's folder is already where it belongs
                (folder := root / path[1:]).mkdir(parents=True)
                moved.add(str(Path(path).parent) if "secret" in volume else path)
            if "secret" in volume:
                secret = self.namespace.api.must(
                    "GET", self.namespace.path(f"secrets/{volume['secret']['secretName']}")
                )
                for key, value in secret["data"].items():
                    (folder / key).write_bytes(base64.b64decode(value))

        def inside(text):
            assert "$(" not in text, "Kubernetes would expand this"
            return re.sub(rf"(?<!\S)(?={'|'.join(moved)})", str(root), text).replace("$$", "$")

        env = {each["name"]: inside(each["value"]) for each in container["env"]}
        env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "HOME": str(root)}
        command = [inside(word) for word in (*container["command"], *container.get("args", []))]
        with (root / "log").open("w") as log:
            options = {"cwd": root, "stdout": log, "stderr": log, "start_new_session": True}
            self.processes[name] = [
                subprocess.Popen(command, env=NO_DEFAULT_HOSTS | env, **options)
            ]
            for sidecar in others:
                self.processes[name].append(
                    subprocess.Popen(["sh", "-c", "sleep 900; true", *sidecar["args"]], **options)
                )
        return {
            "phase": "Running",
            "conditions": [],
            "containerStatuses": [_container({"running": {}})],
        }

    def _report(self, pod):
        name = pod["metadata"]["name"]
        root, code = self.folder / name, self.processes[name][0].returncode
        self.end(name)
        if not code and pod["spec"]["containers"][-1]["name"] == COLLECTOR:
            job = pod["metadata"]["labels"]["job-name"]
            spec = self.namespace.api.must("GET", self.namespace.path(f"trials/{job}"))["spec"]
            file = root / spec["metricsCollector"]["source"]["fileSystemPath"]["path"][1:]
            assert [marker.read_text() for marker in file.parent.glob("*.pid")] == ["completed\n"]
            names = [
                spec["objective"]["objectiveMetricName"],
                *spec["objective"]["additionalMetricNames"],
            ]
            self.katib.metrics[job] = collect(file.read_text(), names)
        status = terminated(
            code if code >= 0 else 128 - code, message=(root / "log").read_text()[-2048:]
        )
        self.namespace.patch(f"pods/{name}/status", {"status": status})


@contextmanager
def reconciling(katib, node):
    """A fault of a stand-in, or a rule that the product broke, fails the test."""
    stop, errors = threading.Event(), []

    def loop():
        try:
            while not stop.wait(0.3):
                katib.reconcile()
                node.reconcile()
        except Exception as error:
            errors.append(error)
            katib.namespace.delete("experiments")  # so that the test does not wait for ever
            katib.namespace.delete("jobs")

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        for name in list(node.processes):
            node.end(name)
        if errors:
            raise errors[0]
