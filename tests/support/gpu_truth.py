"""Compares ttft's GPU figures with the mock GPU's log of each launch."""

import collections
import dataclasses

import pytest

from support import truth

PHASES = ["prefill", "sample", "decode"]


def union_ms(intervals):
    return truth.union(intervals) / 1e6


@dataclasses.dataclass
class Job:
    ms: dict = dataclasses.field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    mixed: set = dataclasses.field(default_factory=set)
    prefilled: float = 0
    samples: dict = dataclasses.field(default_factory=collections.Counter)  # by each rank
    ran_on: bool = False


def true_jobs(log, records):
    """Each job's GPU time, shared out by the batch's true token counts and summed over the ranks.

    An async engine can run one step more for a job than the job has tokens. No job is charged for
    that step.
    """
    tokens = {record["engine_request_id"]: record["output_tokens"] for record in records}
    jobs, last_sampling = collections.defaultdict(Job), {}
    for step in (entry for entry in log if "members" in entry):
        members, pid = step["members"], step["pid"]
        # A step can begin during the last step's copy to the host. The overlap counts there.
        before = last_sampling.get(pid, [])
        forward = union_ms(step["forward"] + before) - union_ms(before)
        last_sampling[pid] = step["sampling"]
        for member in members:
            job = jobs[member["id"]]
            if job.samples[pid] == tokens.get(member["id"]):
                job.ran_on = True
                continue
            phase = "decode" if job.samples[pid] else "prefill"
            job.samples[pid] += member["sampled"]
            sampling_phase = "sample" if member["sampled"] and phase == "prefill" else phase
            job.ms[phase] += forward * member["n"] / sum(other["n"] for other in members)
            job.ms[sampling_phase] += union_ms(step["sampling"]) / len(members)
            if len(members) > 1:
                job.mixed |= {phase, sampling_phase}
            if sampling_phase == "sample":
                job.prefilled = max(job.prefilled, max(end for _, end in step["forward"]) / 1e9)
    return jobs


def check_records(records, log):
    """Returns the worst errors: of an unshared phase in percent, and of a prefill's end in ms."""
    jobs, share_errors, mark_errors = true_jobs(log, records), [0], []
    for record in records:
        job = jobs[record["engine_request_id"]]
        marks = truth.recorded_marks(record)
        mark_errors.append(abs(marks["started"] + record["prefill_ms"] / 1000 - job.prefilled))
        assert "prefill_ms" not in record["estimated"]
        for phase in PHASES:
            field = f"gpu_{phase}_ms"
            assert field in record["estimated"] or phase not in job.mixed, (field, record)
            if field not in record["estimated"] and job.ms[phase]:
                share_errors.append(abs(record[field] / job.ms[phase] - 1) * 100)
    assert max(share_errors) <= 1
    assert max(mark_errors) * 1000 <= 0.2
    return max(share_errors), max(mark_errors) * 1000


def component_errors_ms(records, log, percent=95):
    """Each engine component's error. Without GPU records, prefill includes the first sample."""
    marks, jobs = truth.true_marks(log), true_jobs(log, records)
    errors = collections.defaultdict(list)
    for record in records:
        true, has_gpu = marks[record["engine_request_id"]], record["first_sample_ms"] is not None
        prefilled = jobs[record["engine_request_id"]].prefilled if has_gpu else true["sampled"]
        spans = {
            "engine_wait": true["started"] - true["submitted"],
            "prefill": prefilled - true["started"],
            **({"first_sample": true["sampled"] - prefilled} if has_gpu else {}),
        }
        for name, seconds in spans.items():
            errors[name].append(abs(record[f"{name}_ms"] - seconds * 1000))
    return {name: round(truth.percentile(each, percent), 2) for name, each in errors.items()}


def check_conservation(trace, log):
    """Checks that GPU time adds up. The trace must cover the whole log, with complete records."""
    devices, records = trace.gpu["devices"], trace.records
    ran_on = any(job.ran_on for job in true_jobs(log, records).values())
    assert {device["pid"] for device in devices} == {e["pid"] for e in log if "members" in e}
    for device in devices:
        own = [entry for entry in log if entry.get("pid") == device["pid"]]
        steps = [i for entry in own for i in entry.get("forward", []) + entry.get("sampling", [])]
        attributed = sum(device[f"{phase}_ms"] for phase in PHASES)
        assert ran_on or attributed == pytest.approx(union_ms(steps), abs=0.02)
        assert attributed + device["unattributed_ms"] == pytest.approx(device["busy_ms"], abs=0.005)
        if not any("other" in entry for entry in own):
            assert device["busy_ms"] == pytest.approx(union_ms(steps), abs=0.02)
    for phase in PHASES:
        in_records = sum(record[f"gpu_{phase}_ms"] for record in records)
        on_devices = sum(device[f"{phase}_ms"] for device in devices)
        assert in_records == pytest.approx(on_devices, abs=0.001 * len(records))
