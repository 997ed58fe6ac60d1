"""Plays real GPU traces through the mock CUPTI, the real agent and ttft: make gpu-replay.

The simulator serves one request for each step of a trace, and runs that step as the request's
prefill. So the request's record shows where ttft cut that step, and how it shared the time out.
"""

import argparse
import dataclasses
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import client, gpu_trace, gpu_truth, server, truth, ttft

UNKNOWN_KERNEL = "triton_red_fused_div_mm_permute_0"
# Records are in whole microseconds. A mark also passes through the wall clock.
GPU_TIME_TOLERANCE_MS, MARK_TOLERANCE_MS = 0.003, 0.2
PARALLEL_RUNS = 3


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    is_light: bool = False
    renames_logits: bool = False

    @property
    def output_tokens(self):
        """With two, the engine is never idle, and each step is shared by a prefill and a decode.

        But shares are always estimates, which would hide whether a wrong figure is marked.
        """
        return 1 if self.renames_logits else 2


CASES = [
    Case("full"),
    Case("light", is_light=True),
    Case("full, unknown logits kernel", renames_logits=True),
    Case("light, unknown logits kernel", is_light=True, renames_logits=True),
]


def rename_logits(path, steps):
    works = [
        dataclasses.replace(work, name=UNKNOWN_KERNEL) if work.part == "logits" else work
        for step in steps
        for work in step
    ]
    gpu_trace.write(path, [], works)
    return path


def true_step(entry, case):
    """Sorts what the simulator played into the parts that gpu_truth expects."""

    def intervals(is_wanted):
        found = []
        for launch in (each for each in entry["played"] if is_wanted(each["part"])):
            starts, ends = zip(*launch["intervals"], strict=True)
            is_whole = case.is_light and launch["call"] == "graph"
            found += [[min(starts), max(ends)]] if is_whole else launch["intervals"]
        return found

    return entry | {
        "forward": intervals(lambda part: part in gpu_trace.FORWARD_PARTS),
        "sampling": intervals(lambda part: part in gpu_trace.SAMPLING_PARTS),
        "all": intervals(lambda part: True),
    }


def play(folder, path, step_count, case):
    """Returns ttft's trace, each step's record, and the true steps."""
    options = ["--gpu", *["--gpu-mode", "light"] * case.is_light]
    requests = [
        client.chat_request(3, max_tokens=case.output_tokens, fault={"play": number})
        for number in range(step_count)
    ]
    with server.simulator(folder, "--play", path, "--max-new-seqs", 1) as running:
        with ttft.Trace(folder, running.pid, *options) as trace:
            replies = client.ask_all(running, requests, 4)
        steps = [true_step(entry, case) for entry in running.truth() if "played" in entry]
    records = {record["response_id"]: record for record in trace.records}
    return trace, [records[reply.id] for reply in replies], steps


def faults_of_step(record, job, case):
    """With an unknown kernel a figure may be null or an estimate. Otherwise it must be right."""
    true = {f"gpu_{phase}_ms": (ms, GPU_TIME_TOLERANCE_MS) for phase, ms in job.ms.items()}
    if started := truth.recorded_marks(record).get("started"):
        true["prefill_ms"] = (job.prefilled - started) * 1000, MARK_TOLERANCE_MS
    for field, (true_ms, tolerance_ms) in true.items():
        found, is_marked = record[field], field in record["estimated"]
        if case.renames_logits and (found is None or is_marked):
            continue
        if found is None or abs(found - true_ms) > tolerance_ms:
            yield f"{field} is {found}, and should be {true_ms:.3f}"
        elif is_marked and field == "prefill_ms":
            yield f"{field} is marked as an estimate"


