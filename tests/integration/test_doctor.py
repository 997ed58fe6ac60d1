"""Each thing that ttft doctor can find amiss, provoked with no change to the host."""

import contextlib
import errno
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from integration.test_agent import MOCKS, PTRACE_SEIZE, engine_of, inject, stage_of, victim
from integration.test_attach import one_line
from support import fleet, gguf, llama, server, trtllm, ttft
from support.containers import after_mounting, refusing, with_only
from support.fleet import in_own_pids, within
from support.server import ROOT

pytestmark = pytest.mark.usefixtures("_bpf")

# It has a server's command line, and a port.
IDLER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print("ready", flush=True)
sys.stdin.read()
"""


def doctor(*arguments, **options):
    """Each check, by name, as one line."""
    result = ttft.run("doctor", *arguments, "-f", "json", **{"binary": ttft.BINARY, **options})
    report = json.loads(result.stdout)
    assert result.stderr == ""
    assert result.returncode == (not report["can_attach"])
    assert report["can_attach"] == all(check["verdict"] != "fail" for check in report["checks"])
    assert all(bool(check["cure"]) == (check["verdict"] != "ok") for check in report["checks"])
    return {c["name"]: f"{c['verdict']}: {c['finding']}; {c['cure']}" for c in report["checks"]}


def says(checks, name, pattern):
    assert re.match(pattern, checks[name]), checks


def showing(folder, path, text):
    """A prefix under which that file holds that text. A missing one takes its folder's place."""
    (fake := within(folder) / "fake").write_text(text)
    if Path(path).exists():
        return after_mounting(f"mount --bind {fake} {path}")
    above = next(each for each in Path(path).parents if each.exists())
    made = f"mkdir -p {Path(path).parent}; cp {fake} {path}"
    return after_mounting(f"mount -t tmpfs none {above}; {made}")


@contextlib.contextmanager
def idler(folder, name, *arguments):
    (folder / name).write_text(IDLER)
    with victim(sys.executable, folder / name, *arguments) as process:
        yield process


@pytest.fixture(scope="module")
def healthy(_bpf, tmp_path_factory):
    with server.simulator(tmp_path_factory.mktemp("healthy"), "--gpu", "v2") as running:
        yield running


def test_all_is_well_and_the_server_is_left_alone(tmp_path, healthy):
    checks = doctor("--port", healthy.port, binary=ttft.SANITIZED)
    # The simulator does not have vLLM's command line.
    assert [name for name, line in checks.items() if not line.startswith("ok: ")] == ["parts"]
    says(checks, "kernel", f"ok: Linux {re.escape(platform.release())} on")
    says(checks, "server", rf"ok: vLLM \(pid {healthy.pid}, port {healthy.port}, 2 processes\)")
    says(checks, "cupti", f"ok: pid {engine_of(healthy)} has loaded CUDA and libcupti.so.13")
    assert stage_of(engine_of(healthy)) == "none"
    # It would be killed for touching the server.
    for call in "ptrace", "connect":
        assert doctor(healthy.pid, prefix=refusing(call, None)) == checks
    assert ttft.run("doctor", healthy.pid, "-o", tmp_path / "out").stdout == ""
    lines = (tmp_path / "out").read_text().splitlines()
    rows = [line.split()[:2] for line in lines[:-2] if not line.startswith(" ")]
    assert rows == [[line.split(":")[0], name] for name, line in checks.items()]
    assert lines[-1].endswith(" can attach.")


def test_the_table_fits_and_holds_no_command_line_or_host_name(tmp_path):
    rename = ["unshare", "--uts", "sh", "-c", 'hostname private-host && exec "$@"', "-"]
    with idler(tmp_path, "vllm", "serve", "private/model", "--api-key", "private-key") as process:
        result = ttft.run("doctor", process.pid, prefix=[*rename, *with_only()])
    assert result.returncode == 1
    assert "vLLM" in result.stdout
    assert "private" not in result.stdout + result.stderr
    assert str(tmp_path) not in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 100
    assert re.search(r"^fail +privileges .*\n +Try: run ttft with sudo", result.stdout, re.M)


