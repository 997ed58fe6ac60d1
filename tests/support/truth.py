"""Compares ttft's records with the truth: the log that the mock worker or the simulator keeps."""

import collections
import datetime
import math
import time


def percentile(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def union(intervals):
    total, reached = 0, -math.inf
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def true_marks(truth):
    """When each engine request was submitted, started and first sampled, in monotonic seconds."""
    marks = {entry["id"]: {"submitted": entry["submitted"]} for entry in truth if "id" in entry}
    for step in (entry for entry in truth if "batch" in entry):
        for member in step["batch"]:
            job = marks.setdefault(member["id"], {})
            job.setdefault("started", step["start"])
            job.setdefault("dp_rank", step["dp_rank"])
            if member["sampled"]:
                job.setdefault("sampled", step["end"])
    return marks


def prompt_tokens(truth):
    """How many tokens were computed for each engine id, up to its first sample."""
    counts, sampled = collections.Counter(), set()
    for member in (member for entry in truth for member in entry.get("batch", [])):
        counts[member["id"]] += member["n"] * (member["id"] not in sampled)
        sampled |= {member["id"]} if member["sampled"] else set()
    return counts


def wall_offset_ns():
    pairs = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(9)]
    before, wall, _ = min(pairs, key=lambda pair: pair[2] - pair[0])
    return wall - before


def recorded_marks(record):
    """The same three moments as true_marks(), worked out from a record's public fields."""
    start = datetime.datetime.fromisoformat(record["start_time"]).timestamp()
    start -= wall_offset_ns() / 1e9
    before = record["upload_ms"] + record["socket_wait_ms"] + record["preprocess_ms"]
    marks = {"submitted": start + before / 1000}
    if record["prefill_ms"] is not None:
        marks["started"] = marks["submitted"] + record["engine_wait_ms"] / 1000
        marks["sampled"] = marks["started"] + record["prefill_ms"] / 1000
        marks["sampled"] += (record["first_sample_ms"] or 0) / 1000
    else:
        marks["sampled"] = marks["submitted"] + record["unattributed_ms"] / 1000
    return marks


def errors_ms(records, truth):
    """For each mark, how far each record is from the truth."""
    marks, errors = true_marks(truth), {}
    for record in records:
        for name, moment in recorded_marks(record).items():
            if true := marks[record["engine_request_id"]].get(name):
                errors.setdefault(name, []).append(abs(moment - true) * 1000)
    return errors


def check_marks(records, truth, names=("submitted", "started", "sampled")):
    """Checks that four records in five are within 5 ms of the truth. A step takes 10 ms or more."""
    errors = errors_ms(records, truth)
    assert set(errors) == set(names)
    for name in names:
        assert len(errors[name]) == len(records)
        outliers = max(len(records) // 5, len(records) > 1)
        assert sum(error >= 5 for error in errors[name]) <= outliers, (name, sorted(errors[name]))


def about(value_ms, expected_ms):
    """Whether a time matches a sleep.

    A busy machine oversleeps, and starts clocks a little late.
    """
    return expected_ms * 0.9 - 2 <= value_ms <= expected_ms * 1.2 + 60
