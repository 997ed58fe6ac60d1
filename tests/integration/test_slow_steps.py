"""Slow steps, the queues behind them, and stalled streams, on a scheduler written in Python.

test_scenes.py has the same on real vLLM. The captures in data/causes are of real vLLM too.
"""

import itertools
import json
import random

import pytest

from support import ttft
from support.scheduler import LORA, Job, Scheduler
from support.server import TESTS

CASES = TESTS / "data/causes"


def traffic(seconds=30, rate=8, seed=1, sizes=(60, 200, 700), **fields):
    draw = random.Random(seed)
    times = itertools.accumulate(draw.expovariate(rate / 1000) for _ in range(seconds * rate))
    return [Job(10 + at, draw.choice(sizes), draw.randint(10, 50), **fields) for at in times]


@pytest.fixture
def play(tmp_path):
    def played(jobs, **settings):
        scheduler = Scheduler(writes_every_token=True, **settings)
        path = scheduler.play(jobs).save(tmp_path / "a.ttft")
        return {"path": path, **ttft.report(path)}

    return played


def ids(report):
    return [finding["id"] for finding in report["findings"]]


def explain(path, id_):
    table = ttft.run("explain", path, "--id", id_).stdout
    assert ttft.width_of(table) <= 100, table
    return json.loads(ttft.run("explain", path, "--id", id_, "--format", "json").stdout)


def id_of(report, job):
    return f"{report['requests'][0]['id'].split('-')[0]}-{job.exchange}"


def slower(times, from_ms, until_ms):
    return lambda now_ms, cost_ms, _: cost_ms * (times if from_ms <= now_ms < until_ms else 1)


@pytest.mark.parametrize("seats", [8, 256])
def test_the_queue_behind_a_stall_belongs_to_the_stall(play, seats):
    calm = play(traffic(), seats=seats)["requests"]
    report = play(traffic(), seats=seats, stall_ms=(10_000, 14_000))
    assert ids(report) == ["engine_stalled"]
    assert report["findings"][0]["occasions"] == 1
    before = {record["response_id"]: record["ttft_ms"] for record in calm}
    losses = [(r, r["ttft_ms"] - before[r["response_id"]]) for r in report["requests"]]
    assert {record["cause"] for record, ms in losses if ms > 300} == {"engine_stalled"}
    assert "engine_stalled" not in {record["cause"] for record, ms in losses if ms < 20}
    assert report["findings"][0]["cost_ms"] == pytest.approx(sum(ms for _, ms in losses), rel=0.1)


def test_a_short_stall_does_not_own_an_overload(play):
    report = play(traffic(rate=20), seats=4, stall_ms=(20_000, 20_500))
    assert ids(report) == ["engine_saturated"]


def test_requests_that_give_up_in_a_stall_belong_to_it():
    report = ttft.report(CASES / "frozen-timeouts.ttft")
    (finding,) = report["findings"]
    assert (finding["id"], finding["occasions"], finding["without_token"]) == (
        "engine_stalled",
        1,
        21,
    )
    gave_up = [record for record in report["requests"] if record["waited_ms"]]
    assert [record["cause"] for record in gave_up] == ["engine_stalled"] * 21
    assert (
        explain(CASES / "frozen-timeouts.ttft", gave_up[0]["id"])["blockers"][0]["role"]
        == "slow_steps"
    )


def test_requests_that_give_up_in_an_overload_belong_to_that(play):
    report = play(traffic(rate=20, timeout_ms=1000), seats=2)
    assert ids(report) == ["engine_saturated"]
    gave_up = [record["cause"] for record in report["requests"] if record["waited_ms"]]
    assert len(gave_up) > 100
    assert gave_up.count("engine_saturated") > 0.95 * len(gave_up)


