"""Real vLLM with what production turns on. Each request is split, or a line says why not."""

import json
import time

import pytest

from support import client, step_shares, truth, ttft
from support import vllm_features as features
from support.server import Setup

pytestmark = pytest.mark.usefixtures("_bpf")
SPLIT = {"outcome": "ok", "join": "exact", "unattributed_ms": 0, "unsplit_reason": None}
generating = pytest.mark.parametrize(
    "vllm", [Setup("vllm", "with features")], indirect=True, ids=str
)


@pytest.fixture(scope="module")
def vllm(request, _bpf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with features.generating_server(request.param.release, folder) as server:
        for first in client.chat_request(), features.image_request(), features.tool_call_request():
            client.ask(server, first)  # these import modules
        yield server


def trace_each(folder, server, requests):
    with ttft.Trace(folder, server.pid) as trace:
        assert {client.ask(server, request).status for request in requests} == {200}
    return trace


def explained(trace, record):
    arguments = ["explain", trace.capture, "--id", record["id"]]
    return ttft.run(*arguments).stdout, json.loads(ttft.run(*arguments, "-f", "json").stdout)


@pytest.mark.timing
@generating
def test_each_feature_is_split(tmp_path, vllm):
    batch = features.batch_request(client.letters(60), client.letters(30))
    cases = [
        (client.chat_request(max_tokens=20), {"output_tokens": 20}),
        (features.image_request(10), {"prompt_tokens": 111}),
        (features.tool_call_request("Let me see."), {"path": "/v1/responses", "withheld_ms": 0}),
        (features.tool_call_request(stream=False), {"output_tokens": 74}),
        (client.chat_request(model="adapter-a"), {"adapter": "adapter-a"}),
        (features.invocation(client.chat_request()), {"path": "/invocations", "stream": True}),
        (features.invocation(client.chat_request(stream=False)), {"output_tokens": 4}),
        (batch, {"path": f"{client.CHAT}/batch", "prompt_tokens": 90, "output_tokens": 8}),
    ]
    trace = trace_each(tmp_path, vllm, [request for request, _ in cases])
    for record, (_, expected) in zip(trace.records, cases, strict=True):
        assert record.items() >= (SPLIT | expected).items()
    client.ask(vllm, client.chat_request())  # the worker logs a step at the next
    truth.check_marks(trace.records, vllm.truth())


@pytest.mark.timing
@generating
def test_a_tool_call_that_the_parser_keeps_back_is_withheld(tmp_path, vllm):
    record = trace_each(tmp_path, vllm, [features.tool_call_request()]).record
    assert record.items() >= (SPLIT | {"cause": "tokens_withheld"}).items()
    assert record["withheld_ms"] > 100 > 2 * record["postprocess_ms"]


@pytest.mark.timing
@generating
def test_drafts_and_iterations_add_up_to_the_workers_log(tmp_path, vllm):
    trace = trace_each(tmp_path, vllm, [client.chat_request(300, max_tokens=31)])
    run = ttft.report(trace.capture)["runs"][0]
    # After the first token, each step takes three drafts and gives three tokens.
    assert run["speculation"] == {"drafted_tokens": 30, "accepted_tokens": 20}
    assert run["iterations"]["prompt_tokens"] == 300
    assert truth.about(trace.record["tpot_ms"], 10.4 / features.DRAFTS)


def trace_load(folder, server, *options):
    """One request alone, and then many at once. Gives their records and the worker's log."""
    with ttft.Trace(folder, server.pid, *options) as trace:
        client.ask(server, client.chat_request(300, max_tokens=31))
        client.ask_all(server, client.mixed_requests(40, seed=len(options)), 8)
        trace.await_records(41)
    client.ask(server, client.chat_request())  # vLLM reads a step's time at a later step
    return trace, server.truth()


@pytest.mark.timing
@generating
def test_the_engines_own_times_are_shared_out_with_no_agent(tmp_path, vllm):
    trace, log = trace_load(tmp_path, vllm)
    timed = [record for record in trace.records if record["gpu_prefill_ms"] is not None]
    assert len(timed) >= 39
    for record in timed:
        assert (record["gpu_source"], record["gpu_sample_ms"]) == ("engine", None)
        assert "gpu_prefill_ms" in record["estimated"]
    errors = step_shares.errors_percent(trace.records, step_shares.by_engine(log, trace.records))
    assert len(errors["decode"]) >= 39
    assert truth.percentile(errors["prefill"], 80) < 0.1
    assert truth.percentile(errors["decode"], 50) < 1


@pytest.mark.timing
@generating
def test_the_draft_models_time_goes_to_its_requests(tmp_path, vllm):
    trace, log = trace_load(tmp_path, vllm, "--gpu")
    true_ms, lone = step_shares.by_kernels(log, trace.records), trace.records[0]
    assert lone["gpu_source"] == "agent"
    for phase, ms in true_ms[lone["engine_request_id"]].items():
        assert lone[f"gpu_{phase}_ms"] == pytest.approx(ms, abs=0.01)
        assert f"gpu_{phase}_ms" not in lone["estimated"]
    errors = step_shares.errors_percent(trace.records, true_ms)
    assert len(errors["prefill"]) == len(errors["decode"]) == 41
    assert truth.percentile(errors["decode"], 50) < 10


@generating
def test_a_fetched_cache_is_told_from_a_local_one(tmp_path, vllm):
    with ttft.Trace(tmp_path, vllm.pid) as trace, vllm.connect() as other:
        other.sendall(client.chat_request(max_tokens=300))
        client.ask(vllm, features.remote_cache_request(400, remote_tokens=160))
        client.read_reply(other)
    (record,) = [record for record in trace.records if record["prompt_tokens"] == 400]
    expected = {"cached_tokens": 160, "external_cached_tokens": 160, "deferred_reason": "remote_kv"}
    assert record.items() >= (SPLIT | expected).items()
    table, told = explained(trace, record)
    assert "160 fetched" in table
    assert "fetching the KV cache of 1" in table
    assert max(step["kv_fetching"] or 0 for step in told["steps"]) == 1


@pytest.mark.timing
@generating
def test_a_request_that_waits_for_an_adapter_slot_counts_as_waiting(tmp_path, vllm):
    holding, waiting = features.ADAPTERS
    with ttft.Trace(tmp_path, vllm.pid) as trace, vllm.connect() as holder:
        holder.sendall(client.chat_request(model=holding, max_tokens=200))
        time.sleep(0.15)
        client.ask(vllm, client.chat_request(model=waiting))
        client.read_reply(holder)
    assert [record["adapter"] for record in trace.records] == [holding, waiting]
    table, told = explained(trace, trace.records[1])
    steps = [step for step in told["steps"] if not step["own"]][2:-2]
    assert len(steps) > 10
    assert {(step["waiting"], step["deferred"]) for step in steps} == {(1, 1)}
    assert "passed over up to 1" in table


@pytest.mark.full
@pytest.mark.engine("vllm")
def test_pooling_gets_one_line_and_no_records(tmp_path):
    embeddings = features.embeddings_request("abc", "def")
    requests = [embeddings, features.invocation(embeddings), features.pooling_request("abc")]
    requests += [features.score_request("a", "b", "c"), features.rerank_request("a", "b")]
    with features.pooling_server("vllm", tmp_path) as server:
        trace = trace_each(tmp_path, server, requests)
    assert not trace.records
    (line,) = trace.warnings
    assert "pooling requests" in line


@pytest.mark.full
@pytest.mark.engine("vllm")
def test_a_built_in_tool_call_is_one_record_with_both_its_engine_requests(tmp_path):
    with features.built_in_tool_server("vllm", tmp_path) as server:
        client.ask(server, features.built_in_tool_request())
        record = trace_each(tmp_path, server, [features.built_in_tool_request()]).record
    assert record.items() >= (SPLIT | {"output_tokens": 41}).items()
    # The tokens that name the tool reach no client, which must not pass for a stall.
    assert "postprocess_ms" in record["estimated"]
    assert record["cause"] != "frontend_stalled"
