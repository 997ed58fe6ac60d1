"""Seeded workloads, and servers with chosen limits, on which to check ttft's predictions."""

import contextlib
import dataclasses
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from support import client, llama, ttft, vllm

LETTERS = range(3 + ord("a"), 3 + ord("z"))
WORDS = range(1000, 2000)  # in the real model, whose first ids are bytes that are not text


@dataclasses.dataclass(frozen=True)
class Arrival:
    at_s: float
    prompt: int  # tokens, after those that it shares
    output: int
    shared: int = 0


def poisson(rng, rate, seconds):
    at_s = 0
    while (at_s := at_s + rng.expovariate(rate)) < seconds:
        yield at_s


def chat(seconds=30):
    rng = random.Random(1)
    return [
        Arrival(at_s, min(int(rng.lognormvariate(5.6, 0.7)) + 20, 1500), rng.randint(20, 120))
        for at_s in poisson(rng, 8, seconds)
    ]


def documents(seconds=45):
    """Long prompts after one system prompt."""
    rng = random.Random(2)
    return [
        Arrival(at_s, rng.randint(800, 3600), rng.randint(20, 60), shared=512)
        for at_s in poisson(rng, 3, seconds)
    ]


def bursts(seconds=36):
    """Bursts of short prompts, with a few very long ones among them."""
    rng = random.Random(3)
    arrivals = [
        Arrival(
            start_s + rng.random() / 2,
            rng.randint(3000, 6000) if rng.random() < 0.07 else rng.randint(80, 300),
            rng.randint(30, 90),
        )
        for start_s in range(0, seconds, 3)
        for _ in range(rng.randint(6, 20))
    ]
    return sorted(arrivals, key=lambda arrival: arrival.at_s)


def short_turns(rounds=6):
    """Rounds of a few seconds each, with little enough work for a real model on one core."""
    rng = random.Random(4)
    return [
        [Arrival(at_s, rng.randint(4, 16), rng.randint(4, 16)) for at_s in poisson(rng, 1.5, 4)]
        for _ in range(rounds)
    ]


def requests_for(workload, letters):
    """Token ids that no earlier load had, so that the server has none of them cached."""
    shared = random.choices(letters, k=max(arrival.shared for arrival in workload))
    return [
        client.post(
            "/v1/completions",
            {
                "model": "tiny",
                "prompt": shared[: arrival.shared] + random.choices(letters, k=arrival.prompt),
                "max_tokens": arrival.output,
                "ignore_eos": True,
                "stream": True,
            },
        )
        for arrival in workload
    ]


def send(running, workload, load=1, clients=None, letters=LETTERS):
    """Sends each request at its time, or with clients, as soon as one of them is free."""
    requests = requests_for(workload, letters)
    if clients:
        return client.ask_all(running, requests, clients)
    start_s, replies = time.monotonic(), []
    with ThreadPoolExecutor(len(workload)) as threads:
        for arrival, request in zip(workload, requests, strict=True):
            time.sleep(max(start_s + arrival.at_s / load - time.monotonic(), 0))
            replies.append(threads.submit(client.ask, running, request))
    return [reply.result() for reply in replies]


def capture(folder, running, workload, **how):
    send(running, [Arrival(0, 64, 4), Arrival(0, 64, 4)])
    with ttft.Trace(folder, running.pid) as trace:
        assert {reply.status for reply in send(running, workload, **how)} == {200}
        trace.await_records(len(workload))
    return trace.capture


def capture_in_turns(folder, variants, rounds, runs):
    """Gives a capture of llama-server for each (slots, load, run).

    A virtual machine's speed changes by half within seconds, and a real model's steps with it. So
    every variant has a server, and each round goes to all of them in turn.
    """
    captures = {}
    with contextlib.ExitStack() as stack:
        servers = {}
        for slots, load in variants:
            (own := folder / f"{slots}-{load}").mkdir()
            running = stack.enter_context(llama.serve(llama.quantized_model(), own, slots=slots))
            send(running, rounds[0], letters=WORDS, clients=slots)
            servers[slots, load] = running, own
        for run in range(runs):
            with contextlib.ExitStack() as traces:
                for variant, (running, own) in servers.items():
                    trace = traces.enter_context(ttft.Trace(own, running.pid))
                    captures[*variant, run] = trace.capture
                for workload in rounds:
                    for (_, load), (running, _) in servers.items():
                        send(running, workload, load, letters=WORDS)
    return captures


def as_flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", value) if word != ""]


def curved_vllm(folder, settings, release="vllm"):
    """A value of "" gives a flag with no value."""
    return vllm.with_sleeping_worker(
        release, folder, *as_flags(settings), env={"MOCK_COST": "curved"}
    )


def whatif(*arguments, settings=None):
    changes = [f"--set={name}={value}" for name, value in (settings or {}).items()]
    result = ttft.run("whatif", *arguments, *changes, "--format", "json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)
