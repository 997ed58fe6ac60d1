"""Getting the GPU agent into a server, and out of its way."""

import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from support import client, gpu_truth, server, ttft
from support.processes import read_each
from support.server import ROOT, uses_cupti, wait_for

pytestmark = pytest.mark.usefixtures("_bpf")

MOCKS = ROOT / "build/mocks"
PTRACE_SEIZE = 0x4206


def engine_of(running):
    return int(Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text())


def stage_of(pid):
    """How far an injection has got."""
    names = " ".join(read_each(f"/proc/{pid}/fd", os.readlink))
    return "loaded" if "ttft-ring" in names else "handed over" if "ttft-agent" in names else "none"


def trace_one(folder, running, request=None, **options):
    with ttft.Trace(folder, running.pid, "--gpu", **options) as trace:
        client.ask(running, request or client.chat_request())
    return trace


def check_one_line_and_sockets(trace, cause):
    (line,) = [line for line in trace.log.splitlines() if line.startswith("ttft: GPU time is not")]
    assert cause in line
    assert "; " in line
    assert (trace.record["join"], trace.record["unattributed_ms"]) == ("exact", 0)
    assert trace.record["gpu_prefill_ms"] is None


@contextlib.contextmanager
def under_load(running):
    statuses, done = [], threading.Event()

    def send():
        while not done.is_set() and len(statuses) < 10_000:
            statuses.append(0)
            statuses[-1] = client.ask(running, client.chat_request(max_tokens=2)).status

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        done.set()
        sender.join()
    assert set(statuses) == {200}


def kill_after(running, delay_s):
    """Without BPF to load first, the injection is most of what ttft does in that time."""
    command = [ttft.BINARY, "attach", str(running.pid), "--gpu", "--probes", "none"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as tracer:
        started = time.monotonic()
        if delay_s is None:
            assert b"GPU kernels are on" in tracer.stderr.readline()
        else:
            time.sleep(delay_s)
        tracer.kill()
    return time.monotonic() - started


@pytest.mark.parametrize("count", [25, pytest.param(200, marks=pytest.mark.full)])
def test_ttft_killed_at_any_moment_of_an_injection(tmp_path, count):
    """Each round has a new server, since one that has the agent is not injected into again."""
    rng, stages, took_s = random.Random(count), Counter(), None
    for round_ in range(count + 1):
        (folder := tmp_path / str(round_)).mkdir()
        with server.simulator(folder, "--gpu", "v2", "--async-scheduling") as running:
            with under_load(running):
                if took_s:
                    kill_after(running, rng.uniform(0, took_s))
                    assert client.ask(running, client.chat_request(max_tokens=2)).status == 200
                stage = stage_of(engine_of(running))
                stages.update([stage] if took_s else [])
                # Whatever was left behind, the next attach works.
                whole_s = kill_after(running, None)
                if stage == "none":  # so that was a whole injection, at the machine's present speed
                    took_s = whole_s
                assert client.ask(running, client.chat_request(max_tokens=2)).status == 200
            tasks = f"/proc/{engine_of(running)}/task"
            for status in read_each(tasks, lambda task: (task / "status").read_text()):
                assert "TracerPid:\t0\n" in status
        assert running.log.read_text() == ""
    print(f"\nkilled at: {dict(stages)}")
    assert len(stages) > 1


@pytest.mark.timing
@pytest.mark.parametrize("cuda", [12, 13])
def test_it_goes_quiet_on_detach_and_on_death_and_attaches_again(tmp_path, cuda):
    eager = ["--enforce-eager"] * (cuda == 12)  # there, only a first session sees graphs
    with server.simulator(tmp_path, "--gpu", "v2", "--cuda", cuda, *eager) as running:
        with under_load(running):
            with ttft.Trace(tmp_path, running.pid, "--gpu"):
                assert uses_cupti(running)
                time.sleep(0.3)
            assert not uses_cupti(running)
            kill_after(running, None)
            wait_for(lambda: not uses_cupti(running), "the agent to stop")
        trace = trace_one(tmp_path, running)
        gpu_truth.check_records([trace.record], running.truth())
        assert ("after a first trace" in trace.log) == (cuda == 12)
        status = Path(f"/proc/{engine_of(running)}/status")
        wait_for(lambda: int(status.read_text().split("RssShmem:")[1].split()[0]) < 64, "release")


@pytest.mark.timing
def test_a_second_ttft_is_told_and_a_stopped_one_lets_go(tmp_path):
    with (
        server.simulator(tmp_path, "--gpu", "v2") as running,
        ttft.Trace(tmp_path, running.pid, "--gpu") as first,
    ):
        check_one_line_and_sockets(trace_one(tmp_path, running), "another ttft")
        first.await_records(1)
        first.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: not uses_cupti(running), "the agent to stop")
    assert ttft.is_whole(first.record)
    assert "ttft did not run" in first.log