@pytest.mark.parametrize("prompt", [60, 700, 6000])
def test_a_stall_in_a_step_with_a_prefill(play, prompt):
    jobs = [*traffic(10, rate=1, sizes=[prompt]), victim := Job(30_000, prompt, 5)]
    report = play(
        jobs, step_ms=lambda _, ms, batch: ms + 800 * (victim in batch and not victim.computed)
    )
    assert ids(report) == ["engine_stalled"]
    assert report["findings"][0]["evidence"]["cost_ms"] == pytest.approx(800, rel=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_a_long_run_of_slow_steps_is_a_stall_whichever_request_began_with_it(play, seed):
    report = play(traffic(20, seed=seed), step_ms=slower(6, 8000, 14_000))
    assert ids(report) == ["engine_stalled"]
    assert report["findings"][0]["evidence"]["slow_steps"] > 10


def test_steps_that_are_only_somewhat_slower_are_no_stall(play):
    assert "engine_stalled" not in ids(play(traffic(), step_ms=slower(1.8, 10_000, 16_000)))


def test_a_pace_that_lasts_becomes_the_usual_one(play):
    report = play(traffic(200, rate=2, sizes=[700]), step_ms=slower(5, 10_000, 10**9))
    causes = [record["cause"] for record in report["requests"]]
    assert "engine_stalled" in causes[:100]
    assert not {"engine_stalled", "costly_request"} & set(causes[-50:])


def test_a_request_that_makes_every_step_slow_is_named(play):
    jobs = [*traffic(), costly := Job(10_000, 100, 60)]
    report = play(jobs, step_ms=lambda _, ms, batch: ms + 120 * (costly in batch))
    assert ids(report) == ["costly_request"]
    finding = report["findings"][0]
    assert finding["evidence"]["blocker_id"] == id_of(report, costly)
    assert finding["requests"] > 30
    first = explain(report["path"], finding["worst_id"])["blockers"][0]
    assert (first["id"], first["role"]) == (id_of(report, costly), "costly")


@pytest.mark.parametrize("budget", [256, 2048, 10**6])
@pytest.mark.parametrize("seed", range(3))
def test_work_that_was_never_seen_before_is_no_stall(play, budget, seed):
    """The first steps are bound by memory, and then come long prompts and large batches."""

    def on_a_gpu(_, ms, batch):
        pairs = sum(tokens * (job.computed + tokens / 2) for job, tokens in batch.items())
        return max(10, 0.05 * sum(batch.values())) + 4e-6 * pairs

    later = traffic(10, 30, seed, sizes=[30, 500]) + traffic(40, 1, seed, sizes=[900, 9000, 30_000])
    for job in later:
        job.at_ms += 20_000
    report = play(traffic(10, 2, seed, sizes=[30]) + later, budget=budget, step_ms=on_a_gpu)
    assert not {"engine_stalled", "costly_request"} & {r["cause"] for r in report["requests"]}


@pytest.mark.parametrize(("budget", "expected"), [(64, ["small_chunks"]), (512, []), (2048, [])])
def test_a_prompt_whose_steps_are_mostly_floor_names_its_chunks(play, budget, expected):
    report = play([Job(10 + 2000 * i, 3200, 20) for i in range(10)], budget=budget)
    assert ids(report) == expected
    for finding in report["findings"]:
        assert finding["evidence"]["prefill_steps"] == 50
        assert finding["evidence"]["cost_ms"] == pytest.approx(49 * 8, rel=0.05)


def test_a_costly_request_whose_choices_start_in_different_steps():
    report = ttft.report(CASES / "costly-choices.ttft")
    (costly,) = [record for record in report["requests"] if record["output_tokens"] == 8 * 28]
    assert ids(report) == ["costly_request"]
    assert report["findings"][0]["evidence"]["blocker_id"] == costly["id"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("long-prompts", "long_prompts"),
        ("full-cache", "kv_cache_full"),
        ("collections", "engine_stalled"),
    ],
)
def test_sglang_without_metrics_has_causes_but_no_split(name, expected):
    report = ttft.report(CASES / f"sglang-{name}.ttft")
    assert ids(report) == [expected]
    assert {(r["engine_wait_ms"], r["prefill_ms"]) for r in report["requests"]} == {(None, None)}
    assert explain(CASES / f"sglang-{name}.ttft", report["findings"][0]["worst_id"])["blockers"]


def test_a_wait_that_no_limit_explains_has_no_cause(play):
    jobs = [Job(10 + i, 100, 20) for i in range(20)] + [Job(1000, 100, 400)]
    report = play([*jobs, Job(1500, 100, 5, held_ms=2000)])
    assert max(record["engine_wait_ms"] for record in report["requests"]) > 1900
    assert ids(report) == []