@pytest.mark.parametrize(
    ("prefix", "name", "pattern"),
    [
        (["setarch", "--uname-2.6"], "kernel", r"warn: Linux 2\.6.* older than 5\.15"),
        (after_mounting("mount -t tmpfs none /sys/kernel/btf"), "btf", "fail: .*DEBUG_INFO_BTF"),
        (
            after_mounting("mount -t tmpfs x /sys/kernel/btf; mount -t tmpfs x /proc/sys/kernel"),
            "btf",
            "fail: this kernel has no BPF.*--probes none",
        ),
        (["unshare", "--pid", "--fork"], "proc", "fail: .*--mount-proc"),
        (with_only(), "privileges", "fail: uid 0, with no capability.*sudo"),
        (with_only("BPF"), "privileges", "fail: uid 0, with BPF, may not"),
        (["unshare", "--map-root-user"], "privileges", "fail: ttft is in a user namespace"),
        (refusing("bpf", errno.EPERM), "probes", "fail: .*under a seccomp filter"),
        (
            refusing("bpf", errno.EINVAL),
            "probes",
            "fail: the kernel refused the BPF programs: .*--verbose",
        ),
        (refusing("perf_event_open", errno.EPERM), "uprobes", "warn: .*CONFIG_UPROBE_EVENTS"),
        (refusing("perf_event_open", errno.EPERM), "profile", "warn: perf events are refused"),
        (with_only("BPF", "PERFMON"), "access", "warn: .*CAP_SYS_PTRACE"),
        (with_only("BPF", "PERFMON"), "cupti", "unknown: .*cannot be seen"),
        (with_only("BPF", "PERFMON"), "ptrace", "warn: ptrace is refused"),
        (["setarch", "linux32"], "ptrace", "warn: .*x86-64 only, and this is .*ttft run --gpu"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_host_and_attach_agrees(healthy, prefix, name, pattern):
    checks = doctor(healthy.pid, prefix=prefix)
    says(checks, name, pattern)
    attach = ttft.run("attach", healthy.pid, "--duration", "1ms", prefix=prefix, binary=ttft.BINARY)
    assert attach.returncode == any(line.startswith("fail") for line in checks.values())


def test_without_root_it_says_what_it_could_not_check(healthy):
    # By descriptor, since that user may have no way to the checkout.
    with ttft.BINARY.open() as program:
        nobody = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
        binary, fds = f"/proc/self/fd/{program.fileno()}", [program.fileno()]
        checks = doctor(healthy.pid, prefix=nobody, binary=binary, pass_fds=fds)
    says(checks, "privileges", "fail: uid 65534, with no capability")
    says(checks, "server", rf"ok: vLLM \(pid {healthy.pid}, 2 processes")
    for name in "probes", "uprobes", "profile", "cupti":
        says(checks, name, "unknown: ")


def test_lockdown(tmp_path, healthy):
    path = "/sys/kernel/security/lockdown"
    for text, pattern in [
        ("none integrity [confidentiality]\n", "fail: confidentiality.*lockdown=integrity"),
        ("none [integrity] confidentiality\n", "ok: integrity"),
    ]:
        says(doctor(healthy.pid, prefix=showing(tmp_path, path, text)), "lockdown", pattern)
    hidden = [*after_mounting("mount -t tmpfs none /sys/kernel/security"), *with_only()]
    says(doctor(healthy.pid, prefix=hidden), "lockdown", "unknown: there is no /sys")


def test_no_libdw(tmp_path, healthy):
    path = re.search(r"libdw\.so\.1 .*=> (.*)", subprocess.getoutput("/sbin/ldconfig -p"))[1]
    says(doctor(healthy.pid, prefix=showing(tmp_path, path, "")), "profile", "warn: .*libdw1")


@in_own_pids
def test_no_server_or_several(tmp_path):
    checks = doctor()
    says(checks, "server", "fail: found no vLLM")
    says(checks, "cupti", "unknown: there is no server")
    says(doctor(4000), "server", "fail: there is no process 4000")
    says(doctor("--port", 9), "server", "fail: no process listens on port 9")
    says(doctor(1), "server", r"warn: a program \(pid 1.*listens on no TCP port")
    with fleet.quick_server(tmp_path) as first:
        says(doctor(), "server", rf"ok: vLLM \(pid {first.pid},")
        with fleet.quick_server(tmp_path) as second:
            says(doctor(), "server", f"fail: .*pid {first.pid} on.*pid {second.pid} on")


@pytest.mark.parametrize(
    ("command", "pattern"),
    [
        ("proxy", "warn: network and socket wait, but not .* engine is unknown"),
        ("vllm serve", "ok: network, queue, frontend and prefill"),
        ("vllm serve --disable-log-stats", "warn: .*frontend, but not .*without --disable-log"),
        ("vllm serve --config quiet.yaml", "warn: .*without --disable-log-stats"),
        ("vllm serve --config gone.yaml", "unknown: .*options cannot be seen"),
        ("sglang serve", "warn: .*with --enable-metrics"),
        ("sglang serve --enable-metrics", "ok: network, queue"),
        ("trtllm-serve tiny", "warn: .*no visible worker"),
    ],
)
def test_parts_follow_the_engine_and_its_options(tmp_path, monkeypatch, command, pattern):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quiet.yaml").write_text("disable_log_stats: true\n")
    with idler(tmp_path, *command.split()) as process:
        checks = doctor(process.pid)
    says(checks, "parts", pattern)
    says(checks, "cupti", "warn: no process of the server has loaded CUDA")


@pytest.mark.parametrize(
    ("flags", "is_on"),
    [
        ("", False),
        ("--config times.yaml", True),
        ("--set return_perf_metrics=true", True),
        ("--config times.yaml --set=return_perf_metrics=False", False),
        ("--config times.yaml --num_postprocess_workers 2", False),
    ],
)
def test_the_engines_own_times_are_suggested(tmp_path, monkeypatch, flags, is_on):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "times.yaml").write_text("return_perf_metrics: true\n")
    with idler(tmp_path, "trtllm-serve", "tiny", *flags.split()) as process:
        checks = doctor(process.pid)
    says(checks, "times", "ok: the engine reports" if is_on else "ok: .*return_perf_metrics: true")
    says(checks, "parts", "ok: network" if is_on else "warn: .*no visible worker")


def test_parts_that_need_uprobes(tmp_path):
    with trtllm.serve(tmp_path, build="stripped") as running:
        says(
            doctor(running.pid), "parts", "warn: .*no symbol for LlmRequest::createSerializedResult"
        )
        refused = [*refusing("perf_event_open", errno.EACCES), *with_only("BPF", "PERFMON")]
        checks = doctor(running.pid, prefix=refused)
        says(checks, "uprobes", "warn: .*give ttft CAP_SYS_ADMIN")
        says(checks, "parts", "warn: .*engine needs uprobes")
        checks = doctor(running.pid, prefix=with_only("SYS_ADMIN"))
        says(checks, "parts", "unknown: .*symbols cannot be read")


@pytest.mark.engine("llama.cpp")
def test_real_llama_server(tmp_path):
    with llama.serve(gguf.write_tiny(tmp_path / "tiny.gguf"), tmp_path) as running:
        says(doctor(running.pid), "parts", "ok: .*prefill and first sample")


@pytest.mark.parametrize(
    ("file", "old", "new", "name", "pattern"),
    [
        (
            "maps",
            "libcupti.so.13",
            "other.so",
            "cupti",
            "unknown: .*no libcupti.*nvidia-cuda-cupti",
        ),
        ("maps", "libcupti.so.13", "libcupti.so.11.8", "cupti", "warn: .*too old"),
        ("maps", "libcupti.so.13", "libcupti.so.2025.3.0", "cupti", "unknown: .*try --gpu"),
        ("maps", "libc.so.6", "ld-musl-x86_64.so.1", "ptrace", "warn: .*does not use glibc"),
        ("status", "\nPid:", "\nx86_Thread_features:\tshstk\nPid:", "ptrace", "warn: .*shadow"),
    ],
)
def test_a_worker_that_the_agent_does_not_suit(tmp_path, healthy, file, old, new, name, pattern):
    path = Path(f"/proc/{engine_of(healthy)}/{file}")
    text = re.sub(r".*/libcupti\.so\n", "", path.read_text())  # NVIDIA's, which the mock loads
    prefix = showing(tmp_path, path, text.replace(old, new))
    says(doctor(healthy.pid, prefix=prefix), name, pattern)


def test_yama_and_a_debugger(tmp_path, healthy):
    forbidding = showing(tmp_path, "/proc/sys/kernel/yama/ptrace_scope", "3\n")
    says(doctor(healthy.pid, prefix=forbidding), "ptrace", "warn: kernel.yama.ptrace_scope is 3")
    seize = f"""import ctypes, sys
assert ctypes.CDLL(None).ptrace({PTRACE_SEIZE}, {engine_of(healthy)}, 0, 0) == 0
print("ready", flush=True), sys.stdin.read()"""
    with victim(sys.executable, "-c", seize):
        says(doctor(healthy.pid), "ptrace", "warn: a debugger is attached")


def test_a_worker_with_a_seccomp_filter_and_then_the_agent():
    with victim(MOCKS / "victim", "filtered") as process:
        says(doctor(process.pid), "ptrace", "unknown: .*has a seccomp filter")
        for prefix in with_only("SYS_PTRACE"), refusing("bpf", errno.EPERM):
            says(doctor(process.pid, prefix=prefix), "ptrace", "warn: .*may not read.*SYS_ADMIN")
        assert "GPU kernels are on" in inject(process.pid)
        says(doctor(process.pid), "ptrace", "ok: not needed")


@pytest.mark.parametrize(
    ("prefix", "mode", "pattern"),
    [
        ([], "busy", "warn: .*no thread that waits"),
        (after_mounting("mount -t tmpfs none /proc"), "plain", "warn: .*has no /proc"),
    ],
)
def test_a_worker_that_cannot_load_the_agent(prefix, mode, pattern):
    with victim(*prefix, "env", f"LD_LIBRARY_PATH={MOCKS}", MOCKS / "victim", mode) as process:
        says(doctor(process.pid), "ptrace", pattern)


def test_a_build_without_the_agent(tmp_path, healthy):
    shutil.copytree(ROOT / "build/obj", tmp_path / "obj")
    for built in [*ROOT.glob("build/*.bpf.o"), *ROOT.glob("build/*.skel.h")]:
        shutil.copy2(built, tmp_path)
    make = ["make", "-sC", ROOT, f"BUILD={tmp_path}", "CUPTI_INCLUDE="]
    subprocess.run(make, check=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    says(doctor(healthy.pid, binary=tmp_path / "ttft"), "cupti", "warn: .*install-cupti.sh")


def test_wrong_usage(tmp_path):
    one_line(ttft.run("doctor", 1, "--port", 1), 2, "more than one target")
    one_line(ttft.run("doctor", "-f", "csv"), 2, "table or json")
    one_line(ttft.run("doctor", "--where", "ttft_ms>1"), 2, "not an option of doctor")
    one_line(ttft.run("doctor", "-o", tmp_path / "no/out"), 1, "cannot write")
