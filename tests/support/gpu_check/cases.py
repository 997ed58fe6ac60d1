"""What gpu-check does to each of its servers, in order.

control       is traced only after torch.profiler has given the reference
full          is traced in the full mode, and CUPTI is finalized
full kept     is the same, but CUPTI is kept
light         is traced in the light mode, after its graphs were made
light run     is traced in the light mode from its start, under `ttft run`
"""

import shutil
import time

from support.gpu_check import accuracy
from support.gpu_check.page import Skip
from support.gpu_check.subject import STYLES, Subject

LIGHT = "--gpu-mode", "light"
OPTIONS = {"full": (), "full kept": ("--gpu-detach", "keep"), "light": LIGHT}
NAMES = "control", *OPTIONS, "light run"
CUPTI_SAFE_TO_FINALIZE, CUPTI_SAFE_TO_RESTART = 24, 130101  # as in cupti/records.h
LEAST_KERNELS = 1000
TRACE_NAME = "trace.tsv.gz"


class Cases:
    def __init__(self, page, subjects, cost):
        self.page, self.cost, self.everyone = page, cost, subjects
        self.control, *self.attached, self.under_run = subjects
        self.reference, self.sent, self.first_sessions = None, {}, {}

    def run(self):
        control, attached, under_run = self.control, self.attached, self.under_run
        full, kept, light = attached
        self.each([control, *attached], "Starting", Subject.start)
        under_run.attempt("Starting", Subject.start_under_run, *LIGHT)
        self.each([control, *attached], "Starting", Subject.await_start)
        self.each(self.everyone, "Warming up", Subject.run_every_shape)
        control.attempt("Timing a step", self.describe)
        self.cost.measure_before(attached)

        self.each(attached, "Attaching", lambda subject: subject.attach(*OPTIONS[subject.name]))
        self.each([*attached, under_run], "Traced requests", self.send_traced)
        self.cost.report("while traced", [*attached, under_run])
        self.each([*attached, under_run], "Detaching", self.end_first_session)
        self.cost.report("after detaching", attached)

        control.attempt("torch.profiler alone", self.take_reference)
        self.each([full, kept], "Totals", self.check_totals)
        self.each([full, kept], "Second attach", self.attach_again)
        self.each([full, light], "torch.profiler after ttft", self.profile_afterwards)
        kept.attempt("torch.profiler while traced", self.profile_while_traced)
        control.attempt("ttft after torch.profiler", self.attach_after_profiler)

    @staticmethod
    def each(subjects, what, function):
        for subject in subjects:
            subject.attempt(what, function)

    def aside(self, subject, what, function, *arguments):
        """Runs a check that only reads results, so the server can go on if the check cannot."""
        self.page.attempt(subject.name, what, function, subject, *arguments)

    def describe(self, control):
        self.page.facts |= next(entry for entry in control.running.truth() if "device" in entry)
        self.cost.calibrate(control)

    def send_traced(self, subject):
        assert subject.is_traced, subject.trace.log
        if "the light mode needs CUPTI" in subject.trace.log:
            raise Skip("needs CUPTI 12.5")
        self.sent[subject] = accuracy.send_singly(subject)
        self.sent[subject]["load"] = accuracy.send_together(subject)

    def end_first_session(self, subject):
        if subject is self.under_run:
            time.sleep(0.5)  # the server is about to be killed, with whatever CUPTI still holds
        subject.detach()
        page, name, gpu, log = self.page, subject.name, subject.trace.gpu, subject.trace.log
        self.first_sessions[subject] = gpu, subject.steps()[subject.first_step :]
        page.facts["CUPTI's API version"] = gpu["devices"][0]["cupti_version"]
        may_miss_graphs, lost = name == "light", gpu["records_lost"]
        has_warned = may_miss_graphs and accuracy.UNSEEN_GRAPHS in log
        limit = "0, or a warning" if may_miss_graphs else "0"
        page.check(name, "GPU records lost", str(lost), limit, not lost, has_warned)
        self.check_requests(subject, "", may_miss_graphs)
        if not may_miss_graphs:
            what = "Under load: requests with every component"
            self.aside(subject, what, accuracy.check_load, what, self.sent[subject]["load"])
        if name.startswith("light"):
            names = [kernel["name"] for kernels in gpu["kernels"].values() for kernel in kernels]
            is_seen = "[CUDA graph]" in names
            limit = "yes, or a warning" if may_miss_graphs else "yes"
            what = "Whole graphs are seen"
            page.check(name, what, yes_or_no(is_seen), limit, is_seen, has_warned)
        if name in ("full", "light"):
            self.aside(subject, "CUPTI was finalized", self.check_finalized)

    def check_requests(self, subject, prefix, may_miss_graphs):
        for style in STYLES:
            title = f"{prefix}{style}".capitalize()
            arguments = title, self.sent[subject][style], style == "graphs", may_miss_graphs
            self.aside(subject, f"{title}: requests", accuracy.check_requests, *arguments)

    def check_finalized(self, subject):
        is_finalized = "was not finalized" not in subject.trace.log
        if not is_finalized and self.page.facts["CUPTI's API version"] < CUPTI_SAFE_TO_FINALIZE:
            raise Skip("needs CUPTI 12.6")
        what, found = "CUPTI was finalized", yes_or_no(is_finalized)
        self.page.check(subject.name, what, found, "yes", is_finalized)

    def take_reference(self, control):
        reference = accuracy.Reference(path := control.profile())
        assert reference.steps, "torch.profiler recorded no GPU work"
        self.reference = reference
        shutil.copy(path, self.page.folder / TRACE_NAME)
        least = min(sum(work.kind == "kernel" for work in step) for step in reference.steps)
        what, limit = "Kernels in the smallest step", f"{LEAST_KERNELS} or more"
        self.page.check(control.name, what, str(least), limit, least >= LEAST_KERNELS)

    def check_totals(self, subject):
        gpu, steps = self.first_sessions[subject]
        self.aside(subject, "Totals", accuracy.check_totals, gpu, steps, self.reference)

    def attach_again(self, subject):
        subject.attach(*OPTIONS[subject.name])
        assert subject.is_traced, subject.trace.log
        self.sent[subject] = accuracy.send_singly(subject)
        subject.detach()
        has_fault = self.page.facts["CUPTI's API version"] < CUPTI_SAFE_TO_RESTART
        is_right = accuracy.UNSEEN_GRAPHS not in subject.trace.log
        what = "Again: graphs get the right ids"
        limit = "yes, or a warning" if has_fault else "yes"
        self.page.check(subject.name, what, yes_or_no(is_right), limit, is_right, has_fault)
        self.check_requests(subject, "again, ", has_fault)

    def profile_afterwards(self, subject):
        what, works = "torch.profiler after ttft", subject.profiled_works()
        self.aside(subject, what, accuracy.check_profile, works, self.reference)

    def profile_while_traced(self, subject):
        subject.attach(*OPTIONS[subject.name])
        assert subject.is_traced, subject.trace.log
        has_warned = "do not start PyTorch's profiler" in subject.trace.log
        during = len(subject.profiled_works())
        subject.detach()
        later = len(subject.profiled_works())
        what, found = "torch.profiler's records, while traced and later", f"{during} and {later}"
        limit = "some, or a warning"
        self.page.check(subject.name, what, found, limit, bool(during and later), has_warned)

    def attach_after_profiler(self, control):
        control.attach()
        control.run_every_shape()
        control.detach()
        is_refused = "another profiler" in control.trace.log and not control.is_traced
        is_traced = control.is_traced and bool(control.trace.gpu["devices"])
        found = "traces" if is_traced else "is refused" if is_refused else "sees no GPU work"
        what, limit = "ttft after torch.profiler", "traces, or a warning"
        self.page.check(control.name, what, found, limit, is_traced, is_refused)


def yes_or_no(condition):
    return "yes" if condition else "no"
