"""Traffic that is too long or too large to run, and that invites the wrong cause."""

import itertools
import random

import pytest

from support import captures as kinds
from support import ttft
from support.captures import MS, PID, START_NS, Capture
from support.scheduler import GRAMMAR, LORA, SCHEDULED, Job, Scheduler


def findings(tmp_path, capture):
    report = ttft.report(capture.save(tmp_path / "a.ttft"))
    assert {record["deferred_ms"] for record in report["requests"]} == {None}
    return [finding["id"] for finding in report["findings"]]


def poisson(count, mean_ms, seed=1):
    draw = random.Random(seed)
    return itertools.accumulate(draw.expovariate(1 / mean_ms) for _ in range(count))


@pytest.mark.parametrize("need", [0, LORA])
@pytest.mark.parametrize(("outputs", "expected"), [(12_000, ["engine_saturated"]), (70_000, [])])
def test_a_long_reply_keeps_its_cause_or_has_none(tmp_path, need, outputs, expected):
    jobs = [Job(10, 100, 300), Job(20, 100, outputs, need)]
    assert findings(tmp_path, Scheduler(seats=1).play(jobs)) == expected


@pytest.mark.parametrize("need", [0, GRAMMAR])
def test_one_token_replies_that_fill_every_step_are_saturation(tmp_path, need):
    draw = random.Random(1)
    jobs = [Job(at, draw.randint(100, 900), 1, need) for at in poisson(600, 20)]
    assert findings(tmp_path, Scheduler().play(jobs)) == ["engine_saturated"]


@pytest.mark.parametrize("need", [0, GRAMMAR])
def test_a_cache_with_no_room_for_the_next_prompt_is_full(tmp_path, need):
    jobs = [Job(10 + 5 * i, 100, 20) for i in range(40)]
    jobs += [Job(3000 + 2000 * i, 30_000, 400 + 37 * i, need) for i in range(12)]
    scheduler = Scheduler(kv_tokens=85_000, token_ms=0.01, budget=8192)
    assert findings(tmp_path, scheduler.play(jobs)) == ["kv_cache_full"]


@pytest.mark.parametrize("seed", range(3))
def test_prompts_that_collide_on_a_quiet_server_are_no_finding(tmp_path, seed):
    draw = random.Random(seed)
    jobs = [Job(at, draw.randint(3000, 5000), 20) for at in poisson(1000, 2000, seed)]
    assert findings(tmp_path, Scheduler().play(jobs)) == []


@pytest.mark.parametrize("front_ends", [1, 2])
def test_a_long_prompt_that_never_ran_is_not_blamed(tmp_path, front_ends):
    jobs = [Job(10 + i, 100, 600 + i) for i in range(8)]
    jobs += [Job(200, 20_000, 10, timeout_ms=4000), Job(400, 100, 10)]
    scheduler = Scheduler(seats=8, front_ends=front_ends)
    assert findings(tmp_path, scheduler.play(jobs)) == ["engine_saturated"]


def test_a_share_is_of_streamed_and_other_requests_together(tmp_path):
    jobs = [Job(100 * i, 100, 2) for i in range(300)]
    jobs += [Job(40_000, 100, 100), Job(40_500, 100, 5, stream=0)]
    path = Scheduler(seats=1).play(jobs).save(tmp_path / "a.ttft")
    assert [finding["slowest_percent"] for finding in ttft.report(path)["findings"]] == [1]


def finish(capture, exchange, name, started_ms, sampled_ms, rank=0, cached=0):
    at_ns = int(sampled_ms * MS)
    capture.add(at_ns, kinds.MARK, PID, name, SCHEDULED, START_NS + int(started_ms * MS))
    capture.add(at_ns, kinds.OUTPUT, PID, name, rank, START_NS + at_ns, 1, cached, "length")
    capture.reply(at_ns + MS, exchange, 1, name)


def test_ranks_that_step_together_do_not_stall_each_other(tmp_path):
    capture = Capture()
    for ms, rank in itertools.product([*range(10, 1001, 10), 1500, 1515], [0, 1]):
        capture.step(ms * MS, 1, 0, 1000, rank)
    for name, at_ms, prompt, *rest in (
        ("a", 993, 8000, 1000.1, 1500, 1),
        ("b", 1010, 100, 1500.1, 1515),
    ):
        exchange = capture.arrive(at_ms * MS)
        capture.add((at_ms + 2) * MS, kinds.SUBMIT, PID, name, None, prompt)
        finish(capture, exchange, name, *rest)
    assert findings(tmp_path, capture) == []


def on_llama(*requests):
    """Each has its arrival, its body's size, its prompt, what was cached, its start and its end."""
    capture = Capture()
    capture.add(0, kinds.SERVER, PID, "llama.cpp")
    capture.add(0, kinds.CHANNEL, PID, "llama.cpp")
    for exchange, (at_ms, size, prompt, cached, started_ms, sampled_ms) in enumerate(requests, 1):
        at_ns = at_ms * MS
        capture.add(
            at_ns,
            kinds.REQUEST,
            exchange,
            PID,
            None,
            "/completion",
            None,
            None,
            1,
            START_NS + at_ns,
        )
        capture.add(at_ns, kinds.READ, exchange, START_NS + at_ns, 0, size, 1, None, None, exchange)
        capture.add(at_ns + MS, kinds.SUBMIT, PID, str(exchange), None, None, exchange)
        capture.add(sampled_ms * MS, kinds.USAGE, exchange, prompt, cached, 1)
        finish(capture, exchange, str(exchange), started_ms, sampled_ms, None, cached)
    return capture


def test_where_steps_are_hidden_one_step_in_flight_is_no_saturation(tmp_path):
    capture = on_llama((10, 2000, 500, 0, 12, 512), (100, 2000, 500, 0, 512.1, 1012))
    assert findings(tmp_path, capture) == []


@pytest.mark.parametrize(("cached", "expected"), [(20_000, []), (0, ["long_prompts"])])
def test_a_large_body_that_was_cached_is_no_long_prompt(tmp_path, cached, expected):
    capture = on_llama((10, 100_000, 20_020, cached, 13, 712), (11, 2800, 700, 0, 13, 712))
    assert findings(tmp_path, capture) == expected