@pytest.mark.timing
def test_run_loads_it_at_start_up_with_no_ptrace(tmp_path):
    flags = ["--async-scheduling", "--gpu", "v2", "--tensor-parallel-size", 2]
    with ttft.simulator_under_run(tmp_path, ["--gpu"], *flags) as (trace, running):
        wait_for(lambda: "GPU kernels are on in 2 processes" in trace.log, "the agents")
        client.ask(running, client.chat_request(1000))
        trace.await_records(1)
        for pid in {entry["pid"] for entry in running.truth() if "members" in entry}:
            maps = Path(f"/proc/{pid}/maps").read_text()
            assert (f"{tmp_path}/ttft/ttft-agent" in maps, "memfd:ttft-agent" in maps) == (
                True,
                False,
            )
    gpu_truth.check_records([trace.record], running.truth())
    assert "mock CUPTI:" not in trace.log


@pytest.mark.timing
@pytest.mark.parametrize(
    ("probes", "cause"), [("auto", "never began to serve"), ("none", "started CUDA with ttft's")]
)
def test_run_says_why_it_found_no_agent(tmp_path, probes, cause):
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    result = ttft.run("run", "--gpu", "--probes", probes, "sleep", "0.7", env=env)
    assert (result.returncode, cause in result.stderr) == (0, True)


def test_run_puts_the_agent_nowhere_that_another_user_could_change(tmp_path):
    (cache := tmp_path / "theirs/cache").mkdir(parents=True)
    os.chown(cache.parent, 65534, 65534)
    private = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /var/cache && exec "$@"', "-"]
    env = {**os.environ, "XDG_CACHE_HOME": str(cache)}
    result = ttft.run("run", "--gpu", "printenv", "CUDA_INJECTION64_PATH", env=env, prefix=private)
    assert result.stdout.startswith("/var/cache/ttft/ttft-agent-")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "no process of the server has started CUDA"),
        ("--gpu v2 --lacks init", "no process of the server has started CUDA"),
        ("--gpu v2 --lacks cupti --cuda 12", "no libcupti"),
    ],
)
def test_no_cuda_or_no_cupti(tmp_path, flags, cause):
    if "cupti" in flags and "libcupti.so.12" in subprocess.getoutput("/sbin/ldconfig -p"):
        flags = flags.replace("12", "11")  # a driver too old for the one that this host has
    with server.simulator(tmp_path, *flags.split()) as running:
        check_one_line_and_sockets(trace_one(tmp_path, running), cause)


def test_nvidias_own_cupti_is_found_and_its_refusal_is_passed_on(tmp_path):
    (tmp_path / "libcupti.so.13").symlink_to(ROOT / ".tools/cupti/13.1/libcupti.so")
    prefix = ["env", f"LD_LIBRARY_PATH={tmp_path}"]
    with server.simulator(tmp_path, "--gpu", "v2", "--lacks", "cupti", prefix=prefix) as running:
        check_one_line_and_sockets(trace_one(tmp_path, running), "CUPTI failed with error ")


@pytest.mark.parametrize("fault", ["subscribe", "displace"])
def test_another_profiler_that_came_first(tmp_path, fault):
    with server.simulator(tmp_path, "--gpu", "v2") as running:
        client.ask(running, client.chat_request(fault={"cupti": fault}))
        check_one_line_and_sockets(trace_one(tmp_path, running), "another profiler")


def test_an_older_cupti_shows_only_that_there_has_been_another_profiler(tmp_path):
    with server.simulator(tmp_path, "--gpu", "v2", "--cuda", 12) as running:
        client.ask(running, client.chat_request(fault={"cupti": "displace"}))
        assert "another profiler has used CUPTI" in trace_one(tmp_path, running).log
        assert "another profiler" not in trace_one(tmp_path, running).log


