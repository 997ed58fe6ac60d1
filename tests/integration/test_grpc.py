"""The gRPC servers of real vLLM and SGLang, with a mock GPU, called through grpcio."""

import uuid

import pytest

from support import sglang, truth, ttft, vllm
from support.grpc_servers import Client
from support.server import Setup

VLLM, SGLANG = Setup("vllm", "--grpc"), Setup("sglang-0.5.23", sglang.GRPC_MODE)
RUST = Setup("vllm", "--grpc-port")
SERVICES = {VLLM: "vllm", SGLANG: "sglang", RUST: "rust"}
PATHS = {
    VLLM: "/vllm.grpc.engine.VllmEngine/Generate",
    SGLANG: "/sglang.grpc.scheduler.SglangScheduler/Generate",
    RUST: "/vllm.Inference/GenerateStream",
}


def on(*setups):
    parameters = [
        pytest.param(setup, id=str(setup), marks=[pytest.mark.full] if setup == RUST else [])
        for setup in setups
    ]
    return pytest.mark.parametrize("real_server", parameters, indirect=True)


@pytest.fixture(scope="module")
def real_server(request, _bpf, tmp_path_factory):
    setup, folder = request.param, tmp_path_factory.mktemp("grpc")
    if setup == SGLANG:
        starting = sglang.with_grpc(folder)
    else:
        starting = vllm.with_grpc(folder, rust=setup == RUST)
    with starting as server:
        server.setup = setup
        yield server


@pytest.fixture
def caller(real_server):
    setup = real_server.setup
    with Client(vllm.program(setup.release, "python"), SERVICES[setup], real_server) as client:
        yield client


def trace_calls(folder, server, caller, *rounds):
    """Gives each call's status, and the server's and the client's records by their ids."""
    with ttft.Trace(folder, server.pid) as served, ttft.Trace(folder, caller.pid) as called:
        statuses = [status for calls in rounds for status in caller.ask(*calls)]
        served.await_records(len(statuses))
        called.await_records(len(statuses))
    for trace in served, called:
        assert len(trace.records) == len(statuses)
        assert b"SECRET" not in trace.all_bytes
        assert all("HTTP/2" in warning for warning in trace.warnings), trace.log
    by_id = ({r["response_id"]: r for r in trace.records} for trace in (served, called))
    return statuses, *by_id


@pytest.mark.timing
@pytest.mark.parametrize("is_midway", [False, True], ids=["new", "from before the trace"])
@on(VLLM, SGLANG, RUST)
def test_each_call_is_joined_and_split(tmp_path, real_server, caller, is_midway):
    calls = [
        {"id": f"{uuid.uuid4()}", "prompt": 20 + 9 * i, "tokens": 2 + i % 7, "stream": i % 3 > 0}
        for i in range(32)
    ]
    if is_midway:
        caller.ask({"id": "earlier"}, {"id": "earlier-whole", "stream": False})
    rounds = [calls[i::8] for i in range(8)]
    statuses, served, called = trace_calls(tmp_path, real_server, caller, *rounds)
    assert set(statuses) == {"OK"}
    for call in calls:
        record, client_record = served[call["id"]], called[call["id"]]
        assert (record["join"], record["unattributed_ms"]) == ("exact", 0)
        assert record["engine_request_id"].startswith(call["id"])
        assert (record["side"], client_record["side"]) == ("server", "client")
        for each in record, client_record:
            assert (each["outcome"], each["finish_reason"]) == ("ok", "length")
            assert (each["prompt_tokens"], each["output_tokens"]) == (
                call["prompt"],
                call["tokens"],
            )
            assert each["stream"] == call["stream"]
            assert "output_tokens" not in each["estimated"]
        if call["stream"]:
            assert client_record["ttft_ms"] >= record["server_ttft_ms"] - 1
            assert is_midway or record["path"] == PATHS[real_server.setup]
    records, log = list(served.values()), real_server.truth()
    if real_server.setup == SGLANG:
        # As over HTTP, a start on a busy SGLang is an estimate.
        errors = truth.errors_ms(records, log)
        assert max(truth.percentile(errors[mark], 60) for mark in ("started", "sampled")) < 5
    else:
        # The mock logs submissions only in the Python front end.
        marks = ["started", "sampled"] + ["submitted"] * (real_server.setup == VLLM)
        truth.check_marks(records, log, marks)


@on(VLLM, SGLANG, RUST)
def test_a_repeated_prompt_has_cached_tokens(tmp_path, real_server, caller):
    rounds = [[{"id": name, "prompt": 100, "seed": str(tmp_path)}] for name in ("first", "again")]
    for records in trace_calls(tmp_path, real_server, caller, *rounds)[1:]:
        assert records["first"]["cached_tokens"] < 16
        assert 96 <= records["again"]["cached_tokens"] < 100


@on(VLLM, SGLANG, RUST)
def test_calls_that_fail_or_are_given_up(tmp_path, real_server, caller):
    calls = [{"id": how, "tokens": 2000, "leave": how} for how in ("cancel", "abort")]
    calls.append({"id": "too-long", "prompt": 20_000})
    statuses, served, called = trace_calls(tmp_path, real_server, caller, calls)
    assert statuses == ["CANCELLED", "aborted", "INVALID_ARGUMENT"]
    for records in served, called:
        assert [records[call["id"]]["outcome"] for call in calls] == ["abandoned"] * 2 + ["error"]
    assert served["cancel"]["join"] == served["abort"]["join"] == "exact"


@on(VLLM, SGLANG)
def test_a_call_with_several_choices(tmp_path, real_server, caller):
    calls = [
        {"id": f"choices-{stream}", "choices": 3, "stream": stream} for stream in (True, False)
    ]
    _, served, called = trace_calls(tmp_path, real_server, caller, calls)
    for record in *served.values(), *called.values():
        assert (record["outcome"], record["output_tokens"]) == ("ok", 15)
    for record in served.values():
        assert (record["prefill_ms"] is not None) == (real_server.setup == VLLM)
