"""Real SGLang as a prefill and a decode server, with a mock GPU and no real KV transfer."""

import pytest

from support import client, sglang, truth, ttft
from support.fleet import within
from support.server import Setup

TRANSFER_MS = 300  # longer than the prefill server takes
# With this host, SGLang uses its fake transfer backend, and connects to nothing.
FAKE_HOST = "2.2.2.2"
PICKLE = Setup("sglang", "--enable-metrics")
MSGPACK = Setup("sglang", "--enable-metrics", (("SGLANG_USE_PICKLE_IPC", "0"),))
OLD = Setup("sglang-0.5.23", "--enable-metrics")


@pytest.fixture(scope="module")
def real_server(request, _bpf, tmp_path_factory):
    """Gives the prefill server and the decode server."""
    setup, folder = request.param, tmp_path_factory.mktemp("pair")

    def start(role):
        options = {"transfer_ms": TRANSFER_MS, "env": dict(setup.env)}
        return sglang.disaggregated(setup.release, within(folder), role, setup.flags, **options)

    with start("prefill") as prefill, start("decode") as decode:
        for server in prefill, decode:
            client.ask(server, chat(1))  # the first one imports modules
        yield prefill, decode


def chat(room, **fields):
    """A router sends this same request to both servers."""
    where = {"bootstrap_host": FAKE_HOST, "bootstrap_port": 1, "bootstrap_room": room}
    return client.chat_request(200, **where, **fields)


@pytest.mark.timing
@pytest.mark.parametrize("real_server", [PICKLE, MSGPACK, OLD], indirect=True, ids=str)
def test_both_servers_records_are_split_and_paired(tmp_path, real_server):
    prefill, decode = real_server
    # A router draws a room from all 63 bits.
    requests = [chat(2**63 - 1 - i, stream=i % 4 > 0) for i in range(12)]
    with ttft.Trace(tmp_path, prefill.pid) as first, ttft.Trace(tmp_path, decode.pid) as second:
        all_replies = [client.ask_all(server, requests, 3) for server in (prefill, decode)]
        first.await_records(len(requests))
        second.await_records(len(requests))

    for trace, role in (first, "prefill"), (second, "decode"):
        assert not trace.warnings
        for record in trace.records:
            assert (record["role"], record["outcome"], record["join"]) == (role, "ok", "exact")
            assert record["unattributed_ms"] == 0
            assert record["deferred_reason"] == ("remote_kv" if role == "decode" else None)

    received = {entry["room"]: entry["received"] for entry in decode.truth() if "room" in entry}
    records = {record["response_id"]: record for record in second.records}
    errors_ms = []
    for i, reply in enumerate(all_replies[1]):
        record = records[reply.id]
        assert record["deferred_ms"] >= TRANSFER_MS - 1
        waited_s = received[2**63 - 1 - i] - truth.recorded_marks(record)["submitted"]
        errors_ms.append(abs(record["deferred_ms"] - waited_s * 1000))
    assert truth.percentile(errors_ms, 80) < 5

    pairs = ttft.report(first.capture, second.capture)["handovers"]["pairs"]
    assert len(pairs) == len(requests)
    by_id = {record["id"]: record for record in first.records + second.records}
    rooms = {reply.id: i for each in all_replies for i, reply in enumerate(each)}
    for pair in pairs:
        prefilled, decoded = by_id[pair["prefill_id"]], by_id[pair["decode_id"]]
        assert rooms[prefilled["response_id"]] == rooms[decoded["response_id"]]
        # The decode server waits through the prefill, whose time must not count twice.
        assert pair["together_ms"] == pytest.approx(decoded["ttft_ms"], abs=0.01)
