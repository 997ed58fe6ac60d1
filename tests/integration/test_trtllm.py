"""TensorRT-LLM, as the mock of tests/fakes/trtllm plays each of its releases."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import client, gpu_truth, server, trtllm, truth, ttft
from support.fleet import OWN_PIDS
from support.trtllm_load import (
    NO_OVERLAP,
    POSTPROCESS,
    SECOND_MANAGER,
    check_split,
    load,
    named,
    trace_beside_a_decode,
    trace_load,
)

pytestmark = pytest.mark.usefixtures("_bpf")


@pytest.mark.timing
@pytest.mark.parametrize(
    ("join", "flags", "settings"),
    [
        ("exact", ["--tp_size", 2], {}),
        ("exact", [], {"config": SECOND_MANAGER}),
        ("exact", [], {"config": SECOND_MANAGER + NO_OVERLAP, "listings": 2}),
        ("exact", [], {"config": "stream_interval: 4", "listings": 2}),
        ("inferred", [], {"release": "1.2"}),
        ("inferred", [], {"release": "1.1", "config": NO_OVERLAP}),
        ("inferred", [], {"release": "1.1"}),
    ],
    ids=str,
)
def test_every_request_is_joined_and_split(tmp_path, join, flags, settings):
    with trtllm.serve(tmp_path, *flags, **settings) as running:
        trace = trace_load(tmp_path, running, load(200))
    log = running.truth()
    mode = "sync" if NO_OVERLAP in settings.get("config", "") else "async"
    assert f"TensorRT-LLM (pid {running.pid}, port {running.port}, " in trace.log
    assert f", {mode} scheduling)" in trace.log
    assert trace.warnings == []
    prompts = truth.prompt_tokens(log)
    for record in check_split(trace.records, log):
        assert (record["engine"], record["join"]) == ("tensorrt-llm", join)
        assert record["prompt_tokens"] == prompts[record["engine_request_id"]]
        assert (record["unattributed_ms"], record["cached_tokens"]) == (0, 0)
        assert "output_tokens" not in record["estimated"]
    assert any("queue_ms" in record["estimated"] for record in trace.records) == (mode == "async")


@pytest.mark.timing
@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        (["--tp_size", 2], {}),
        ([], {"config": SECOND_MANAGER + "stream_interval: 4"}),
        ([], {"release": "1.2", "config": NO_OVERLAP}),
        ([], {"release": "1.1"}),
    ],
    ids=str,
)
def test_gpu_time_matches_the_gpus_own_log(tmp_path, flags, settings):
    # A one-token request follows a step that ran for nobody, and then a prompt of three chunks.
    alone = [named("a", stop_after=2), named("b", max_tokens=1), named("c", stop_after=2)]
    alone += [named("d", 1400), named("e", stream=False)]
    with (
        trtllm.serve(tmp_path, *flags, gpu=1, **settings) as running,
        ttft.Trace(tmp_path, running.pid, "--gpu", binary=ttft.SANITIZED) as trace,
    ):
        client.ask_all(running, alone, 1)
        client.ask_all(running, load(60), 12)
        trace.await_records(65)
    records, log = trace.records, running.truth()
    check_split(records, log)
    # With an interval, a request's last step can be mistaken for one that ran for nobody.
    spared = {"gpu_decode_ms": 0} if "stream_interval" in settings.get("config", "") else {}
    assert [ttft.is_whole(record | spared) for record in records] == [True] * 65
    whole = list(filter(ttft.is_whole, records))
    assert len(whole) > 55
    gpu_truth.check_records(whole, log)
    assert not any(f.startswith("gpu_") for record in records[:5] for f in record["estimated"])
    assert not any("queue_ms" in record["estimated"] for record in records)
    assert len(trace.gpu["devices"]) == (2 if flags else 1)


@pytest.mark.timing
@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"config": SECOND_MANAGER},
        {"config": NO_OVERLAP},
        {"release": "1.2"},
        {"release": "1.1"},
    ],
    ids=str,
)
def test_components_are_right_to_the_millisecond(tmp_path, settings):
    with trtllm.serve(tmp_path, gpu=1, **settings) as running:
        for options in [], ["--gpu"]:
            records = trace_load(tmp_path, running, load(400), 32, options, ttft.BINARY).records
            split = check_split(records, log := running.truth())
            p95 = gpu_truth.component_errors_ms(split, log)
            print(f"\nTensorRT-LLM {settings} {options}: {len(split)} split; at p95: {p95}")
            assert max(p95.values()) <= 1


@pytest.mark.timing
@pytest.mark.parametrize("release", ["1.4", "1.1"])
def test_replies_that_are_not_streamed_have_a_first_token_too(tmp_path, release):
    requests = [*load(80, stream=False), named("long", stream=False, max_tokens=100)]
    with trtllm.serve(tmp_path, release=release) as running:
        records = trace_load(tmp_path, running, requests).records
    split = check_split(records, running.truth(), share=0.9)
    assert all(record["ttft_ms"] < record["total_ms"] for record in split)
    (long,) = (record for record in split if record["request_id"] == "long")
    assert (long["output_tokens"], long["tpot_ms"] >= 10) == (100, True)


@pytest.mark.timing
def test_postprocess_workers_hide_the_engines_ids(tmp_path):
    """Equal lengths leave only the order to go by, which a request with three samples shifts."""
    requests = [named(i, 200, n=3 if i % 10 == 5 else 1, max_tokens=2 + i % 7) for i in range(80)]
    with trtllm.serve(tmp_path, *POSTPROCESS) as running:
        with ttft.Trace(tmp_path, running.pid, binary=ttft.SANITIZED) as trace:
            client.ask(running, named("first", stream=False))
            client.ask_all(running, requests, 8)
        log = running.truth()
    split = check_split(trace.records, log, share=0.9)
    assert len(split) == 73
    assert truth.percentile(truth.errors_ms(split, log)["sampled"], 90) < 8
    assert all("output_tokens" in record["estimated"] for record in split[1:])


@pytest.mark.timing
def test_a_join_that_cannot_be_sure_says_so(tmp_path):
    """Two like requests change places in the tokeniser, and then share all their steps."""
    with (
        trtllm.serve(tmp_path, release="1.2") as running,
        ttft.Trace(tmp_path, running.pid) as trace,
        ThreadPoolExecutor(19) as threads,
    ):
        for i in range(16):  # they fill the batch
            threads.submit(client.ask, running, named(i, 2, max_tokens=2, tokenise_s=0.001))
        threads.submit(client.ask, running, named("long", 7000, max_tokens=1))
        time.sleep(0.3)
        threads.submit(client.ask, running, named("slow", tokenise_s=0.3))
        time.sleep(0.1)
        threads.submit(client.ask, running, named("quick"))
    records = {record["request_id"]: record for record in trace.records}
    for name in "slow", "quick":
        assert (records[name]["join"], records[name]["queue_ms"] < 150) == ("ambiguous", True)
        assert records[name]["unattributed_ms"] > 200
    assert records["long"]["join"] == "inferred"


@pytest.mark.parametrize(
    ("build", "words"),
    [("stripped", "no symbol for LlmRequest::createSerializedResult"), ("moved", "do not agree")],
)
def test_a_library_that_cannot_be_read_leaves_the_socket_parts(tmp_path, build, words):
    with trtllm.serve(tmp_path, build=build) as running:
        trace = trace_load(tmp_path, running, load(12), 4)
    (warning,) = trace.warnings
    assert words in warning
    for record in trace.records:
        assert (record["prefill_ms"], record["engine_wait_ms"]) == (None, None)
        assert record["unattributed_ms"] >= 10
        assert None not in (record["ttft_ms"], record["network_ms"], record["frontend_ms"])


def test_no_uprobes_leaves_the_library_alone(tmp_path):
    with trtllm.serve(tmp_path) as running:
        trace = trace_load(tmp_path, running, load(4), options=["--no-uprobes"])
    assert trace.warnings == []
    assert {record["prefill_ms"] for record in trace.records} == {None}
    assert all(record["unattributed_ms"] >= 10 for record in trace.records)


@pytest.mark.timing
def test_a_worker_that_turns_overlap_off_by_itself(tmp_path):
    with trtllm.serve(tmp_path, no_overlap=1) as running:
        records = trace_load(tmp_path, running, load(120), 8).records
    check_split(records, running.truth(), share=0.7)
    assert all(record["prefill_ms"] for record in records[-40:])


@pytest.mark.timing
@pytest.mark.parametrize("options", [[], ["--gpu"]], ids=str)
def test_a_launch_that_outlasts_the_step_before_is_not_queue(tmp_path, options):
    with trtllm.serve(tmp_path, gpu=1, launch_s=0.04) as running:
        records = trace_beside_a_decode(tmp_path, running, options)
    check_split(records, running.truth())
    assert all(("queue_ms" in r["estimated"]) != bool(options) for r in records)


@pytest.mark.timing
def test_a_step_from_before_the_probes_is_not_taken_for_the_first_prompts(tmp_path):
    with trtllm.serve(tmp_path, release="1.2") as running:
        client.ask(running, named("before", stop_after=2))
        requests = [named(i, 400, stream=False) for i in range(3)]
        first, *rest = trace_load(tmp_path, running, requests, 1).records
    assert first["ttft_ms"] is None
    check_split(rest, running.truth())


@pytest.mark.timing
def test_tokens_kept_from_a_reply_that_names_no_job_make_estimates(tmp_path):
    requests = [named("kept", withhold=5, max_tokens=9), named("plain")]
    with trtllm.serve(tmp_path, release="1.2") as running:
        kept, plain = trace_load(tmp_path, running, requests, 1).records
    assert {"postprocess_ms", "tpot_ms"} <= set(kept["estimated"]) - set(plain["estimated"])


@pytest.mark.timing
def test_like_prompts_and_rubbish_for_ids_raise_no_alarm(tmp_path):
    with (
        trtllm.serve(tmp_path, release="1.1") as running,
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(client.ask, running, named("holds them together", 6000, max_tokens=1))
        time.sleep(0.05)
        with ttft.Trace(tmp_path, running.pid) as trace:
            client.ask_all(running, [named(i) for i in range(12)], 12)
            client.ask_all(running, [named(i) for i in "abc"], 1)
    assert trace.warnings == []
    check_split(trace.records[-3:], running.truth())


@pytest.mark.timing
def test_attaching_under_load(tmp_path):
    with trtllm.serve(tmp_path) as running, ThreadPoolExecutor(1) as thread:
        replies = thread.submit(client.ask_all, running, load(150), 24)
        time.sleep(0.7)
        with ttft.Trace(tmp_path, running.pid) as trace:
            replies.result()
    whole = [record for record in trace.records if record["ttft_ms"]]
    assert len(check_split(whole, running.truth(), share=0.7)) > 40
    assert trace.warnings == []


@pytest.mark.timing
def test_odd_requests(tmp_path):
    odd = named("odd", "secret words", attachments=True)
    with (
        trtllm.serve(tmp_path, release="1.2") as running,
        ttft.Trace(tmp_path, running.pid, binary=ttft.SANITIZED) as trace,
    ):
        client.ask_all(running, [odd, named("huge", "a" * 1_000_000), named("two", n=2)], 1)
        client.abandon(running, named("2", 7000), 0.1)  # the header is odd's id in the engine
        client.ask(running, named("after"))
        trace.await_records(5)
    odd, huge, two, left, after = trace.records
    check_split([odd, after], running.truth())
    assert (odd["prompt_tokens"], b"secret" in trace.all_bytes) == (12, False)
    assert (huge["outcome"], huge["prompt_tokens"]) == ("error", 1_000_000)
    assert (two["outcome"], two["prefill_ms"]) == ("ok", None)
    assert (left["outcome"], left["join"], left["prompt_tokens"]) == ("abandoned", "inferred", 7000)


@pytest.mark.timing
def test_run_follows_it_from_the_start(tmp_path):
    port = server.free_port()
    settings = trtllm.environment(truth=tmp_path / "truth.jsonl", load_s=2)
    prefix = [*server.OWN_NETWORK, "env", *(f"{name}={value}" for name, value in settings.items())]
    running = server.Server(None, port, tmp_path, own_network=True)
    command = trtllm.command(tmp_path, port)
    with ttft.Trace(tmp_path, "--", *command, command="run", prefix=prefix) as trace:
        running.process, running.log, running.pid = trace.process, trace.errors, trace.process.pid
        server.wait_for(running.healthy, "the server")
        time.sleep(1)  # for the next look at its processes
        client.ask_all(running, load(20), 4)
    check_split(trace.records, running.truth())
    assert trace.warnings == []


def test_discovery_of_a_worker_that_is_no_descendant(tmp_path):
    script = """
        import os, pathlib, subprocess, sys
        from support import client, trtllm, ttft
        servers = []
        for name in "ab":
            (folder := pathlib.Path(sys.argv[1], name)).mkdir()
            settings = trtllm.environment(plan=folder / "plan", truth=folder / "truth.jsonl")
            subprocess.Popen(trtllm.LEADER, env=os.environ | settings)
            starting = trtllm.serve(folder, own_network=False, plan=folder / "plan")
            servers.append(starting.__enter__())
            with ttft.Trace(folder, *([servers[-1].pid] if name == "b" else [])) as trace:
                for each in servers:
                    client.ask(each, client.chat_request())
            assert f"port {servers[-1].port}, 2 processes" in trace.log, trace.log
            assert trace.record["prefill_ms"] >= 10, trace.record
    """
    command = [*OWN_PIDS, sys.executable, "-c", textwrap.dedent(script), tmp_path]
    environment = os.environ | {"PYTHONPATH": server.PYTHONPATH}
    subprocess.run(command, env=environment, check=True, timeout=120)
