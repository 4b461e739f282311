"""GitLab's jobs, run by gitlab-ci-local."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from rig.programs import ROOT, need
from stepwell.api.scaffold.project import init

TOOLS = Path(sys.executable).parent


def call(*command, status=0, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=1200, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


class Repository:
    """A git repository whose CI jobs run in a shell on this machine."""

    def __init__(self, folder, dockerfile):
        self.folder, self.dockerfile = folder, folder / dockerfile
        self.git("init", "--initial-branch=main")
        self.commit()

    @classmethod
    def of_stepwell(cls, folder):
        ignored = shutil.ignore_patterns(
            ".git", ".venv", ".rig", ".lint", ".stepwell", ".*_cache", "__pycache__", "tests"
        )
        return cls(shutil.copytree(ROOT, folder, ignore=ignored), "images/Dockerfile")

    @classmethod
    def of_a_user(cls, folder):
        init(folder)
        return cls(folder, "Dockerfile")

    def git(self, *arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return call("git", *author, *arguments, cwd=self.folder).stdout.strip()

    def commit(self):
        self.git("add", ".")
        self.git("commit", "--no-gpg-sign", "-m", "A change")
        self.sha = self.git("rev-parse", "HEAD")

    def ci(self, *arguments, variables=None, prefix=(), status=0):
        # The default registry of gitlab-ci-local is a host outside.
        variables = {"CI_REGISTRY": "", "CI_REGISTRY_IMAGE": ""} | (variables or {})
        command = [
            *(*prefix, need("gitlab-ci-local"), *arguments),
            *("--force-shell-executor", "--shell-isolation"),
            *(
                "--json-schema-validation=false",
                "--no-color",
                f"--home={self.folder.parent}",
            ),
            *(f"--variable={name}={value}" for name, value in variables.items()),
        ]
        environment = os.environ | {"PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
        # A first bash whose input is a socket, as Node's pipes are, would read ~/.bashrc.
        environment["SHLVL"] = "1"
        result = call(*command, cwd=self.folder, env=environment, status=status)
        return result.stdout + result.stderr

    def jobs(self, **variables):
        listed = self.ci("--list-csv", variables=variables).splitlines()
        return [line.split(";")[0] for line in listed if ";on_success;" in line]
