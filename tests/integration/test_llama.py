"""Real llama-server, held against the timings in its own replies."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time

import pytest

from support import causes, client, gguf, llama, replay, server, truth, ttft

pytestmark = [pytest.mark.usefixtures("_bpf"), pytest.mark.engine("llama.cpp")]

LAUNCH = "_ZN19server_context_impl21launch_slot_with_taskER11server_slotO11server_task"
TOKEN = "_ZN19server_context_impl13process_tokenER23completion_token_outputR11server_slot"
SEND = "_ZN19server_context_impl21send_partial_responseER11server_slotRK23completion_token_outputb"
RELEASE = "_ZN11server_slot7releaseEv"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return gguf.write_tiny(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(scope="module")
def running(_bpf, model):
    with llama.serve(model, model.parent) as started:
        yield started


def trace_load(folder, running, count):
    """Half of the prompts are the same as others, so that token counts could tell nothing."""
    rng = random.Random(1)
    common = [client.letters(size, rng) for size in (40, 300, 900)]
    prompts = [rng.choice(common) if i % 2 else rng.choice([16, 200, 1300]) for i in range(count)]
    requests = [client.chat_request(prompt, max_tokens=rng.randint(2, 12)) for prompt in prompts]
    with ttft.Trace(folder, running.pid) as trace:
        replies = {reply.id: reply for reply in client.ask_all(running, requests, 32)}
    assert len(trace.records) == len(replies) == count
    return trace, [
        (record, llama.timings_of(replies[record["response_id"]])) for record in trace.records
    ]


def errors_ms(pairs):
    return [abs(r["prefill_ms"] + r["first_sample_ms"] - t["prompt_ms"]) for r, t in pairs]


def test_bench_fails_no_request_though_the_server_closes_after_each_stream(tmp_path, running):
    options = ["--prompt-tokens", 64, "--requests", 200, "--concurrency", 4, "--max-tokens", 2]
    with ttft.Trace(tmp_path, running.pid) as trace:
        result = ttft.run("bench", f"127.0.0.1:{running.port}", *options, "-w", tmp_path / "own")
    assert result.returncode == 0, result.stderr
    records = ttft.report(tmp_path / "own")["requests"]
    assert len(records) == 200
    assert {(r["http_status"], r["finish_reason"] is None) for r in records} == {(200, False)}
    assert "error" not in {record["outcome"] for record in records}
    served = [record["request_id"] for record in trace.records]
    assert all(served.count(record["request_id"]) == 1 for record in records)


@pytest.mark.timing
def test_every_request_is_joined_and_split(tmp_path, running):
    trace, pairs = trace_load(tmp_path, running, 240)
    assert trace.log.startswith("ttft: tracing llama.cpp (pid")
    for record, timings in pairs:
        assert (record["engine"], record["join"], record["outcome"]) == ("llama.cpp", "exact", "ok")
        assert record["cached_tokens"] == timings["cache_n"]
        assert record["prompt_tokens"] == timings["cache_n"] + timings["prompt_n"]
        assert record["output_tokens"] == timings["predicted_n"]
        assert (record["unattributed_ms"], "prefill_ms" in record["estimated"]) == (0, False)
    assert len({record["engine_request_id"] for record, _ in pairs}) == 240
    assert sum(timings["cache_n"] > 30 for _, timings in pairs) > 20
    assert truth.percentile(errors_ms(pairs), 80) < 5
    cold = [record for record, timings in pairs if timings["prompt_n"] > 1000]
    assert sum(r["prefill_ms"] for r in cold) > 5 * sum(r["first_sample_ms"] for r in cold)


@pytest.mark.timing
@pytest.mark.full
def test_prefill_and_first_sample_are_right_to_the_millisecond(tmp_path, running):
    error = truth.percentile(errors_ms(trace_load(tmp_path, running, 400)[1]), 95)
    print(f"\nllama.cpp: against prompt_ms at p95: {error:.2f} ms")
    assert error <= 1


def test_each_kind_of_request(tmp_path, running):
    def post(path, **fields):
        return client.post(path, {"model": "tiny", "stream": True, "max_tokens": 3, **fields})

    messages = [{"role": "user", "content": "hello"}]
    requests = [
        post("/completion", prompt="hello", n_predict=3),
        post("/v1/completions", prompt="hello"),
        post("/v1/messages", messages=messages),
        post("/v1/responses", input="hello", max_output_tokens=3),
        client.chat_request(max_tokens=3, stream=False),
        client.chat_request(max_tokens=3, n=3),
        post("/v1/completions", prompt=["hello", "a longer prompt"]),
        *[post("/completion", prompt=["hello", "a longer prompt"], n_predict=3)] * 4,
        post("/completion", prompt=["hello", "a longer prompt"], n_predict=3, stream=False),
    ]
    with ttft.Trace(tmp_path, running.pid, binary=ttft.SANITIZED) as trace:
        client.ask_all(running, requests, 1)
    records = trace.records
    assert [(r["outcome"], r["join"]) for r in records] == [("ok", "exact")] * len(requests)
    assert [record["output_tokens"] for record in records] == [3, 3, 3, 3, 3, 9, *[6] * 5, None]
    assert all(record["first_sample_ms"] is not None for record in records[:5])
    assert "ttft: " not in trace.log.split("\n", 1)[1]


@pytest.mark.timing
@pytest.mark.parametrize("path", ["/completion", client.CHAT])
def test_tokens_kept_back_for_a_stop_string_are_not_a_measured_front_end(tmp_path, running, path):
    fields = {"prompt": "hello", "messages": [{"role": "user", "content": "hello"}]}
    fields |= {"temperature": 0, "max_tokens": 80, "stream": True}
    raw = client.ask(running, client.post(path, fields)).raw.decode()
    text = "".join(re.findall(r'"content":"([a-z]+)"', raw))
    with ttft.Trace(tmp_path, running.pid) as trace:
        client.ask(running, client.post(path, {**fields, "stop": [text[:70] + "!"]}))
    record = trace.record
    assert "postprocess_ms" in record["estimated"]
    assert record["withheld_ms"] + record["postprocess_ms"] > 1
    assert record["withheld_ms"] > 1 or path == client.CHAT


def test_requests_that_make_it_throw_do_it_no_harm(tmp_path, running):
    throwing = [
        client.post("/completion", {"prompt": "a", "n_predict": 1, "grammar": "root ::= ("}),
        client.post(client.CHAT, b'{"messages": 7'),
        client.post("/completion", {"prompt": [999999], "stream": True}),
        client.chat_request(5000),
    ]
    with ttft.Trace(tmp_path, running.pid) as trace:
        client.ask_all(running, [*throwing * 5, client.chat_request()], 1)
    # The grammar's parser throws beneath a probed call, and the server goes on without it.
    assert "error parsing grammar" in running.log.read_text()
    assert [r["outcome"] for r in trace.records] == ["ok", "error", "error", "error"] * 5 + ["ok"]
    assert (trace.records[-1]["join"], trace.records[-1]["unattributed_ms"]) == ("exact", 0)


def test_killing_ttft_leaves_it_serving(tmp_path, running):
    trace = ttft.Trace(tmp_path, running.pid).__enter__()
    with running.connect() as sock:
        sock.sendall(client.chat_request(max_tokens=1500))
        time.sleep(0.05)
        trace.process.kill()
        assert llama.timings_of(client.read_reply(sock))["predicted_n"] == 1500
    trace.process.wait()


@pytest.mark.timing
def test_a_client_that_leaves_while_queued(tmp_path, model):
    with llama.serve(model, tmp_path, slots=1) as single, ttft.Trace(tmp_path, single.pid) as trace:
        with single.connect() as sock:
            sock.sendall(client.chat_request(max_tokens=1800))
            sock.recv(1, socket.MSG_PEEK)
            client.abandon(single, client.chat_request(), 0.02)
            client.read_reply(sock)
        trace.await_records(2)
    assert [(r["outcome"], r["join"]) for r in trace.records] == [
        ("ok", "exact"),
        ("abandoned", "exact"),
    ]


def ask_until_split(running, trace):
    def is_split():
        client.ask(running, client.chat_request())
        return any(r["first_sample_ms"] for r in trace.records if r["model"] == "tiny")

    server.wait_for(is_split, "the probes")
    assert "time is unattributed" not in trace.log


def test_run_probes_it_once_its_libraries_are_loaded(tmp_path, model):
    started = server.Server(None, server.free_port(), tmp_path)
    with ttft.Trace(tmp_path, "--", *llama.command(model, started.port), command="run") as trace:
        started.process, started.log = trace.process, trace.errors
        server.wait_for(started.healthy, "the server")
        ask_until_split(started, trace)


def swapped(a, b):
    return [f"--redefine-sym={a}={b}", f"--redefine-sym={b}={a}"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (["--strip-all"], "has no symbol for"),
        ([f"--strip-symbol={TOKEN}"], "has no symbol for process_token"),
        # Other functions under those names have other things in those arguments.
        (swapped(LAUNCH, SEND), "do not agree"),
        (swapped(TOKEN, SEND), "do not agree"),
        (swapped(TOKEN, RELEASE), "do not agree"),
    ],
    ids=["stripped", "missing", "launch", "token", "release"],
)
def test_a_binary_that_cannot_be_read_gives_the_socket_parts(tmp_path, model, changes, cause):
    program = shutil.copy(llama.PROGRAM, tmp_path)
    subprocess.run(["objcopy", *changes, program], check=True)
    with llama.serve(model, tmp_path, program=program) as changed:
        trace, pairs = trace_load(tmp_path, changed, 20)
    (line,) = [line for line in trace.log.splitlines()[1:] if line.startswith("ttft: ")]
    assert cause in line
    for record, timings in pairs:
        assert [record[f"{n}_ms"] for n in ("engine_wait", "prefill", "postprocess")] == [None] * 3
        assert None not in (record["socket_wait_ms"], record["network_ms"])
        assert record["unattributed_ms"] > timings["prompt_ms"]
        assert record["cached_tokens"] == timings["cache_n"]


def test_a_backlog_whose_clients_left_before_the_trace_is_abandoned(tmp_path, model):
    """The server is stopped, so the requests lie unread in the kernel until ttft has attached."""
    with llama.serve(model, tmp_path) as stopped:
        stopped.freeze()
        for _ in range(5):
            client.abandon(stopped, client.chat_request(1300, max_tokens=200), 0)
        with ttft.Trace(tmp_path, stopped.pid) as trace:
            stopped.process.send_signal(signal.SIGCONT)
            trace.await_records(5)
    assert [record["outcome"] for record in trace.records] == ["abandoned"] * 5
    summary = ttft.report(trace.capture)["summary"]
    assert (summary["without_token"], summary["untimed"]) == (5, 0)


def test_a_replay_repeats_a_captures_lengths_and_cache_hits(tmp_path, model):
    """One slot, because with more the server's choice of slot decides what is cached."""
    history, prompts = "", []
    for size in 200, 150, 300:
        # The slot holds the last reply too, so a turn that began with its letter would share that.
        history += "#" + client.letters(size - 1)
        prompts.append(history)
    prompts += [history[:400] + "?" * 99, "!" * 700]
    with llama.serve(model, tmp_path, slots=1) as running:
        with ttft.Trace(tmp_path, running.pid) as first:
            for index, prompt in enumerate(prompts):
                client.ask(running, client.chat_request(prompt, max_tokens=3 + 4 * index))
                time.sleep(0.2)
        with ttft.Trace(tmp_path, running.pid) as second:
            # With this seed, no made-up turn begins with a small letter either.
            sent, log = replay.run(f"127.0.0.1:{running.port}", first.capture, "--seed", 2)
    assert [record["cached_tokens"] for record in first.records] == [0, 201, 351, 401, 1]
    assert replay.counts(replay.at_server(second, sent)) == replay.counts(first.records)
    assert "differed" not in log


