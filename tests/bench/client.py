"""What `ttft bench` and `vllm bench serve` add to TTFT, and their CPU time, in interleaved runs."""

import bisect
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.common import show
from support import load_tools, paced, ttft, vllm
from support.server import read_jsonl, wait_for

ROUNDS, STREAMS, REQUESTS, TOKENS = 3, 256, 1024, 64
MEASURES = {"TTFT added, median": " ms", "TTFT added, p95": " ms"}
MEASURES |= {"CPU time in the load": " s ", "CPU time of the whole command": " s "}


def sample_cpu(command, folder):
    """Runs the command, and gives pairs of the time and of its CPU time until then."""
    log, clock, samples = folder / "client.log", ctypes.c_int(), []
    options = {"cwd": folder, "env": load_tools.environment(folder), "stderr": subprocess.STDOUT}
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, **options)
    assert ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0

    def has_ended():
        samples.append((time.time(), time.clock_gettime(clock.value)))
        return process.poll() is not None

    try:
        wait_for(has_ended, "the client", timeout_s=300)
    finally:
        process.kill()
    assert process.wait() == 0, log.read_text()[-6000:]
    return samples


def run_vllm(running, folder):
    command = load_tools.vllm_command(running.port, vllm.write_model(folder / "model"))
    command += ["--input-len", TOKENS, "--output-len", TOKENS, "--num-prompts", REQUESTS]
    command += ["--max-concurrency", STREAMS, "--request-id-prefix", "vllm-"]
    command += ["--save-detailed", "--result-filename", "vllm.json"]
    samples = sample_cpu(command, folder)
    result = json.loads((folder / "vllm.json").read_text())
    assert not any(result["errors"]), set(result["errors"])
    return {f"vllm-{index}": s * 1000 for index, s in enumerate(result["ttfts"])}, samples


def run_ttft(running, folder):
    command = [ttft.BINARY.absolute(), "bench", f"http://127.0.0.1:{running.port}/v1/completions"]
    command += ["--prompt-tokens", TOKENS, "--max-tokens", TOKENS, "--requests", REQUESTS]
    command += ["--concurrency", STREAMS, "--warmup", 0, "--format", "jsonl", "-o", "ttft.jsonl"]
    samples = sample_cpu(command, folder)
    records = read_jsonl(folder / "ttft.jsonl")
    return {record["request_id"]: record["ttft_ms"] for record in records}, samples


def measure(run):
    with tempfile.TemporaryDirectory() as folder, paced.serve(Path(folder)) as running:
        ttfts, samples = run(running, Path(folder))

        def logged():
            load = [entry for entry in running.truth() if entry["max_tokens"] == TOKENS]
            return len(load) == REQUESTS and load

        load = wait_for(logged, "the server's log")
    added = [ttfts[entry["request_id"]] - entry["ttft_ms"] for entry in load]
    start, end = min(e["arrival"] for e in load), max(e["end"] for e in load)
    before, after = (bisect.bisect(samples, (at,)) for at in (start, end))
    cpu_s = samples[min(after, len(samples) - 1)][1] - samples[max(before - 1, 0)][1]
    return statistics.median(added), statistics.quantiles(added, n=20)[-1], cpu_s, samples[-1][1]


def show_rounds(title, rounds, unit=None):
    print(title)
    for (name, own_unit), values in zip(MEASURES.items(), zip(*rounds, strict=True), strict=True):
        show(name, values, unit or own_unit)


def main():
    pairs = [(measure(run_vllm), measure(run_ttft)) for _ in range(ROUNDS)]
    print(f"{REQUESTS} requests, {STREAMS} at a time: median and range of {ROUNDS} rounds")
    show_rounds("vllm bench serve", [theirs for theirs, _ in pairs])
    show_rounds("ttft bench", [ours for _, ours in pairs])
    ratios = [[a / b for a, b in zip(*pair, strict=True)] for pair in pairs]
    show_rounds("vllm bench serve over ttft bench", ratios, " x ")


if __name__ == "__main__":
    if not vllm.program("vllm", "vllm").exists():
        print("Skipping the load generators' comparison; it needs scripts/install-engine.sh vllm.")
        sys.exit()
    main()
