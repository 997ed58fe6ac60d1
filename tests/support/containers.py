"""Mocks a container runtime with util-linux's tools. Most functions return a command prefix."""

import contextlib
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

from support.server import ROOT, wait_for

CLOCK_AHEAD_S = 5000
HOST_UID = 100_000
SYSTEM_CALLS = {
    "x86_64": {"bpf": 321, "perf_event_open": 298, "pidfd_open": 434, "ptrace": 101, "connect": 42},
    "aarch64": {
        "bpf": 280,
        "perf_event_open": 241,
        "pidfd_open": 434,
        "ptrace": 117,
        "connect": 203,
    },
}

# The checkout is an overlay, as an image is. Only /tmp, /dev and the test's folder can be written.
ENTER = f"""
work=$1 root=$1/root checkout=$2
shift 2
mkdir -p "$root" "$work/layer"
chmod -R a+rwX "$work"
mount -t tmpfs -o mode=755 none "$root"
share() {{ mkdir -p "$root$1" && mount --rbind "$1" "$root$1"; }}
seal() {{ share "$1" && mount -o remount,bind,ro "$root$1"; }}
for name in /bin /sbin /lib /lib64 /usr /etc; do
    if [ -L $name ]; then cp -P $name "$root"; elif [ -d $name ]; then seal $name; fi
done
share /dev && share /sys && share /proc
mkdir "$root/tmp" "$root/old" && mount -t tmpfs none "$root/tmp"
mkdir -p "$root$checkout" "$root$work"
mount -t overlay -o "lowerdir=$work/layer:$checkout" none "$root$checkout"
for name in .engines .tools; do
    if [ -L "$checkout/$name" ]; then seal "$(realpath "$checkout/$name")"; fi
done
mount --bind "$work" "$root$work"
cd "$root" && PATH=$PATH:/sbin pivot_root . old && cd / && umount -l /old
mount -o remount,bind,ro /
export HOME=/tmp TMPDIR=/tmp MOCK_REAL_CUPTI="$checkout/.tools/cupti/13.1/libcupti.so"
exec setpriv --reuid {HOST_UID} --regid {HOST_UID} --clear-groups \\
    unshare --map-root-user --net --uts --ipc --cgroup --time --monotonic {CLOCK_AHEAD_S} \\
    --pid --fork --mount-proc --kill-child sh -c 'ip link set lo up && exec "$@"' - "$@"
"""

FILTER = """
import ctypes, os, struct, sys
call, action = map(int, sys.argv[1:3])
LOAD, IF_EQUAL, RETURN, ALLOW = 0x20, 0x15, 0x06, 0x7FFF0000
steps = (LOAD, 0, 0, 0), (IF_EQUAL, 0, 1, call), (RETURN, 0, 0, action), (RETURN, 0, 0, ALLOW)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
PR_SET_SECCOMP, MODE_FILTER = 22, 2
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, MODE_FILTER, program) == 0
os.execvp(sys.argv[3], sys.argv[3:])
"""


def container(folder):
    """Runs a command as pid 1 in all eight namespaces, with a read-only root and no rights."""
    return ["unshare", "--mount", "sh", "-ec", ENTER, "-", str(folder), str(ROOT)]


@contextlib.contextmanager
def started(running):
    """Starts a Server in a container, and ends it with SIGKILL: unshare forwards no signal."""
    with running:
        try:
            yield running
        finally:
            os.killpg(running.pid, signal.SIGKILL)


def first_child(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


def debug_container(running):
    """Shares the running server's pid and network namespaces, with its own mounts and clock."""
    enter = ["nsenter", "--target", str(first_child(running.pid)), "--pid", "--net"]
    return [*enter, "unshare", "--mount-proc", "--time", "--monotonic", "77", "--fork"]


def with_only(*capabilities):
    kept = "".join(f",+{name.lower()}" for name in capabilities)
    return ["setpriv", "--inh-caps=-all", f"--bounding-set=-all{kept}"]


def refusing(call, error):
    """A seccomp filter that fails the call with error, or kills the caller if error is None."""
    fail, kill = 0x50000, 0x80000000
    number = SYSTEM_CALLS[platform.machine()][call]
    return [sys.executable, "-Sc", FILTER, str(number), str(fail | error if error else kill)]


def after_mounting(script):
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "-"]


@contextlib.contextmanager
def cgroup(path):
    """Makes that path under a new cgroup within the tests' own, and removes it all afterwards."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    mount = next(fields[1] for fields in mounts if fields[2] == "cgroup2")
    own = Path("/proc/self/cgroup").read_text().split("0::")[-1].strip()
    top = Path(tempfile.mkdtemp(prefix="ttft-test-", dir=mount + own))
    (group := top / path).mkdir(parents=True)
    try:
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(group)]
    finally:
        wait_for(lambda: "populated 0" in (top / "cgroup.events").read_text(), "an empty cgroup")
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)


def gvisor(folder):
    """A prefix that runs a command under gVisor, with a private copy of the host's files."""
    return ["runsc", "--root", folder, "--network=none", "--ignore-cgroups", "do"]
