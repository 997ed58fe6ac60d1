"""Checks ttft on this machine's GPU against CUDA events and torch.profiler: make gpu-check."""

import argparse
import contextlib
import importlib.util
import platform
import re
import shutil
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path

from support import client, server, truth, ttft
from support.server import wait_for

PROMPTS = [8, 60, 500, 1400] * 5
MODES = {"eager": ["--enforce-eager", "--no-async-scheduling"], "graphs": ["--async-scheduling"]}


class Page:
    def __init__(self, folder, scratch):
        self.folder, self.scratch, self.started = folder, scratch, time.monotonic()
        self.facts, self.rows, self.logs, self.failed = {}, [], [], False

    def add(self, case, what, found, limit="", passed=None):
        verdict = {None: "", True: "ok", False: "FAILED"}[passed]
        self.failed |= passed is False
        self.rows.append(f"| {case} | {what} | {found} | {limit} | {verdict} |")
        print(f"{case:15} {what:50} {found:22} {verdict}", flush=True)

    @contextlib.contextmanager
    def attempt(self, case):
        """Runs one case and records any failure, so that the other cases still run."""
        try:
            yield
        except Exception:
            self.add(case, "Ran to its end", "no", passed=False)
            self.logs.append((case, traceback.format_exc()))
            traceback.print_exc()
        self.save()

    def save(self):
        """Saves every log, capture and timed step, so that a failure can be studied elsewhere."""
        shutil.make_archive(self.folder / "details", "gztar", self.scratch)
        self.facts["Seconds"] = round(time.monotonic() - self.started)
        lines = ["# ttft on a GPU", "", *(f"- {k}: {v}" for k, v in self.facts.items()), ""]
        lines += ["| Case | Check | Found | Limit | |", "|---|---|---|---|---|", *self.rows]
        for title, text in self.logs:
            lines += ["", f"## {title}", "", "```", text.strip()[-6000:], "```"]
        (self.folder / "results.md").write_text("\n".join(lines) + "\n")


def send_alone(running):
    for size in PROMPTS:
        client.ask(running, client.chat_request(size))


def seconds_under_load(running):
    def once():
        started = time.monotonic()
        client.ask_all(running, [client.chat_request(60, max_tokens=24)] * 16, 8)
        return time.monotonic() - started

    return statistics.median(once() for _ in range(3))


def profile(running):
    """Sends the same requests under torch.profiler, which extra steps start and stop."""
    switch = {"fault": {"profile": True}}
    client.ask(running, client.chat_request(PROMPTS[0], **switch))
    for size in PROMPTS[1:]:
        client.ask(running, client.chat_request(size))
    client.ask(running, client.chat_request(8, **switch))
    (intervals,) = [entry["profile_us"] for entry in running.truth() if "profile_us" in entry]
    return len(intervals), truth.union(intervals) / 1000


def compare_with_events(page, case, records, log):
    whole = [record for record in records if ttft.is_whole(record)]
    found = f"{len(whole)} of {len(PROMPTS)}"
    page.add(case, "Requests with every component", found, "all", len(whole) == len(PROMPTS))
    errors, ratios = [], []
    for record in whole:
        id_ = record["engine_request_id"]
        steps = [(m, e["events"]) for e in log for m in e.get("timed", []) if m["id"] == id_]
        steps = [events for _, events in steps[: [m["sampled"] for m, _ in steps].index(True) + 1]]
        prefilled = truth.recorded_marks(record)["started"] + record["prefill_ms"] / 1000
        errors.append(abs(prefilled - steps[-1][1]) * 1000)
        between_ms = sum(end - start for start, _, end in steps[:-1]) + steps[-1][1] - steps[-1][0]
        ratios.append(record["gpu_prefill_ms"] / (between_ms * 1000))
    if not whole:
        return
    error = truth.percentile(errors, 80)
    page.add(case, "prefilled against a CUDA event, p80", f"{error:.3f} ms", "0.5 ms", error <= 0.5)
    # Events count the gaps between kernels too. Only a long prompt in a graph has few of those.
    least = 0.7 if "graphs" in case else 0
    found, passed = f"{min(ratios):.2f} to {max(ratios):.2f}", least < max(ratios) <= 1.02
    limit = f"top: {least} to 1.02"
    page.add(case, "gpu_prefill_ms over the time between events", found, limit, passed)


def compare_with_profiler(page, case, trace, reference):
    (count, busy_ms), (device,), lost = reference, trace.gpu["devices"], trace.gpu["records_lost"]
    page.add(case, "GPU records lost", str(lost), "0", not lost)
    found, passed = (
        f"{device['records']} and {count}",
        abs(device["records"] - count) <= count / 100,
    )
    page.add(case, "Records, in ttft and in torch.profiler", found, "1%", passed)
    found, passed = (
        f"{device['busy_ms']:.1f} and {busy_ms:.1f}",
        abs(device["busy_ms"] / busy_ms - 1),
    )
    page.add(case, "Busy ms, in ttft and in torch.profiler", found, "10%", passed <= 0.1)
    page.facts["CUPTI's API version"] = device["cupti_version"]


