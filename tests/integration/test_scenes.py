"""Slow steps and held resources on real vLLM with the mock worker, and healthy runs beside them.

Most scenes are re-created from public reports of slow first tokens.
"""

import contextlib
import json
import os
import random
import subprocess

import pytest

from support import causes, client, truth, ttft, tuning
from support import vllm as real
from support import vllm_features as features
from support.causes import blockers, explain, freeze, named, steady, top, traced
from support.server import Setup

pytestmark = pytest.mark.timing

FULL = pytest.mark.full
PINNING = real.CONNECTOR | {
    "kv_connector": "PinningConnector",
    "kv_connector_module_path": "ttft_mock.faults",
}
FLAGS = "--max-num-batched-tokens 2048 --max-model-len 8192 --num-gpu-blocks-override 520"
A, B = features.ADAPTERS


def shape(name, flags="", marks=()):
    return pytest.param(Setup("vllm", f"{FLAGS} {flags}"), id=name, marks=marks)


ASYNC = shape("async", "--renderer-num-workers 1")
SYNC = shape("sync", "--no-async-scheduling", FULL)
AS_ADVISED = shape(
    "as-advised", "--max-loras 2 --max-num-batched-tokens 512 --renderer-num-workers 4", FULL
)


def on(*setups):
    return pytest.mark.parametrize("vllm", setups or [ASYNC, SYNC], indirect=True)


@pytest.fixture(scope="module")
def vllm(request, _bpf, tmp_path_factory):
    setup, folder = request.param, tmp_path_factory.mktemp("vllm")
    flags = [*features.adapter_flags(folder), "--kv-transfer-config", json.dumps(PINNING)]
    flags += setup.flags.split()
    # With so long a token, vLLM has to tokenise a huge prompt before it can refuse it.
    model = real.write_model(folder / "model", more_tokens=["#" * 500])
    with real.with_sleeping_worker(setup.release, folder, *flags, model=model) as server:
        client.ask_all(server, client.mixed_requests(16), 8)  # the first ones import modules
        for adapter in A, B:
            client.ask(server, client.chat_request(model=adapter))
        yield server


def by_name(trace):
    return {record["request_id"]: record for record in trace.records}


@on()
def test_a_freeze_owns_the_queue_behind_it(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *steady(3.5, gap_s=0.08, max_tokens=30), (1, freeze(vllm, 2)))
    assert top(trace, "engine_stalled")["occasions"] == 1
    assert {r["cause"] for r in trace.records if r["ttft_ms"] > 400} == {"engine_stalled"}


@on()
def test_a_freeze_owns_the_requests_that_timed_out_in_it(tmp_path, vllm):
    def impatient(name):
        return lambda: client.abandon(vllm, named(name, 200), 0.5)

    timeouts = [(1.1 + 0.2 * i, impatient(f"t{i}")) for i in range(8)]
    after = 3.8, named("after")
    trace = traced(tmp_path, vllm, *steady(0.8), (1, freeze(vllm, 2.5)), *timeouts, after)
    finding = top(trace, "engine_stalled")
    assert (finding["without_token"], finding["occasions"]) == (8, 1)


@on()
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_step_with_a_prefill_that_blocks(tmp_path, vllm, is_busy):
    busy = [(0, named("busy", max_tokens=150))] * is_busy
    blocked = 1.3, named("blocked", 200, vllm_xargs={"block_s": 0.5})
    trace = traced(tmp_path, vllm, *steady(1), *busy, blocked)
    assert truth.about(top(trace, "engine_stalled")["evidence"]["cost_ms"], 500)


@on()
def test_a_request_that_makes_every_step_slow(tmp_path, vllm):
    options = {"bad_words": ["zz"], "frequency_penalty": 0.5, "presence_penalty": 0}
    costly = 0.8, named("costly", max_tokens=15, vllm_xargs={"costly_s": 0.1}, **options)
    trace = traced(tmp_path, vllm, *steady(3), costly)
    finding = top(trace, "costly_request")
    assert finding["evidence"]["blocker_id"] == by_name(trace)["costly"]["id"]
    assert blockers(explain(trace, "r10"))[0] == ("costly", "costly")
    assert finding["evidence"]["name"] == "bad_words"
    assert finding["evidence"]["text"].endswith("came with banned words, and penalties on repeats.")


@on()
def test_like_prompts_that_wait_for_the_first_one_are_not_blocked_by_it(tmp_path, vllm):
    prompt = client.letters(4000)
    trace = traced(tmp_path, vllm, *[(0.01 * i, named(f"r{i}", prompt)) for i in range(8)])
    assert sum(record["cached_tokens"] > 3900 for record in trace.records) == 7
    assert causes.findings(trace) == []


def changing_adapters():
    """Each adapter has two requests in turn, and a request for the base model is near each load."""
    models = [A, A, B, B, A, A, B, B]
    asked = {"vllm_xargs": {"load_s": 0.4}}
    cues = [(0.5 + 0.6 * i, named(f"a{i}", 200, model=m, **asked)) for i, m in enumerate(models)]
    return steady(0.4) + cues + steady(3.6, "bystander", from_s=1.8, gap_s=1.2)


