"""Compares what ttft says of a session with CUDA events and with torch.profiler."""

import collections
import statistics

from support import gpu_trace, truth, ttft
from support.gpu_check.page import Skip
from support.gpu_check.subject import PROMPTS, STYLES, request

LONG_PROMPT = 1400  # takes several steps
UNSEEN_GRAPHS = "no matching records for some CUDA graphs"


class Reference:
    """What torch.profiler saw of each shape of step, in a process that ttft had not touched."""

    def __init__(self, path):
        self.works, self.steps = gpu_trace.read_works(path), gpu_trace.read_steps(path)
        self.by_shape = collections.defaultdict(list)
        labels = gpu_trace.read_labels(path)
        for works in self.steps:
            busy_ms = truth.union([(work.start, work.end) for work in works]) / 1e6
            self.by_shape[labels[works[0].step]].append((len(works), busy_ms))

    def totals(self, steps):
        """The number of records and the busy time that those steps should give."""
        shapes = [self.by_shape[step["shape"]] for step in steps]
        return [sum(statistics.median(s[i] for s in shape) for shape in shapes) for i in (0, 1)]


def send_singly(subject):
    """Returns the replies' ids, by style. Graphs go last: a mislabelled one spoils what follows."""
    sizes = [*PROMPTS, LONG_PROMPT] * 3
    return {s: subject.send([request(s, size) for size in sizes]) for s in reversed(STYLES)}


def send_together(subject):
    return subject.send([request("graphs", PROMPTS[1], 8)] * 32, in_flight=8)


def whole_records(subject, ids):
    subject.needs_bpf()
    return [r for r in subject.trace.records if r["response_id"] in ids and ttft.is_whole(r)]


def check_load(subject, what, ids):
    count = len(whole_records(subject, ids))
    subject.page.check(subject.name, what, f"{count} of {len(ids)}", "all", count == len(ids))


def check_requests(subject, title, ids, has_graphs, may_miss_graphs):
    """Where CUPTI may miss graphs, their requests may lack GPU times, if ttft says why."""
    page, name, whole = subject.page, subject.name, whole_records(subject, ids)
    has_warned = has_graphs and may_miss_graphs and UNSEEN_GRAPHS in subject.trace.log
    limit = "all, or a warning" if has_graphs and may_miss_graphs else "all"
    found, passed = f"{len(whole)} of {len(ids)}", len(whole) == len(ids)
    page.check(name, f"{title}: requests with every component", found, limit, passed, has_warned)
    if not whole:
        return
    steps = subject.steps()
    errors, ratios = zip(*(compare_with_events(record, steps) for record in whole), strict=True)
    error = truth.percentile(errors, 80)
    what = f"{title}: prefilled against an event, p80"
    page.check(name, what, f"{error:.3f} ms", "0.5 ms", error <= 0.5)
    # Events count the gaps between kernels too. Only a long prompt in a graph has few of those.
    least = 0.7 if has_graphs else 0
    found, passed = f"{min(ratios):.2f} to {max(ratios):.2f}", least < max(ratios) <= 1.02
    what = f"{title}: gpu_prefill_ms over the events' time"
    page.check(name, what, found, f"top: {least} to 1.02", passed)


def compare_with_events(record, all_steps):
    """Returns the error of prefilled in ms, and gpu_prefill_ms over the time between events."""
    id_ = record["engine_request_id"]
    steps = [(m, step["events"]) for step in all_steps for m in step["timed"] if m["id"] == id_]
    steps = [events for _, events in steps[: [m["sampled"] for m, _ in steps].index(True) + 1]]
    prefilled = truth.recorded_marks(record)["started"] + record["prefill_ms"] / 1000
    between_s = sum(end - start for start, _, end in steps[:-1]) + steps[-1][1] - steps[-1][0]
    return abs(prefilled - steps[-1][1]) * 1000, record["gpu_prefill_ms"] / (between_s * 1000)


def check_totals(subject, gpu, steps, reference):
    """For a session in the full mode."""
    if not reference:
        raise Skip("no profile to compare with")
    (device,), (count, busy_ms) = gpu["devices"], reference.totals(steps)
    for what, found, true, percent in [
        ("Records", device["records"], count, 1),
        ("Busy ms", device["busy_ms"], busy_ms, 10),
    ]:
        check_close(subject, f"{what}, in ttft and by torch.profiler", found, true, percent)


def check_profile(subject, works, reference):
    """For a profile that was taken after ttft had detached."""
    if not reference:
        raise Skip("no profile to compare with")
    what = "torch.profiler's records, after ttft and alone"
    check_close(subject, what, len(works), len(reference.works), 1)
    # With CUPTI's fault in second sessions, a graph's kernels would no longer name their launch.
    counts = [sum(work.call == "graph" for work in each) for each in (works, reference.works)]
    subject.page.add(
        subject.name, "Of those, tied to a graph's launch", "{} and {}".format(*counts)
    )


def check_close(subject, what, found, true, percent):
    passed = abs(found / true - 1) * 100 <= percent
    subject.page.check(subject.name, what, f"{found:.0f} and {true:.0f}", f"{percent}%", passed)
