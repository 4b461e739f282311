"""The image that GitLab's build job names, as a root folder in which a job's script runs."""

import os
import shlex
import shutil

import yaml

from rig.gitlab import call
from rig.programs import ROOT, unavailable

JOBS = yaml.safe_load((ROOT / "stepwell/api/scaffold/templates/gitlab-jobs.yml").read_text())
NAME = JOBS[".build"]["image"]
_ARCHIVE = ROOT / f".rig/{NAME.replace(':', '-')}.tar"  # .ci/install-system-tools makes it
STORAGE = "/var/lib/containers/storage"
# What Docker leaves to a container that is not privileged.
_CAPABILITIES = (
    "audit_write chown dac_override fowner fsetid kill mknod net_bind_service net_raw setfcap "
    "setgid setpcap setuid sys_chroot"
)
_ENTER = """
mount --bind {root} {root}
{mounts}
cd {root}
pivot_root . mnt
cd "$OLDPWD"
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec prlimit --nofile=4096 setpriv --bounding-set={capabilities} bash
"""


class JobImage:
    """It is kept between jobs, so only the first has to install its packages."""

    def __init__(self, root):
        if not _ARCHIVE.exists():
            unavailable(f"there is no stand-in for {NAME}: run .ci/install-system-tools")
        self.root = root
        root.mkdir()
        call("tar", "--extract", "--file", _ARCHIVE, "--directory", root)
        for name in ("etc/hosts", "etc/resolv.conf"):
            shutil.copy(f"/{name}", root / name)

    def entering(self, mounts, privileged):
        """The variables with which gitlab-ci-local's shell moves in here before its script.

        `mounts` has the folders of this machine, by their paths in the job.
        """
        mounts = {"/dev": "/dev", "/proc": "/proc", "/sys": "/sys"} | mounts
        binds = [
            shlex.join(["mount", "--mkdir", "--rbind", str(source), f"{self.root}{target}"])
            for target, source in mounts.items()
        ]
        # No runner may raise its limits. A privileged one can mount, as the overlay driver does.
        usual = ",".join(["-all", *(f"+{name}" for name in _CAPABILITIES.split())])
        script = _ENTER.format(
            root=shlex.quote(str(self.root)),
            mounts="\n".join(binds),
            capabilities="-sys_resource" if privileged else usual,
        )
        hook = self.root.with_name("enter-job.sh")
        enter = shlex.join(["unshare", "--mount", "sh", "-ec", script])
        hook.write_text(f"unset BASH_ENV\nexec {enter}\n")
        return {"BASH_ENV": os.fspath(hook)}