@pytest.mark.parametrize(
    ("fault", "burst", "cause"),
    [("displace", 3000, "another profiler"), ("hoard", 100_000, "held 20 MiB")],
)
def test_buffers_that_stop_coming_back(tmp_path, fault, burst, cause):
    with server.simulator(tmp_path, "--gpu", "v2") as running:
        with ttft.Trace(tmp_path, running.pid, "--gpu") as trace:
            client.ask(running, client.chat_request(fault={"cupti": fault, "burst": burst}))
            wait_for(lambda: cause in trace.log, "the warning")
            client.ask(running, client.chat_request())
        last = [entry for entry in running.truth() if "cupti" in entry][-1]
    theirs = 1 << 1 | 1 << 2 | 1 << 10  # copies, memsets and kernels
    assert (last["subscribed"], last["enabled"]) == (0, theirs if fault == "displace" else 0)
    assert [record["outcome"] for record in trace.records] == ["ok"] * 2


def test_a_debugger_or_a_lack_of_rights_refuses_ptrace(tmp_path):
    with server.simulator(tmp_path, "--gpu", "v2") as running:
        powerless = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-all"]
        trace = trace_one(tmp_path, running, prefix=powerless)
        assert "ttft: GPU time is not seen: ptrace is refused" in trace.log
        assert trace.record["outcome"] == "ok"
        seize = f"""import ctypes, os, sys
for thread in os.listdir("/proc/{engine_of(running)}/task"):
    assert ctypes.CDLL(None).ptrace({PTRACE_SEIZE}, int(thread), 0, 0) == 0
print(flush=True), sys.stdin.read()"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", seize], **pipes) as debugger:
            debugger.stdout.readline()
            check_one_line_and_sockets(trace_one(tmp_path, running), "ptrace is refused")


@pytest.mark.timing
def test_a_fork_gets_a_line_and_its_parent_is_still_traced(tmp_path):
    with server.simulator(tmp_path, "--gpu", "v2") as running:
        trace = trace_one(tmp_path, running, client.chat_request(fault={"fork": True}))
    assert trace.log.count("a traced process forked") == 1
    gpu_truth.check_records([trace.record], running.truth())
    assert "in_a_child" not in str(trace.gpu)


def inject(pid):
    return ttft.run("attach", pid, "--gpu", "--probes", "none", "--duration", "0.1s").stderr


@contextlib.contextmanager
def victim(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("mode", "result"),
    [
        ("plain", "GPU kernels are on"),
        ("filtered", "GPU kernels are on"),
        ("killing", "seccomp filter might kill it"),
        ("busy", "no thread of the server was waiting"),
        ("cramped", "no thread of the server was waiting"),
    ],
)
def test_a_thread_gets_all_its_state_back_or_is_left_alone(mode, result):
    with victim(MOCKS / "victim", mode) as process:
        assert result in inject(process.pid)


def test_a_worker_forked_from_a_parent_that_has_the_agent():
    with victim(MOCKS / "victim", "forking") as process:
        assert "has started CUDA" in inject(process.pid)
        assert stage_of(process.pid) == "loaded"
        os.write(process.stdin.fileno(), b"\n")
        assert process.stdout.readline() == b"ready\n"
        assert "GPU kernels are on in 1 process" in inject(process.pid)


def test_a_server_may_exit_while_it_is_traced(tmp_path):
    with victim(MOCKS / "victim") as process:
        trace = ttft.Trace(tmp_path, process.pid, "--gpu", "--probes", "none").__enter__()
    assert trace.process.wait(10) == 0


def test_a_container_with_a_read_only_root_and_no_rights():
    inside = "mount -o remount,bind,ro / && exec setpriv --reuid 65534 --no-new-privs $0 filtered"
    # The mock is copied to where any user can read it.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for name in "victim", "libcuda.so.1", "libcupti.so.13":
            shutil.copy(MOCKS / name, folder)
        shutil.copy(ROOT / ".tools/cupti/13.1/libcupti.so", f"{folder}/real.so")
        container = ["env", f"MOCK_REAL_CUPTI={folder}/real.so", "unshare", "--pid", "--fork"]
        with victim(*container, "--mount-proc", "sh", "-c", inside, f"{folder}/victim") as process:
            assert "GPU kernels are on" in inject(process.pid)


def test_the_agent_asks_no_more_than_glibc_2_31_has_and_exports_one_name():
    symbols = subprocess.getoutput(f"objdump -T {ROOT}/build/agent.so")
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 31
    assert re.findall(r" g +D[FO] .* (\w+)$", symbols, re.M) == ["InitializeInjection"]
