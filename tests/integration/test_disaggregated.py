"""Separate prefill and decode servers, and an engine with no HTTP in front."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import client, truth, ttft
from support import vllm as real
from support.causes import named
from support.server import TESTS, Server, free_port, wait_for

PREFILL, DECODE = (TESTS / f"data/format-1-{role}.ttft" for role in ("prefill", "decode"))
STEP_MS = 12
RELEASES = [
    pytest.param(name, marks=[pytest.mark.full, pytest.mark.engine(name)])
    for name in ("vllm", "vllm-0.10.2")
]


def explained(*arguments):
    table, result = ttft.run("explain", *arguments), ttft.run("explain", *arguments, "-f", "json")
    assert (table.returncode, result.returncode, result.stderr) == (0, 0, "")
    assert max(map(len, table.stdout.splitlines())) <= 100, table.stdout
    return table.stdout, json.loads(result.stdout)


def through_both(prefill, decode, name, size):
    """What llm-d's sidecar does. Returns the TTFT that its client would feel."""
    prompt, began = client.letters(size), time.monotonic()
    first = {"stream": False, "max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
    reply = client.ask(prefill, named(name, prompt, **first))
    handed = json.loads(reply.raw.split(b"\r\n\r\n")[1])["kv_transfer_params"]
    asked = time.monotonic()
    reply = client.ask(decode, named(name, prompt, kv_transfer_params=handed))
    return (asked - began) * 1000 + reply.ttft_ms


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
@pytest.mark.parametrize("release", RELEASES)
def test_a_hand_over_is_reported_as_that_and_not_as_a_busy_engine(tmp_path, release):
    def start(role):
        (tmp_path / role).mkdir()
        return real.with_sleeping_worker(release, tmp_path / role, *real.WITH_CONNECTOR.split())

    def send(name, size):
        return name, through_both(prefill, decode, name, size)

    with start("prefill") as prefill, start("decode") as decode:
        send("warm", 20)
        with ttft.Trace(tmp_path, prefill.pid) as a, ttft.Trace(tmp_path, decode.pid) as b:
            client.ask_all(decode, [named(f"local{i}", max_tokens=12) for i in range(8)], 8)
            felt = dict(send(f"idle{size}", size) for size in (100, 700, 1500))
            with decode.connect() as busy, ThreadPoolExecutor(3) as threads:
                busy.sendall(named("local", max_tokens=170))
                felt |= threads.map(send, [f"busy{i}" for i in range(9)], [200, 900, 500] * 3)
                client.read_reply(busy)
    assert {r["role"] for r in a.records} == {"prefill"}
    assert {(r["request_id"][:5] == "local", r["role"]) for r in b.records} == {
        (True, "both"),
        (False, "decode"),
    }
    report = ttft.report(a.capture, b.capture)
    names = {record["id"]: record["request_id"] for record in report["requests"]}
    pairs = {names[pair["decode_id"]]: pair for pair in report["handovers"]["pairs"]}
    assert {names[pair["prefill_id"]]: pair for pair in pairs.values()} == pairs
    errors = [pairs[name]["handover_ms"] - 250 for name in felt]
    gaps = [felt[name] - pairs[name]["together_ms"] for name in felt]
    print(f"\n{release}: hand-over less 250 ms: {errors}; client less both: {gaps}")
    assert truth.percentile(list(map(abs, errors)), 90) <= STEP_MS
    assert 0 < statistics.median(gaps) < 3
    assert [finding["id"] for finding in report["findings"]] == ["deferred"]


def test_report_puts_both_servers_together_whichever_comes_first():
    report = ttft.report(PREFILL, DECODE)
    records = {record["id"]: record for record in report["requests"]}
    assert len(report["handovers"]["pairs"]) == report["handovers"]["count"] == 12
    for pair in report["handovers"]["pairs"]:
        prefill, decode = records[pair["prefill_id"]], records[pair["decode_id"]]
        assert prefill["request_id"] == decode["request_id"]
        assert pair["together_ms"] == pytest.approx(prefill["total_ms"] + decode["ttft_ms"])
        legs = [value for name, value in pair.items() if name.endswith("_ms")]
        assert sum(legs[:-1]) == pytest.approx(legs[-1])
        assert (pair["prefill_ms"], pair["handover_ms"], pair["first_decode_ms"]) == (
            prefill["prefill_ms"],
            decode["deferred_ms"],
            decode["prefill_ms"],
        )
    quiet = [
        ttft.report(*both, "-q")["handovers"] for both in [(PREFILL, DECODE), (DECODE, PREFILL)]
    ]
    assert quiet[0] == quiet[1] == {**report["handovers"], "pairs": []}
    assert "12 on two servers" in ttft.run("report", PREFILL, DECODE).stdout


def test_an_id_that_two_requests_have_pairs_neither():
    assert ttft.report(PREFILL, PREFILL, DECODE)["handovers"]["count"] == 0
    assert "not all of which share an id" in ttft.run("report", PREFILL, PREFILL, DECODE).stdout
    result = ttft.run("explain", PREFILL, PREFILL, DECODE, "--id", "idle700", "-f", "json")
    assert json.loads(result.stdout)["partner"] is None


def test_explain_shows_both_halves_from_either():
    table, told = explained(PREFILL, DECODE, "--id", "idle1500")
    assert {told["request"]["role"], told["partner"]["request"]["role"]} == {"prefill", "decode"}
    assert told["handover"] in ttft.report(PREFILL, DECODE)["handovers"]["pairs"]
    assert table.index("hand-over") < table.index("role prefill") < table.index("role decode")
    assert (
        explained(DECODE, PREFILL, "--id", told["partner"]["request"]["id"])[1]["handover"]
        == told["handover"]
    )


def test_one_server_alone_says_what_it_leaves_out():
    for arguments in ["report"], ["report", "-f", "html"]:
        assert "TTFT leaves out the prefill for 12" in ttft.run(*arguments, DECODE).stdout
        assert "a sidecar proxy, perhaps" in ttft.run(*arguments, DECODE).stdout
    assert "add the decode server's capture" in ttft.run("report", PREFILL).stdout
    assert "This leaves out the prefill" in explained(DECODE)[0]


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
@pytest.mark.parametrize("release", RELEASES)
def test_an_engine_with_no_http_in_front(tmp_path, release):
    def send(id_, size, leave_s=None, **sampling):
        with engine.connect() as sock:
            sock.sendall(
                b"%s\n"
                % json.dumps({"id_": id_, "prompt": client.letters(size), **sampling}).encode()
            )
            time.sleep(leave_s) if leave_s else sock.recv(1)

    port, model = free_port(), real.write_model(tmp_path / "model")
    command = [real.program(release, "python"), "-m", "ttft_mock.embedding", model, port]
    with Server(command, port, tmp_path, {**real.ENVIRONMENT, "HF_HUB_OFFLINE": "1"}) as engine:
        send("warm", 20)
        with ttft.Trace(tmp_path, engine.pid) as trace, ThreadPoolExecutor(12) as threads:
            list(threads.map(send, [f"r{i}" for i in range(60)], [20, 700, 60] * 20))
            send("choices", 20, n=3, max_tokens=4)
            send("early", 12000, 0.3)
            send("late", 20, 0.3, max_tokens=500)
            trace.await_records(63)
        log = wait_for(engine.truth, "the worker's log")
    *plain, choices, early, late = trace.records
    marks = truth.true_marks(log)
    errors = []
    for record in plain:
        assert (record["outcome"], record["output_tokens"], record["role"]) == ("ok", 16, "both")
        assert record["unattributed_ms"] == 0
        assert [
            record[name] for name in ("path", "network_ms", "frontend_ms", "socket_wait_ms")
        ] == [None] * 4
        true = marks[record["engine_request_id"]]
        errors.append(abs(record["ttft_ms"] - (true["sampled"] - true["submitted"]) * 1000))
    assert (len(plain), statistics.median(errors) < 1) == (60, True)
    assert (choices["output_tokens"], choices["outcome"]) == (12, "ok")
    assert (early["outcome"], truth.about(early["waited_ms"], 290)) == ("abandoned", True)
    assert (late["outcome"], late["finish_reason"]) == ("ok", "abort")
    assert "63 did not come over HTTP" in trace.log
    assert "with no HTTP in front" in explained(trace.capture)[0]
