"""Joins while clients time out and retry. A prompt's length shows whose job a record was given."""

import collections

import pytest

from support import client, overload, server, ttft
from support import vllm as real
from support.server import TESTS, Setup

ONE_ID = {"X-Request-Id": "static"}
IDS = pytest.mark.parametrize("headers", [None, ONE_ID], ids=["no id", "one id"])


@pytest.mark.parametrize(("name", "exact"), [("retries", 48), ("one-id-retries", 1)])
def test_a_captured_storm_has_no_wrong_join(name, exact):
    """In these captures a body is its prompt and 97 to 99 bytes."""
    records = ttft.report(TESTS / f"data/joins/{name}.ttft")["requests"]
    joined = [record for record in records if record["engine_request_id"]]
    assert len(records) > 1100
    assert sum(record["join"] == "exact" for record in joined) == exact
    assert {r["request_bytes"] - r["prompt_tokens"] for r in joined} <= {97, 98, 99}
    assert all(record["unsplit_reason"] for record in records if record["prefill_ms"] is None)


def test_like_requests_that_end_out_of_order_behind_a_router_each_get_their_own_half():
    """The child gave task 1073 its token first, and the router ended that request last."""
    records = ttft.report(TESTS / "data/joins/router.ttft")["requests"]
    assert [record["unsplit_reason"] for record in records] == [None] * 60
    ttfts = {record["engine_request_id"]: record["ttft_ms"] for record in records}
    assert (ttfts["9150:1073"], ttfts["9150:1074"]) == (11.667, 13.506)


def trace_storm(folder, running, seed, headers, **options):
    """Gives how many joins there were of each kind."""
    with ttft.Trace(folder, running.pid) as trace:
        sent = overload.retry_storm(running, seed, headers, **options)
        trace.await_records(len(sent))
    records = trace.records
    assert len(records) == len(sent)
    assert sum(record["outcome"] == "abandoned" for record in records) > len(records) / 2
    for record in records:
        assert record["prefill_ms"] is not None or record["unsplit_reason"], record
        if record["engine_request_id"]:
            assert record["prompt_tokens"] == sent[record["request_bytes"]], record
    return collections.Counter(record["join"] for record in records)


@pytest.mark.timing
@IDS
@pytest.mark.usefixtures("_bpf")
def test_a_storm_on_the_simulator_has_no_wrong_join(tmp_path, headers):
    options = {"clients": 60, "tries": 3, "timeout_s": 0.8, "fault": {"tokenise_s": 0.01}}
    with server.simulator(tmp_path) as running:
        joins = trace_storm(tmp_path, running, 1, headers, **options)
    assert joins["ambiguous"]


@pytest.fixture(scope="module")
def vllm(request, _bpf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with real.with_sleeping_worker(request.param.release, folder) as running:
        client.ask_all(running, client.mixed_requests(16), 8)
        yield running


@IDS
@pytest.mark.full
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("vllm", [Setup("vllm")], indirect=True, ids=str)
def test_a_storm_on_real_vllm_has_no_wrong_join(tmp_path, vllm, seed, headers):
    print(f"\nseed {seed}: {dict(trace_storm(tmp_path, vllm, seed, headers))}")
    client.ask(vllm, client.chat_request())  # so that the next storm meets an idle server
