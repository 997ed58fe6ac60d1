"""Says whether ttft reads each engine's newest release: releases.py FOLDER [ENGINE...]

'make check-releases' runs it. It exits with 0 only if all are read.
"""

import contextlib
import dataclasses
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from support import client, gguf, llama, sglang, truth, ttft, vllm
from support.server import ROOT, wait_for

READ, NOT_READ = "ttft reads it", "ttft cannot read it"
NOT_INSTALLED = "could not be installed"
NO_MOCK, NO_SERVER = "the mock worker does not start on it", "its server does not start"
REQUESTS, IN_FLIGHT, OUTPUT_TOKENS = 80, 4, 6
# This many percent of each time must be right to within half of the mock worker's shortest step.
PERCENT_CLOSE, TOLERANCE_MS = 80, 5
MAY_BE_NOISE, TRIES = ", which a busy machine can also cause", 3


@dataclasses.dataclass
class Actual:
    """What became of one request, by the worker's log or the server's own timings."""

    computed_tokens: int  # of its prompt
    errors_ms: Callable  # takes its record, and gives how far out each of its times is


def from_workers_log(server, replies):
    def logged_marks():
        marks = truth.true_marks(server.truth())
        whole = [id_ for id_ in marks if {"submitted", "started", "sampled"} <= set(marks[id_])]
        ids = {reply.id: id_ for reply in replies for id_ in whole if reply.id in id_}
        return len(ids) == len(replies) and (ids, marks)

    ids, marks = wait_for(logged_marks, "the worker to log every request", timeout_s=10)
    computed = truth.prompt_tokens(server.truth())

    def errors_ms(record):
        true, recorded = marks[ids[record["response_id"]]], truth.recorded_marks(record)
        return {name: abs(moment - true[name]) * 1000 for name, moment in recorded.items()}

    return {reply_id: Actual(computed[id_], errors_ms) for reply_id, id_ in ids.items()}


def from_timings(server, replies):
    timings = {reply.id: llama.timings_of(reply) for reply in replies}

    def errors_ms(record):
        recorded = record["prefill_ms"] + (record["first_sample_ms"] or 0)
        return {"prefill": abs(recorded - timings[record["response_id"]]["prompt_ms"])}

    return {id_: Actual(each["prompt_n"], errors_ms) for id_, each in timings.items()}


def start_sglang(release, folder):
    """No prompt is cut into chunks: SGLang hides those steps, so ttft could only estimate."""
    flags = ["--enable-metrics", "--chunked-prefill-size", 8192]
    return sglang.with_sleeping_worker(release, folder, *flags)


def start_llama(release, folder):
    return llama.serve(gguf.write_tiny(folder / "tiny.gguf"), folder, release)


@dataclasses.dataclass
class Engine:
    start: Callable
    actuals: Callable
    if_not_started: str


ENGINES = {
    "vllm": Engine(vllm.with_sleeping_worker, from_workers_log, NO_MOCK),
    "sglang": Engine(start_sglang, from_workers_log, NO_MOCK),
    "llama.cpp": Engine(start_llama, from_timings, NO_SERVER),
}


def load():
    """Some prompts take several steps, and some repeat, so that the prefix cache has them."""
    rng, repeated = random.Random(1), client.letters(300)
    prompts = rng.choices([16, 60, 200, 1300, repeated], [8, 6, 4, 1, 3], k=REQUESTS)
    return [client.chat_request(prompt, max_tokens=OUTPUT_TOKENS) for prompt in prompts]


def count_failed(replies):
    return sum(reply.status != 200 or reply.ttft_ms is None for reply in replies)


def misreadings(records, actuals):
    """Finds the first check that fails, since each check relies on the earlier ones."""
    if sorted(record["response_id"] or "" for record in records) != sorted(actuals):
        return [f"its {len(records)} records are not those of the {len(actuals)} replies"]

    def has_true_counts(record):
        computed = (record["prompt_tokens"] or 0) - (record["cached_tokens"] or 0)
        true = actuals[record["response_id"]].computed_tokens
        return (computed, record["output_tokens"]) == (true, OUTPUT_TOKENS)

    checks = {
        "are not recorded as ok": lambda record: record["outcome"] == "ok",
        "are not joined exactly": lambda record: record["join"] == "exact",
        "are not split": lambda r: r["prefill_ms"] is not None and not r["unattributed_ms"],
        "have wrong token counts": has_true_counts,
    }
    for fault, passes in checks.items():
        if count := sum(not passes(record) for record in records):
            return [f"{count} of {len(records)} requests {fault}"]
    return []


