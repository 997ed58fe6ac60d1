"""A model of a sync, first-come scheduler that writes a capture: hours of traffic in a second."""

import collections
import dataclasses
from collections.abc import Callable

from support import captures as kinds
from support.captures import MS, PID, START_NS, Capture

GRAMMAR, LORA = 2, 3
SCHEDULED = 2


@dataclasses.dataclass(eq=False)
class Job:
    at_ms: float
    prompt: int
    outputs: int
    need: int = 0
    timeout_ms: float = float("inf")
    stream: int = 1
    held_ms: float = 0  # for which the scheduler leaves it waiting, for no reason that it shows
    computed: int = 0
    produced: int = 0

    @property
    def name(self):
        return f"cmpl-{self.exchange}"


@dataclasses.dataclass
class Scheduler:
    seats: int = 256
    budget: int = 2048
    kv_tokens: int = 10**7
    token_ms: float = 0.05
    front_ends: int = 1
    stall_ms: tuple = (0, 0)  # when the engine stands still, and until when
    step_ms: Callable = None  # from the time, the step's usual cost and its batch
    writes_every_token: bool = False
    capture: Capture = dataclasses.field(default_factory=Capture)

    def add(self, ms, *event):
        self.capture.add(int(ms * MS), *event)

    def kv_share(self, jobs):
        return sum(job.prompt + job.outputs for job in jobs) / self.kv_tokens

    def admit(self, now_ms):
        """Gives each member's tokens for the next step."""
        left, batch = self.budget, {}
        for job in self.running:
            batch[job] = min(max(job.prompt - job.computed, 1), left)
            left -= batch[job]
        while self.waiting and left and len(self.running) < self.seats:
            first = self.waiting[0]
            if self.kv_share([*self.running, first]) > 1 or now_ms < first.at_ms + first.held_ms:
                break
            self.running.append(job := self.waiting.popleft())
            job.started_ms, batch[job] = now_ms, min(job.prompt, left)
            left -= batch[job]
        return batch

    def report(self, now_ms, batch):
        """Writes a step's events. By default they hold only a job's first and last token."""
        for job, tokens in batch.items():
            job.computed += tokens
            job.produced += tokens > 0 and job.computed >= job.prompt
        given = [job for job in batch if batch[job] and job.produced]
        self.running = [job for job in self.running if job.produced < job.outputs]
        stamp = START_NS + int(now_ms * MS)
        load = len(self.running), len(self.waiting), int(1e6 * self.kv_share(self.running))
        for index in range(self.front_ends):
            count = sum(job.exchange % self.front_ends == index for job in given)
            self.add(now_ms, kinds.STEP, PID, 0, stamp, count, *([] if index else load))
        for job in given:
            id_, is_last = f"{job.name}-0", job.produced == job.outputs
            if job.produced == 1:
                self.add(
                    now_ms, kinds.MARK, PID, id_, SCHEDULED, START_NS + int(job.started_ms * MS)
                )
                self.add(now_ms + 1, kinds.REPLY, job.exchange, 200, job.stream, stamp + MS)
                self.add(now_ms + 1, kinds.IDENTITY, job.exchange, job.name)
                self.add(now_ms + 1, kinds.CHUNK, job.exchange, 0, 2)
                self.add(now_ms + 1, kinds.TRANSMITTED, job.exchange, stamp + MS, 100_000)
            elif self.writes_every_token:
                self.add(now_ms + 1, kinds.CHUNK, job.exchange, 0, 2)
            if job.produced == 1 or is_last or self.writes_every_token:
                self.add(
                    now_ms, kinds.OUTPUT, PID, id_, 0, stamp, 1, 0, "length" if is_last else None
                )
            if is_last:
                self.add(now_ms + 2, kinds.END, job.exchange, 0)
        self.add(now_ms, kinds.WATERMARK)

    def play(self, jobs):
        coming = collections.deque(sorted(jobs, key=lambda job: job.at_ms))
        self.waiting, self.running, now_ms = collections.deque(), [], 0
        for job in coming:
            job.exchange = self.capture.arrive(int(job.at_ms * MS), job.stream)
            self.add(
                job.at_ms + 2, kinds.SUBMIT, PID, f"{job.name}-0", None, job.prompt, None, job.need
            )
        while coming or self.waiting or self.running:
            now_ms = (
                now_ms + 0.1 if self.waiting or self.running else max(now_ms, coming[0].at_ms + 2.2)
            )
            while coming and coming[0].at_ms + 2.1 <= now_ms:
                self.waiting.append(coming.popleft())
            if self.waiting and (job := self.waiting[0]).at_ms + job.timeout_ms < now_ms:
                self.add(now_ms, kinds.LEFT, self.waiting.popleft().exchange)
                self.add(now_ms + 1, kinds.ABORT, PID, f"{job.name}-0")
            batch = self.admit(now_ms)
            usual_ms = 8 + self.token_ms * sum(batch.values())
            now_ms += self.step_ms(now_ms, usual_ms, batch) if self.step_ms else usual_ms
            if self.stall_ms[0] <= now_ms < self.stall_ms[1]:
                now_ms = self.stall_ms[1]
            self.report(now_ms, batch)
        return self.capture
