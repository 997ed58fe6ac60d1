"""A small PyTorch transformer for gpu-check, which times each of its steps with events."""

import time

import torch
from torch.nn import functional

from ttft_mock import log_truth

BUCKETS = 8, 64, 512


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

    device, dtype, width, layers, vocabulary = "cuda", torch.float16, 2048, 12, 32000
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

    def intervals_us(self, profile):
        on_device = [e for e in profile.events() if e.device_type.name == "CUDA"]
        return [(event.time_range.start, event.time_range.end) for event in on_device]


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
            layers = [Layer(gpu.width) for _ in range(gpu.layers)]
            self.body = torch.nn.Sequential(embedding, *layers).to(gpu.dtype)
            self.head = torch.nn.Linear(gpu.width, gpu.vocabulary, bias=False).to(gpu.dtype)
            self.tokens = torch.zeros(BUCKETS[-1], dtype=torch.int64)
        self.prompt, self.sampled = gpu.host_tensor(BUCKETS[-1]), gpu.host_tensor(BUCKETS[-1])
        self.forwards = {n: lambda n=n: self.body(self.tokens[:n]) for n in BUCKETS}
        if not options.enforce_eager:
            self.forwards = {n: gpu.capture(forward) for n, forward in self.forwards.items()}
        self.profile = None
        log_truth(device=gpu.name, torch=torch.__version__, cuda=torch.version.cuda)

    def toggle_profile(self):
        if not self.profile:
            self.profile = torch.profiler.profile(activities=self.gpu.activities)
            self.profile.start()
            return
        self.profile.stop()
        log_truth(profile_us=self.gpu.intervals_us(self.profile))
        self.profile = None

    def launch(self, batch, fault):
        if fault.get("profile"):
            self.toggle_profile()
        size = min(n for n in BUCKETS if n >= sum(member["n"] for member in batch))
        rows, events = len(batch), [self.gpu.event()]
        self.tokens[:size].copy_(self.prompt[:size], non_blocking=True)
        logits = self.head(self.forwards[size]()[:rows])
        events.append(self.gpu.event())
        self.sampled[:rows].copy_(logits.argmax(dim=-1), non_blocking=True)
        events.append(self.gpu.event())
        return lambda: log_truth(timed=batch, events=self.gpu.host_times(events))
