"""A PyTorch transformer for gpu-check, which times each of its steps with events."""

import contextlib
import functools
import json
import tempfile
import time

import torch
from torch.nn import functional

from support import gpu_trace
from ttft_mock import log_truth

BUCKETS = 8, 64, 512
# Each runs at least 10 kernels, so a step has as many as a real model's. They share their weights.
LAYERS = 104


class Layer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.heads = width // 64
        self.norm = torch.nn.LayerNorm(width)
        self.qkv, self.out, self.up, self.down = (
            torch.nn.Linear(width * a, width * b, bias=False)
            for a, b in [(1, 3), (1, 1), (1, 4), (4, 1)]
        )

    def forward(self, x):
        qkv = self.qkv(self.norm(x)).view(1, len(x), 3, self.heads, 64).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.down(functional.silu(self.up(self.norm(x))))


class Cuda:
    """The calls that need a real GPU. twin.py has a CPU version of them."""

    device, dtype, width, vocabulary = "cuda", torch.float16, 2048, 32000
    activities = (torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA)

    def __init__(self):
        self.name = torch.cuda.get_device_name()
        self.idle_stream = torch.cuda.Stream()

    def host_tensor(self, size):
        return torch.zeros(size, dtype=torch.int64, pin_memory=True)

    def event(self):
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def host_times(self, events):
        """Waits for the last event, and returns each event's time on the host's clock."""
        events[-1].synchronize()
        now = torch.cuda.Event(enable_timing=True)
        now.record(self.idle_stream)
        now.synchronize()
        now_s = time.monotonic()
        return [now_s - event.elapsed_time(now) / 1000 for event in events]

    def capture(self, function):
        """Records a CUDA graph. Returns a function that replays it, always into the same tensor."""
        function()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = function()
        return lambda: (graph.replay(), result)[1]

    def eager(self, function):
        return function

    def start_profile(self):
        profile = torch.profiler.profile(activities=self.activities)
        profile.start()
        return profile

    def stop_profile(self, profile):
        """Returns the profile's events."""
        profile.stop()
        with tempfile.TemporaryDirectory() as folder:
            profile.export_chrome_trace(f"{folder}/profile.json")
            with open(f"{folder}/profile.json") as file:
                return json.load(file)["traceEvents"]


class Device:
    """A batch runs as one sequence with no cache: only its kernels matter here."""

    busy_until = 0.0

    def __init__(self, options):
        if options.model == "twin":
            from fakes.simulator.twin import Twin
        self.gpu = gpu = Twin() if options.model == "twin" else Cuda()
        torch.set_grad_enabled(False)
        with torch.device(gpu.device):
            embedding = torch.nn.Embedding(gpu.vocabulary, gpu.width)
            self.body = torch.nn.Sequential(embedding, *[Layer(gpu.width)] * LAYERS).to(gpu.dtype)
            self.head = torch.nn.Linear(gpu.width, gpu.vocabulary, bias=False).to(gpu.dtype)
            self.tokens = torch.zeros(BUCKETS[-1], dtype=torch.int64)
        self.prompt, self.sampled = gpu.host_tensor(BUCKETS[-1]), gpu.host_tensor(BUCKETS[-1])
        self.style, self.profile = "graphs", None
        # A graph is made at its first use, so that the caller decides whether ttft sees that.
        self.forward_of = functools.cache(self.make_forward)
        log_truth(device=gpu.name, torch=torch.__version__, cuda=torch.version.cuda)

    def make_forward(self, style, size):
        make = self.gpu.eager if style == "eager" else self.gpu.capture
        return make(lambda: self.body(self.tokens[:size]))

    def toggle_profile(self, path):
        if self.profile:
            gpu_trace.write(path, *gpu_trace.flatten(self.gpu.stop_profile(self.profile)))
        self.profile = None if self.profile else self.gpu.start_profile()

    def annotated(self, name):
        return torch.profiler.record_function(name) if self.profile else contextlib.nullcontext()

    def launch(self, batch, fault):
        if "profile" in fault:
            self.toggle_profile(fault["profile"])
        self.style = fault.get("style", self.style)
        size = min(n for n in BUCKETS if n >= sum(member["n"] for member in batch))
        forward, shape = self.forward_of(self.style, size), f"{self.style} {size}"
        rows, events = len(batch), [self.gpu.event()]
        with self.annotated(f"step:{shape}"):
            with self.annotated("part:prepare"):
                self.tokens[:size].copy_(self.prompt[:size], non_blocking=True)
            with self.annotated("part:model"):
                hidden = forward()
            with self.annotated("part:logits"):
                logits = self.head(hidden[:rows])
            events.append(self.gpu.event())
            with self.annotated("part:sample"):
                self.sampled[:rows].copy_(logits.argmax(dim=-1), non_blocking=True)
            events.append(self.gpu.event())
        return lambda: log_truth(timed=batch, shape=shape, events=self.gpu.host_times(events))
