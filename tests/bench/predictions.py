"""How right ttft whatif is, and whether advice helps, on real vLLM and llama-server. It needs root.

Each change is predicted from one capture, and then made: the server is restarted with it, and sent
the same load. The captures are kept in build/predictions, and are not taken again.
"""

import dataclasses
import itertools
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from support import ttft, tuning
from support.server import ROOT

FOLDER = ROOT / "build/predictions"
SEQS, BUDGET = "max-num-seqs", "max-num-batched-tokens"
THRESHOLD, BLOCKS = "long-prefill-token-threshold", "num-gpu-blocks-override"
SYNC = {"no-async-scheduling": ""}


@dataclasses.dataclass
class Subject:
    """A well-tuned server and its workload."""

    name: str
    workload: list
    settings: dict
    runs: int = 1  # of each load; a prediction is from the first, and is checked against the median

    def path(self, settings, how, run):
        words = [f"{name}={value}" for name, value in sorted((settings | how).items())]
        return FOLDER / f"{','.join([self.name, *words, *[f'run={run}'] * bool(run)])}.ttft"

    def take(self, settings, hows):
        """Starts one server for all the captures that are missing."""
        settings = self.settings | settings
        wanted = [(how, self.path(settings, how, run)) for run in range(self.runs) for how in hows]
        if missing := [(how, path) for how, path in wanted if not path.exists()]:
            with (
                tempfile.TemporaryDirectory() as name,
                tuning.curved_vllm(Path(name), settings) as running,
            ):
                for how, path in missing:
                    shutil.copy(tuning.capture(Path(name), running, self.workload, **how), path)
        return [path for _, path in wanted]

    def capture(self, settings, **how):
        return self.take(settings, [how])[0]

    def real_ttft(self, settings, **how):
        runs = [ttft_ms_of(path) for path in self.take(settings, [how])]
        return {rank: statistics.median(run[rank] for run in runs) for rank in ("p95", "p99")}

    def replica(self, number, count):
        """One of several servers that take the requests in turn."""
        name = f"{self.name}, replica {number + 1} of {count}"
        return Subject(name, self.workload[number::count], self.settings)


def ttft_ms_of(*captures):
    return ttft.report(*captures, "--quiet")["summary"]["streamed"]["ttft_ms"]


def roomy(longest):
    return {SEQS: 128, BUDGET: 2048, "max-model-len": longest}


# Its p99 is a few steps long, and so moves by a fifth from one run to the next.
CHAT = Subject("chat", tuning.chat(), roomy(2048), runs=3)
DOCUMENTS = Subject("documents", tuning.documents(), roomy(4224))
BURSTS = Subject("bursts", tuning.bursts(), roomy(6144))
SYNC_BURSTS = Subject("sync bursts", tuning.bursts(), roomy(6144) | SYNC)
LLAMA = Subject("llama", [], {}, runs=14)  # measure_llama() takes its captures

MISTUNED = [
    (CHAT, [{SEQS: 6}, {SEQS: 32, BUDGET: 48}, {BLOCKS: 200}]),
    (DOCUMENTS, [{BUDGET: 128}, {THRESHOLD: 96}, {BLOCKS: 400}]),
    (BURSTS, [{SEQS: 8, BUDGET: 128}]),
    (SYNC_BURSTS, [{SEQS: 4}]),
]
REPLICATED = [(CHAT, {SEQS: 6}, 2), (DOCUMENTS, {BLOCKS: 400}, 2), (BURSTS, {}, 3)]
CLOSED_LOOP = {"clients": 12}
OTHER_LOADS = {"chat": [{"load": 1.5}], "sync bursts": []}


def words_for(settings):
    return ", ".join(f"{name} {value}" for name, value in settings.items()) or "roomy"


def print_row(cells, told, real):
    """Returns the larger error, and whether there was a warning."""
    if not told["predicted"]:
        print("|", " | ".join([*cells, "refused", told["reason"], ""]), "|", flush=True)
        return None
    errors = {rank: told["predicted"]["ttft_ms"][rank] / real[rank] - 1 for rank in ("p95", "p99")}
    cells += [f"{real[rank]:.0f} ({error:+.0%})" for rank, error in errors.items()]
    print("|", " | ".join([*cells, "Yes" if told["warnings"] else ""]), "|", flush=True)
    return max(map(abs, errors.values())), bool(told["warnings"])


