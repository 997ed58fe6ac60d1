"""What runs the simulator's steps. launch() returns a function that waits for the step's end."""

import ctypes
import json
import os
import select
import subprocess
import sys
import threading
import time

from ttft_mock import cuda, log_truth
from ttft_mock.runner import Collective, Runner

STEP_S = 0.010
TOKEN_S = 0.0001


def spawn(title, *arguments, **options):
    """Starts a process under one of vLLM's titles.

    Python must then be told where it is installed.
    """
    command = [title, "-m", "fakes.simulator", *sys.argv[1:], *map(str, arguments)]
    paths = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(
        command, executable=os.readlink("/proc/self/exe"), env={**os.environ, **paths}, **options
    )


class Timer:
    """A device with no GPU: a step only takes time."""

    busy_until = 0.0

    def launch(self, batch, fault):
        tokens = sum(member["n"] for member in batch)
        due = self.busy_until = self.run(
            batch, fault.get("device_s", STEP_S + TOKEN_S * tokens), fault
        )
        return lambda: time.sleep(max(0.0, due - time.monotonic()))

    def run(self, batch, duration_s, fault):
        return max(time.monotonic(), self.busy_until) + duration_s


class MockGpu(Timer):
    is_profiling, module_name = False, ctypes.create_string_buffer(32)

    def __init__(self, options, collective=None):
        self.cuda = cuda.Cuda(
            options.cuda, initialise=options.lacks != "init", cupti=options.lacks != "cupti"
        )
        self.runner = Runner(self.cuda, options.gpu, options.enforce_eager, collective)
        if options.offload:
            threading.Thread(target=self.offload, daemon=True).start()

    def offload(self):
        """Moves KV blocks to the host and to a peer, whatever the steps are doing."""
        while True:
            for kind in cuda.COPY_TO_HOST, cuda.COPY_TO_PEER:
                copy = cuda.operation(kind, 3e6, self.runner.rank, stream=5, amount=1 << 26)
                log_truth(pid=os.getpid(), other=self.cuda.launch(copy))
                time.sleep(0.023)

    def run(self, batch, duration_s, fault):
        if "cupti" in fault:
            self.cuda.fault(fault["cupti"])
        if fault.get("profile"):
            self.toggle_profile()
        if fault.get("reload"):
            self.reload_module()
        for call in fault.get("calls", []):
            self.cuda.launch(call=call)
        if fault.get("fork"):
            self.fork()
        if count := fault.get("burst"):
            for _ in range(count):
                self.cuda.launch(cuda.operation("burst", 10, stream=6))
        time.sleep(fault.get("launch_s", 0))
        return self.runner.launch(batch, duration_s, fault.get("compile_s", 0))

    def toggle_profile(self):
        self.is_profiling = not self.is_profiling
        if self.is_profiling:
            self.cuda.cupti.mock_profiler_start()
        else:
            log_truth(profiled=self.cuda.cupti.mock_profiler_stop())

    def reload_module(self):
        """Runs two kernels whose names are at one address, before and after an unload."""
        kernel = cuda.operation(cuda.KERNEL, 1e6, stream=6)
        kernel.name = ctypes.addressof(self.module_name)
        for name in b"before_the_reload", b"after_the_reload":
            self.module_name.value = name
            self.cuda.launch(kernel)
            time.sleep(0.3)  # for CUPTI to deliver its record
            self.cuda.launch(call="cuModuleUnload")

    def fork(self):
        if not (child := os.fork()):
            self.cuda.launch(cuda.operation("in_a_child", 1000), call="cuLaunchKernel")
            os.execv("/bin/true", ["true"])
        assert os.waitpid(child, 0)[1] == 0


class Parallel(Timer):
    """A worker process for each rank. As in vLLM, only the first one's output is awaited."""

    def __init__(self, options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.workers = [
            spawn(f"VLLM::Worker_TP{rank}", "--worker", rank, **pipes)
            for rank in range(options.tensor_parallel_size)
        ]
        for worker in self.workers:
            worker.stdout.readline()

    def run(self, *step):
        for worker in self.workers:
            print(json.dumps(step), file=worker.stdin)
        return float(self.workers[0].stdout.readline())


def work(options):
    device = MockGpu(options, Collective("ranks", options.worker, options.tensor_parallel_size))
    print("ready", flush=True)
    with open(0, "rb", buffering=0) as steps:
        pending = b""
        while select.select([steps], [], []) and (data := steps.read(1 << 16)):
            *lines, pending = (pending + data).split(b"\n")
            for line in lines:
                due = device.run(*json.loads(line))
                if options.worker == 0:
                    print(due, flush=True)


def choose(options):
    if options.model:
        from fakes.simulator import transformer

        return transformer.Device(options)
    if options.play:
        from fakes.simulator import playback

        return playback.Playback(options)
    if not options.gpu:
        return Timer()
    return Parallel(options) if options.tensor_parallel_size > 1 else MockGpu(options)
