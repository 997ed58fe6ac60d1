"""Trees that hold more than one server, orphans, and servers with more than one port."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from integration.test_fleet import ask_at_once
from support import client, fleet, gguf, llama, server, ttft, vllm
from support.fleet import OWN_PIDS, TraceAll, within
from support.server import PYTHONPATH, TESTS, Server, free_port, wait_for

pytestmark = pytest.mark.usefixtures("_bpf")
# Listens on the port in $SIDE_PORT, and then serves on that in $PORT.
TWO_PORTS = (
    "import os, socket\nside = socket.create_server(('127.0.0.1', int(os.environ['SIDE_PORT'])))\n"
    + fleet.QUICK_SERVER.replace("sys.argv[3]", "os.environ['PORT']")
)


class Started(Server):
    """A server that a shell is to start."""

    def __init__(self, folder, command_for, env=()):
        super().__init__(None, free_port(), within(folder))
        env = {"PYTHONPATH": PYTHONPATH, **dict(env), "MOCK_TRUTH": self.truth_file}
        words = ["env", *(f"{key}={value}" for key, value in env.items())]
        words += command_for(self.log.parent, self.port)
        self.line = f"{shlex.join(map(str, words))} >{self.log} 2>&1"

    def await_health(self, shell):
        self.process = shell
        wait_for(self.healthy, "the server", timeout_s=300)


def simulator(folder, *flags):
    # Its engine's ids are then the client's, and so the same in every server.
    flags = ["--layout", "0.10.2", *flags]
    return Started(folder, lambda _, port: server.simulator_command(port, *flags))


def mock(folder, program):
    """It has an engine's command line, and answers at once."""

    def command_for(own, port):
        (own / program).write_text(fleet.QUICK_SERVER)
        if program != "llama-server":
            return [sys.executable, own / program, "serve", "--port", port]
        titled = ["bash", "-c", 'exec -a llama-server "$@"', "-", sys.executable]
        return [*titled, own / program, "-m", "tiny", port]

    return Started(folder, command_for, {"PYTHONHOME": sys.base_prefix})


class TraceShell(ttft.Trace):
    """Traces a shell that starts the servers. The script has a {} for each one's command."""

    def __init__(self, folder, command, script, servers):
        shell = ["sh", "-c", script.format(*(each.line for each in servers))]
        if command == "run":
            options = {"command": "run", "prefix": ["setsid"], "binary": ttft.SANITIZED}
            super().__init__(folder, "--", *shell, **options)
            self.shell = self.process
            return
        self.shell = subprocess.Popen(shell, start_new_session=True)
        try:
            for each in servers:
                each.await_health(self.shell)
        except BaseException:
            os.killpg(self.shell.pid, signal.SIGKILL)
            raise
        super().__init__(folder, self.shell.pid, binary=ttft.SANITIZED)

    def __exit__(self, failure, *details):
        try:
            os.killpg(self.shell.pid, signal.SIGTERM)
            code = self.process.wait(60)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.shell.pid, signal.SIGKILL)
            self.shell.wait()
            print(self.log)
        if failure:
            return
        assert code in (0, 128 + signal.SIGTERM)
        reports = [ttft.report(path) for path in self.capture.parent.glob("*.ttft")]
        self.by_port = {report["runs"][0]["port"]: report for report in reports}
        assert len(self.by_port) == len(reports)
        replayed = [record for report in reports for record in report["requests"]]
        assert sorted(replayed, key=lambda record: record["start_time"]) == self.records
        for record in self.records:
            ttft.check_sums(record)

    def await_servers(self, servers):
        for each in servers:
            each.await_health(self.shell)
        wait_for(lambda: self.log.count("ttft: tracing") == len(servers), "each to be traced")


def requests_of(running):
    size = 100 + running.port % 500
    return [client.chat_request(size, {"X-Request-Id": f"{running.port}-{i}"}) for i in range(12)]


