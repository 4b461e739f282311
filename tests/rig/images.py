"""Building and running images, against servers on loopback."""

import base64
import json
import os
import shutil
import threading
import urllib.request
from contextlib import contextmanager
from functools import cached_property
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rig.gitlab import call
from rig.job_image import STORAGE, JobImage
from rig.programs import ROOT, free_port, need
from rig.servers import answers, running

BASE_ARCHIVE = ROOT / ".rig/debian-with-python.tar"  # .ci/install-system-tools makes it
# With chroot isolation, buildah may exit before it has passed on what a container printed last.
OUTPUT = Path("/output/printed")
PASSWORD = "loopback-only-password"
LOGIN = base64.b64encode(f"ci:{PASSWORD}".encode()).decode()
BCRYPT_OF_PASSWORD = "$2b$04$oc9.HaQO5xF9tGJaHPjIuOEDDZwFGcKlfsZC4GY8nAaKiIxxYyORe"


class Builder:
    """A registry with a password, a package index, and buildah with a storage of its own."""

    def __init__(self, folder, wheel):
        self.folder = folder
        self.registry = f"127.0.0.1:{free_port()}"
        self.asked = asked = []
        self.bytecode = folder / "bytecode"
        self.output = folder / "output"
        for writable in (self.bytecode, self.output):
            writable.mkdir()
            writable.chmod(0o777)

        class Index(SimpleHTTPRequestHandler):
            def __init__(self, *arguments):
                super().__init__(*arguments, directory=folder / "index")

            def log_message(self, *_):
                asked.append(self.path)

        (folder / "index/cpu/torch").mkdir(parents=True)
        (folder / "index/cpu/torch" / wheel.name).symlink_to(wheel)
        self.index = ThreadingHTTPServer(("127.0.0.1", 0), Index)
        self.index_address = f"127.0.0.1:{self.index.server_port}"

        overlay = "overlay" in Path("/proc/filesystems").read_text()
        on_overlay = call("stat", "--file-system", "--format=%T", folder).stdout.startswith("overl")
        plain_http = f'[[registry]]\nlocation="{self.registry}"\ninsecure=true'
        self.write(".config/containers/registries.conf", plain_http)
        self.settings = {
            "STORAGE_DRIVER": "overlay" if overlay and not on_overlay else "vfs",
            "BUILDAH_ISOLATION": "chroot",
            "REGISTRY_AUTH_FILE": self.write(
                "auth.json", json.dumps({"auths": {self.registry: {"auth": LOGIN}}})
            ),
            "TMPDIR": folder,
            "GOGC": "400",  # or buildah collects garbage all the while it packs a layer
            "CONTAINERS_STORAGE_CONF": self.write(
                "storage.conf", f'[storage]\ngraphroot="{folder}/graph"\nrunroot="{folder}/run"'
            ),
            "HOME": folder,  # buildah 1.28 heeds CONTAINERS_REGISTRIES_CONF in some commands only
        }
        # The builds follow each other, so the other tests must not hold them up.
        self.priority = ["nice", "--adjustment=-7"]
        # In a mount namespace of its own, whatever buildah mounts ends with it.
        self.prefix = [*self.priority, "unshare", "--mount", "env"]
        self.prefix += [f"{name}={value}" for name, value in self.settings.items()]

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text + "\n")
        return self.folder / name

    @contextmanager
    def serving(self):
        users = self.write("htpasswd", f"ci:{BCRYPT_OF_PASSWORD}")
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "registry")}},
            "auth": {"htpasswd": {"realm": "tests", "path": str(users)}},
            "http": {"addr": self.registry},
        }
        file = self.write("registry.yml", json.dumps(settings))
        threading.Thread(target=self.index.serve_forever, daemon=True).start()
        command, root = [need("docker-registry"), "serve", file], f"http://{self.registry}/"
        try:
            with running(command, self.folder, lambda: answers(root)):
                yield self
        finally:
            self.index.shutdown()
            self.index.server_close()
            shutil.rmtree(self.folder)

    def manifest(self, repository, tag):
        """The digest and the layers of an image, as the registry has it."""
        headers = {
            "Accept": "application/vnd.oci.image.manifest.v1+json",
            "Authorization": f"Basic {LOGIN}",
        }
        address = f"http://{self.registry}/v2/{repository}/manifests/{tag}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(address, headers=headers)) as answer:
            return answer.headers["Docker-Content-Digest"], json.load(answer)["layers"]

    def buildah(self, *arguments, status=0):
        result = call(*self.prefix, need("buildah"), *arguments, status=status)
        return result.stdout + result.stderr if status else result.stdout.strip()

    def debian_with_python(self):
        """Stands in for the default base image, which a test cannot count on reaching."""
        container = self.buildah("from", "scratch")
        self.buildah("add", container, BASE_ARCHIVE, "/")
        self.buildah("config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
        image = f"{self.registry}/base"
        self.buildah("commit", "--rm", container, f"docker://{image}")
        return image

    @cached_property
    def job_image(self):
        return JobImage(self.folder / "job")

    def build(self, repository, base, variant="cpu", privileged=True):
        """Run a build job in its image. Returns its log, and the new image by its digest.

        A privileged job shares this machine's images, which saves pulling gigabytes.
        """
        name = repository.folder.name
        mirror = f"http://ci:{PASSWORD}@{self.index_address}/mirror"
        # Compiling all of torch takes longer than installing it. `shell` compiles what it imports.
        pip = f"[global]\nextra-index-url = {mirror}\n[install]\ncompile = false"
        variables = {
            "CI_REGISTRY": self.registry,
            "CI_REGISTRY_IMAGE": f"{self.registry}/{name}",
            "BUILD_CUDA": "true",
            "CI_REGISTRY_USER": "ci",
            "CI_REGISTRY_PASSWORD": PASSWORD,
            "REGISTRY_AUTH_FILE": self.write("job-auth.json", "{}"),  # the job has to log in
            "HOME": self.folder,
            "PIP_CONFIG_FILE": self.write("pip.conf", pip),
            "BUILD_FLAGS": f"--build-arg BASE_IMAGE={base} "
            f"--build-arg TORCH_CPU_INDEX=http://{self.index_address}/cpu",
        }
        if authorities := os.environ.get("PIP_CERT"):
            variables["PIP_CERT"] = shutil.copy(authorities, self.folder / "authorities.pem")
        mounts = {folder: folder for folder in (self.folder, repository.folder)}
        if privileged:
            mounts[STORAGE] = self.folder / "graph"
            variables["STORAGE_DRIVER"] = self.settings["STORAGE_DRIVER"]
        variables |= self.job_image.entering(mounts, privileged)
        prefix = [*self.priority, "env", f"TMPDIR={self.folder}", "GOGC=400"]
        log = repository.ci(f"build-{variant}", variables=variables, prefix=prefix)
        # The job's buildah leaves a note to use netavark, which this machine's may lack.
        (self.folder / "graph/defaultNetworkBackend").unlink(missing_ok=True)
        digest, _ = self.manifest(name, repository.sha + ("" if variant == "cpu" else "-cuda"))
        return log, f"{self.registry}/{name}@{digest}"

    def shell(self, image, script, files=None):
        """Run as the image's own user, with no network, and with `files` copied to /input."""
        container = self.buildah("from", "--quiet", image)
        if files:
            self.buildah("copy", container, files, "/input")
        cache = [f"--volume={self.bytecode}:/bytecode", "--env=PYTHONPYCACHEPREFIX=/bytecode"]
        run = [*self.prefix, need("buildah"), "run", *cache, self.output_volume, container]
        call("unshare", "--net", *run, "--", "sh", "-ec", f"exec >{OUTPUT}\n{script}")
        return self.take_output()

    @property
    def output_volume(self):
        return f"--volume={self.output}:{OUTPUT.parent}"

    def take_output(self):
        """What a container has written to OUTPUT."""
        printed = (file := self.output / OUTPUT.name).read_text()
        file.unlink()  # the next container may have another user
        return printed
