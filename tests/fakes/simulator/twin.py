"""Runs transformer.py on the CPU, and launches each of its operators on the mock GPU."""

import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ttft_mock import cuda, kernels

NAMES = {"mm": kernels.WIDE_PRODUCT, "argmax": kernels.ARGMAX}


class Twin(TorchDispatchMode):
    device, dtype, width, layers, vocabulary = "cpu", torch.float32, 64, 2, 256
    activities = (torch.profiler.ProfilerActivity.CPU,)
    name = "Stand-in GPU"

    def __init__(self):
        super().__init__()
        torch.set_num_threads(1)
        self.cuda, self.on_host = cuda.Cuda(), set()
        self.captured, self.profiled, self.free_ns = None, [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.is_view or operator.namespace != "aten":
            return result
        name = operator.overloadpacket.__name__
        what = NAMES.get(name, f"{name}_kernel")
        if name == "copy_":
            to_host = args[0].untyped_storage().data_ptr() in self.on_host
            what = cuda.COPY_TO_HOST if to_host else cuda.COPY_TO_DEVICE
        rows = len(args[0]) if name == "mm" else 0
        operation = cuda.operation(what, 20_000 + 12_000 * rows)
        self.run(operation) if self.captured is None else self.captured.append(operation)
        return result

    def run(self, *operations):
        done = self.cuda.launch(*operations)
        self.free_ns = done[-1][1]
        if torch.autograd._profiler_enabled():
            self.profiled += done

    def host_tensor(self, size):
        tensor = torch.zeros(size, dtype=torch.int64)
        if not self.on_host:
            self.__enter__()  # the model has been built
        self.on_host.add(tensor.untyped_storage().data_ptr())
        return tensor

    def event(self):
        return max(time.monotonic_ns(), self.free_ns) / 1e9

    def host_times(self, events):
        time.sleep(max(0, events[-1] - time.monotonic()))
        return events

    def capture(self, function):
        self.captured = []
        result = function()
        graph, self.captured = self.captured, None
        return lambda: (self.run(*graph), result)[1]

    def intervals_us(self, profile):
        assert any(event.name == "aten::argmax" for event in profile.events())
        return [(start / 1000, end / 1000) for start, end in self.profiled]