class Check:
    def __init__(self, page, model, options):
        self.page, self.model, self.options = page, model, options
        self.sees_requests = "none" not in options

    def folder(self, case):
        (folder := self.page.scratch / case.replace(", ", "-")).mkdir()
        return folder

    def keep(self, case, trace, log):
        shutil.copy(trace.capture, self.page.folder / f"{case.replace(', ', '-')}.ttft")
        self.page.logs.append((case, trace.log))
        is_on = "GPU kernels are on" in trace.log
        self.page.add(case, "The agent traces", "yes" if is_on else "no", "", is_on)
        if self.sees_requests:
            compare_with_events(self.page, case, trace.records, log)

    def measure_cost(self, case, running, before_s):
        with ttft.Trace(self.folder(f"{case}, load"), running.pid, *self.options) as trace:
            during_s = seconds_under_load(running)
        after_s = seconds_under_load(running)
        self.page.add(case, "Time under load, traced", f"{during_s / before_s:.2f} x")
        self.page.add(case, "Time under load, after detaching", f"{after_s / before_s:.2f} x")
        if self.sees_requests:
            whole, count = sum(map(ttft.is_whole, trace.records)), len(trace.records)
            what, passed = "Second attach, under load: whole requests", whole >= 0.99 * count > 0
            self.page.add(case, what, f"{whole} of {count}", "99%", passed)

    def attach(self, mode):
        """Returns what torch.profiler saw. If the profiler can start, ttft has released CUPTI."""
        folder = self.folder(case := f"{mode}, attach")
        try:
            with server.simulator(folder, "--model", self.model, *MODES[mode]) as running:
                self.page.facts |= next(entry for entry in running.truth() if "device" in entry)
                send_alone(running)
                before_s = seconds_under_load(running)
                with ttft.Trace(folder, running.pid, *self.options) as trace:
                    send_alone(running)
                self.keep(case, trace, running.truth())
                with self.page.attempt(f"{case}, cost"):
                    self.measure_cost(case, running, before_s)
                reference = profile(running)
        finally:
            if text := (folder / "server.log").read_text():
                self.page.logs.append((f"{case}: the server's output", text))
        compare_with_profiler(self.page, case, trace, reference)
        return reference

    def run(self, mode, reference):
        folder = self.folder(case := f"{mode}, run")
        with ttft.simulator_under_run(
            folder, self.options, "--model", self.model, *MODES[mode]
        ) as (trace, running):
            wait_for(lambda: re.search("GPU (kernels are on|time is not)", trace.log), "the agent")
            send_alone(running)
            time.sleep(0.5)  # the server is about to be killed, with whatever CUPTI still holds
        self.keep(case, trace, running.truth())
        # With no port to wait for, the agent saw the model being built as well.
        if reference and self.sees_requests:
            compare_with_profiler(self.page, case, trace, reference)


def lacking(twin):
    for modules in ["torch"], ["zmq"], ["msgpack", "msgspec"]:
        if not any(map(importlib.util.find_spec, modules)):
            return f"{sys.executable} has no {modules[0]}; give GPU_PYTHON=PATH, such as vLLM's"
    import torch

    if not twin and not torch.cuda.is_available():
        return "PyTorch sees no GPU; 'make gpu-check TWIN=1' checks only the script itself"
    return None


def check_all(page, twin):
    options = ["--gpu=5m"]
    if twin:
        page.facts["This is the CPU twin"] = "no figure here is from a GPU"
    page.facts |= {"ttft": ttft.run("--version").stdout.strip(), "Linux": platform.release()}
    if (refusal := ttft.run("run", "--", "true")).returncode:
        page.facts["No BPF, so the agent is checked alone"] = refusal.stderr.strip()
        options += ["--probes", "none"]
    check = Check(page, "twin" if twin else "cuda", options)
    for mode in MODES:
        reference = None
        with page.attempt(f"{mode}, attach"):
            reference = check.attach(mode)
        with page.attempt(f"{mode}, run"):
            check.run(mode, reference)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the captures and results.md")
    parser.add_argument("--twin", action="store_true", help="use the CPU and the mock GPU")
    arguments = parser.parse_args()
    if problem := lacking(arguments.twin):
        sys.exit(f"gpu-check: {problem}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        check_all(page := Page(arguments.folder, Path(scratch)), arguments.twin)
    print(f"{'FAILED' if page.failed else 'Passed'}. See {arguments.folder / 'results.md'}")
    return page.failed


if __name__ == "__main__":
    sys.exit(main())
