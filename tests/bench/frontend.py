"""What ttft costs real vLLM when its worker takes no time, so that its front end is the limit.

The front ends have one core, and the engines, the client and ttft the other. The machine's speed
drifts, so the rounds are short and many.
"""

import contextlib
import math
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from bench.common import ratios, show, tracing
from support import causes, client, fleet, ttft, vllm

ROUNDS = int(os.environ.get("FRONTEND_ROUNDS", "200"))
STREAMS, TOKENS = 64, 32


def pin(pid, cpu):
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {cpu})


def start(stack, folder, *flags, **env):
    flags = ["--max-num-seqs", STREAMS, "--max-num-batched-tokens", 4096, *flags]
    env |= {"MOCK_COST": "none", "no_proxy": "127.0.0.1"}
    return stack.enter_context(
        vllm.with_sleeping_worker("vllm", fleet.within(folder), *flags, env=env)
    )


def busy_s(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def load(running):
    """Gives tokens a second, and the share of the time that the front end's main thread ran."""
    requests = [client.chat_request(max_tokens=TOKENS, ignore_eos=True) for _ in range(STREAMS)]
    with contextlib.ExitStack() as stack:
        socks = [stack.enter_context(running.connect()) for _ in requests]
        began_s, was_busy_s = time.monotonic(), busy_s(running.pid)
        for sock, request in zip(socks, requests, strict=True):
            sock.sendall(request)
        assert all(client.read_reply(sock).status == 200 for sock in socks)
        took_s = time.monotonic() - began_s
    return STREAMS * TOKENS / took_s, (busy_s(running.pid) - was_busy_s) / took_s


def show_mean(name, values):
    """The geometric mean, and its 95% confidence interval."""
    logs = list(map(math.log, values))
    mean, margin = statistics.mean(logs), 1.96 * statistics.stdev(logs) / math.sqrt(len(logs))
    low, middle, high = (math.exp(mean + side * margin) for side in (-1, 0, 1))
    print(f"  {name:40}{middle:9.3f} x   ({low:.3f} to {high:.3f}, with 95% confidence)")


def main():
    *_, others, own = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        collector = stack.enter_context(fleet.collector(folder))
        plain = start(stack, folder)
        # With a short delay, the spans are sent in the round that made them.
        with_spans = start(
            stack,
            folder,
            f"--otlp-traces-endpoint=http://127.0.0.1:{collector.port}/v1/traces",
            OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
            OTEL_BSP_SCHEDULE_DELAY="20",
        )
        for running in plain, with_spans:
            pin(running.pid, own)
            pin(causes.pid_of(running), others)
        for pid in os.getpid(), collector.pid:
            pin(pid, others)
        watchers = {
            "nothing": (plain, contextlib.nullcontext),
            "ttft": (plain, lambda: tracing(plain.pid, folder)),
            "OpenTelemetry": (with_spans, contextlib.nullcontext),
        }
        figures = {name: [] for name in watchers}
        for running in [plain, with_spans] * 5:
            load(running)
        for seed in range(ROUNDS):
            for name in random.Random(seed).sample(list(watchers), len(watchers)):
                running, watch = watchers[name]
                with watch():
                    time.sleep(0.05)
                    figures[name].append(load(running))
        assert ttft.report(folder / "bench.ttft", "-q")["summary"]["requests"] == STREAMS
        assert len(collector.truth()) >= (ROUNDS - 1) * STREAMS, "vLLM sent no spans"
    print(f"Real vLLM with a worker that takes no time, {STREAMS} streams: {ROUNDS} rounds")
    rates, busy = zip(*figures.pop("nothing"), strict=True)
    show("tokens a second", rates, "    ", 0)
    show("the front end is busy", [100 * share for share in busy], " %  ", 0)
    for name, rounds in figures.items():
        show_mean(f"throughput with {name}", ratios([rate for rate, _ in rounds], rates))


if __name__ == "__main__":
    main()
