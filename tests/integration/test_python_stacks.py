"""Python stacks and blocked stacks in --profile, on real CPythons."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from integration.test_pictures import page_data
from integration.test_profile import folded, profiled, total
from support import client, server, ttft
from support.fleet import OWN_PIDS
from support.server import FAKES, ROOT, wait_for

SOURCES = FAKES / "python"
SERVER = SOURCES / "server.py"
HOSTILE = 'x;y\n\033[2J</script>"\u202e \u00e9 \U0001f40d'
DEBIAN = "/usr/bin/python3"  # stripped, not position-independent, and with no libpython
SCENES = (
    "spin sleep coroutine naps collect through_c construct deep hostile churn hold_gil pool child"
    " idle"
)
STALL_MS = 400


def conda(release):
    return ROOT / f".engines/python-{release}/bin/python"


def installed(release, *values, name=""):
    marks = [pytest.mark.engine(f"python-{release}"), pytest.mark.xdist_group(f"python-{release}")]
    return pytest.param(*(values or [conda(release)]), id=release + name, marks=marks)


RELEASES = ["3.10", "3.11", "3.12", "3.13", "3.14"]
BUILDS = [
    pytest.param((DEBIAN, False), id="debian"),
    *(installed(release, (conda(release), False)) for release in RELEASES),
    *(installed(release, (conda(release), True), name="-shared") for release in ("3.10", "3.13")),
]


def setting(python, name):
    script = f"import sysconfig; print(sysconfig.get_config_var({name!r}))"
    return subprocess.check_output([python, "-c", script], text=True).strip()


def with_libpython(python, folder):
    """A program with another name that embeds a stripped copy of the same release's libpython."""
    name = f"libpython{setting(python, 'VERSION')}.so.1.0"
    library = Path(setting(python, "LIBDIR"), name)
    subprocess.run(["strip", "-o", folder / name, library], check=True)
    source = (
        "int Py_BytesMain(int, char **); int main(int c, char **v) {return Py_BytesMain(c, v);}"
    )
    command = ["cc", "-o", folder / "host", folder / name, f"-Wl,-rpath,{folder}"]
    subprocess.run([*command[:3], "-xc", "-", "-xnone", *command[3:]], input=source, text=True)
    return ["env", f"PYTHONHOME={setting(python, 'prefix')}", folder / "host"]


def serve(command, folder):
    port = server.free_port()
    return server.Server([*command, SERVER, port], port, folder)


def ask(running, scene, ms=STALL_MS):
    assert client.ask(running, client.chat_request(f"{scene} {ms} SECRET prompt")).status == 200