@pytest.mark.parametrize("command", ["run", "attach"])
@pytest.mark.parametrize(
    "script", ["{} & {} & wait", "{} & exec {}", "{} & sleep 1; exec {}", "({} & wait) & {}; true"]
)
@pytest.mark.parametrize(
    "programs",
    [
        {"llama-server": "llama.cpp", "vllm": "vllm"},
        {"vllm": "vllm", "llama-server": "llama.cpp"},
        {"vllm": "vllm", "./vllm": "vllm"},
        {"sglang": "sglang", "vllm": "vllm"},
    ],
    ids=" ".join,
)
def test_each_server_under_a_shell_has_its_own_engine_and_capture(
    tmp_path, command, script, programs
):
    servers = {mock(tmp_path, program): engine for program, engine in programs.items()}
    with TraceShell(tmp_path, command, script, servers) as trace:
        trace.await_servers(servers)
        ask_at_once(servers, requests_of)
        trace.await_records(24)
    assert len(trace.by_port) == 2
    for running, engine in servers.items():
        report = trace.by_port[running.port]
        assert report["runs"][0]["engine"] == engine
        assert [(r["engine"], r["outcome"]) for r in report["requests"]] == [(engine, "ok")] * 12
    (other,) = trace.capture.parent.glob("a-*Z-*.ttft")
    assert f"goes to {other}" in trace.log


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("attach", "{} & {} & wait"),
        ("run", "{} & {} & wait"),
        ("run", "({} &); ({} &); sleep 100"),
    ],
)
def test_two_engines_steps_are_not_mixed(tmp_path, command, script):
    servers = {
        simulator(tmp_path, "--async-scheduling"): "async",
        simulator(tmp_path, "--max-num-seqs", 1): "sync",
    }
    with TraceShell(tmp_path, command, script, servers) as trace:
        trace.await_servers(servers)
        ask_at_once(servers, requests_of)
        trace.await_records(24)
    for running, mode in servers.items():
        report = trace.by_port[running.port]
        assert (report["runs"][0]["scheduling"], len(report["requests"])) == (mode, 12)
        kinds = {(r["join"], r["prompt_tokens"], r["unattributed_ms"]) for r in report["requests"]}
        assert kinds == {("exact", 100 + running.port % 500, 0)}


@pytest.mark.parametrize("command", ["run", "attach"])
@pytest.mark.parametrize("script", ["{} & {} & wait", "{} & exec {}", "{} & sleep 1; exec {}"])
@pytest.mark.parametrize("programs", [("vllm", "litellm"), ("litellm", "vllm")], ids=" ".join)
def test_a_router_under_a_shell_has_its_own_capture(tmp_path, command, script, programs):
    servers = {mock(tmp_path, program): program for program in programs}
    with TraceShell(tmp_path, command, script, servers) as trace:
        trace.await_servers(servers)
        ask_at_once(servers, requests_of)
        trace.await_records(24)
    assert len(trace.by_port) == 2
    for running, program in servers.items():
        engines = [record["engine"] for record in trace.by_port[running.port]["requests"]]
        assert engines == ["vllm" if program == "vllm" else None] * 12
    headings = [ttft.run("report", path).stdout for path in trace.capture.parent.glob("*.ttft")]
    assert sum("litellm (pid " in heading for heading in headings) == 1


def test_the_engine_and_not_the_router_beside_it_gets_the_named_capture(tmp_path):
    servers = router, engine = mock(tmp_path, "smg"), mock(tmp_path, "vllm")
    with TraceShell(tmp_path, "attach", "{} & {} & wait", servers) as trace:
        trace.await_servers(servers)
        ask_at_once(servers, lambda _: [client.chat_request()])
        trace.await_records(2)
    named = ttft.report(trace.capture)
    assert (named["runs"][0]["port"], len(named["requests"])) == (engine.port, 1)
    assert re.search(rf"tracing smg \(pid \d+, port {router.port}, 1 process\)", trace.log)


