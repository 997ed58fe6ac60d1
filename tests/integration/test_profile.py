"""--profile, on a C server whose hot functions are known, the simulator and real servers."""

import contextlib
import ctypes
import gzip
import json
import os
import random
import re
import signal
import struct
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import pytest

from integration import test_kernels
from support import client, llama, server, ttft, vllm
from support.fleet import OWN_PIDS
from support.processes import read_each
from support.server import TESTS, wait_for

CAPTURE = TESTS / "data/format-1-profile.ttft"
HOSTILE = 'x;y\n\033[2J</script>"\u202e'
CALLS = ";main;serve;work;realigned;before_token"
CUT = "[callers unknown]"


def build(path, *flags):
    keep_calls = ["-O1", "-fno-optimize-sibling-calls", "-D_GNU_SOURCE", "-pthread"]
    subprocess.run(
        ["cc", *keep_calls, *flags, "-o", path, TESTS / "fakes/cpu_burner/server.c"], check=True
    )
    return path


@pytest.fixture(scope="module")
def program(_bpf, tmp_path_factory):
    path = build(tmp_path_factory.mktemp("profile") / "server", "-fomit-frame-pointer")
    subprocess.run(["objcopy", f"--redefine-sym=renamed={HOSTILE}", path], check=True)
    return path


def serve(program, folder, prefix=(), idle_threads=0):
    port = server.free_port()
    return server.Server([*prefix, program, port, idle_threads], port, folder)


def profiled(folder, running, *options, **more):
    return ttft.Trace(folder, running.pid, "--profile", *options, **more)


def ask(running, *prompts):
    for prompt in prompts:
        assert client.ask(running, client.chat_request(prompt)).status == 200


def parse(text):
    stacks = [line.rsplit(" ", 1) for line in text.split("\n")[:-1]]
    assert len(dict(stacks)) == len(stacks)
    return {stack: int(us) / 1000 for stack, us in stacks}


def folded(*arguments):
    """Milliseconds by stack."""
    result = ttft.run("report", *arguments, "--format", "folded")
    assert result.returncode == 0, result.stderr
    return parse(result.stdout)


def total(stacks, start, *parts):
    return sum(
        ms
        for stack, ms in stacks.items()
        if stack.startswith(start) and all(part in stack for part in parts)
    )


def about(ms):
    """The CPU clock counts time that a hypervisor took, and the server's own clock does not."""
    return pytest.approx(ms * 1.2, rel=0.4)


@pytest.fixture(scope="module")
def trace(program):
    with (
        serve(program, program.parent, idle_threads=200) as running,
        profiled(program.parent, running, binary=ttft.SANITIZED) as done,
    ):
        ask(running, "here 600 after SECRETSECRET", "thread 300", "child 300", "hostile 200")
        done.await_records(4)
    return done


@pytest.mark.timing
def test_a_hot_function_is_in_the_component_that_it_held_up(trace):
    stacks = folded(trace.capture)
    assert total(stacks, "unattributed;server;server;_start;", CALLS) == about(600)
    assert total(stacks, "other;server;server;_start;", ";main;serve;after_token") == about(600)
    assert total(stacks, "other;", "before_token") == 0
    assert total(stacks, "unattributed;", "after_token") == 0
    profile = ttft.report(trace.capture)["profile"]
    assert profile["components"]["unattributed"]["functions"][0]["name"] == "before_token"
    assert (profile["samples_lost"], profile["late_requests"]) == (0, 0)


@pytest.mark.timing
def test_threads_and_children_born_later_are_sampled_once(trace):
    stacks = folded(trace.capture)
    for calls in ";run_thread;in_thread", ";work;in_child", ";main;in_program":
        assert total(stacks, "unattributed;", calls) == about(300)


@pytest.mark.timing
def test_a_filter_leaves_the_stacks_of_its_requests(trace):
    stacks = folded(trace.capture, "--where", f"id={trace.records[1]['id']}")
    assert total(stacks, "unattributed;", "in_thread") == about(300)
    assert total(stacks, "other") == total(stacks, "", "before_token") == 0


def test_names_stay_text_and_the_stack_stays_behind(trace):
    assert total(folded(trace.capture), "unattributed;server;a:b??[31m\ufffd 7;", ";x:y??[2J<") > 50
    functions = ttft.report(trace.capture)["profile"]["components"]["unattributed"]["functions"]
    assert HOSTILE in [function["name"] for function in functions]
    only = ["--where", f"id={trace.records[3]['id']}"]
    table = ttft.run("report", trace.capture, *only).stdout.split("Profile")[1]
    assert 'x;y??[2J</script>"?' in table
    assert b"SECRET" not in trace.all_bytes


