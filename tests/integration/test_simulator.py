"""The whole path, on the simulator."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import client, server, truth, ttft
from support.truth import about

pytestmark = pytest.mark.usefixtures("_bpf")


def trace_load(folder, running, count=40):
    with ttft.Trace(folder, running.pid, binary=ttft.SANITIZED) as trace:
        client.ask_all(running, client.mixed_requests(count), 12)
    assert [record["outcome"] for record in trace.records] == ["ok"] * count
    return trace


@pytest.mark.timing
@pytest.mark.parametrize(
    "flags",
    [
        "--async-scheduling",
        "--layout 0.10.2",
        "--layout shifted",
        "--tcp-channel --async-scheduling",
    ],
)
def test_marks_match_the_engines_log(tmp_path, flags):
    with server.simulator(tmp_path, *flags.split()) as running:
        trace = trace_load(tmp_path, running)
    truth.check_marks(trace.records, running.truth())
    assert {(record["join"], record["unattributed_ms"]) for record in trace.records} == {
        ("exact", 0)
    }


@pytest.mark.timing
def test_an_engine_on_another_host_is_estimated(tmp_path):
    with server.simulator(tmp_path, "--tcp-channel", "--clock-skew", 86400) as running:
        trace = trace_load(tmp_path, running)
    truth.check_marks(trace.records, running.truth())
    assert all("queue_ms" in record["estimated"] for record in trace.records)


@pytest.mark.timing
def test_without_statistics_queue_and_prefill_are_unattributed(tmp_path):
    with server.simulator(tmp_path, "--disable-log-stats") as running:
        trace = trace_load(tmp_path, running)
    truth.check_marks(trace.records, running.truth(), ["submitted", "sampled"])
    assert "--disable-log-stats" in trace.log


def test_an_unknown_layout_costs_the_engines_parts_and_warns_once(tmp_path):
    with server.simulator(tmp_path, "--layout", "map") as running:
        trace = trace_load(tmp_path, running)
    for record in trace.records:
        assert [record[f"{n}_ms"] for n in ("engine_wait", "prefill", "postprocess")] == [None] * 3
        assert record["unattributed_ms"] > 10
        assert record["output_tokens"] > 1
        assert record["unsplit_reason"] == "link_unread"
    assert trace.log.count("messages were not understood") == 1


@pytest.mark.timing
@pytest.mark.parametrize("inside", ["server", "ttft"])
def test_time_namespaces(tmp_path, inside):
    unshare = ["unshare", "--time", "--monotonic", "5000"]
    with (
        server.simulator(tmp_path, prefix=unshare * (inside == "server")) as running,
        ttft.Trace(tmp_path, running.pid, prefix=unshare * (inside == "ttft")) as trace,
    ):
        client.ask(running, client.chat_request(400))
        trace.await_records(1)
    assert about(trace.record["prefill_ms"], 50)
    assert "queue_ms" not in trace.record["estimated"]


@pytest.mark.timing
def test_ttft_is_what_the_client_felt(tmp_path, simulator):
    with ttft.Trace(tmp_path, simulator.pid) as trace:
        replies = [client.ask(simulator, client.chat_request(max_tokens=1)) for _ in range(30)]
    gaps = [abs(a.ttft_ms - b["ttft_ms"]) for a, b in zip(replies, trace.records, strict=True)]
    assert statistics.median(gaps) < 5


@pytest.mark.timing
def test_joining_a_busy_channel_midway(tmp_path, simulator):
    with ThreadPoolExecutor() as threads:
        threads.submit(client.ask, simulator, client.chat_request(max_tokens=150))
        time.sleep(0.1)
        trace = trace_load(tmp_path, simulator, 10)
    truth.check_marks(trace.records, simulator.truth())


@pytest.mark.timing
def test_a_blocked_event_loop_is_the_next_requests_socket_wait(tmp_path, simulator):
    with ttft.Trace(tmp_path, simulator.pid) as trace, simulator.connect() as first:
        first.sendall(client.chat_request(fault={"tokenise_s": 0.4}))
        time.sleep(0.01)
        client.ask(simulator, client.chat_request())
        client.read_reply(first)
    a, b = trace.records
    assert about(a["preprocess_ms"], 400)
    assert about(b["socket_wait_ms"], 390)
    assert about(b["preprocess_ms"], 0)


@pytest.mark.timing
def test_clients_that_leave_while_queued_are_abandoned_and_joined(tmp_path):
    with server.simulator(tmp_path, "--max-num-seqs", 1) as running:
        with ttft.Trace(tmp_path, running.pid) as trace, running.connect() as blocker:
            blocker.sendall(client.chat_request(max_tokens=100))
            for size, no_abort in (30, True), (40, False), (50, True):
                client.abandon(
                    running, client.chat_request(size, fault={"no_abort": no_abort}), 0.1
                )
            client.read_reply(blocker)
            trace.await_records(4)
        submitted = [entry["id"] for entry in running.truth() if "id" in entry]
    assert sorted(record["engine_request_id"] for record in trace.records) == sorted(submitted)
    for record, size in zip(trace.records[1:], (30, 40, 50), strict=True):
        assert (record["outcome"], record["join"]) == ("abandoned", "inferred")
        assert (record["prompt_tokens"], record["ttft_ms"]) == (size, None)
        assert about(record["waited_ms"], 100)
    summary = ttft.report(trace.capture)["summary"]
    assert (summary["streamed"]["count"], summary["without_token"]) == (1, 3)


@pytest.mark.timing
def test_tokens_kept_back_are_withheld_and_a_stall_is_postprocess(tmp_path, simulator):
    with ttft.Trace(tmp_path, simulator.pid) as trace:
        client.ask(simulator, client.chat_request(max_tokens=50, fault={"withhold": 40}))
        client.ask(simulator, client.chat_request(max_tokens=50, fault={"stall_s": 0.4}))
    kept, stalled = trace.records
    steps = [step for step in simulator.truth() if kept["engine_request_id"] in str(step)][1:]
    assert kept["withheld_ms"] == pytest.approx((steps[40]["end"] - steps[0]["end"]) * 1e3, abs=60)
    assert "withheld_ms" in kept["estimated"]
    assert about(kept["postprocess_ms"], 0)
    assert kept["tpot_ms"] > 8
    assert about(stalled["postprocess_ms"], 400)
    assert about(stalled["withheld_ms"], 0)


@pytest.mark.timing
def test_a_reply_that_is_not_streamed_is_timed_to_the_engines_first_token(tmp_path, simulator):
    with ttft.Trace(tmp_path, simulator.pid) as trace:
        client.ask(simulator, client.chat_request(400, stream=False, max_tokens=30))
        assert client.ask(simulator, client.chat_request("")).status == 400
    whole, refused = trace.records
    assert about(whole["ttft_ms"], 50)
    assert whole["ttft_ms"] == whole["server_ttft_ms"] < whole["total_ms"] - 250
    assert (whole["postprocess_ms"], whole["rtt_ms"], whole["output_tokens"]) == (None, None, 30)
    assert (refused["outcome"], refused["join"]) == ("error", None)
    assert ttft.report(trace.capture)["summary"]["streamed"] is None


@pytest.mark.parametrize("layout", ["current", "0.10.2"])
def test_no_text_token_or_key_is_kept(tmp_path, layout):
    request = client.chat_request("SECRET" * 50, {"Authorization": "Bearer SECRET"}, user="SECRET")
    with (
        server.simulator(tmp_path, "--layout", layout, prefix=["env", "KEY=SECRET"]) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        assert b"lorem" in client.ask(running, request).raw
        client.ask(running, request.replace(b" HTTP/1.1", b"?key=SECRET HTTP/1.1"))
    kept = trace.all_bytes
    assert kept.count(b"/v1/chat/completions") == 4
    token_ids = [b"S\0\0\0E\0\0\0", b"83, 69", b"83,69", bytes([0xA7, 1, 0x8B, 1])]
    for secret in b"SECRET", b"lorem", b"--layout", *token_ids:
        assert secret not in kept


@pytest.mark.timing
def test_killing_ttft_under_load_leaves_the_server_serving(tmp_path, simulator):
    with ThreadPoolExecutor() as threads:
        load = threads.submit(client.ask_all, simulator, client.mixed_requests(100), 16)
        for wait_s in 0.01, 0.2, 1.5:
            trace = ttft.Trace(tmp_path, simulator.pid).__enter__()
            if wait_s > 1:  # long enough after a record for the capture to be flushed
                trace.await_records(1)
            time.sleep(wait_s)
            trace.process.kill()
            trace.process.wait()
        assert all(reply.ttft_ms for reply in load.result())
    assert client.ask(simulator, client.chat_request()).ttft_ms
    result = ttft.run("report", trace.capture, "--format", "jsonl", "--where", "outcome=ok")
    assert result.returncode == 0
    assert "cut short" in result.stderr
    assert result.stdout.splitlines()[0] in trace.output.read_text()
