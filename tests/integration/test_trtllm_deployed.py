"""The mock TensorRT-LLM as it is deployed: several front ends, its own times, and other hosts."""

import contextlib
import json
import random
import time
from pathlib import Path

import pytest

from fakes.simulator.packing import pack
from support import client, gpu_truth, server, trtllm, truth, ttft
from support.trtllm_load import (
    NO_OVERLAP,
    POSTPROCESS,
    SECOND_MANAGER,
    TIMES,
    check_split,
    load,
    named,
    trace_beside_a_decode,
    trace_load,
)

pytestmark = pytest.mark.usefixtures("_bpf")

ATTENTION_DP = "enable_attention_dp: true\n"
FLASHINFER = 'attn_backend: "FLASHINFER"\n'
SECOND_ALONE = {"config": SECOND_MANAGER, "build": "second"}
DEFAULTS = [
    {"config": ""},
    {"config": TIMES},
    SECOND_ALONE,
    SECOND_ALONE | {"config": SECOND_MANAGER + TIMES},
]


def uprobe_count(trace):
    """How many uprobes ttft's privileged helper holds."""
    count = 0
    for link in (Path(f"/proc/{trace.process.pid}/fd")).iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += str(link.readlink()) == "anon_inode:[perf_event]"
    return count


@pytest.mark.timing
@pytest.mark.parametrize("settings", DEFAULTS, ids=str)
def test_eight_front_ends_share_one_worker(tmp_path, settings):
    with trtllm.serve(tmp_path, front_ends=None, **settings) as running:
        trace = trace_load(tmp_path, running, load(120))
    split = check_split(trace.records, running.truth())
    assert len({record["pid"] for record in split}) == 8
    assert {record["join"] for record in split} == {"exact"}
    assert trace.warnings == []


@pytest.mark.timing
@pytest.mark.full
@pytest.mark.parametrize("settings", DEFAULTS, ids=str)
def test_eight_front_ends_are_right_to_the_millisecond(tmp_path, settings):
    with trtllm.serve(tmp_path, front_ends=None, **settings) as running:
        records = trace_load(tmp_path, running, load(400), binary=ttft.BINARY).records
    split = check_split(records, log := running.truth())
    p95 = gpu_truth.component_errors_ms(split, log)
    print(f"\nTensorRT-LLM, 8 front ends, {settings}: {len(split)} split; at p95: {p95}")
    assert max(p95.values()) <= 1


@pytest.mark.timing
def test_order_binds_nothing_once_there_are_several_front_ends(tmp_path):
    """Postprocess workers hide the engine's ids, and each front end counts its own requests."""
    requests = [named(i, 20 + 100 * (i % 3), max_tokens=2 + i % 7) for i in range(60)]
    with trtllm.serve(tmp_path, *POSTPROCESS, front_ends=3) as running:
        records = trace_load(tmp_path, running, requests, 3).records
    split = check_split(records, log := running.truth(), share=0.7)
    assert truth.percentile(truth.errors_ms(split, log)["sampled"], 90) < 8


@pytest.mark.timing
@pytest.mark.parametrize(
    "config", [TIMES + NO_OVERLAP, TIMES + FLASHINFER, TIMES + "stream_interval: 4"], ids=str
)
def test_the_engines_times_split_streams_and_whole_replies(tmp_path, config):
    alone = [named("first"), named("chunks", 1400), named("long", stream=False, max_tokens=80)]
    with (
        trtllm.serve(tmp_path, config=config) as running,
        ttft.Trace(tmp_path, running.pid, binary=ttft.SANITIZED) as trace,
    ):
        client.ask_all(running, alone, 1)
        client.ask_all(running, load(60), 12)
        trace.await_records(63)
    check_split(trace.records, running.truth())
    _, chunks, long = trace.records[:3]
    assert (truth.about(chunks["prefill_ms"], 170), chunks["estimated"].count("queue_ms")) == (
        True,
        0,
    )
    assert (long["output_tokens"], truth.about(long["tpot_ms"], 10)) == (80, True)
    assert trace.warnings == []


