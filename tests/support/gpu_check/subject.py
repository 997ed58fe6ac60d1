"""One of gpu-check's servers: the simulator with a PyTorch model, and the ttft that traces it."""

import contextlib
import dataclasses
import re
import shutil
import time

from support import client, gpu_trace, server, ttft
from support.gpu_check.page import Skip

STYLES = "graphs", "eager"
PROMPTS = 8, 60, 500  # one for each size of step that the model has


@dataclasses.dataclass
class Host:
    model: str
    gpu_options: list
    no_bpf: str  # why requests cannot be traced, or ""
    agent: str  # the agent's file, if servers must load it because ttft cannot inject it; or ""


class Subject:
    def __init__(self, name, page, host):
        self.name, self.page, self.host = name, page, host
        self.folder = page.scratch / name.replace(" ", "-")
        self.folder.mkdir()
        self.flags = "--model", host.model, "--async-scheduling"
        self.running = self.trace = None
        self.tracing, self.is_broken = contextlib.ExitStack(), False
        self.sessions = self.first_step = 0

    def attempt(self, what, function, *arguments):
        """Calls function(self, *arguments). After a call that broke off, later ones are skipped."""
        if self.is_broken:
            self.page.skip(self.name, what, "an earlier step broke off")
        else:
            self.is_broken = not self.page.attempt(self.name, what, function, self, *arguments)

    def start(self):
        """Does not wait, so that the servers start side by side."""
        prefix = ["env", f"CUDA_INJECTION64_PATH={self.host.agent}"] if self.host.agent else []
        self.running = server.simulator(self.folder, *self.flags, prefix=prefix)

    def await_start(self):
        self.running.__enter__()

    def start_under_run(self, *options):
        run = ttft.simulator_under_run(self.folder, [*self.host.gpu_options, *options], *self.flags)
        self.trace, self.running = self.tracing.enter_context(run)
        self.await_agent()

    def attach(self, *options):
        trace = ttft.Trace(self.folder, self.running.pid, *self.host.gpu_options, *options)
        self.trace = self.tracing.enter_context(trace)
        self.await_agent()

    def await_agent(self):
        news = re.compile("GPU (kernels are on|time is not seen:)")
        server.wait_for(lambda: news.search(self.trace.log), "the agent")
        self.sessions += 1
        self.first_step = len(self.steps())

    @property
    def is_traced(self):
        return "GPU kernels are on" in self.trace.log

    def detach(self):
        try:
            self.tracing.close()
        finally:
            name = f"{self.folder.name}-{self.sessions}"
            shutil.copy(self.trace.capture, self.page.folder / f"{name}.ttft")
            self.page.logs.append((f"{self.name}: ttft's session {self.sessions}", self.trace.log))

    def stop(self):
        with contextlib.suppress(Exception):  # whatever broke it has been reported
            self.tracing.close()
        if self.running and self.running.process.poll() is None:
            self.running.stop()
        if (log := self.folder / "server.log").exists() and log.read_text():
            self.page.logs.append((f"{self.name}: the server's output", log.read_text()))

    def needs_bpf(self):
        if self.host.no_bpf:
            raise Skip("needs BPF")

    def steps(self):
        return [entry for entry in self.running.truth() if "timed" in entry]

    def send(self, requests, in_flight=1):
        """Returns the replies' ids."""
        replies = client.ask_all(self.running, requests, in_flight)
        assert all(reply.status == 200 and client.is_whole(reply.raw) for reply in replies)
        return [reply.id for reply in replies]

    def run_every_shape(self):
        self.send([request(style, size) for style in STYLES for size in PROMPTS])

    def seconds_for(self, style, tokens):
        started = time.monotonic()
        self.send([request(style, PROMPTS[0], tokens)])
        return time.monotonic() - started

    def profile(self):
        """Runs every shape of step under torch.profiler, and returns the flattened trace's path."""
        path = self.folder / f"profile-{self.sessions}.tsv.gz"
        switch = [request(STYLES[0], PROMPTS[0], 1, profile=str(path))]
        self.send(switch)
        self.run_every_shape()
        self.send(switch)
        return path

    def profiled_works(self):
        return gpu_trace.read_works(self.profile())


def request(style, prompt, tokens=2, **fault):
    return client.chat_request(prompt, max_tokens=tokens, fault={"style": style, **fault})