@pytest.mark.timing
def test_a_request_in_the_socket_shows_what_blocked_the_server_live_and_replayed(tmp_path, program):
    live = tmp_path / "live"
    with serve(program, tmp_path) as running:
        command = ["attach", running.pid, "--profile", "-f", "folded", "-o", live, "--count", 2]
        command = [ttft.BINARY, *map(str, command), "-w", tmp_path / "a.ttft"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            assert tracer.stderr.readline().startswith("ttft: tracing")
            client.ask_all(running, [client.chat_request("here 400")] * 2, 2)
            summary = tracer.communicate(timeout=30)[1]
    stacks = parse(live.read_text())
    assert total(stacks, "socket_wait;", CALLS) == about(400)
    assert total(stacks, "unattributed;", CALLS) == about(800)
    assert ttft.run("report", tmp_path / "a.ttft", "-f", "folded").stdout == live.read_text()
    assert summary.split("\nProfile")[1] in ttft.run("report", tmp_path / "a.ttft").stdout


@pytest.mark.timing
def test_a_starved_server_shows_the_time_that_it_was_runnable(tmp_path, program):
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with contextlib.ExitStack() as stack:
        running = stack.enter_context(serve(program, tmp_path, one_cpu))
        for _ in range(2):
            rival = subprocess.Popen([*one_cpu, program, "program", "20000"])
            stack.enter_context(rival)
            stack.callback(rival.kill)

        def waited_ms():
            return int(Path(f"/proc/{running.pid}/schedstat").read_text().split()[1]) / 1e6

        ask(running, "here 100")
        with profiled(tmp_path, running) as trace:
            before_ms = waited_ms()
            ask(running, "here 200 after")
            trace.await_records(1)
            truth_ms = waited_ms() - before_ms
    stacks = folded(trace.capture)
    thread = f";[runnable];server;server;tid {running.pid}"
    assert total(stacks, "", thread) == pytest.approx(truth_ms, abs=5)
    # The request's time was 200 ms of work, and the rest was the wait.
    inside = ttft.report(trace.capture)["profile"]["components"]["unattributed"]
    assert inside["runnable_ms"] == pytest.approx(trace.record["unattributed_ms"] - 200, rel=0.25)
    assert inside["runnable_ms"] > 100
    assert inside["threads"][0]["tid"] == running.pid
    assert total(stacks, "", "in_program") == 0


@pytest.mark.timing
def test_a_stripped_server_in_namespaces_of_its_own_is_named_by_its_file(tmp_path, program):
    (tmp_path / "inside").mkdir()
    script = f'mount -t tmpfs none $0 && strip -o $0/bare {program} && exec "$@"'
    prefix = [*OWN_PIDS, "sh", "-c", script, tmp_path / "inside"]
    with (
        serve(tmp_path / "inside/bare", tmp_path, prefix) as running,
        profiled(tmp_path, running) as trace,
    ):
        ask(running, "here 300")
        trace.await_records(1)
        os.killpg(running.pid, signal.SIGKILL)
    stacks = folded(trace.capture)
    assert total(stacks, "unattributed;bare;bare;[bare];__libc_start_main", ";[bare]") == about(300)


@pytest.mark.timing
def test_ttft_in_a_pid_namespace_runs_a_server(tmp_path, program):
    script = """
        import pathlib, sys, integration.test_profile as t
        from support import server, ttft
        folder, port = pathlib.Path(sys.argv[1]), server.free_port()
        running = server.Server(None, port, folder)
        with ttft.Trace(folder, "--profile", "--", sys.argv[2], port, 0, command="run") as trace:
            running.process, running.log = trace.process, trace.errors
            server.wait_for(running.healthy, "the server")
            t.ask(running, "thread 300")
        stacks = t.folded(trace.capture)
        assert t.total(stacks, "unattributed;server;", ";run_thread;in_thread") == t.about(300)
    """
    command = [*OWN_PIDS, sys.executable, "-c", textwrap.dedent(script), tmp_path, program]
    subprocess.run(command, check=True, cwd=TESTS, timeout=120)


@pytest.mark.timing
def test_the_documented_capabilities_are_enough(tmp_path, program):
    least = ["setpriv", "--bounding-set=-all,+bpf,+perfmon,+sys_ptrace,+dac_read_search"]
    with serve(program, tmp_path) as running, profiled(tmp_path, running, prefix=least) as trace:
        ask(running, "here 200")
    assert total(folded(trace.capture), "unattributed;", CALLS) == about(200)


@pytest.mark.timing
def test_frame_pointers_serve_where_there_are_no_tables(tmp_path, program):
    flags = ["-fno-omit-frame-pointer", "-fno-asynchronous-unwind-tables", "-O0"]
    with (
        serve(build(tmp_path / "server", *flags), tmp_path) as running,
        profiled(tmp_path, running) as trace,
    ):
        ask(running, "thread 300")
    assert total(folded(trace.capture), "unattributed;", ";run_thread;in_thread") == about(300)


@pytest.mark.timing
def test_without_libdw_a_stack_is_cut_and_holds_no_garbage(tmp_path, program):
    (tmp_path / "libdw.so.1").write_text("not a library")
    with (
        serve(program, tmp_path) as running,
        profiled(tmp_path, running, prefix=["env", f"LD_LIBRARY_PATH={tmp_path}"]) as trace,
    ):
        ask(running, "thread 300")
    assert "install libdw1" in trace.log
    stacks = folded(trace.capture)
    assert stacks[f"unattributed;server;server;{CUT};in_thread"] == about(300)


def test_a_refusal_is_one_line_and_requests_are_still_traced(tmp_path, program):
    with (
        serve(program, tmp_path) as running,
        profiled(tmp_path, running, prefix=[program, "refuse"]) as trace,
    ):
        ask(running, "here 1")
    assert trace.log.count("perf events were refused (Operation not permitted); run ttft") == 1
    assert (trace.record["outcome"], ttft.report(trace.capture)["profile"]) == ("ok", None)


@pytest.mark.timing
def test_too_few_descriptors_leave_some_threads_out(tmp_path, program):
    with (
        serve(program, tmp_path, idle_threads=200) as running,
        profiled(tmp_path, running, prefix=["prlimit", "--nofile=200"]) as trace,
    ):
        ask(running, "here 200")
    assert trace.log.count("threads are not in the profile (Too many open files)") == 1
    assert total(folded(trace.capture), "unattributed;", CALLS) == about(200)


def test_samples_that_overflow_the_ring_are_counted(tmp_path, program):
    with serve(program, tmp_path) as running, profiled(tmp_path, running) as trace:
        trace.process.send_signal(signal.SIGSTOP)
        ask(running, "deep 3200")
    profile = ttft.report(trace.capture)["profile"]
    assert profile["samples_lost"] > 0
    assert total(folded(trace.capture), f"unattributed;server;server;{CUT};realigned;before") > 0
    assert (profile["samples"] + profile["samples_lost"]) * 10.1 > 3200 * 0.8
    assert f"{profile['samples_lost']} lost." in trace.log


def is_loaded(program_id):
    bpf, get_fd_by_id = {"x86_64": 321, "aarch64": 280}[os.uname().machine], 13
    fd = ctypes.CDLL(None).syscall(bpf, get_fd_by_id, struct.pack("I", program_id), 4)
    return fd >= 0 and not os.close(fd)


def test_nothing_is_left_when_ttft_is_killed(tmp_path, program):
    with serve(program, tmp_path) as running:
        tracer = profiled(tmp_path, running).__enter__().process
        ask(running, "thread 20")
        held = "".join(read_each(f"/proc/{tracer.pid}/fdinfo", Path.read_text))
        programs = {int(line.split()[1]) for line in held.splitlines() if "prog_id" in line}
        assert len(programs) > 2
        assert all(map(is_loaded, programs))
        tracer.kill()
        tracer.wait()
        wait_for(lambda: not any(map(is_loaded, programs)), "the programs to go")
        ask(running, "thread 20")


def processes_in(stacks, *components):
    frames = [re.sub(r";\[(runnable|blocked)\]", "", stack).split(";") for stack in stacks]
    return {process for component, process, *_ in frames if component in components}


def whole_share(stacks, process):
    on_cpu = {s: ms for s, ms in stacks.items() if s.split(";")[1] == process}
    return 1 - total(on_cpu, "", CUT) / total(on_cpu, "")


def check_front_end_and_engine(folder, running, requests):
    front_end = Path(f"/proc/{running.pid}/comm").read_text().strip()
    slow_to_parse = client.chat_request(ignored=[[0.5] * 100] * 2000)
    with profiled(folder, running) as trace:
        client.ask_all(running, [slow_to_parse] * 16 + requests, 16)
    stacks = folded(trace.capture)
    assert processes_in(stacks, "socket_wait", "preprocess", "postprocess") == {front_end}
    engine = processes_in(stacks, "engine_wait", "prefill")
    assert engine
    assert front_end not in engine
    assert total(stacks, "preprocess;", ";<module> (", "json/decoder.py:", ";[_json.") > 0
    assert whole_share(stacks, front_end) > 0.8
    return stacks


@pytest.mark.timing
def test_each_process_of_the_simulator_is_in_its_own_components(tmp_path, simulator):
    # Its engine sleeps, and takes a sample only for a good many requests.
    check_front_end_and_engine(tmp_path, simulator, [client.chat_request(8, max_tokens=1)] * 600)


@pytest.mark.full
@pytest.mark.usefixtures("_bpf")
@pytest.mark.engine("vllm")
def test_real_vllm_unwinds_through_python_and_pytorch(tmp_path):
    with vllm.with_real_model(tmp_path) as running:
        client.ask(running, client.chat_request())
        stacks = check_front_end_and_engine(tmp_path, running, [client.chat_request(400)] * 6)
    assert total(stacks, "prefill;VLLM::", "torch/nn/modules/module.py:", ";at::native::") > 100


@pytest.mark.full
@pytest.mark.usefixtures("_bpf")
@pytest.mark.engine("llama.cpp")
def test_real_llama_server_is_in_ggml_during_prefill(tmp_path):
    with llama.serve(llama.real_model(), tmp_path) as running, profiled(tmp_path, running) as trace:
        client.ask_all(running, [client.chat_request(400) for _ in range(3)], 1)
    stacks, prefill_ms = folded(trace.capture), sum(r["prefill_ms"] for r in trace.records)
    assert total(stacks, "prefill;", ";llama_decode;", ";ggml_graph_compute") > 100
    # One thread does all the work, so it is either on a CPU or waiting for one.
    assert total(stacks, "prefill;") > 0.9 * prefill_ms


GUEST = """
/server 80 2 & server=$!
/server program 60000 &
ttft attach $server --profile --format folded --count 1 -o /stacks 2>/log & tracer=$!
until grep -q tracing /log; do sleep 1; done
(cat /request; sleep 100) | nc 127.0.0.1 80 &
wait $tracer; cat /log; echo STACKS; cat /stacks; echo END
"""


@pytest.mark.timing
@pytest.mark.full
def test_debians_kernel_gives_samples_and_waits(tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "request").write_bytes(client.chat_request("thread 1000"))
    build(root / "server", "-O0", "-fno-omit-frame-pointer")
    _, console = test_kernels.boot(tmp_path, "bookworm", "amd64", GUEST)
    stacks = parse(console.split("STACKS\n")[1].split("END\n")[0])
    assert total(stacks, "unattributed;", ";run_thread;in_thread") == about(1000), console
    assert total(stacks, "unattributed;[runnable];") > 500, console


def test_a_released_capture_gives_its_stacks():
    released = gzip.decompress(CAPTURE.with_suffix(".folded.gz").read_bytes()).decode()
    assert folded(CAPTURE) == parse(released)
    table = ttft.run("report", CAPTURE).stdout
    assert "\nProfile " in table
    assert ttft.width_of(table) <= 100


def test_captures_add_up(trace):
    one, other = folded(CAPTURE), folded(trace.capture)
    together = folded(CAPTURE, TESTS / "data/format-1.ttft", trace.capture, trace.capture, CAPTURE)
    expected = {stack: 2 * (one.get(stack, 0) + other.get(stack, 0)) for stack in {*one, *other}}
    assert together == pytest.approx(expected, abs=0.01)


def test_a_run_with_no_samples_names_the_option():
    result = ttft.run("report", TESTS / "data/format-1.ttft", "--format", "folded")
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert "--profile" in result.stderr


def test_damage_to_the_profiles_events_crashes_nothing(tmp_path):
    whole = CAPTURE.read_bytes()
    events, bodies, at = zlib.decompress(whole[8:]), [], 0
    while at < len(events):
        size = int.from_bytes(events[at : at + 2], "little")
        bodies += range(at + 3, at + 2 + size) if events[at + 2] >= 80 else []
        at += 2 + size
    # Without the bit that continues a number, most damage gets past the decoder.
    losses = []
    for seed in range(18):
        rng, damaged = random.Random(seed), bytearray(events)
        for at in rng.sample(bodies, 10 * seed + 10):
            damaged[at] = damaged[at] and damaged[at] & 0x80 | rng.randrange(1, 0x80)
        (tmp_path / "bad").write_bytes(whole[:8] + zlib.compress(damaged))
        form = ["folded", "json", "table"][seed % 3]
        result = ttft.run("report", tmp_path / "bad", "--format", form)
        assert result.returncode in (0, 1), result.stderr
        assert all(line.startswith("ttft: ") for line in result.stderr.splitlines())
        if form == "json":
            losses.append(json.loads(result.stdout)["profile"]["samples_lost"])
    assert any(losses)
