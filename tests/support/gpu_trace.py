"""Reads and writes flattened GPU traces: gzipped tables with a line for each step and each work.

    S step host_start host_end label
    W launched thread correlation call kind start end stream amount copy_kind step part name

Columns are separated by tabs, and times are nanoseconds from the first launch. `step` and `part`
come from the host code that launched the work, never from a kernel's name, so they are the truth
against which ttft's own cutting is checked.
"""

import bisect
import dataclasses
import gzip
import itertools

FORWARD_PARTS = "prepare", "model", "logits"
SAMPLING_PARTS = "sample", "post"
# The categories of events in a profile that PyTorch exports.
CALL_EVENTS = "cuda_runtime", "cuda_driver"
WORK_EVENTS = "kernel", "gpu_memcpy", "gpu_memset"
COPY_KINDS = {"HtoD": "to_device", "DtoH": "to_host"}


@dataclasses.dataclass
class Work:
    launched: int
    thread: int
    correlation: int
    call: str  # launch, graph or copy; or unseen, if it was launched before the trace
    kind: str  # kernel, memset, to_device, to_host or copy
    start: int
    end: int
    stream: int
    amount: int  # a kernel's grid width, or bytes
    copy_kind: str
    step: int  # -1 if it belongs to none
    part: str  # one of the parts above, draft, or ? if unknown
    name: str


def read_works(path):
    types = [field.type for field in dataclasses.fields(Work)]
    with gzip.open(path, "rt") as lines:
        rows = [line.rstrip("\n").split("\t")[1:] for line in lines if line.startswith("W\t")]
    return [Work(*(type_(text) for type_, text in zip(types, row, strict=True))) for row in rows]


def read_steps(path):
    """Returns each step that ran anything, as a list of works in launch order."""
    works = sorted(read_works(path), key=lambda work: (work.step, work.correlation))
    by_step = itertools.groupby(works, lambda work: work.step)
    return [list(step) for number, step in by_step if number >= 0]


def read_labels(path):
    """Returns each step's label, by the step's number."""
    with gzip.open(path, "rt") as lines:
        return [line.rstrip("\n").split("\t")[4] for line in lines if line.startswith("S\t")]


def write(path, steps, works):
    """`steps` holds each step's start and end on the host, and its label."""
    with gzip.open(path, "wt") as file:
        for number, step in enumerate(steps):
            print("S", number, *step, sep="\t", file=file)
        for work in works:
            print("W", *dataclasses.astuple(work), sep="\t", file=file)


def has_sampler(step):
    return any(work.part == "sample" for work in step)


def flatten(events):
    """Turns the events of a PyTorch profile into the steps and the works that write() takes.

    The host must have annotated each step as "step:LABEL", and each of its parts as "part:NAME".
    """
    events = sorted((e for e in events if e.get("ph") == "X"), key=lambda event: event["ts"])
    calls = {e["args"].get("correlation"): e for e in events if e.get("cat") in CALL_EVENTS}
    zero_us = min((call["ts"] for call in calls.values()), default=0)

    def span(event):
        start = round((event["ts"] - zero_us) * 1000)
        return start, start + round(event["dur"] * 1000)

    def annotations(prefix):
        return [
            (*span(event), event["name"].removeprefix(prefix))
            for event in events
            if event.get("cat") == "user_annotation" and event["name"].startswith(prefix)
        ]

    steps, parts, works = annotations("step:"), annotations("part:"), []
    for event in (each for each in events if each.get("cat") in WORK_EVENTS):
        details, call = event["args"], calls.get(event["args"]["correlation"])
        launched = span(call)[0] if call else -1
        copy_kind = event["name"].removeprefix("Memcpy ") if event["cat"] == "gpu_memcpy" else "-"
        kinds = {"kernel": "kernel", "gpu_memset": "memset"}
        kind = kinds.get(event["cat"]) or COPY_KINDS.get(copy_kind[:4], "copy")
        amount = details.get("grid", [0])[0] if kind == "kernel" else details.get("bytes", 0)
        step, part = (enclosing(spans, launched) if call else -1 for spans in (steps, parts))
        works.append(
            Work(
                launched,
                call["tid"] & 0x7FFFFFFF if call else 0,
                details["correlation"],
                kind_of_call(call),
                kind,
                *span(event),
                details["stream"],
                amount,
                copy_kind,
                step,
                parts[part][2] if part >= 0 else "?",
                event["name"],
            )
        )
    return steps, works


def enclosing(spans, time):
    """The index of the span that holds the time, or -1. The spans are in order."""
    index = bisect.bisect(spans, time, key=lambda span: span[0]) - 1
    return index if index >= 0 and time <= spans[index][1] else -1


def kind_of_call(call):
    if not call:
        return "unseen"
    return "graph" if "Graph" in call["name"] else "launch" if "Launch" in call["name"] else "copy"