def wrong_times(records, actuals):
    errors = [actuals[record["response_id"]].errors_ms(record) for record in records]
    worst = {name: truth.percentile([e[name] for e in errors], PERCENT_CLOSE) for name in errors[0]}
    return [
        f"'{name}' is {error:.1f} ms out at p{PERCENT_CLOSE}"
        for name, error in worst.items()
        if error >= TOLERANCE_MS
    ]


def verdict(records, log, actuals):
    """log is ttft's stderr, whose first line only says what it traces."""
    warnings = [line for line in log.splitlines()[1:] if line.startswith("ttft:")]
    if faults := misreadings(records, actuals) + warnings:
        return f"{NOT_READ}: {'; '.join(faults)}"
    if faults := wrong_times(records, actuals):
        return f"{NOT_READ}: {'; '.join(faults)}{MAY_BE_NOISE}"
    return READ


def reason(failure):
    """The first exception that a log or a message names, or else its last line."""
    lines = str(failure).strip().splitlines() or [repr(failure)]
    named = re.search(r"\b\w+(Error|Exception): .*", str(failure))
    return (named[0] if named else lines[-1]).strip()[:200]


def trace_load(engine, server, folder):
    try:
        with ttft.Trace(folder, server.pid) as trace:
            replies = client.ask_all(server, load(), IN_FLIGHT)
            assert not count_failed(replies), f"{count_failed(replies)} traced requests failed"
            actuals = engine.actuals(server, replies)
    except (AssertionError, OSError, subprocess.TimeoutExpired) as failure:
        return f"{NOT_READ}: {reason(failure)}"
    return verdict(trace.records, trace.log, actuals)


def try_out(engine, release, folder):
    """Runs the load untraced first, so that ttft is not blamed for a fault of the server."""
    with contextlib.ExitStack() as stack:
        try:
            server = stack.enter_context(engine.start(release, folder))
            replies = client.ask_all(server, load()[:16], IN_FLIGHT)
            assert not count_failed(replies), f"{count_failed(replies)} untraced requests failed"
            engine.actuals(server, replies)
        except (AssertionError, OSError, ValueError, KeyError) as failure:
            return f"{engine.if_not_started}: {reason(failure)}"
        for _ in range(TRIES):
            if not (found := trace_load(engine, server, folder)).endswith(MAY_BE_NOISE):
                break
        return found


def install(name, folder):
    """Gives the release's number if it is known, and whether it is installed."""
    command, log = [ROOT / "scripts/install-engine.sh", f"{name}-newest"], folder / "install.log"
    with log.open("w") as output:
        failed = subprocess.run(command, stdout=output, stderr=output).returncode
    named = log if failed else ROOT / ".engines" / f"{name}-newest/installed"
    number = re.search(rf"\b{re.escape(name)}==?(\d[\w.]*)", named.read_text())
    return number[1] if number else "(release unknown)", not failed


def check(name, folder):
    """Prints the engine's line, and gives whether ttft reads it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    number, is_installed = install(name, folder)
    if is_installed:
        found = try_out(ENGINES[name], f"{name}-newest", folder.resolve())
    else:
        found = f"{NOT_INSTALLED}: {reason((folder / 'install.log').read_text())}"
    print(f"{name} {number}: {found}" + ("" if found == READ else f" (see {folder})"), flush=True)
    return found == READ


def main(folder, *names):
    if unknown := set(names) - set(ENGINES):
        return f"There is no check for {', '.join(unknown)}; give any of {', '.join(ENGINES)}."
    if (probe := ttft.run("run", "--", "true", binary=ttft.BINARY)).returncode:
        return f"{probe.stderr}Tracing is not possible here, so no release was checked."
    print("Checking the newest releases. A new one takes minutes to install.", file=sys.stderr)
    results = [check(name, Path(folder) / name) for name in names or ENGINES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
