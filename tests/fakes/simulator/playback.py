"""A device that launches the steps of a flattened trace on the mock GPU, and logs what it ran.

Each work keeps its name, size, thread, stream and duration, and starts no sooner after the work
before it than it did in the trace.
"""

import collections
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

from fakes.simulator.devices import Timer
from support import gpu_trace
from ttft_mock import cuda, log_truth

MOCK_STREAMS = 8
KINDS = {
    "to_device": cuda.COPY_TO_DEVICE,
    "to_host": cuda.COPY_TO_HOST,
    "memset": cuda.MEMSET,
    "copy": cuda.COPY_TO_PEER,
}


class Playback(Timer):
    def __init__(self, options):
        self.cuda = cuda.Cuda(options.cuda)
        self.steps, self.number = gpu_trace.read_steps(options.play), 0
        self.main_thread = self.steps[0][0].thread
        self.other_threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
        self.streams = {}

    def operation(self, work, shift_ns):
        stream = self.streams.setdefault(work.stream, len(self.streams) % MOCK_STREAMS)
        what, duration_ns = KINDS.get(work.kind, work.name), work.end - work.start
        amount = min(work.amount, 2**31 - 1)
        return cuda.operation(what, duration_ns, 0, stream, amount, work.start + shift_ns)

    def launch_works(self, works, shift_ns):
        first, operations = works[0], [self.operation(work, shift_ns) for work in works]
        call = "cuGraphLaunch" if first.call == "graph" else None
        if (early_ns := first.launched + shift_ns - time.monotonic_ns()) > 500_000:
            time.sleep(early_ns / 1e9)
        if first.thread == self.main_thread:
            return self.cuda.launch(*operations, call=call)
        thread = self.other_threads[first.thread]
        return thread.submit(self.cuda.launch, *operations, call=call).result()

    def run(self, batch, duration_s, fault):
        """Plays the step that a new request names, or else the last one again."""
        self.number = fault.get("play", self.number)
        step, played = self.steps[self.number], []
        shift_ns = time.monotonic_ns() - step[0].launched
        for _, group in itertools.groupby(step, lambda work: work.correlation):
            works = list(group)
            intervals = self.launch_works(works, shift_ns)
            # If Python has fallen behind, the rest of the step is played that much later.
            shift_ns = max(shift_ns, intervals[-1][1] - works[-1].end)
            played.append({"call": works[0].call, "part": works[0].part, "intervals": intervals})
        log_truth(pid=os.getpid(), members=batch, played=played)
        return max(end for launch in played for _, end in launch["intervals"]) / 1e9
