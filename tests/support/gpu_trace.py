"""Reads and writes flattened GPU traces: gzipped tables with a line for each step and each work.

    S step host_start host_end label
    W launched thread correlation call kind start end stream amount copy_kind step part name

Columns are separated by tabs, and times are nanoseconds from the first launch. `step` and `part`
come from the host code that launched the work, never from a kernel's name, so they are the truth
against which ttft's own cutting is checked.
"""

import dataclasses
import gzip
import itertools

FORWARD_PARTS = "prepare", "model", "logits"
SAMPLING_PARTS = "sample", "post"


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


def read_steps(path):
    """Returns each step that ran anything, as a list of works in launch order."""
    types = [field.type for field in dataclasses.fields(Work)]
    with gzip.open(path, "rt") as lines:
        rows = [line.rstrip("\n").split("\t")[1:] for line in lines if line.startswith("W\t")]
    works = [Work(*(type_(text) for type_, text in zip(types, row, strict=True))) for row in rows]
    works.sort(key=lambda work: (work.step, work.correlation))
    by_step = itertools.groupby(works, lambda work: work.step)
    return [list(step) for number, step in by_step if number >= 0]


def write(path, steps, works):
    """`steps` holds each step's start and end on the host."""
    with gzip.open(path, "wt") as file:
        for number, (start, end) in enumerate(steps):
            print("S", number, start, end, "-", sep="\t", file=file)
        for work in works:
            print("W", *dataclasses.astuple(work), sep="\t", file=file)


def has_sampler(step):
    return any(work.part == "sample" for work in step)
