"""Each finding, provoked on real vLLM with the mock worker."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import causes, client, truth, ttft
from support import vllm as real
from support.causes import blockers, explain, named, top, traced
from support.processes import process_tree
from support.server import ROOT, WITH_GPU, Setup

FULL = pytest.mark.full
COMMON = "--max-num-seqs 4 --middleware ttft_mock.middleware.Faults"
REMOTE = real.WITH_CONNECTOR
TIGHT = "--max-model-len 2048 --num-gpu-blocks-override 140 --no-enable-prefix-caching"


def shape(name, release, flags, env=(), marks=()):
    return pytest.param(Setup(release, flags, env), id=name, marks=marks)


ASYNC = shape("async", "vllm", f"{COMMON} {REMOTE}", WITH_GPU)
SYNC = shape("sync", "vllm", f"{COMMON} {REMOTE} --no-async-scheduling", WITH_GPU, FULL)
OLD = shape("0.10.2", "vllm-0.10.2", f"{COMMON} {REMOTE}", WITH_GPU, FULL)
SMALL_CACHE = [
    shape("small-cache", "vllm", TIGHT, marks=FULL),
    shape("small-cache-0.10.2", "vllm-0.10.2", TIGHT, marks=FULL),
]
TWO_RANKS = shape("two-ranks", "vllm", "--max-num-seqs 4 --data-parallel-size 2", marks=FULL)


def on(*setups):
    return pytest.mark.parametrize("vllm", setups or [ASYNC, SYNC, OLD], indirect=True)


def with_grammar(server, name, compile_s):
    old = server.setup.release != "vllm"
    grammar = {"guided_regex": "[a-z]+"} if old else {"structured_outputs": {"regex": "[a-z]+"}}
    return named(name, vllm_xargs={"grammar_s": compile_s}, **grammar)


@pytest.fixture(scope="module")
def vllm(request, _bpf, tmp_path_factory):
    chosen, folder = request.param, tmp_path_factory.mktemp("vllm")
    ranks = "--data-parallel-size" in chosen.flags
    with real.with_sleeping_worker(
        chosen.release, folder, *chosen.flags.split(), env=dict(chosen.env), own_network=ranks
    ) as server:
        server.setup = chosen
        client.ask_all(server, client.mixed_requests(16), 8)  # the first ones import modules
        if REMOTE in chosen.flags:
            client.ask(server, with_grammar(server, "first", 0))
        yield server


def by_name(trace):
    return {record["request_id"]: record for record in trace.records}


def crowd(count, at_s=0.0, name="r", **fields):
    return [(at_s + 0.01 * i, named(f"{name}{i}", **fields)) for i in range(count)]


@pytest.mark.timing
@on()
def test_ten_healthy_runs_give_no_finding(tmp_path, vllm):
    # Prompts that are long and new, shared and cached, of several choices, and not streamed.
    system = client.letters(1200)
    runs = [
        ([client.chat_request() for _ in range(20)], 1),
        ([client.chat_request(60, max_tokens=12) for _ in range(24)], 4),
        ([client.chat_request(3000, max_tokens=1) for _ in range(3)], 1),
        ([client.chat_request(system + client.letters(30)) for _ in range(12)], 1),
        ([client.chat_request(200, stream=False) for _ in range(12)], 3),
        ([client.chat_request(n=2, max_tokens=10) for _ in range(10)], 2),
        ([client.chat_request(size) for size in (16, 128, 512, 2048)], 1),
        ([client.chat_request(max_tokens=60) for _ in range(3)], 3),
        ([with_grammar(vllm, f"g{i}", 0) for i in range(8)], 2),
        ([client.chat_request(100, stop=["#"]) for _ in range(12)], 2),
    ]
    for requests, in_flight in runs:
        with ttft.Trace(tmp_path, vllm.pid) as trace:
            client.ask_all(vllm, requests, in_flight)
        assert [record["outcome"] for record in trace.records] == ["ok"] * len(requests)
        assert causes.findings(trace) == []
        assert "Findings" not in ttft.run("report", trace.capture).stdout


@pytest.mark.timing
@on()
def test_a_saturated_engine(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *crowd(12, max_tokens=40))
    finding = top(trace, "engine_saturated")
    assert (finding["evidence"]["running"], finding["requests"]) == (4, 8)
    assert "--max-num-seqs" in finding["advice"]
    explanation = explain(trace)
    assert len(explanation["steps"]) > 60
    holders = {name for name, role in blockers(explanation) if role == "decode"}
    assert holders >= {f"r{i}" for i in range(4)}
    assert len(holders) >= 8


@pytest.mark.timing
@on()
def test_a_short_prompt_behind_a_long_one(tmp_path, vllm):
    trace = traced(tmp_path, vllm, (0, named("long", 8000)), (0.2, named("short")))
    finding = top(trace, "long_prompts")
    assert finding["evidence"]["blocker_tokens"] == 8000
    # Two requests make no model, and a threshold can as well make p99 worse.
    assert finding["advice"] == "send long prompts to replicas of their own."
    assert blockers(explain(trace, "short")) == [("long", "prefill")]
    table = ttft.run("explain", trace.capture, "--id", "short").stdout
    assert f"{by_name(trace)['long']['id']} prefilled 8000 tokens" in table
    assert by_name(trace)["long"]["cause"] is None


@pytest.mark.timing
@on()
def test_a_long_prompt_that_timed_out_is_still_named(tmp_path, vllm):
    def leave():
        client.abandon(vllm, named("long", 15000), 0.9)

    trace = traced(tmp_path, vllm, (0, leave), (0.2, named("short")))
    top(trace, "long_prompts")
    first = explain(trace, "short")["blockers"][0]
    assert (first["request_id"], first["estimated"]) == ("long", True)


@pytest.mark.timing
@on()
def test_a_remote_kv_cache_defers_while_later_requests_run(tmp_path, vllm):
    remote = named("remote", 400, kv_transfer_params={"do_remote_prefill": True})
    later = [(0.15 + 0.06 * i, named(f"later{i}", max_tokens=2)) for i in range(3)]
    for others in [], [(0, named("busy", max_tokens=60))], later:
        trace = traced(tmp_path, vllm, (0.1, remote), *others)
        record = by_name(trace)["remote"]
        assert (
            top(trace, "deferred")["evidence"]["name"] == record["deferred_reason"] == "remote_kv"
        )
        assert truth.about(record["deferred_ms"], 250)
        assert "deferred_ms" in record["estimated"]
        assert {role for _, role in blockers(explain(trace, "remote"))} <= {"shared_prefill"}
        remote = named("remote", 400, kv_transfer_params={"do_remote_prefill": True})


@pytest.mark.timing
@on()
def test_a_grammar_defers(tmp_path, vllm):
    cues = (0, named("busy", max_tokens=70)), (0.1, with_grammar(vllm, "json", 0.4))
    trace = traced(tmp_path, vllm, *cues)
    assert "grammar" in top(trace, "deferred")["advice"]
    assert truth.about(by_name(trace)["json"]["deferred_ms"], 400)
    assert blockers(explain(trace, "json")) == []


@pytest.mark.timing
@on()
def test_a_grammar_in_a_full_engine_is_queued_and_not_deferred(tmp_path, vllm):
    trace = traced(tmp_path, vllm, *crowd(4, max_tokens=70), (0.2, with_grammar(vllm, "json", 0)))
    top(trace, "engine_saturated")
    assert (by_name(trace)["json"]["deferred_ms"] or 0) < 40


@pytest.mark.timing
@on()
@pytest.mark.parametrize("has_id", [True, False])
def test_work_for_clients_that_have_left(tmp_path, vllm, has_id):
    def leave(i):
        headers = {"X-Fault": "deaf", **({"X-Request-Id": f"gone{i}"} if has_id else {})}
        return lambda: client.abandon(vllm, client.chat_request(20, headers, max_tokens=70), 0.1)

    trace = traced(tmp_path, vllm, *[(0.01 * i, leave(i)) for i in range(8)], (0.3, named("next")))
    assert top(trace, "abandoned_work")["evidence"]["blockers"] == 8
    assert [role for _, role in blockers(explain(trace, "next"))] == ["abandoned"] * 8
    assert not has_id or {name for name, _ in blockers(explain(trace, "next"))} == {
        f"gone{i}" for i in range(8)
    }
    assert sum(record["outcome"] == "abandoned" for record in trace.records) == 8


@pytest.mark.timing
@on()
def test_clients_that_leave_and_are_aborted_are_no_abandoned_work(tmp_path, vllm):
    def leave():
        client.abandon(vllm, client.chat_request(max_tokens=500), 0.7)

    trace = traced(tmp_path, vllm, *[(0.01 * i, leave) for i in range(4)], (0.2, named("next")))
    top(trace, "engine_saturated")


@pytest.mark.timing
@on()
def test_a_request_that_blocks_the_event_loop(tmp_path, vllm):
    trace = traced(tmp_path, vllm, (0, named("a", 300, "block")), *crowd(3, 0.05))
    finding = top(trace, "frontend_stalled")
    assert (finding["requests"], finding["occasions"]) == (3, 1)
    assert blockers(explain(trace, "r0"))[0] == ("a", "front_end")


@pytest.mark.timing
@on()
def test_a_scrape_that_blocks_the_event_loop(tmp_path, vllm):
    scrape = b"GET /SECRET/metrics?SECRET HTTP/1.1\r\nHost: a\r\nX-Fault: block\r\n\r\n"
    trace = traced(tmp_path, vllm, (0, scrape), *crowd(3, 0.05))
    assert top(trace, "frontend_stalled")["evidence"]["name"] == "/metrics"
    assert blockers(explain(trace, "r0"))[0] == ("/metrics", "http_call")
    assert b"SECRET" not in trace.all_bytes


@pytest.mark.timing
@on()
def test_garbage_collection_is_one_stall_with_its_victims(tmp_path, vllm):
    trace = traced(tmp_path, vllm, (0, named("before", fault="collect-later")), *crowd(4, 0.2))
    finding = top(trace, "frontend_stalled")
    assert (finding["requests"], finding["occasions"]) == (4, 1)
    assert (finding["evidence"]["name"], finding["evidence"]["blocker_bytes"]) == (None, None)
    assert blockers(explain(trace, "r0"))[0] == (None, "stall")


@pytest.mark.timing
@on()
def test_a_slow_fetch_before_the_engine(tmp_path, vllm):
    trace = traced(tmp_path, vllm, (0, named("a", fault="fetch")), *crowd(3, 0.05))
    assert top(trace, "slow_preprocess")["requests"] == 1


@pytest.mark.timing
@on()
def test_tokens_that_a_stop_string_keeps_back(tmp_path, vllm):
    top(traced(tmp_path, vllm, (0, named("a", max_tokens=50, stop=["#" * 41]))), "tokens_withheld")


@pytest.mark.timing
@on()
def test_nagle(tmp_path, vllm):
    with ttft.Trace(tmp_path, vllm.pid) as trace, vllm.connect() as sock:
        for i in range(12):
            client.exchange(sock, named(f"r{i}", fault="nagle", max_tokens=6))
    assert "TCP_NODELAY" in top(trace, "nagle")["advice"]


@pytest.mark.timing
@on()
def test_an_idle_gpu_in_prefill(tmp_path, vllm):
    cue = 0, named("a", 200, vllm_xargs={"stall_s": 0.4})
    top(traced(tmp_path, vllm, cue, options=["--gpu"]), "gpu_idle")


@pytest.mark.timing
@on()
@pytest.mark.parametrize("options", [[], ["--gpu"]], ids=["", "gpu"])
def test_a_compiler_in_a_step(tmp_path, vllm, options):
    compiling = named("a", vllm_xargs={"compiler": causes.fake_compiler(tmp_path)})
    trace = traced(tmp_path, vllm, (0, compiling), (0.1, named("b")), options=options)
    finding = top(trace, "compiling")
    assert (finding["evidence"]["name"], finding["requests"], finding["occasions"]) == (
        "ptxas",
        2,
        1,
    )
    assert ("ptxas", "compiler") in blockers(explain(trace, "a"))


@pytest.mark.timing
@on()
@pytest.mark.parametrize("is_busy", [True, False])
def test_an_engine_that_stands_still(tmp_path, vllm, is_busy):
    (core,) = [
        p for p in process_tree(vllm.pid) if "EngineCore" in Path(f"/proc/{p}/cmdline").read_text()
    ]

    def pause():
        os.kill(core, signal.SIGSTOP)
        time.sleep(0.5)
        os.kill(core, signal.SIGCONT)

    busy = [(0, named("busy", max_tokens=50))] * is_busy
    top(traced(tmp_path, vllm, *busy, (0.25, pause), (0.3, named("a"))), "engine_stalled")


@pytest.mark.timing
@on()
def test_a_cpu_limit(tmp_path, vllm):
    with causes.cpu_limit(vllm, 0.2), ttft.Trace(tmp_path, vllm.pid) as trace:
        client.ask_all(vllm, [client.chat_request(600) for _ in range(8)], 2)
    assert top(trace, "cpu_throttled")["evidence"]["cpu_limit_percent"] == 20


@pytest.mark.timing
@on(*SMALL_CACHE)
@pytest.mark.parametrize(
    ("prompt", "tokens"), [(400, 200), (1300, 40)], ids=["preempted", "no-room"]
)
def test_a_full_kv_cache(tmp_path, vllm, prompt, tokens):
    small = crowd(6, name="small", max_tokens=10)
    trace = traced(tmp_path, vllm, *small, *crowd(6, 0.3, prompt=prompt, max_tokens=tokens))
    finding = top(trace, "kv_cache_full")
    assert "--gpu-memory-utilization" in finding["advice"]
    # The old release admits a prompt that does not fit, and then preempts it.
    assert bool(finding["evidence"]["preemptions"]) == (
        tokens == 200 or "0.10" in vllm.setup.release
    )


@pytest.mark.timing
@on(*SMALL_CACHE)
def test_prompts_that_repeat_and_are_not_cached(tmp_path, vllm):
    system = client.letters(1800)
    with ttft.Trace(tmp_path, vllm.pid) as trace:
        for _ in range(4):
            client.ask(vllm, client.chat_request(system + client.letters(30)))
    finding = top(trace, "cache_misses")
    assert (finding["requests"], finding["evidence"]["cached_tokens"]) == (3, 0)
    assert 1500 < finding["evidence"]["repeated_tokens"] <= 1830


@pytest.mark.timing
@on(TWO_RANKS)
def test_one_rank_has_all_the_waiting_requests(tmp_path, vllm):
    def to(rank, count):
        headers = {"X-data-parallel-rank": rank}
        return [(0.01 * i, client.chat_request(20, headers, max_tokens=40)) for i in range(count)]

    evidence = top(traced(tmp_path, vllm, *to(0, 1), *to(1, 12)), "rank_overloaded")["evidence"]
    assert (evidence["rank"], evidence["other_rank"]) == (1, 0)
    assert "on rank 1" in evidence["text"]
    top(traced(tmp_path, vllm, *to(0, 12), *to(1, 12)), "engine_saturated")


@pytest.mark.parametrize(
    ("title", "command"),
    [
        pytest.param(title, command, marks=[FULL, pytest.mark.engine(name)], id=name)
        for name, title, command in [
            ("vllm", "vLLM", "bin/vllm serve --help=all"),
            ("sglang", "SGLang", "bin/python -m sglang.launch_server --help"),
            ("llama.cpp", "llama.cpp", "bin/llama-server --help"),
        ]
    ],
)
def test_the_settings_to_try_are_the_engines_own(request, title, command):
    sources = "".join(path.read_text() for path in ROOT.glob("user/engine/*/*.c"))
    table = sources.split(f'.title = "{title}"')[1]
    flags = re.findall(
        r"--[a-z-]+", " ".join(re.findall(r"SETTING_.*?\",\n", table.split("};")[0], re.S))
    )
    folder = ROOT / ".engines" / request.node.callspec.id
    env = {**os.environ, **real.ENVIRONMENT}
    shown = subprocess.run(f"{folder}/{command}".split(), capture_output=True, text=True, env=env)
    assert len(flags) > 3
    assert [flag for flag in flags if flag not in shown.stdout] == [], shown.stderr
