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
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rig import warm, warm_python
from rig.servers import until
from rig.webhooks import job_of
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
    known = {"image": "", "imageID": "", "ready": False, "restartCount": 0}
    return {"name": "training", "state": state, **known}


BUSY = unschedulable("0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")


class Node:
    def __init__(self, namespace, folder):
        self.namespace, self.folder = namespace, folder
        self.fate = lambda index, pod: None  # a status to give the pod instead of running it
        self.pods = {}  # every pod that it has seen, by name
        self.processes = {}
        self.unreachable = set()  # pods of which it says nothing more
        self._grace_ends, self._statuses = {}, {}
        self._python = warm_python.install(folder / "bin")
        warm.run([sys.executable, "-c", ""])  # so that no pod waits for the warm server's imports

    def reconcile(self, pods):
        found = {pod["metadata"]["name"]: pod for pod in pods if job_of(pod)}
        for name in self.processes.keys() - found.keys():
            self.end(name)
        for name, pod in found.items():
            if name in self.unreachable:
                continue
            if name in self.processes and self.processes[name].poll() is not None:
                self._report(pod)
            elif "deletionTimestamp" in pod["metadata"]:
                self._terminate(pod)
            elif pod["status"]["phase"] == "Pending":
                self.pods[name] = pod
                self._set(pod, self.fate(list(self.pods).index(name), pod) or self._start(pod))

    def falls_idle(self):
        def is_idle():
            phases = {pod["status"]["phase"] for pod in self.namespace.all("pods") if job_of(pod)}
            return not (self.processes or phases & {"Pending", "Running"})

        return until(is_idle, pause=0.2)

    @contextmanager
    def meanwhile(self, action):
        """Runs it in a thread. If it fails, the test ends with its error and does not hang."""

        def act():
            try:
                action()
            except Exception:
                self.abandon()
                raise

        with ThreadPoolExecutor() as threads:
            acting = threads.submit(act)
            try:
                yield
            finally:
                acting.result()

    def abandon(self):
        """So that the test does not wait for ever."""
        self.namespace.delete("experiments")
        self.namespace.delete("jobs")

    def evict(self, name):
        """As a drain does, and as the scheduler does for a more important pod."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.namespace.create(f"pods/{name}/eviction", eviction)

    def kill(self, name):
        """All the processes of its container."""
        shell, pid_file = self.processes.get(name), self.folder / f"{name}.pid"
        if shell is None or shell.returncode is not None:
            return
        found = []
        for pid in [shell.pid, *(pid_file.read_text().split() if pid_file.exists() else [])]:
            with suppress(psutil.NoSuchProcess):
                found += [first := psutil.Process(int(pid)), *first.children(recursive=True)]
        pid_file.unlink(missing_ok=True)
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def end(self, name):
        self.kill(name)
        if process := self.processes.pop(name, None):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _terminate(self, pod):
        """As a kubelet does: SIGTERM to the container's first process alone, and later SIGKILL."""
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        if name not in self.processes:
            if pod["status"]["phase"] in ("Pending", "Running"):
                self._set(pod, {"phase": "Failed"})
            self.namespace.delete(f"pods/{name}", gracePeriodSeconds=0)
        elif uid not in self._grace_ends:
            self._grace_ends[uid] = time.monotonic() + pod["metadata"]["deletionGracePeriodSeconds"]
            self.processes[name].terminate()
        elif time.monotonic() > self._grace_ends[uid]:
            self.kill(name)

    def _start(self, pod):
        name, [container] = pod["metadata"]["name"], pod["spec"]["containers"]
        if "nodeName" not in pod["spec"]:  # or it would be deleted without a grace period
            binding = {"metadata": {"name": name}, "target": {"name": "stand-in"}}
            self.namespace.api.call("POST", self.namespace.path(f"pods/{name}/binding"), binding)
        root, moved = self._root(pod), self._mount(pod)

        def inside(text):
            assert "$(" not in text, "Kubernetes would expand this"
            return re.sub(rf"(?<!\S)(?={'|'.join(moved)})", str(root), text).replace("$$", "$")

        env = {each["name"]: inside(_value(each, pod)) for each in container["env"]}
        path = [self._python.parent, Path(sys.executable).parent, os.defpath]
        env |= {"PATH": os.pathsep.join(map(str, path)), "HOME": str(root)}
        env[warm_python.PID_FILE_VARIABLE] = str(self.folder / f"{name}.pid")
        for_warm = (warm.ADDRESS_VARIABLE, *warm._READ_AT_START)
        env = {key: value for key, value in os.environ.items() if key.startswith(for_warm)} | env
        with (root / "log").open("a") as log:
            options = {"cwd": root, "stdout": log, "stderr": log, "start_new_session": True}
            options["env"] = NO_DEFAULT_HOSTS | env
            for first in pod["spec"].get("initContainers", []):
                subprocess.run(list(map(inside, first["command"])), check=True, **options)
            self.processes[name] = subprocess.Popen([*map(inside, container["command"])], **options)
        running = {"phase": "Running", "containerStatuses": [_container({"running": {}})]}
        return running | {"conditions": [{"type": "Ready", "status": "True"}]}

    def _root(self, pod):
        return self.folder / f"{pod['metadata']['name']}-{pod['metadata']['uid'][:4]}"

    def _mount(self, pod):
        """Returns the paths that are moved. A claim's folder is already where it belongs."""
        moved, volumes = set(), {v["name"]: v for v in pod["spec"]["volumes"]}
        for mount in pod["spec"]["containers"][0]["volumeMounts"]:
            volume, path = volumes[mount["name"]], mount["mountPath"]
            if "persistentVolumeClaim" not in volume:
                (folder := self._root(pod) / path[1:]).mkdir(parents=True, exist_ok=True)
                moved.add(str(Path(path).parent) if "secret" in volume else path)
            if "secret" in volume:
                secret = self.namespace.path(f"secrets/{volume['secret']['secretName']}")
                for key, value in self.namespace.api.must("GET", secret)["data"].items():
                    (folder / key).write_bytes(base64.b64decode(value))
        return moved

    def _report(self, pod):
        name, root = pod["metadata"]["name"], self._root(pod)
        code = self.processes[name].returncode
        self.end(name)
        log = (root / "log").read_text(errors="replace")[-2048:]
        status = terminated(code if code >= 0 else 128 - code, message=log)
        in_place = pod["spec"]["restartPolicy"] == "OnFailure"
        if code and in_place and "deletionTimestamp" not in pod["metadata"]:
            count = pod["status"]["containerStatuses"][0]["restartCount"] + 1
            before = {"lastState": status["containerStatuses"][0]["state"], "restartCount": count}
            status = self._start(pod)
            status["containerStatuses"][0] |= before
        self._set(pod, status)

    def _set(self, pod, status):
        named = {"name": pod["spec"]["containers"][0]["name"]}
        if containers := status.get("containerStatuses"):
            status = status | {"containerStatuses": [containers[0] | named]}
        if self._statuses.get(uid := pod["metadata"]["uid"]) != status:
            self._statuses[uid] = status
            self.namespace.patch(f"pods/{pod['metadata']['name']}/status", {"status": status})


def _value(variable, pod):
    if "valueFrom" not in variable:
        return variable["value"]
    path = variable["valueFrom"]["fieldRef"]["fieldPath"]
    section, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
    return pod["metadata"][section][key]


@contextmanager
def reconciling(controllers, node):
    """A fault of a stand-in, or a rule that the product broke, fails the test."""
    stop, errors = threading.Event(), []

    def loop():
        revisions = [None] * 2
        try:
            while not stop.wait(0.1):
                # To spare the CPU, they look only after a change, and once more for Katib's cache.
                if (revision := node.namespace.api.revision()) != revisions.pop(0):
                    for controller in controllers:
                        controller.reconcile()
                    pods = node.namespace.all("pods")
                revisions.append(revision)
                node.reconcile(pods)
        except Exception as error:
            errors.append(error)
            node.abandon()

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
