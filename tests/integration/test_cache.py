"""Why the cache missed, with planted reasons, on real vLLM, llama-server and SGLang."""

import random
import struct
import zlib

import pytest

from support import causes, client, gguf, llama, prefixes, server, sglang, ttft, tuning
from support import vllm as real
from support import vllm_features as features
from support.prefixes import Planted, chat, prose, trace_in_turn, wrong_reasons
from support.server import Setup

pytestmark = pytest.mark.usefixtures("_bpf")

BLOCKS, WORDS = 500, 200  # a prompt of that many words has about 1,450 tokens
# These models have a token for each byte, but a repeat in a body is found by its length in bytes.
BODY_WORDS = 420
SMALL = f"--max-model-len 4096 --num-gpu-blocks-override {BLOCKS}"
DEVELOPER_MODE = (("VLLM_SERVER_DEV_MODE", "1"),)
BODY_PROMPT, JOB_PROMPT, PROMPT_FIELDS = 29, 41, 11  # as in user/capture/
FULL = pytest.mark.full
CURRENT = Setup("vllm", f"{SMALL} --long-prefill-token-threshold 256", DEVELOPER_MODE)
OLD = Setup("vllm-0.10.2", CURRENT.flags, DEVELOPER_MODE)
on_vllm = pytest.mark.parametrize(
    "vllm", [CURRENT, pytest.param(OLD, marks=FULL)], indirect=True, ids=lambda s: s.release
)
on_llama = pytest.mark.engine("llama.cpp")


@pytest.fixture(scope="module")
def vllm(request, _bpf, tmp_path_factory):
    chosen, folder = request.param, tmp_path_factory.mktemp("vllm")
    flags = [*chosen.flags.split(), *features.adapter_flags(folder)]
    with real.with_sleeping_worker(chosen.release, folder, *flags, env=dict(chosen.env)) as running:
        client.ask(running, client.chat_request())
        yield running


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return gguf.write_tiny(tmp_path_factory.mktemp("model") / "tiny.gguf")


def plant(kinds, rng, words=WORDS):
    return [each for kind in kinds for each in kind(rng, words)]


def cache_findings(trace):
    return [finding for finding in causes.findings(trace) if finding["id"] == "cache_misses"]


def divergences(planted, records):
    pairs = zip(planted, records, strict=True)
    return [(each.diverged_at, record) for each, record in pairs if each.reason == "diverged"]


@on_vllm
def test_a_divergence_is_found_to_the_token(tmp_path, vllm):
    planted = plant(prefixes.DIVERGING, random.Random())
    trace = trace_in_turn(tmp_path, vllm, planted)
    assert wrong_reasons(planted, trace.records) == []
    for at, record in divergences(planted, trace.records):
        # A digest has a byte for each token, so one time in 256 it misses the first that differs.
        assert at <= record["diverged_at_token"] < at + 24
        assert "diverged_at_token" not in record["estimated"]
        uncached = record["prompt_tokens"] - record["cached_tokens"]
        assert 0.5 * uncached < record["cache_miss_tokens"] <= uncached
        assert 0.5 * record["prefill_ms"] < record["cache_miss_ms"] <= record["prefill_ms"]
    (finding,) = cache_findings(trace)
    assert (
        f"diverged at token {finding['evidence']['diverged_at_token']}"
        in finding["evidence"]["text"]
    )


@on_vllm
def test_healthy_traffic_is_only_cold(tmp_path, vllm):
    rng = random.Random()
    planted = plant([*prefixes.HEALTHY, prefixes.salted], rng)
    system = prose(rng, WORDS)
    planted += [Planted(chat(system, "Hi.", model=name), "cold") for name in features.ADAPTERS]
    planted += [Planted(chat(system, "Hi.", n=3), "cold"), Planted(chat(system, "Hi."), None)]
    trace = trace_in_turn(tmp_path, vllm, planted)
    assert wrong_reasons(planted, trace.records) == []
    assert cache_findings(trace) == []
    assert ttft.report(trace.capture)["prefix_cache"]["new_salts"] == 3


