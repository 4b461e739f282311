"""Root file systems that stand in for users' images, and containers of them under buildah."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from rig.gitlab import call
from rig.images import BASE_ARCHIVE
from rig.programs import ROOT, need, unavailable

IMAGES = ROOT / ".rig/images"
NVML_STUB = IMAGES / "libnvidia-ml.so.1"


def root_of(name):
    """That of "no-python" or "python-3.8". Each has bash in /opt/bin, and glibc 2.17."""
    if not (IMAGES / ".installed").exists():
        unavailable("there are no test images: run .ci/install-test-images")
    return (IMAGES / name).resolve()


class Containers:
    """Each container is empty, and is given its root file system as mounts."""

    def __init__(self, folder):
        if os.geteuid() != 0 or not BASE_ARCHIVE.exists():
            unavailable("containers here need root, and .ci/install-system-tools")
        self.folder, self.debian = folder, folder / "debian"
        self.debian.mkdir()
        call("tar", "-xf", BASE_ARCHIVE, "-C", self.debian, "./usr", "./etc")
        for name in ("bin", "lib", "lib64"):
            (self.debian / name).symlink_to(f"usr/{name}")
        storage = [f"--root={folder}/graph", f"--runroot={folder}/run", "--storage-driver=vfs"]
        self._buildah = [need("buildah"), *storage]

    def close(self):
        shutil.rmtree(self.folder)

    def run(self, root, command, mounts, variables, user=1000, network=True):
        """`mounts` are by their paths in the container. Without a network, it has only loopback."""
        container = call(*self._buildah, "from", "--dns=127.0.0.1", "scratch").stdout.strip()
        mounts = {f"/{path.name}": path for path in root.iterdir()} | mounts
        options = [f"--volume={source}:{target}" for target, source in mounts.items()]
        call(*self._buildah, "config", *(f"--env={n}={v}" for n, v in variables.items()), container)
        run = [*self._buildah, "run", "--isolation=chroot", f"--user={user}:{user}", *options]
        alone = ["--net", "sh", "-c", f'{need("ip")} link set lo up && exec "$@"', "-"]
        return subprocess.run(
            ["unshare", "--mount", *([] if network else alone), *run, container, "--", *command],
            env={"PATH": os.environ["PATH"], "TMPDIR": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=600,
        )

    def run_with_stepwell(self, command, mounts, variables):
        """In Debian with this environment, as in Stepwell's own image."""
        places = (ROOT, sys.prefix, sys.base_prefix, Path(sys.executable).resolve().parents[1])
        mounts = {str(place): place for place in places} | mounts
        variables = {"PATH": str(Path(sys.executable).parent)} | variables
        # buildah 1.28 would not look for the program on the image's PATH.
        return self.run(self.debian, ["/usr/bin/env", *command], mounts, variables)