@pytest.mark.timing
def test_with_a_stream_interval_a_start_waits_for_the_step_in_flight(tmp_path):
    """Streams that are due in different steps make rounds that share no request."""
    requests = [named(i, 100, max_tokens=9 + i % 8) for i in range(100)]
    with trtllm.serve(tmp_path, config=TIMES + "stream_interval: 4") as running:
        records = trace_load(tmp_path, running, requests, 6).records
    check_split(records, log := running.truth())
    # The first six arrive together, before any step has shown the interval.
    later = [record for record in records if int(record["request_id"]) >= 6]
    assert truth.percentile(truth.errors_ms(later, log)["started"], 95) < 5


@pytest.mark.timing
def test_with_the_engines_times_a_slow_launch_is_not_queue(tmp_path):
    with trtllm.serve(tmp_path, config=TIMES, launch_s=0.04) as running:
        records = trace_beside_a_decode(tmp_path, running)
    check_split(records, running.truth())
    assert all("queue_ms" in record["estimated"] for record in records)


@pytest.mark.timing
def test_uprobes_come_off_while_every_response_has_times(tmp_path):
    with trtllm.serve(tmp_path) as running, ttft.Trace(tmp_path, running.pid) as trace:
        assert uprobe_count(trace) == 5
        client.ask(running, named("timed", return_perf_metrics=True))
        server.wait_for(lambda: uprobe_count(trace) == 1, "four uprobes to come off")
        client.ask(running, named("unseen"))
        server.wait_for(lambda: uprobe_count(trace) == 5, "the uprobes to come back")
        time.sleep(0.1)  # the last is attached a moment before it counts
        client.ask_all(running, [named("plain"), named("again", return_perf_metrics=True)], 1)
        trace.await_records(4)
        assert uprobe_count(trace) == 5
    timed, unseen, *later = trace.records
    check_split([timed, *later], running.truth())
    assert (unseen["unsplit_reason"], trace.warnings) == ("not_probed", [])


@pytest.mark.timing
@pytest.mark.parametrize(("config", "left"), [("", 2), ("batch_wait_timeout_iters: 3\n", 5)])
def test_the_schedulers_choice_replaces_the_listings_only_if_it_is_run(tmp_path, config, left):
    with (
        trtllm.serve(tmp_path, config=config) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        client.ask_all(running, load(40), 4)
        trace.await_records(40)
        assert uprobe_count(trace) == left
    check_split(trace.records, running.truth())


@pytest.mark.parametrize(("config", "running"), [("", 16), (TIMES, None)])
def test_explain_counts_a_full_batch_only_where_it_is_listed(tmp_path, config, running):
    with trtllm.serve(tmp_path, config=config) as mock:
        trace = trace_load(tmp_path, mock, [named(i, max_tokens=30) for i in range(48)], 48)
    explanation = json.loads(ttft.run("explain", trace.capture, "--format", "json").stdout)
    assert explanation["cause"]["id"] == "engine_saturated"
    assert max((step["running"] for step in explanation["steps"]), key=lambda n: n or 0) == running


@pytest.mark.timing
def test_gpu_time_keeps_the_uprobes_that_list_each_batch(tmp_path):
    with trtllm.serve(tmp_path, config=TIMES, front_ends=2, gpu=1) as running:
        records = trace_load(tmp_path, running, load(30), 6, ["--gpu"]).records
    check_split(records, log := running.truth())
    assert all(map(ttft.is_whole, records))
    gpu_truth.check_records(records, log)


@pytest.mark.timing
def test_times_that_can_be_stamped_during_prefill_are_ignored(tmp_path):
    with trtllm.serve(tmp_path, config=TIMES, release="1.1") as running:
        records = trace_load(tmp_path, running, [named(i, 1400) for i in range(3)], 1).records
    check_split(records, running.truth())


@pytest.mark.timing
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"config": TIMES + ATTENTION_DP}, []),
        ({"config": TIMES, "build": "stripped"}, []),
        ({"config": TIMES, "build": "moved"}, []),
        ({"config": TIMES}, ["--no-uprobes"]),
    ],
    ids=str,
)
def test_the_engines_times_alone_give_estimates(tmp_path, settings, options):
    requests = [named(i, 300, stream=i < 3) for i in range(6)]
    with trtllm.serve(tmp_path, **settings) as running:
        trace = trace_load(tmp_path, running, requests, 1, options)
    assert len(check_split(trace.records, running.truth())) == 6
    assert all("queue_ms" in record["estimated"] for record in trace.records)
    assert trace.warnings == []