def test_a_router_that_starts_after_the_engine_has_served(tmp_path):
    engine, router = mock(tmp_path, "vllm"), mock(tmp_path, "vllm-router")
    os.mkfifo(gate := tmp_path / "gate")
    script = f"{{}} & cat {gate}; {{}}; true"
    with TraceShell(tmp_path, "run", script, [engine, router]) as trace:
        engine.await_health(trace.shell)
        client.ask(engine, client.chat_request())
        trace.await_records(1)
        gate.write_text("")
        trace.await_servers([engine, router])
        client.ask(router, client.chat_request())
        trace.await_records(2)
    assert [len(trace.by_port[each.port]["requests"]) for each in (engine, router)] == [1, 1]


@pytest.mark.parametrize("asked", [0, 1])
def test_servers_that_start_and_serve_between_two_scans(tmp_path, asked):
    servers = mock(tmp_path, "vllm"), mock(tmp_path, "sglang")
    os.mkfifo(gate := tmp_path / "gate")
    with TraceShell(tmp_path, "run", f"cat {gate}; {{}} & {{}}; true", servers) as trace:
        parser = ttft.parser_of(trace.process.pid)
        os.kill(parser, signal.SIGSTOP)  # the helper scans only when the parser asks
        gate.write_text("")
        for each in servers:
            each.await_health(trace.shell)
        client.ask(servers[asked], client.chat_request())
        os.kill(parser, signal.SIGCONT)
        trace.await_records(1)
        trace.await_servers(servers)
    assert trace.record["engine"] == ["vllm", "sglang"][asked]
    assert len(trace.by_port[servers[asked].port]["requests"]) == 1
    assert not trace.by_port[servers[1 - asked].port]["requests"]


def test_a_server_that_starts_after_another_has_served_and_exited(tmp_path):
    first, second = mock(tmp_path, "vllm"), mock(tmp_path, "sglang")
    with TraceShell(tmp_path, "run", "{}; {}; true", [first, second]) as trace:
        first.await_health(trace.shell)
        client.ask(first, client.chat_request())
        trace.await_records(1)
        os.kill(trace.record["pid"], signal.SIGKILL)
        second.await_health(trace.shell)
        wait_for(lambda: "tracing SGLang" in trace.log, "the second to be traced")
        client.ask(second, client.chat_request())
        trace.await_records(2)
    assert [record["engine"] for record in trace.records] == ["vllm", "sglang"]
    assert ttft.report(trace.capture)["runs"][0]["port"] == first.port


@pytest.mark.timing
def test_a_launcher_that_served_nothing_leaves_the_capture_to_the_next(tmp_path):
    idle, real = mock(tmp_path, "llama-server"), mock(tmp_path, "vllm")
    with TraceShell(tmp_path, "run", "timeout 1 {}; {}; true", [idle, real]) as trace:
        real.await_health(trace.shell)
        client.ask(real, client.chat_request())
        trace.await_records(1)
    assert list(trace.by_port) == [real.port]
    assert ttft.report(trace.capture)["requests"][0]["engine"] == "vllm"


