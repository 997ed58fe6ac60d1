"""Loads that delay requests in known ways, and the causes that ttft gives for them."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import client, ttft
from support.processes import process_tree


def named(name, prompt=20, fault=None, **fields):
    headers = {"X-Request-Id": name, **({"X-Fault": fault} if fault else {})}
    return client.chat_request(prompt, headers, **fields)


def steady(seconds, name="r", from_s=0, gap_s=0.15, prompt=200, **fields):
    count = round(seconds / gap_s)
    return [(from_s + gap_s * i, named(f"{name}{i}", prompt, **fields)) for i in range(count)]


def pid_of(server, title="EngineCore"):
    """The server's process with that title."""
    titles = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in process_tree(server.pid)}
    (pid,) = [pid for pid in titles if title in titles[pid]]
    return pid


def freeze(server, seconds, title="EngineCore"):
    """A cue's function, which stops the server's process with that title for a while."""
    engine = pid_of(server, title)

    def act():
        os.kill(engine, signal.SIGSTOP)
        time.sleep(seconds)
        os.kill(engine, signal.SIGCONT)

    return act


def play(server, *cues):
    """Acts out cues. A cue is a time in seconds, with a request to send or a function to call."""
    began = time.monotonic()

    def follow(cue):
        at_s, act = cue
        time.sleep(max(0, began + at_s - time.monotonic()))
        return act() if callable(act) else client.ask(server, act)

    with ThreadPoolExecutor(len(cues)) as threads:
        return list(threads.map(follow, cues))


def traced(folder, server, *cues, options=()):
    with ttft.Trace(folder, server.pid, *options) as trace:
        play(server, *cues)
        time.sleep(0.3 if options else 0)
    return trace


def findings(trace):
    table = ttft.run("report", trace.capture).stdout
    assert ttft.width_of(table) <= 100, table
    return ttft.report(trace.capture, "--quiet")["findings"]


def top(trace, expected):
    """Checks that the expected finding comes first, and returns that finding."""
    found = findings(trace)
    shown = ttft.run("report", trace.capture, "--list").stdout
    assert [finding["id"] for finding in found[:1]] == [expected], shown
    assert found[0]["title"] in shown
    assert found[0]["requests"] == sum(record["cause"] == expected for record in trace.records)
    assert explain(trace, found[0]["worst_id"])["cause"]["id"] == expected
    return found[0]


def explain(trace, id_=None):
    arguments = ["explain", trace.capture, *(["--id", id_] if id_ else [])]
    table, result = ttft.run(*arguments), ttft.run(*arguments, "--format", "json")
    assert (table.returncode, result.returncode) == (0, 0), table.stderr + result.stderr
    assert max(map(len, table.stdout.splitlines())) <= 100, table.stdout
    return json.loads(result.stdout)


def blockers(explanation):
    """Each blocker's name and role, the largest first.

    Leaves out those that only shared decode steps.
    """
    others = [each for each in explanation["blockers"] if each["role"] != "shared_decode"]
    return [(each["request_id"] or each["name"], each["role"]) for each in others]


def fake_compiler(folder):
    """Makes a program named ptxas, which sleeps for the seconds in its argument."""
    return str(shutil.copy(shutil.which("sleep"), folder / "ptxas"))


@contextlib.contextmanager
def cpu_limit(server, cpus):
    """Puts the server in a new cgroup under the tests' own, with a process that eats the limit."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    old = [path for _, controllers, path in lines if "cpu" in controllers.split(",")]
    parent = Path(f"/sys/fs/cgroup/cpu{old[0]}" if old else f"/sys/fs/cgroup{lines[-1][2]}")
    group = parent / f"ttft-test-{os.getpid()}"
    group.mkdir()
    eater = subprocess.Popen(["timeout", "60", "sh", "-c", "while :; do :; done"])
    try:
        (group / ("cpu.cfs_quota_us" if old else "cpu.max")).write_text(str(int(cpus * 100000)))
        time.sleep(0.1)
        for pid in process_tree(server.pid) + process_tree(eater.pid):
            (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        eater.terminate()
        eater.wait()
        for pid in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (parent / "cgroup.procs").write_text(pid)
        group.rmdir()