@pytest.mark.parametrize(
    ("config", "fields", "words", "split"),
    [
        (ATTENTION_DP, {}, "another rank", 2),
        (FLASHINFER, {}, "FlashInfer", 0),
        (SECOND_MANAGER + FLASHINFER, {}, "FlashInfer", 0),
        ("", {"disaggregated_params": {"request_type": "generation_only"}}, "another server", 0),
    ],
    ids=str,
)
def test_what_uprobes_cannot_follow_gets_a_line_with_the_cure(
    tmp_path, config, fields, words, split
):
    with trtllm.serve(tmp_path, config=config) as running:
        trace = trace_load(tmp_path, running, [named(i, 300, **fields) for i in range(4)], 1)
    (warning,) = trace.warnings
    assert words in warning
    assert "return_perf_metrics: true" in warning
    estimates = ["queue_ms" in r["estimated"] for r in trace.records if r["prefill_ms"]]
    assert estimates == [True] * split


def disaggregated(kind, id_, **fields):
    """As upstream's serve/openai_disagg_service.py sends it: in MessagePack, with no header id."""
    parameters = {"request_type": kind, "disagg_request_id": id_}
    document = {"model": "tiny", "messages": [{"role": "user", "content": "a" * 300}]}
    document |= {"max_tokens": 4, "disaggregated_params": parameters, **fields}
    return client.post(client.CHAT, pack(document), {"X-TRTLLM-Msgpack": "1"})


@pytest.mark.timing
def test_a_context_and_a_generation_server_are_paired(tmp_path):
    (tmp_path / "context").mkdir()
    (tmp_path / "generation").mkdir()
    with (
        trtllm.serve(tmp_path / "context") as context,
        trtllm.serve(tmp_path / "generation", config=TIMES) as generation,
        ttft.Trace(tmp_path / "context", context.pid) as first,
        ttft.Trace(tmp_path / "generation", generation.pid) as second,
    ):
        for id_ in (random.randrange(2**60, 2**63) for _ in range(5)):
            client.ask(context, disaggregated("context_only", id_, stream=False))
            client.ask(generation, disaggregated("generation_only", id_, stream=True))
        first.await_records(5)
        second.await_records(5)
    assert first.warnings + second.warnings == []
    assert {record["role"] for record in first.records} == {"prefill"}
    assert {(r["role"], r["deferred_reason"]) for r in second.records} == {("decode", "remote_kv")}
    handovers = ttft.report(first.capture, second.capture)["handovers"]
    assert handovers["count"] == 5
    assert truth.about(handovers["prefill_ms"]["p50"], 40)
    assert handovers["handover_ms"]["p50"] == pytest.approx(100, abs=0.01)
    assert handovers["first_decode_ms"]["p50"] == 0


@pytest.mark.timing
def test_dynamos_worker_has_records_without_http(tmp_path):
    with trtllm.serve_in_dynamo(tmp_path) as running, ttft.Trace(tmp_path, running.pid) as trace:
        for length in 300, 1400:
            with running.connect() as sock:
                request = {"prompt": "a" * length, "max_tokens": 3, "stream": True}
                sock.sendall(json.dumps(request).encode() + b"\n")
                assert sock.makefile("rb").read() == b"..."
        trace.await_records(2)
    short, long = trace.records
    assert (short["engine"], short["path"], short["output_tokens"]) == ("tensorrt-llm", None, 3)
    assert (truth.about(short["prefill_ms"], 40), truth.about(long["prefill_ms"], 170)) == (
        True,
        True,
    )
    assert trace.warnings == []


@pytest.mark.timing
def test_tritons_engine_is_split_in_its_python_model(tmp_path):
    request = client.post("/v2/models/tensorrt_llm/generate_stream", {"text_input": "a" * 300})
    with trtllm.serve_in_triton(tmp_path) as running:
        stub = next(entry["stub"] for entry in running.truth() if "stub" in entry)
        with ttft.Trace(tmp_path, running.pid) as trace:
            client.ask(running, request)
            trace.await_records(2)
    (warning,) = (line for line in trace.warnings if "takes its requests on port" not in line)
    assert f"--where pid={stub} " in warning
    assert [record["unsplit_reason"] for record in trace.records if record["path"]] == ["proxied"]
    kept = ttft.report(trace.capture, "--where", f"pid={stub}")["summary"]
    assert kept["requests"] == 1
    (engines,) = (record for record in trace.records if record["pid"] == stub)
    assert truth.about(engines["prefill_ms"], 40)