def faults_of_device(gpu, records, steps):
    """Every work must be counted once, and the device's time must add up."""
    (device,), played = gpu["devices"], [each for step in steps for each in step["all"]]
    attributed_ms = sum(device[f"{phase}_ms"] for phase in gpu_truth.PHASES)
    sums = [
        ("lost records", gpu["records_lost"], 0),
        ("records", device["records"], len(played)),
        ("busy_ms", device["busy_ms"], gpu_truth.union_ms(played)),
        ("the sum of the phases", attributed_ms + device["unattributed_ms"], device["busy_ms"]),
    ]
    times = [record[f"gpu_{phase}_ms"] for record in records for phase in gpu_truth.PHASES]
    if None not in times:
        sums.append(("the sum over the requests", sum(times), attributed_ms))
    for what, found, true in sums:
        if abs(found - true) > min(GPU_TIME_TOLERANCE_MS * (len(steps) + 1), 0.5):
            yield f"{what} is {found}, and should be {true}"


def faults_of_names(gpu, steps):
    """ttft may shorten a name, but must list no kernel that the trace does not have."""
    names = {work.name for step in steps for work in step}
    listed = {kernel["name"] for kernels in gpu["kernels"].values() for kernel in kernels}
    listed = {name for name in listed if not name.startswith("[")}
    if not listed:
        yield "no kernel is named"
    for name in listed:
        if not any(name.split("<")[0].removesuffix("...") in true for true in names):
            yield f"the trace has no kernel {name}"


def check(scratch, path, steps, case):
    """Returns the faults found, each with its step's number, or None if it spoils all steps."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if case.renames_logits:
        path = rename_logits(folder / path.name, steps)
        steps = gpu_trace.read_steps(path)
    trace, records, true_steps = play(folder, path, len(steps), case)
    if not (gpu := trace.gpu):
        return [(None, f"the GPU was not traced:\n{trace.log}")]
    faults = [*faults_of_device(gpu, records, true_steps), *faults_of_names(gpu, steps)]
    faults = [(None, fault) for fault in faults]
    if any(map(gpu_trace.has_sampler, steps)):
        jobs = gpu_truth.true_jobs(true_steps, records)
        for number, record in enumerate(records):
            job = jobs[record["engine_request_id"]]
            faults += [(number, fault) for fault in faults_of_step(record, job, case)]
    return faults


def report(title, faults, count):
    """Prints one run's result, and returns the numbers of the steps that were not exact."""
    wrong = {number for number, _ in faults}
    wrong = set(range(count)) if None in wrong else wrong
    steps = f"{count - len(wrong)} of {count} steps" if count else "no sampler, so only totals"
    print(f"{title}: {steps}, {'FAILED' if faults else 'ok'}")
    for number, fault in faults[:6]:
        print(f"    {fault}" if number is None else f"    step {number}: {fault}")
    return wrong


def replay(paths):
    """A step is exact if it is so in every case. Returns whether everything was right."""
    exact, total, passed, runs = 0, 0, True, []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(PARALLEL_RUNS) as threads:
        for path in paths:
            steps = gpu_trace.read_steps(path)
            count = len(steps) if any(map(gpu_trace.has_sampler, steps)) else 0
            cases = CASES if count else CASES[:1]
            results = {case: threads.submit(check, scratch, path, steps, case) for case in cases}
            runs.append((path.name.removesuffix(".tsv.gz"), count, results))
        for name, count, results in runs:
            wrong = set()
            for case, result in results.items():
                wrong |= report(f"{name}, {case.name}", result.result(), count)
                passed &= not result.result()
            exact, total = exact + count - len(wrong), total + count
    print(f"{exact} of {total} steps exact")
    return passed and total > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of flattened traces, named *.tsv.gz")
    folder = parser.parse_args().folder
    if not (paths := sorted(folder.resolve().glob("*.tsv.gz"))):
        sys.exit(f"gpu-replay: {folder} has no *.tsv.gz; 'make gpu-check' saves such a trace")
    if (refusal := ttft.run("run", "--", "true")).returncode:
        sys.exit(f"gpu-replay: {refusal.stderr.strip()}")
    return not replay(paths)


if __name__ == "__main__":
    sys.exit(main())
