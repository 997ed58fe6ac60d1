"""What ttft costs real vLLM under vllm bench serve, beside what vLLM's own tracing costs it."""

import contextlib
import json
import os
import random
import tempfile
from pathlib import Path

from bench.common import cpu_us, ratios, show, tracing
from support import fleet, load_tools, vllm

ROUNDS = int(os.environ.get("VLLM_ROUNDS", "9"))
REQUESTS, CONCURRENCY, TOKENS = 160, 16, 64


def load(running, folder, seed):
    """Gives tokens a second, the median TTFT, and the count of tokens."""
    flags = ["--input-len", 200, "--output-len", TOKENS, "--random-range-ratio", 0.5]
    flags += ["--ignore-eos", "--request-rate", "inf", "--seed", seed]
    path = load_tools.run("vllm", running, folder, REQUESTS, CONCURRENCY, False, flags)
    result = json.loads(path.read_text())
    assert result["completed"] == REQUESTS
    return result["output_throughput"], result["median_ttft_ms"], result["total_output_tokens"]


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        collector = stack.enter_context(fleet.collector(folder))
        flags = ["--no-enable-prefix-caching"]
        plain = vllm.with_sleeping_worker("vllm", fleet.within(folder), *flags)
        stack.enter_context(plain)
        flags += ["--otlp-traces-endpoint", f"http://127.0.0.1:{collector.port}/v1/traces"]
        env = {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf", "no_proxy": "127.0.0.1"}
        with_spans = vllm.with_sleeping_worker("vllm", fleet.within(folder), *flags, env=env)
        stack.enter_context(with_spans)
        token_us = {"ttft": [], "ttft --profile": []}
        figures = {name: [] for name in ["nothing", *token_us, "OpenTelemetry"]}
        for seed in range(ROUNDS):
            for name in random.Random(seed).sample(list(figures), len(figures)):
                if name not in token_us:
                    figures[name].append(
                        load(plain if name == "nothing" else with_spans, folder, seed)
                    )
                    continue
                with tracing(plain.pid, folder, *name.split()[1:]) as pid:
                    before_us = cpu_us(pid)
                    figures[name].append(load(plain, folder, seed))
                    token_us[name].append((cpu_us(pid) - before_us) / figures[name][-1][2])
        assert len(collector.truth()) >= (ROUNDS - 1) * REQUESTS, "vLLM sent no spans"
    print(f"Real vLLM, {CONCURRENCY} in flight: median and range of {ROUNDS} rounds")
    rates, ttfts_ms, _ = zip(*figures.pop("nothing"), strict=True)
    show("tokens a second", rates, "    ", 0)
    show("median TTFT", ttfts_ms, " ms ")
    for name, rounds in figures.items():
        show(f"throughput with {name}", ratios([each[0] for each in rounds], rates), " x  ", 3)
        show(f"median TTFT with {name}", ratios([each[1] for each in rounds], ttfts_ms), " x  ", 3)
    for name, values in token_us.items():
        show(f"CPU of {name} for each token", values, " us ")


if __name__ == "__main__":
    main()