@pytest.mark.parametrize(
    ("outer", "inner", "count"),
    [
        ("llama-server --models-dir models", "llama-server --model a", 1),
        ("llama-server --model b", "llama-server --model a", 2),
        ("vllm-rs serve a", "vllm serve a --headless", 1),
        ("vllm serve a", "vllm serve a", 1),  # a fork
        ("vllm serve a", "vllm serve b", 2),
    ],
)
def test_a_launcher_under_another_is_a_server_unless_it_works_for_that_one(
    tmp_path, outer, inner, count
):
    # Whatever its arguments are, it starts $INNER below itself and waits.
    source = """
        #include <stdlib.h>
        #include <unistd.h>
        int main(void) { char c; return system(getenv("INNER")) + read(0, &c, 1); }
    """
    program = tmp_path / "vllm"
    subprocess.run(["cc", "-xc", "-o", program, "-"], input=source, text=True, check=True)
    for name in "llama-server", "vllm-rs":
        (tmp_path / name).symlink_to(program)
    env = {"PATH": f"{tmp_path}:/usr/bin", "INNER": f"INNER=echo exec {inner}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(outer.split(), env=env, **pipes) as process:
        process.stdout.readline()
        result = ttft.run("attach", process.pid, "--duration", "1ms", "-f", "json")
    assert len(json.loads(result.stdout)["runs"]) == count


@pytest.mark.timing
def test_a_capture_on_a_pipe_holds_the_first_server_and_says_so(tmp_path):
    script = "timeout 2 {} & timeout 2 {}; wait".format(
        *(mock(tmp_path, "vllm").line for _ in range(2))
    )
    result = ttft.run("run", "-w", "-", "-o", "out", "sh", "-c", script, cwd=tmp_path, text=False)
    assert (result.returncode, result.stderr.count(b"is in none")) == (0, 1), result.stderr


@pytest.mark.full
@pytest.mark.engine("vllm")
@pytest.mark.parametrize("command", ["run", "attach"])
@pytest.mark.parametrize("real", [server.Setup("llama.cpp")], ids=str)
def test_real_llama_server_and_vllm_under_one_shell(tmp_path, command, real):
    def vllm_command(own, port):
        flags = ["--host", "127.0.0.1", "--port", port, "--enforce-eager"]
        flags += ["--served-model-name", "tiny"]
        return [vllm.program("vllm", "vllm"), "serve", vllm.write_model(own / "model"), *flags]

    model = gguf.write_tiny(tmp_path / "tiny.gguf")
    servers = {
        Started(tmp_path, lambda _, port: llama.command(model, port)): real.release,
        Started(tmp_path, vllm_command, {**vllm.ENVIRONMENT, "HF_HUB_OFFLINE": 1}): "vllm",
    }
    with TraceShell(tmp_path, command, "{} & {} & wait", servers) as trace:
        trace.await_servers(servers)
        ask_at_once(servers, lambda _: client.mixed_requests(12))
        trace.await_records(24)
    for running, engine in servers.items():
        records = trace.by_port[running.port]["requests"]
        assert [(r["engine"], r["outcome"], r["join"]) for r in records] == [
            (engine, "ok", "exact")
        ] * 12
        assert all(record["prefill_ms"] for record in records)


def orphan_the_engine(running):
    engine = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().strip()
    running.process.kill()
    running.process.wait()
    assert "\nPPid:\t1\n" in Path(f"/proc/{engine}/status").read_text()


def outlive_the_server(folder, is_seen_to_exit):
    """Runs as pid 1, which adopts the engine."""
    with contextlib.ExitStack() as stack:
        old = stack.enter_context(server.simulator(within(folder)))
        # A service that has nothing to do with it.
        (folder / "other").write_text(fleet.QUICK_SERVER)
        port = free_port()
        command = [sys.executable, folder / "other", "serve", "--port", port]
        other = stack.enter_context(Server(command, port, within(folder), {"PYTHONPATH": TESTS}))
        if not is_seen_to_exit:
            orphan_the_engine(old)
        with TraceAll(folder) as trace:
            if is_seen_to_exit:
                trace.await_server(old)
                orphan_the_engine(old)
                wait_for(lambda: "has exited" in trace.log, "the exit")
            time.sleep(2.5)  # for two more searches
            new = stack.enter_context(server.simulator(within(folder)))
            trace.await_server(new)
            ask_at_once([other, new], lambda _: [client.chat_request()])
        traced = re.findall(r"ttft: tracing .* \(pid (\d+),", trace.log)
        assert list(map(int, traced)) == [old.pid] * is_seen_to_exit + [new.pid], trace.log
        assert (trace.record["pid"], trace.record["join"]) == (new.pid, "exact")
        if "zmq" not in sys.modules:
            assert f"(pid {new.pid}," in ttft.run("attach", "--duration", "1ms").stderr


@pytest.mark.parametrize(
    ("imports", "is_seen_to_exit"), [("sys", True), ("sys, zmq", True), ("sys", False)]
)
def test_a_python_that_adopts_an_engine_is_no_server(tmp_path, imports, is_seen_to_exit):
    script = f"import pathlib, {imports}, {__name__} as tests\n"
    script += f"tests.outlive_the_server(pathlib.Path(sys.argv[1]), {is_seen_to_exit})"
    subprocess.run(
        [*OWN_PIDS, sys.executable, "-c", script, tmp_path], check=True, cwd=TESTS, timeout=120
    )


def test_a_python_that_embeds_an_engine_is_a_server_even_as_pid_1(tmp_path):
    with server.simulator(tmp_path, prefix=OWN_PIDS) as running:
        enter = [
            "nsenter",
            "--mount",
            f"--pid=/proc/{running.pid}/ns/pid_for_children",
            "--target",
            running.pid,
        ]
        result = ttft.run("attach", "--all", "--duration", "0.1", prefix=map(str, enter))
        os.killpg(running.pid, signal.SIGKILL)
    assert f"tracing vLLM (pid 1, port {running.port}, 2 processes" in result.stderr


@pytest.mark.timing
def test_the_port_is_found_after_an_engine_loads_what_its_parent_has_not(tmp_path):
    (tmp_path / "libtorch.so").write_text("a library")
    (tmp_path / "engine.py").write_text(
        "import mmap, sys, time\n"
        "time.sleep(1.5)\n"  # so that its parent is first taken for a server
        "with open('libtorch.so', 'r+') as file, mmap.mmap(file.fileno(), 0):\n"
        "    print(flush=True)\n"
        "    sys.stdin.read()\n"
    )
    port = free_port()
    script = f"""if True:
        import socket, subprocess, sys, time
        engine = subprocess.Popen(
            ["VLLM::EngineCore", "engine.py"], executable=sys.executable,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={{"PYTHONHOME": sys.base_prefix}})
        engine.stdout.readline()
        with socket.create_server(("127.0.0.1", {port})):
            time.sleep(2)
        engine.communicate()"""
    result = ttft.run("run", "--", sys.executable, "-c", script, cwd=tmp_path)
    assert f"port {port}, 2 processes" in result.stdout + result.stderr


@pytest.mark.parametrize(("port", "side_port"), [(8001, 8002), (8002, 8001)])
@pytest.mark.parametrize(
    "flags",
    [
        "router --port {port}",
        "router --bind=0.0.0.0:{port}",
        "router --prometheus-port {side_port}",
        "router --metrics-bind-address=:{side_port}",
        "vllm serve --config a.yaml",
    ],
)
def test_the_port_that_takes_requests_is_announced(tmp_path, flags, port, side_port):
    (tmp_path / "a.yaml").write_text(f"port: {port}")
    words = flags.replace("a.yaml", f"{tmp_path}/a.yaml").format(port=port, side_port=side_port)
    with (
        two_ports(tmp_path, port, side_port, *words.split()) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        assert f", port {port}, " in trace.log
        assert f", port {port}, " in ttft.run("doctor", running.pid).stdout
    assert ttft.report(trace.capture)["runs"][0]["port"] == port


def two_ports(folder, port, side_port, program, *flags):
    (folder / program).write_text(TWO_PORTS)
    env = {"PYTHONPATH": str(TESTS), "PORT": str(port), "SIDE_PORT": str(side_port)}
    return Server([sys.executable, folder / program, *flags], port, folder, env, own_network=True)


@pytest.mark.parametrize("port", [8000, 30000])
def test_a_routers_default_port_for_metrics_is_passed_over(tmp_path, port):
    with two_ports(tmp_path, port, 29000, "router") as running:
        assert f", port {port}, " in ttft.run("attach", running.pid, "--duration", "1ms").stderr


def test_no_port_is_guessed_before_a_request_shows_it(tmp_path):
    with two_ports(tmp_path, 8002, 8001, "router") as running:
        idle = ttft.run("attach", running.pid, "--duration", "1ms", "-f", "json")
        assert json.loads(idle.stdout)["runs"][0]["port"] is None
        with ttft.Trace(tmp_path, running.pid) as trace:
            assert re.search(r"not known yet.* ports (8001 and 8002|8002 and 8001)\.", trace.log)
            client.ask(running, client.chat_request())
            wait_for(lambda: "takes its requests on port 8002." in trace.log, "the port")
    assert ttft.report(trace.capture)["runs"][0]["port"] == 8002