def test_the_holder_of_an_adapter_slot_is_named():
    report = ttft.report(CASES / "adapter-slot.ttft")
    holder, waiter = report["requests"]
    (finding,) = report["findings"]
    assert (finding["id"], finding["evidence"]["name"]) == ("deferred", "lora")
    assert finding["evidence"]["blocker_id"] == holder["id"]
    assert (waiter["binding_limit"], "--max-loras" in finding["advice"]) == ("adapters", True)
    told = explain(CASES / "adapter-slot.ttft", waiter["id"])
    assert [(each["id"], each["role"]) for each in told["blockers"]] == [(holder["id"], "adapter")]


def test_a_frozen_engine_is_not_waiting_for_an_adapter(play):
    assert ids(play(traffic(rate=1, need=LORA), stall_ms=(10_000, 14_000))) == ["engine_stalled"]


@pytest.mark.parametrize(
    ("settings", "roles"),
    [
        ({"seats": 4}, {"decode"}),
        ({"kv_tokens": 1500}, {"kv_cache"}),
        ({"budget": 64}, set()),
    ],
    ids=str,
)
def test_running_requests_are_blockers_only_for_what_they_held(play, settings, roles):
    report = play(traffic(rate=14), **settings)
    told = explain(report["path"], report["findings"][0]["worst_id"])
    others = {"prefill", "shared_prefill", "shared_decode"}
    assert {each["role"] for each in told["blockers"]} - others == roles


def test_streams_that_stand_still_behind_prefills():
    report = ttft.report(CASES / "stutter.ttft")
    streams = [record for record in report["requests"] if record["output_tokens"] == 1000]
    prompts = {record["id"] for record in report["requests"] if record["prompt_tokens"] == 6000}
    assert [record["stalled_ms"] for record in streams] == pytest.approx([5040] * 3, rel=0.02)
    assert report["summary"]["streamed"]["stalled_ms"]["count"] == 3
    (finding,) = report["findings"]
    assert (finding["id"], finding["requests"]) == ("streams_stalled", 3)
    assert (finding["evidence"]["reason"], finding["evidence"]["blockers"]) == ("long_prompts", 8)
    assert "lower --max-num-batched-tokens" in finding["advice"]
    told = explain(CASES / "stutter.ttft", finding["worst_id"])
    assert {each["id"] for each in told["stream_blockers"]} == prompts
    assert told["cause"] is None
    table = ttft.run("report", CASES / "stutter.ttft").stdout
    assert "\nlongest gap" in table
    assert "\nstalled" in table


def test_a_smaller_budget_ends_the_stutter(play):
    def stutter(budget):
        jobs = [Job(10 + i, 100, 1000) for i in range(3)]
        return play(jobs + [Job(1000 * i, 8000, 2) for i in range(1, 12)], budget=budget)

    assert ids(stutter(4096)) == ["streams_stalled"]
    report = stutter(1024)
    assert (ids(report), report["summary"]["streamed"]["stalled_ms"]["max"]) == ([], 0)


def test_a_stall_that_only_streams_saw_is_reported_with_its_own_reason(play):
    report = play([Job(10 + i, 100, 500) for i in range(3)], stall_ms=(2000, 5000))
    (finding,) = report["findings"]
    assert (finding["id"], finding["evidence"]["reason"]) == ("streams_stalled", "engine_stalled")
    assert "--max-num" not in finding["advice"]


def test_a_slow_stream_that_is_steady_has_no_stall(play):
    report = play([Job(10, 100, 30)], step_ms=lambda *_: 300)
    assert (report["requests"][0]["stalled_ms"], ids(report)) == (0, [])


@pytest.mark.parametrize("name", ["documents", "documents-threshold", "closed-loop", "llama"])
def test_noisy_steps_of_real_servers_are_not_slow(name):
    records = ttft.report(TESTS / f"data/tuning/{name}.ttft")["requests"]
    assert len(records) > 90
    assert not {"engine_stalled", "costly_request"} & {record["cause"] for record in records}