@on_vllm
def test_an_eviction_names_its_largest_cause_and_the_cache_that_would_have_done(tmp_path, vllm):
    rng = random.Random()
    planted = prefixes.evicted(rng, WORDS, others=5)
    planted.insert(3, *prefixes.all_new(rng, 2 * WORDS, 1))
    trace = trace_in_turn(tmp_path, vllm, planted)
    assert wrong_reasons(planted, trace.records) == []
    largest, last = trace.records[3], trace.records[-1]
    assert last["evicted_by"] == largest["id"]
    told = ttft.run("explain", trace.capture, "--id", last["id"]).stdout
    assert f"The largest was {largest['id']}" in " ".join(told.split())
    cache = ttft.report(trace.capture)["prefix_cache"]
    assert cache["cache_tokens"] == (BLOCKS - 1) * 16
    twice = next(each for each in cache["larger"] if each["times"] == 2)
    assert twice["hit_share"] * cache["prompt_tokens"] == pytest.approx(
        last["prompt_tokens"], abs=32
    )
    assert "The hit rate would be" in ttft.run("report", trace.capture).stdout


@on_vllm
def test_a_reset_and_a_request_for_log_probabilities(tmp_path, vllm):
    system = prose(random.Random(), WORDS)
    with ttft.Trace(tmp_path, vllm.pid) as trace:
        client.ask(vllm, chat(system, "One."))
        assert client.ask(vllm, client.post("/reset_prefix_cache", b"")).status == 200
        client.ask(vllm, chat(system, "Two."))
        client.ask(vllm, chat(system, "Three.", prompt_logprobs=0, stream=False))
    reasons = [(record["cache_miss_reason"], record["evicted_by"]) for record in trace.records]
    assert reasons == [("cold", None), ("evicted", None), ("disabled", None)]
    told = ttft.run("explain", trace.capture, "--id", trace.records[1]["id"]).stdout
    assert "had emptied the cache" in " ".join(told.split())


@on_vllm
def test_prompts_that_are_chunked_side_by_side_are_in_flight(tmp_path, vllm):
    system = prose(random.Random(), 2 * WORDS)
    with ttft.Trace(tmp_path, vllm.pid) as trace:
        client.ask_all(vllm, [chat(system, "One."), chat(system, "Two.")], 2)
    first, second = sorted(trace.records, key=lambda record: record["cached_tokens"])
    # If the second came too late to run beside the first, it had all of the prefix.
    is_late = second["prompt_tokens"] - second["cached_tokens"] < 48
    assert first["cache_miss_reason"] == "cold"
    assert second["cache_miss_reason"] == (None if is_late else "in_flight")


def test_the_hits_of_another_size_are_those_of_a_rerun():
    paths = {size: server.TESTS / f"data/cache/blocks-{size}.ttft" for size in (1000, 2000)}
    caches = {size: ttft.report(path, "--quiet")["prefix_cache"] for size, path in paths.items()}
    assert caches[2000]["hit_share"] - caches[1000]["hit_share"] > 0.15
    twice = next(each for each in caches[1000]["larger"] if each["times"] == 2)
    assert twice["hit_share"] == pytest.approx(caches[2000]["hit_share"], abs=0.01)
    for before, after in (1000, 2000), (2000, 1000):
        told = tuning.whatif(paths[before], settings={"num-gpu-blocks-override": after})
        hits, rerun = told["cache_hit_share"], ttft.report(paths[after], "--quiet")
        assert hits["predicted"] == pytest.approx(caches[after]["hit_share"], abs=0.01)
        median_ms = rerun["summary"]["streamed"]["ttft_ms"]["p50"]
        assert told["predicted"]["ttft_ms"]["p50"] == pytest.approx(median_ms, rel=0.15)
        assert not any("keeps the hits" in warning for warning in told["warnings"])


def varints(data):
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0


def prompt_events(capture):
    """The numbers in each event about a prompt, after its time and its exchange or job."""
    events, at = zlib.decompress(capture.read_bytes()[8:]), 0
    while at < len(events):
        (size,) = struct.unpack_from("<H", events, at)
        event, at = events[at + 2 : at + 2 + size], at + 2 + size
        if event[0] in (BODY_PROMPT, JOB_PROMPT):
            yield list(varints(event))[-PROMPT_FIELDS:]


@pytest.mark.parametrize("layout", ["current", "0.10.2"])
def test_a_capture_has_only_lengths_and_nothing_to_test_a_guess_against(tmp_path, layout):
    """A hash or a token would be a large number, or differ between two texts of one shape."""
    seen = []
    with server.simulator(tmp_path, "--layout", layout) as running:
        for text in "CANARY", "PARROT":
            first = text + client.letters(1994)
            planted = [Planted(chat(first, "", cache_salt=f"{text}SALT"), None) for _ in range(3)]
            trace = trace_in_turn(tmp_path, running, planted)
            seen.append(list(prompt_events(trace.capture)))
            kept = trace.all_bytes
            for name in "table", "json", "csv", "html", "perfetto":
                ttft.run("report", trace.capture, "--format", name, "-o", tmp_path / name)
                kept += (tmp_path / name).read_bytes()
            kept += ttft.run("explain", trace.capture).stdout.encode()
            assert text.encode() not in kept
            assert text.encode("utf-32-le") not in kept
    assert len(seen[0]) >= 3
    assert seen[0] == seen[1]
    assert max(map(max, seen[0])) < 2 * 2100  # a number is stored doubled


