"""A bare Debian 12 from debootstrap, and commands run inside it."""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess

from support.server import ROOT

PRISTINE = ROOT / ".tools/debootstrap"
# Every mount is made in a namespace that ends with its command, so that deleting a root can
# never reach through one.
OWN_MOUNTS = ["unshare", "--mount", "--propagation", "private"]
# Not chroot, under which the kernel refuses new user namespaces.
ENTER = """mount --bind "$0" "$0" && cd "$0" && mount -t proc none proc &&
mount --rbind /sys sys && mount --rbind /dev dev &&
pivot_root . mnt && umount --lazy /mnt && exec "$@"
"""
HOSTS_AUTHORITIES = "/etc/hosts-authorities.crt"


def bootstrap():
    if PRISTINE.exists():
        return
    partial = PRISTINE.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    mirror = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
    command = ["debootstrap", "--variant=minbase", "bookworm", partial, mirror]
    subprocess.run([*OWN_MOUNTS, *command], check=True)
    partial.rename(PRISTINE)


class Root:
    """A fresh copy of that system. It has this host's network, and starts no service."""

    def __init__(self, path):
        bootstrap()
        subprocess.run(["cp", "-a", PRISTINE, path], check=True)
        self.path, self.folder = path, "/"
        for name in "/etc/hosts", "/etc/resolv.conf":
            shutil.copy(name, self / name)
        shutil.copy(ssl.get_default_verify_paths().cafile, self / HOSTS_AUTHORITIES)
        (self / "/usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (self / "/usr/sbin/policy-rc.d").chmod(0o755)
        (self / "/etc/dpkg/dpkg.cfg.d/no-fsync").write_text("force-unsafe-io\n")

    def __truediv__(self, name):
        return self.path / os.path.join(self.folder, name).lstrip("/")

    def prefix(self):
        """The prefix that runs a command inside this root."""
        passed = [f"{k}={v}" for k, v in os.environ.items() if re.match(r"(?i)pip_|.*_proxy$", k)]
        own = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"]
        own += ["DEBIAN_FRONTEND=noninteractive", f"PIP_CERT={HOSTS_AUTHORITIES}"]
        environment = ["env", "-i", "-C", self.folder, *passed, *own]
        return [*OWN_MOUNTS, "sh", "-c", ENTER, self.path, *environment]

    def run(self, script):
        """Returns the script's output, and shows that output if the script fails."""
        result = subprocess.run(
            [*self.prefix(), "sh", "-ec", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout[-20000:]}"
        return result.stdout


def follow_dockerfile(dockerfile, folder):
    """Runs a Dockerfile's steps without Docker. Returns the last stage and its entry point."""
    stages, root, entry_point = {}, None, None
    for step, rest in re.findall(r"^([A-Z]+) (.*)", dockerfile.replace("\\\n", ""), re.M):
        words = shlex.split(rest)
        if step == "FROM":
            assert words[0] == "debian:12-slim"
            root = stages[words[-1]] = Root(folder / f"stage{len(stages)}")
        elif step == "WORKDIR":
            (root / rest).mkdir(parents=True)
            root.folder = rest
        elif step == "COPY":
            origin = stages[words.pop(0).split("=")[1]] if words[0].startswith("--from=") else ROOT
            for name in words[:-1]:
                copy = shutil.copytree if (origin / name).is_dir() else shutil.copy
                copy(origin / name, root / words[-1])
        elif step == "RUN":
            root.run(rest)
        else:
            assert step == "ENTRYPOINT"
            entry_point = json.loads(rest)
    return root, entry_point