@pytest.mark.timing
def test_a_freeze_is_a_stall_while_requests_queue(tmp_path, model):
    def freeze():
        os.kill(running.pid, signal.SIGSTOP)
        time.sleep(1)
        os.kill(running.pid, signal.SIGCONT)

    with (
        llama.serve(model, tmp_path, slots=1) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
        running.connect() as holder,
    ):
        holder.sendall(client.chat_request(max_tokens=1900, ignore_eos=True))
        holder.recv(1, socket.MSG_PEEK)  # the reply starts with its first token
        waiters = [(0.02, causes.named(f"r{i}")) for i in range(3)]
        causes.play(running, *waiters, (0.1, freeze))
        client.read_reply(holder)
    first = causes.explain(trace, "r0")["blockers"][0]
    assert (first["role"], first["name"]) == ("slow_steps", "engine_stalled")
    assert truth.about(first["held_ms"], 1000)


@pytest.mark.timing
def test_a_request_that_has_a_slot_and_is_not_batched_is_deferred(tmp_path, model):
    cues = [(0, causes.named("long", max_tokens=1500, ignore_eos=True)), (0.1, causes.named("a"))]
    with llama.serve(model, tmp_path, more_flags=["--no-cont-batching"]) as running:
        trace = causes.traced(tmp_path, running, *cues)
    finding = causes.top(trace, "deferred")
    assert (finding["evidence"]["name"], finding["requests"]) == ("batching", 1)
    assert "--no-cont-batching" in finding["advice"]
    assert causes.blockers(causes.explain(trace, "a"))[0][0] == "long"

    with llama.serve(model, tmp_path) as running:
        assert causes.findings(causes.traced(tmp_path, running, *cues)) == []