def explain(trace, record):
    result = ttft.run("explain", trace.capture, "--id", record["id"], "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def in_python(stack):
    return [frame for frame in stack["frames"] if frame["file"]]


def without_innermost_line(frames):
    return [{**frames[0], "line": None}, *frames[1:]]


def source_of(frame):
    return Path(frame["file"]).read_text().split("\n")[frame["line"] - 1].strip()


class Scenes:
    """One trace, with a request for each scene."""

    def __init__(self, command, folder, scenes=SCENES):
        self.truths = {}
        with (
            serve(command, folder) as running,
            profiled(folder, running, binary=ttft.SANITIZED) as trace,
        ):
            # Threads that were asleep already are read first, which also loads the symbols.
            time.sleep(0.5)
            for scene in scenes.split():
                ask(running, scene)
                self.truths[scene] = running.truth()[-1]
            trace.await_records(len(self.truths))
        self.trace, self.records = trace, dict(zip(self.truths, trace.records, strict=True))

    def stack(self, scene):
        return explain(self.trace, self.records[scene])["stack"]

    def text(self, scene):
        return ttft.run("explain", self.trace.capture, "--id", self.records[scene]["id"]).stdout


@pytest.fixture(scope="module", params=BUILDS)
def scenes(_bpf, request, tmp_path_factory):
    folder, (python, is_shared) = tmp_path_factory.mktemp("python"), request.param
    return Scenes(with_libpython(python, folder) if is_shared else [python], folder)


@pytest.mark.timing
def test_a_blocked_stack_is_the_one_that_python_itself_gives(scenes):
    for scene in "sleep", "coroutine", "through_c", "construct", "hostile":
        stack, truth = scenes.stack(scene), scenes.truths[scene]
        assert in_python(stack) == truth["frames"], scene
        assert stack["tid"] == truth["tid"]
        assert (
            "nanosleep" in stack["frames"][0]["function"]
            or "select" in stack["frames"][0]["function"]
        )
        assert stack["blocked_ms"] == pytest.approx(STALL_MS, abs=25)
    assert not scenes.trace.warnings


@pytest.mark.timing
def test_a_running_stack_is_the_one_that_python_itself_gives(scenes):
    for scene in "spin", "pool", "child":
        stack, truth = scenes.stack(scene), scenes.truths[scene]
        if scene == "child" and stack["tid"] != truth["tid"]:  # its parent waits for just as long
            assert source_of(in_python(stack)[0]) == "os.waitpid(pid, 0)"
            assert total(folded(scenes.trace.capture), "unattributed;", ";child (", ";spin (") > 0
            continue
        frames = in_python(stack)
        assert without_innermost_line(frames) == without_innermost_line(truth["frames"]), scene
        assert source_of(frames[0]).startswith(("total = (total", "for number in"))
        assert stack["tid"] == truth["tid"]
        assert stack["cpu_ms"] + stack["runnable_ms"] == pytest.approx(STALL_MS, rel=0.25)


@pytest.mark.timing
def test_short_sleeps_add_up(scenes):
    stack = scenes.stack("naps")
    assert source_of(in_python(stack)[0]) == "time.sleep(0.003)"
    assert STALL_MS / 3 < stack["blocked_ms"] < STALL_MS * 1.1


@pytest.mark.timing
def test_garbage_collection_is_named_and_nothing_else_is_taken_for_it(scenes):
    stack = scenes.stack("collect")
    assert stack["frames"][0] == {"function": "[garbage collection]", "file": None, "line": None}
    assert in_python(stack) == scenes.truths["collect"]["frames"]
    assert "gc.freeze()" in scenes.text("collect")
    stacks = folded(scenes.trace.capture)
    assert (
        total(stacks, "", ";spin (", "[garbage") == total(stacks, "", "[blocked]", "[garbage") == 0
    )


@pytest.mark.timing
def test_the_thread_that_holds_the_gil_is_shown_and_not_the_one_that_waits(scenes):
    assert in_python(scenes.stack("hold_gil")) == scenes.truths["hold_gil"]["frames"]
    record = scenes.records["hold_gil"]
    stacks = folded(scenes.trace.capture, "--where", f"id={record['id']}")
    blocked_ms = total(stacks, "unattributed;[blocked];", "[waiting for the GIL]")
    # It wakes every 5 ms to ask for the GIL, and may then wait for a CPU.
    runnable_ms = total(stacks, "unattributed;[runnable];", f"tid {record['pid']}")
    assert blocked_ms > max(0, record["ttft_ms"] / 2 - runnable_ms)


@pytest.mark.timing
def test_threads_that_wait_for_work_are_never_shown(scenes):
    assert scenes.stack("idle") is None
    assert "None was seen" in scenes.text("idle")
    stacks = folded(scenes.trace.capture)
    asleep = [stack for stack in stacks if ";[blocked];" in stack and "the GIL]" not in stack]
    assert asleep
    assert not [stack for stack in asleep if re.search(r"epoll|_bootstrap ", stack)]
    blocked = ttft.report(scenes.trace.capture)["profile"]["components"]["unattributed"]["blocked"]
    assert (blocked[0]["name"], source_of(blocked[0])) == ("sleep", "time.sleep(noted(seconds))")


@pytest.mark.timing
def test_a_stack_that_is_too_deep_keeps_its_innermost_calls(scenes):
    stack = scenes.stack("deep")
    assert in_python(stack) == scenes.truths["deep"]["frames"][:128]
    assert stack["frames"][-1]["function"] == "[callers unknown]"


@pytest.mark.timing
def test_code_that_is_freed_at_once_is_unknown_or_right(scenes):
    stacks = folded(scenes.trace.capture)
    assert total(stacks, "", ";churn (", "[unknown Python function]") > 0
    named = re.findall(r";brief_(\d+) \(/brief/(\d+)\.py:(\d+)\)", "\n".join(stacks))
    assert named
    for name, file, line in named:
        assert (int(name), int(line)) == (int(file), int(name) % 50 + 1)


def test_no_python_value_reaches_any_output(scenes):
    trace = scenes.trace
    formats = ["table", "json", "csv", "html", "perfetto", "folded"]
    outputs = [ttft.run("report", trace.capture, "-f", form, text=False).stdout for form in formats]
    outputs += [scenes.text(scene).encode() for scene in ("spin", "churn", "collect")]
    assert b"spin" in trace.all_bytes
    assert not any(b"SECRET" in output for output in [trace.all_bytes, *outputs])


@pytest.mark.timing
def test_names_stay_text(scenes):
    safe = 'x;y??[2J</script>"? \u00e9 \U0001f40d'
    assert f"\n    {safe} (/\u00e9/{safe}:" in scenes.text("hostile")
    assert total(folded(scenes.trace.capture), "", safe.replace(";", ":") + " (") > 0
    page = ttft.run("report", scenes.trace.capture, "-f", "html").stdout
    assert page.count("</script>") == 2
    held = page_data(page)[0]["held"]
    index = next(i for id_, _, i in held["requests"] if id_ == scenes.records["hostile"]["id"])
    assert any(call.startswith(f"{HOSTILE} (/\u00e9/{HOSTILE}:") for call in held["stacks"][index])


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
def test_a_stall_that_began_before_the_trace_has_its_stack_and_the_advice_uses_it(tmp_path):
    with serve([DEBIAN], tmp_path) as running:
        ask(running, "sleep", 0)
        logged = len(running.truth())
        first = threading.Thread(target=ask, args=[running, "coroutine", 3000])
        first.start()
        wait_for(lambda: len(running.truth()) > logged, "the stall")
        with profiled(tmp_path, running) as trace:
            ask(running, "idle", 0)
            first.join()
            time.sleep(0.5)
    explained = explain(trace, trace.record)
    assert explained["cause"]["id"] == "frontend_stalled"
    assert in_python(explained["stack"]) == running.truth()[-1]["frames"]
    for command in "explain", "report":
        text = " ".join(ttft.run(command, trace.capture).stdout.split())
        assert "the stack that 'ttft explain' shows" in text
        assert "--profile" not in text


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
def test_a_server_that_is_stopped_by_a_signal_is_said_to_be(tmp_path):
    with serve([DEBIAN], tmp_path) as running, profiled(tmp_path, running) as trace:
        time.sleep(0.3)
        running.freeze()
        threading.Timer(0.5, os.kill, [running.pid, signal.SIGCONT]).start()
        ask(running, "idle", 0)
        trace.await_records(1)
    stack = explain(trace, trace.record)["stack"]
    assert (stack["frames"][0]["function"], stack["tid"]) == ("[stopped]", running.pid)


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
def test_a_python_in_namespaces_of_its_own_is_read(tmp_path):
    (inside := tmp_path / "inside").mkdir()
    script = f'mount -t tmpfs none $0 && cp {DEBIAN} $0 && exec "$@"'
    command = [*OWN_PIDS, "sh", "-c", script, inside, "env", "PYTHONHOME=/usr", inside / "python3"]
    scenes = Scenes(command, tmp_path, "spin sleep")
    assert in_python(scenes.stack("sleep")) == scenes.truths["sleep"]["frames"]
    assert in_python(scenes.stack("spin"))[1:] == scenes.truths["spin"]["frames"][1:]


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
@pytest.mark.parametrize(
    ("python", "build"),
    [
        installed("3.9", conda("3.9"), "a CPython older than 3.10"),
        installed("3.14t", conda("3.14t"), "a free-threaded build of CPython 3.14"),
    ],
)
def test_a_python_that_cannot_be_read_gets_a_warning_and_native_stacks(tmp_path, python, build):
    scenes = Scenes([python], tmp_path, "spin sleep")
    (warning,) = scenes.trace.warnings
    assert f"no Python functions for a process that runs {build};" in warning
    for scene in "spin", "sleep":
        stack = scenes.stack(scene)
        assert "_PyEval_EvalFrameDefault" in [frame["function"] for frame in stack["frames"]]
        assert not in_python(stack)


@pytest.mark.parametrize("python", [DEBIAN, *map(installed, RELEASES)])
def test_offsets_and_lines_agree_with_the_release_itself(tmp_path, python):
    flags = ["-D_GNU_SOURCE", f"-I{ROOT}", f"-I{ROOT}/user", f"-I{setting(python, 'INCLUDEPY')}"]
    sources = [ROOT / f"user/probe/profile/python_{name}.c" for name in ("layout", "lines")]
    command = ["cc", *flags, "-shared", "-fPIC", "-o", tmp_path / "check.so", SOURCES / "layout.c"]
    subprocess.run([*command, *sources], check=True)
    compared = subprocess.check_output([python, SOURCES / "check.py", tmp_path / "check.so"])
    assert int(compared) > 10_000


@pytest.mark.full
@pytest.mark.parametrize("python", map(installed, RELEASES))
def test_the_headers_give_the_same_offsets_on_arm64(python):
    subprocess.run([ROOT / "scripts/install-sysroot.sh"], check=True)

    def offsets(*target):
        flags = [f"-I{ROOT}", f"-I{ROOT}/user", f"-I{setting(python, 'INCLUDEPY')}", "-w"]
        command = ["clang", *target, *flags, "-S", "-emit-llvm", "-o-", SOURCES / "layout.c"]
        code = subprocess.check_output(command, text=True)
        return re.search(r"@expected = .*(\{ i32 .*\})", code)[1]

    assert offsets("--target=aarch64-linux-gnu", f"--sysroot={ROOT}/.tools/arm64") == offsets()
