"""What ttft costs real vLLM when its worker takes no time, so that its front end is the limit.

A virtual machine's speed can halve from one second to the next. So three servers get the same load
at once, and their front ends take turns on one core: two twins, which are traced in turn, and one
with vLLM's own tracing. A front end's throughput is its tokens over its CPU time, which includes
ttft's probes. The engines, the client and ttft have another core.
"""

import contextlib
import math
import os
import tempfile
from pathlib import Path

from bench.common import show, show_interval, tracing
from support import causes, client, fleet, ttft, vllm

ROUNDS = int(os.environ.get("FRONTEND_ROUNDS", "100"))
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


def cpu_s(pid):
    files = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def load(servers):
    """Gives each front end's tokens for a second of its CPU time."""
    requests = [client.chat_request(max_tokens=TOKENS, ignore_eos=True) for _ in range(STREAMS)]
    before_s = [cpu_s(each.pid) for each in servers]
    with contextlib.ExitStack() as stack:
        socks = []
        for request in requests:
            for each in servers:
                socks.append(stack.enter_context(each.connect()))
                socks[-1].sendall(request)
        assert all(client.read_reply(sock).status == 200 for sock in socks)
    return [
        STREAMS * TOKENS / (cpu_s(each.pid) - s) for each, s in zip(servers, before_s, strict=True)
    ]


def main():
    *_, others, own = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        collector = stack.enter_context(fleet.collector(folder))
        twins = [start(stack, folder), start(stack, folder)]
        # With a short delay, the spans are sent in the round that made them.
        with_spans = start(
            stack,
            folder,
            f"--otlp-traces-endpoint=http://127.0.0.1:{collector.port}/v1/traces",
            OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
            OTEL_BSP_SCHEDULE_DELAY="20",
        )
        for running in [*twins, with_spans]:
            pin(running.pid, own)
            pin(causes.pid_of(running), others)
        for pid in os.getpid(), collector.pid:
            pin(pid, others)
        for _ in range(5):
            load([*twins, with_spans])
        plain_rates, with_ttft, with_otel = [], [], []
        for _ in range(ROUNDS):
            halves = []
            for traced, plain in twins, twins[::-1]:
                with tracing(traced.pid, folder):
                    halves.append(load([traced, plain, with_spans]))
            # Each twin was traced once, so any difference between the two cancels out.
            traced_rate, plain_rate, otel_rate = (
                math.sqrt(a * b) for a, b in zip(*halves, strict=True)
            )
            plain_rates.append(plain_rate)
            with_ttft.append(traced_rate / plain_rate)
            with_otel.append(otel_rate / plain_rate)
        assert ttft.report(folder / "bench.ttft", "-q")["summary"]["requests"] == STREAMS
        assert len(collector.truth()) >= 2 * ROUNDS * STREAMS, "vLLM sent no spans"
    print(f"Real vLLM with a worker that takes no time, {STREAMS} streams, in {ROUNDS} rounds")
    show("tokens a second, with their range", plain_rates, "    ", 0)
    print("Medians, with their 95% confidence intervals")
    show_interval("throughput with ttft", with_ttft, " x  ")
    show_interval("throughput with OpenTelemetry", with_otel, " x  ")


if __name__ == "__main__":
    main()
