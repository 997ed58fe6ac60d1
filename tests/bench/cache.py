"""How right the reasons for cache misses are, and the hit rates and TTFTs of other cache sizes.

Each workload is sent to real vLLM with the mock worker, at several sizes of cache. It needs root.
"""

import collections
import itertools
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support import client, llama, prefixes, ttft, tuning, vllm

BLOCKS = "num-gpu-blocks-override"
SIZES = [500, 1000, 2000]
WORKLOADS = [prefixes.popular_documents, prefixes.conversations]
ROUNDS = 4


def serve_vllm(folder: Path, blocks: int) -> Any:
    return vllm.with_sleeping_worker("vllm", folder, "--max-model-len", 4096, f"--{BLOCKS}", blocks)


def serve_llama(folder: Path) -> Any:
    return llama.serve(
        llama.quantized_model(), folder, slots=1, threads=2, more_flags=["--cache-ram", 0]
    )


def grade(name: str, serve: Callable[[Path], Any], words: int, others: int, rounds: int) -> None:
    rng, planted = random.Random(), []
    for _ in range(rounds):
        for kind in [*prefixes.DIVERGING, *prefixes.HEALTHY]:
            planted += kind(rng, rng.randint(words, words * 3 // 2))
        for _ in range(3):
            planted += prefixes.evicted(rng, words, others)
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as running:
        records = prefixes.trace_in_turn(Path(folder), running, planted).records
    wrong = prefixes.wrong_reasons(planted, records)
    print(f"{name}: {len(planted) - len(wrong)} of {len(planted)} reasons are right")
    print("  planted:", dict(collections.Counter(each.reason for each in planted)))
    print("  planted, and given in its place:", dict(collections.Counter(w[1:] for w in wrong)))


def capture_all(folder: Path, blocks: int) -> list[Path]:
    with serve_vllm(folder, blocks) as running:
        client.ask(running, client.chat_request())
        cues = [workload(random.random()) for workload in WORKLOADS]
        return [prefixes.trace_cues(folder, running, each).capture for each in cues]


def compare(name: str, captures: dict[int, Path]) -> None:
    reports = {blocks: ttft.report(path, "--quiet") for blocks, path in captures.items()}
    for before, after in itertools.permutations(SIZES, 2):
        cache, rerun = reports[before]["prefix_cache"], reports[after]
        larger = [each["hit_share"] for each in cache["larger"] if each["times"] == after / before]
        told = tuning.whatif(captures[before], settings={BLOCKS: after})
        cells = [name, f"{before}, {cache['hit_share']:.1%}", str(after)]
        cells += [f"{rerun['prefix_cache']['hit_share']:.1%}", f"{larger[0]:.1%}" if larger else ""]
        if predicted := told["predicted"]:
            cells.append(f"{told['cache_hit_share']['predicted']:.1%}")
            for rank in "p50", "p95", "p99":
                real = rerun["summary"]["streamed"]["ttft_ms"][rank]
                cells.append(f"{real:.0f} ({predicted['ttft_ms'][rank] / real - 1:+.0%})")
        print("|", " | ".join(cells), "|", told["reason"] or "", flush=True)


def measure_sizes() -> None:
    print("| Workload | Blocks, hits | Rerun at | Hits | report | whatif | p50 | p95 | p99 |")
    with tempfile.TemporaryDirectory() as folder:
        by_size = {blocks: capture_all(Path(folder), blocks) for blocks in SIZES}
        for i, workload in enumerate(WORKLOADS):
            compare(workload.__name__, {blocks: paths[i] for blocks, paths in by_size.items()})


if __name__ == "__main__":
    parts = {
        "vllm": lambda: grade("vLLM", lambda folder: serve_vllm(folder, 500), 200, 6, ROUNDS),
        "llama": lambda: grade("llama-server", serve_llama, 400, 1, 1),
        "sizes": measure_sizes,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