def compare(subject, before, change, load=1, **how):
    captured = subject.capture(before, **how)
    real = subject.real_ttft(before | change, **how, **({"load": load} if load != 1 else {}))
    told = tuning.whatif(captured, "--load", load, settings=change)
    label = words_for(change) if change else f"load {load}"
    name = subject.name + (", closed loop" if how else "")
    return print_row([name, words_for(before), label], told, real)


def compare_replicas(subject, settings, count):
    """The replicas run one after another, so that each has the processors to itself."""
    real = ttft_ms_of(*(subject.replica(i, count).capture(settings) for i in range(count)))
    told = tuning.whatif(subject.capture(settings), "--replicas", count)
    return print_row([subject.name, words_for(settings), f"{count} replicas"], told, real)


def advice_for(capture):
    findings = ttft.report(capture, "--quiet")["findings"]
    return findings[0]["change"]["settings"] if findings and findings[0]["change"] else None


def sum_up(results, within):
    made = [result for result in results if result]
    print(
        f"{sum(error <= within for error, _ in made)} of {len(results)} within {within:.0%};",
        f"{len(results) - len(made)} refused;",
        f"{sum(error > 0.25 and not warned for error, warned in made)} off by 25% with no warning",
    )


def measure_vllm():
    results, advised = [], []
    for subject, mistakes in MISTUNED:
        loads = OTHER_LOADS.get(subject.name, [{"load": 1.25}])
        well_tuned, *_ = subject.take({}, [{}, *loads])
        advised.append(f"{subject.name}, roomy: {advice_for(well_tuned) or 'no change'}")
        results += [compare(subject, {}, {}, **how) for how in loads]
        for mistake in mistakes:
            results.append(compare(subject, {}, mistake))
            if change := advice_for(subject.capture(mistake)):
                results.append(compare(subject, mistake, change))
            p99s = [subject.real_ttft(mistake | c)["p99"] for c in ({}, change or {})]
            advised.append(f"{subject.name}, {words_for(mistake)}: {change}, p99 {p99s}")
    results.append(compare(dataclasses.replace(CHAT, runs=1), {}, {SEQS: 6}, **CLOSED_LOOP))
    results += [compare_replicas(*case) for case in REPLICATED]
    sum_up(results, 0.1)
    print("The top finding's change:", *advised, sep="\n  ")


def compare_runs(captures, before, after):
    """As compare(), for two (slots, load). The error is the median over the runs.

    Each prediction is held against the run that shared its minutes, and so its machine's speed.
    """
    change = ["--load", after[1] / before[1], "--set", f"parallel={after[0]}"]
    told = [tuning.whatif(captures[*before, run], *change) for run in range(LLAMA.runs)]
    runs = [ttft_ms_of(captures[*after, run]) for run in range(LLAMA.runs)]
    cells, errors = ["llama", str(before), str(after)], []
    for rank in "p95", "p99":
        reals = [run[rank] for run in runs]
        ratios = [
            each["predicted"]["ttft_ms"][rank] / real
            for each, real in zip(told, reals, strict=True)
            if each["predicted"]
        ]
        if not ratios:
            return None
        errors.append(statistics.median(ratios) - 1)
        cells.append(f"{min(reals):.0f} to {max(reals):.0f} ({errors[-1]:+.0%})")
    print("|", " | ".join(cells), f"| {len(told) - len(ratios)} refused |", flush=True)
    return max(map(abs, errors)), any(each["warnings"] for each in told)


def measure_llama():
    variants = list(itertools.product((1, 4), (1, 1.5)))
    paths = {
        (slots, load, run): LLAMA.path({"parallel": slots}, {"load": load}, run)
        for slots, load in variants
        for run in range(LLAMA.runs)
    }
    if not all(path.exists() for path in paths.values()):
        with tempfile.TemporaryDirectory() as name:
            taken = tuning.capture_in_turns(Path(name), variants, tuning.short_turns(), LLAMA.runs)
            for variant, path in paths.items():
                shutil.copy(taken[variant], path)
    pairs = [(a, b) for a, b in itertools.permutations(variants, 2) if a[0] == b[0] or a[1] == b[1]]
    sum_up([compare_runs(paths, *pair) for pair in pairs], 0.2)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    print("| Workload | Captured at | Change | p95 (error) | p99 (error) | Warned |")
    for engine in sys.argv[1:] or ["vllm", "llama"]:
        {"vllm": measure_vllm, "llama": measure_llama}[engine]()
