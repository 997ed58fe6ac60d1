"""The engine core: continuous batching with chunked prefill, sync or async, behind ZeroMQ."""

import collections
import dataclasses
import os
import time

import zmq

from fakes.simulator import devices
from fakes.simulator.packing import pack, unpack
from ttft_mock import log_truth

QUEUED, SCHEDULED = 1, 2
FINISHED_BY_LENGTH = 1

# How each release spells a step. The last two are releases that ttft has never met.
LAYOUTS = {
    "current": lambda outputs, stats, stamp: [0, outputs, stats, stamp, None, None, None, None],
    "0.10.2": lambda outputs, stats, stamp: [0, outputs, stats, stamp, None, None, None],
    "shifted": lambda outputs, stats, stamp: [0, [[0, *o] for o in outputs], stats, stamp],
    "map": lambda outputs, stats, stamp: {"outputs": outputs, "stats": stats, "timestamp": stamp},
}


@dataclasses.dataclass
class Job:
    id: str
    prompt_tokens: int
    max_tokens: int
    events: list
    fault: dict
    computed: int = 0
    produced: int = 0


class Engine:
    def __init__(self, options):
        self.options = options
        context = zmq.Context()
        self.inputs, self.outputs = context.socket(zmq.DEALER), context.socket(zmq.PUSH)
        self.inputs.identity = b"\0\0"
        self.inputs.connect(options.engine_of[0])
        self.outputs.connect(options.engine_of[1])
        self.waiting, self.running = collections.deque(), []
        self.in_flight = collections.deque()
        self.device = devices.choose(options)

    def stamp(self):
        return time.monotonic() + self.options.clock_skew

    def run(self):
        parent = os.getppid()
        depth = 2 if self.options.async_scheduling else 1
        self.inputs.send(b"ready")
        while os.getppid() == parent:
            busy = self.waiting or self.running or self.in_flight
            while self.inputs.poll(0 if busy else 200):
                self.receive(*self.inputs.recv_multipart()[:2])
                busy = True
            if self.waiting or self.running:
                self.dispatch()
                if len(self.in_flight) < depth:
                    continue
            if self.in_flight:
                self.report(*self.in_flight.popleft())

    def receive(self, kind, body):
        message = unpack(body)
        if kind == b"\1":
            self.waiting = collections.deque(job for job in self.waiting if job.id not in message)
            self.running = [job for job in self.running if job.id not in message]
            return
        id_, prompt, _, sampling = message[:4]
        length = prompt[1][0] if prompt[0] == "<i4" else len(prompt)
        queued = {"type": QUEUED, "timestamp": self.stamp()}
        self.waiting.append(Job(id_, length, sampling["max_tokens"], [queued], sampling["fault"]))

    def dispatch(self):
        budget, batch, scheduled = self.options.max_num_batched_tokens, [], self.stamp()
        fault = {}
        seats = min(self.options.max_num_seqs, len(self.running) + self.options.max_new_seqs)
        unfinished = [job for job in self.running if self.tokens_left(job)]
        while budget:
            if unfinished:
                job = unfinished.pop(0)
            elif self.waiting and len(self.running) < seats:
                self.running.append(job := self.waiting.popleft())
                job.events.append({"type": SCHEDULED, "timestamp": scheduled})
                fault |= job.fault
            else:
                break
            count = min(budget, max(job.prompt_tokens - job.computed, 1))
            job.computed += count
            budget -= count
            batch.append((job, count, job.computed >= job.prompt_tokens))
        members = [{"id": job.id, "n": count, "sampled": sampled} for job, count, sampled in batch]
        start = max(time.monotonic(), self.device.busy_until)
        wait = self.device.launch(members, fault) if batch else lambda: None
        self.in_flight.append((batch, members, start, wait, fault.get("hold_s", 0)))

    @staticmethod
    def tokens_left(job):
        return job.prompt_tokens + job.max_tokens - 1 - job.computed

    def report(self, batch, members, start, wait, hold_s):
        wait()
        if hold_s:
            time.sleep(hold_s)
        end, stamp = time.monotonic(), self.stamp()
        outputs = [self.sample(job) for job, _, sampled in batch if sampled and job in self.running]
        stats = {"num_running_reqs": len(self.running), "num_waiting_reqs": len(self.waiting)}
        if self.options.disable_log_stats:
            stats = None
        if outputs or stats:
            self.outputs.send(pack(LAYOUTS[self.options.layout](outputs, stats, stamp)))
        log_truth(start=start, end=end, batch=members, dp_rank=0)

    def sample(self, job):
        job.produced += 1
        finish = FINISHED_BY_LENGTH if job.produced == job.max_tokens else None
        if finish:
            self.running.remove(job)
        events, job.events = None if self.options.disable_log_stats else job.events or None, []
        cached = [0] if self.options.layout == "0.10.2" else [None, {"num_cached_tokens": 0}]
        return [job.id, [job.produced], None, None, None, finish, None, events, None, None, *cached]
