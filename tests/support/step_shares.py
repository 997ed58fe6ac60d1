"""Each request's true share of the steps in a mock worker's log, by the batches' real tokens."""

import collections

from support import truth

PHASES = ["prefill", "sample", "decode"]


def share_out(steps, records):
    """steps gives (members, forward, sampling, drafting), with the times in ms.

    An async engine can run a request once more after its last token. No request pays for that.
    """
    limits = {record["engine_request_id"]: record["output_tokens"] for record in records}
    true_ms = {id_: dict.fromkeys(PHASES, 0.0) for id_ in limits}
    given = collections.Counter()
    for members, forward, sampling, drafting in steps:
        for member in members:
            id_, share = member["id"], member["n"] / sum(other["n"] for other in members)
            if given[id_] >= limits.get(id_, 0):
                continue
            phase, is_first = "decode" if given[id_] else "prefill", not given[id_]
            given[id_] += member.get("tokens", member["sampled"])
            true_ms[id_][phase] += forward * share
            true_ms[id_]["sample" if is_first and given[id_] else phase] += sampling / len(members)
            true_ms[id_]["decode" if given[id_] else "prefill"] += drafting * share
    return true_ms


def by_kernels(log, records):
    """From the work that one mock GPU ran. Where two parts overlap, the earlier counts."""
    steps, before = [], []
    for entry in (entry for entry in log if "members" in entry):
        parts = [entry["forward"], entry["sampling"], entry.get("drafting", [])]
        times = []
        for part in parts:
            times.append((truth.union(before + part) - truth.union(before)) / 1e6)
            before = part or before
        steps.append((entry["members"], *times))
    return share_out(steps, records)


def by_engine(log, records):
    """From vLLM's own timer, which reads the steps in their order and has no parts."""
    batches = [entry["members"] for entry in log if "members" in entry]
    times = [entry["elapsed_ms"] for entry in log if "elapsed_ms" in entry]
    return share_out([(each, ms, 0, 0) for each, ms in zip(batches, times, strict=False)], records)


def errors_percent(records, true_ms):
    """For each phase, the errors of the records that have a figure for it."""
    errors = {phase: [] for phase in PHASES}
    for record in records:
        for phase, ms in true_ms[record["engine_request_id"]].items():
            if ms and record[f"gpu_{phase}_ms"] is not None:
                errors[phase].append(abs(record[f"gpu_{phase}_ms"] / ms - 1) * 100)
    print("\nGPU time, errors in percent: count, p50, p95, max")
    for phase, each in errors.items():
        print(
            phase, len(each), *(f"{truth.percentile(each, p):.2f}" for p in (50, 95, 100) if each)
        )
    return errors
