"""Reads process trees from /proc, and sets how processes are scheduled."""

import contextlib
import errno
import os
import re
from pathlib import Path

CAP_SYS_NICE = 23


def read_each(folder, read):
    """Calls read on each entry of a /proc folder, and skips the entries that vanish meanwhile."""
    found = []
    for path in Path(folder).iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append(read(path))
    return found


def threads_of(pid):
    """Empty if the process has gone."""
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except (FileNotFoundError, ProcessLookupError):
        return []


def process_tree(pid):
    """The process and all its descendants."""
    tree = [pid]
    for thread in threads_of(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in Path(f"/proc/{pid}/task/{thread}/children").read_text().split():
                tree += process_tree(int(child))
    return tree


def has_capability(number):
    effective = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1]
    return bool(int(effective, 16) >> number & 1)


def set_policy(threads, policy):
    """SCHED_IDLE gives a thread only spare CPU time, and any other thread preempts it at once.

    Does nothing without CAP_SYS_NICE, because a thread could then not leave SCHED_IDLE again.
    """
    for thread in threads if has_capability(CAP_SYS_NICE) else []:
        try:
            os.sched_setscheduler(thread, policy, os.sched_param(0))
        except OSError as error:
            # The thread may have ended, and gVisor has no SCHED_IDLE.
            if error.errno not in (errno.ESRCH, errno.EINVAL):
                raise


def set_policy_of_tree(pid, policy):
    set_policy([thread for each in process_tree(pid) for thread in threads_of(each)], policy)


def with_title(title, *command):
    """A command that runs under a shell. If its parent were Python, that would embed the engine."""
    return ["bash", "-c", '(exec -a "$0" "$@"); exit', title, *map(str, command)]