@on_llama
def test_llama_server_with_a_changing_tag_is_helped_by_the_advice(tmp_path, model):
    rng = random.Random()
    text, tags = prose(rng, WORDS), [f"[{i}{client.letters(i, rng)}]" for i in range(1, 9)]
    with llama.serve(model, tmp_path, slots=1) as running:
        before, after = (
            trace_in_turn(tmp_path, running, [Planted(each, None) for each in requests])
            for requests in (
                [chat(f"{tag} {text}", "Hi.") for tag in tags],
                [chat(text, f"Hi. {tag}") for tag in tags],
            )
        )
    for record in before.records[1:]:
        assert record["cache_miss_reason"] == "diverged"
        assert record["diverged_at_token"] == record["cached_tokens"] < 40
        assert "diverged_at_token" in record["estimated"]
    assert all(r["prompt_tokens"] - r["cached_tokens"] < 60 for r in after.records[1:])
    assert {record["cache_miss_reason"] for record in after.records[1:]} <= {None, "cold"}


@on_llama
@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--cache-ram", 0], "evicted"), (["--no-cache-prompt"], "disabled")],
    ids=["one-slot", "off"],
)
def test_llama_server_that_has_lost_a_prefix_says_why(tmp_path, model, flags, reason):
    rng = random.Random()
    planted = prefixes.evicted(rng, 120, others=2)
    planted[-1].reason = reason
    with llama.serve(model, tmp_path, slots=1, more_flags=flags) as running:
        trace = trace_in_turn(tmp_path, running, planted)
    assert wrong_reasons(planted, trace.records) == []


@FULL
@on_llama
def test_llama_server_with_changed_and_healthy_prompts(tmp_path, model):
    rng = random.Random()
    planted = plant(prefixes.DIVERGING, rng, BODY_WORDS) + plant(prefixes.HEALTHY, rng, 120)
    system = prose(rng, 120)
    planted += [Planted(chat(system, "One."), "cold")]
    planted += [Planted(chat(system, "Two.", cache_prompt=False), "disabled")]
    with llama.serve(model, tmp_path, slots=1, more_flags=["--ctx-size", 4096]) as running:
        trace = trace_in_turn(tmp_path, running, planted)
    assert wrong_reasons(planted, trace.records) == []


@on_llama
def test_llama_servers_slots_do_not_share_a_prefix_that_is_in_use(tmp_path, model):
    system = prose(random.Random(), 120)
    with (
        llama.serve(model, tmp_path, slots=4) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        client.ask_all(running, [chat(system, f"{i}", max_tokens=200) for i in range(4)], 4)
    missed = [
        record["cache_miss_reason"] for record in trace.records if record["cached_tokens"] < 99
    ]
    assert sorted(missed, key=str) == ["cold"] + ["in_flight"] * (len(missed) - 1), trace.records
    assert len(missed) > 1


@FULL
@pytest.mark.engine("sglang")
def test_sglang_with_planted_reasons(tmp_path):
    rng = random.Random()
    planted = plant(prefixes.DIVERGING, rng, BODY_WORDS) + plant(prefixes.HEALTHY, rng)
    planted += prefixes.evicted(rng, WORDS, others=8)
    flags = ["--enable-metrics", "--max-total-tokens", 8000]
    with sglang.with_sleeping_worker("sglang", tmp_path, *flags) as running:
        trace = trace_in_turn(tmp_path, running, planted)
    assert wrong_reasons(planted, trace.records) == []
    for at, record in divergences(planted, trace.records):
        assert abs(record["diverged_at_token"] - at) < 48


@FULL
@pytest.mark.engine("vllm")
def test_two_images_with_the_same_placeholders_are_not_one_prefix(tmp_path):
    requests = [features.image_request(10) for _ in range(2)]
    with features.generating_server("vllm", tmp_path) as running:
        planted = [Planted(requests[0], "cold"), Planted(requests[1], "cold")]
        planted.append(Planted(requests[0], None))
        trace = trace_in_turn(tmp_path, running, planted)
    assert wrong_reasons(planted, trace.records) == []
