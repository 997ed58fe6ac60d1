"""Runs transformer.py on the CPU, and launches each of its operators on the mock GPU."""

import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fakes.simulator.transformer import Cuda
from ttft_mock import cuda, kernels

NAMES = {"mm": kernels.WIDE_PRODUCT, "argmax": kernels.ARGMAX}
COPY_NAMES = {cuda.COPY_TO_DEVICE: "Memcpy HtoD", cuda.COPY_TO_HOST: "Memcpy DtoH"}


class Twin(TorchDispatchMode, Cuda):
    device, dtype, width, vocabulary = "cpu", torch.float32, 64, 256
    activities = (torch.profiler.ProfilerActivity.CPU,)
    name = "Stand-in GPU"

    def __init__(self):
        TorchDispatchMode.__init__(self)
        torch.set_num_threads(1)
        self.cuda, self.on_host = cuda.Cuda(), set()
        self.captured, self.profiled, self.free_ns = None, None, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__
        if operator.is_view or operator.namespace != "aten" or name == "_unsafe_view":
            return result
        what = NAMES.get(name, f"{name}_kernel")
        if name == "copy_":
            to_host = args[0].untyped_storage().data_ptr() in self.on_host
            what = cuda.COPY_TO_HOST if to_host else cuda.COPY_TO_DEVICE
        rows = len(args[0]) if name == "mm" else 0
        operation = cuda.operation(what, 12_000 + 20 * rows)
        self.run(operation) if self.captured is None else self.captured.append(operation)
        return result

    def run(self, *operations):
        if self.profiled is None:
            done = self.cuda.launch(*operations)
        else:
            with torch.profiler.record_function(f"call:{len(self.profiled)}"):
                launched_ns, done = time.monotonic_ns(), self.cuda.launch(*operations)
            self.profiled.append((launched_ns, operations, done))
        self.free_ns = done[-1][1]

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

    def operations_of(self, function):
        """Runs the function once. Later steps only repeat its launches, which is far quicker."""
        self.captured = []
        result = function()
        operations, self.captured = self.captured, None
        return operations, result

    def capture(self, function):
        operations, result = self.operations_of(function)
        self.cuda.fault("make_graphs")
        return lambda: (self.run(*operations), result)[1]

    def eager(self, function):
        operations, result = self.operations_of(function)
        return lambda: ([self.run(operation) for operation in operations], result)[1]

    def start_profile(self):
        self.cuda.cupti.mock_profiler_start()
        self.profiled = []
        return super().start_profile()

    def stop_profile(self, profile):
        """Adds the GPU records that the mock of PyTorch's profiler got, in the real one's form."""
        events, works = super().stop_profile(profile), []
        for call in (event for event in events if event.get("name", "").startswith("call:")):
            correlation = int(call["name"].removeprefix("call:"))
            launched_ns, operations, done = self.profiled[correlation]
            name = "cudaLaunchKernel" if operations[0].name else "cudaMemcpyAsync"
            call["name"] = "cudaGraphLaunch" if len(operations) > 1 else name
            call |= {"cat": "cuda_runtime", "args": {"correlation": correlation}}
            works += [
                {
                    "ph": "X",
                    "cat": "kernel" if operation.name else "gpu_memcpy",
                    "name": COPY_NAMES.get(operation.kind) or torch._C._demangle(operation.name),
                    "ts": call["ts"] + (start_ns - launched_ns) / 1000,
                    "dur": (end_ns - start_ns) / 1000,
                    "args": {"correlation": correlation, "stream": 7, "grid": [1], "bytes": 8},
                }
                for operation, (start_ns, end_ns) in zip(operations, done, strict=True)
            ]
        self.profiled = None
        return events + works[: self.cuda.cupti.mock_profiler_stop()]