@on()
def test_each_change_of_adapter_takes_a_while(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *changing_adapters())
    assert "--max-loras" in top(trace, "model_loading")["advice"]
    records = by_name(trace)
    for name in "a2", "a4", "a6", "bystander0", "bystander1", "bystander2":
        assert records[name]["cause"] == "model_loading", name
    assert records["a3"]["cause"] is None
    assert blockers(explain(trace, "bystander0"))[0] == ("a2", "adapter_load")


def one_adapter_slot():
    waiters = steady(1, "waiter", 0.2, 0.1, model=B)
    return [(0, named("holder", model=A, max_tokens=150)), *waiters, *steady(1.5, max_tokens=20)]


@on()
def test_a_long_reply_holds_the_only_adapter_slot(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *one_adapter_slot())
    finding = top(trace, "deferred")
    assert (finding["requests"], finding["evidence"]["name"]) == (10, "lora")
    assert finding["evidence"]["blocker_id"] == by_name(trace)["holder"]["id"]
    first, *others = blockers(explain(trace, "waiter5"))
    assert first == ("holder", "adapter")
    assert {role for _, role in others} <= {"prefill", "shared_prefill"}


def pinning(seconds):
    return steady(1, "pin", gap_s=0.25, prompt=2000, max_tokens=1, vllm_xargs={"pin_s": seconds})


@on()
@pytest.mark.parametrize("gives_up", [False, True])
def test_requests_that_have_ended_pin_the_kv_cache(tmp_path, vllm, gives_up):
    victim = named("victim", 1500)
    act = (lambda: client.abandon(vllm, victim, 0.8)) if gives_up else victim
    trace = traced(tmp_path, vllm, *pinning(2.5), (1.3, act), (3.6, named("last")))
    finding = top(trace, "kv_cache_full")
    assert (finding["evidence"]["blockers"], finding["change"]) == (4, None)
    assert "connector" in finding["advice"]
    assert sorted(blockers(explain(trace, "victim"))) == [
        (f"pin{i}", "pinned_kv_cache") for i in range(4)
    ]


@on()
def test_a_shorter_timeout_frees_the_pinned_blocks_in_time(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *pinning(0.1), (1.3, named("victim", 1500)))
    assert causes.findings(trace) == []
    assert by_name(trace)["victim"]["queue_ms"] < 50


def one_tokenising_thread():
    huge = named("huge", client.letters(1000) * 3000)
    return [(0, huge), *steady(0.4, from_s=0.1, gap_s=0.1)]


@on(ASYNC)
def test_short_prompts_queue_for_the_tokenising_thread(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *one_tokenising_thread())
    assert "--renderer-num-workers" in top(trace, "slow_preprocess")["advice"]


def stutter():
    streams = [(0, named(f"stream{i}", max_tokens=150)) for i in range(3)]
    return streams + steady(2.7, "long", 0.3, 0.9, prompt=6000, max_tokens=2)


@on()
def test_streams_stand_still_behind_long_prompts(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *stutter())
    assert [finding["id"] for finding in causes.findings(trace)] == ["streams_stalled"]
    assert truth.about(by_name(trace)["stream0"]["stalled_ms"], 3 * 630)
    told = explain(trace, "stream0")["stream_blockers"]
    assert sorted(each["request_id"] for each in told) == ["long0", "long1", "long2"]


@on(AS_ADVISED)
def test_following_the_advice_helps(tmp_path, vllm):
    for adapter in A, B:
        client.ask(vllm, client.chat_request(model=adapter, vllm_xargs={"load_s": 0.4}))
    for cues in changing_adapters(), one_adapter_slot(), one_tokenising_thread():
        assert max(r["ttft_ms"] or 0 for r in traced(tmp_path, vllm, *cues).records) < 150
    assert by_name(traced(tmp_path, vllm, *stutter()))["stream0"]["stalled_ms"] == 0


@contextlib.contextmanager
def busy_cores(count):
    spin = ["timeout", "60", "sh", "-c", "while :; do :; done"]
    spinners = [subprocess.Popen(spin) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.terminate()
            spinner.wait()


@FULL
@on()
@pytest.mark.parametrize("seed", range(20))
def test_a_healthy_run_gives_no_finding(tmp_path, vllm, seed):
    draw = random.Random(seed)
    rate, longest = [(1, 800), (3, 500), (6, 300), (10, 150), (16, 60)][seed % 5]
    shared = draw.choice([0, 512])
    workload = [
        tuning.Arrival(at_s, draw.randint(16, longest), draw.randint(2, 40), shared)
        for at_s in tuning.poisson(draw, rate, 8)
    ]
    with busy_cores(os.cpu_count() * (seed % 2)):
        capture = tuning.capture(tmp_path, vllm, workload)
    assert ttft.report(capture, "--quiet")["findings"] == []
