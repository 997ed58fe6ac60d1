"""Launches a step on the mock GPU in the order that vLLM's model runners do, and logs it."""

import dataclasses
import mmap
import os
import struct
import time

from ttft_mock import kernels, log_truth
from ttft_mock.cuda import COPY_TO_DEVICE, COPY_TO_HOST, MEMSET, operation

LAYERS = 4
SMALL_NS = 4000
SAMPLING_NS = 800_000
DRAFTING_NS = 2_000_000
RANK_LAG_NS = 400_000  # by which each rank finishes gathering the logits after the one before
COPY_STREAM, SIDE_STREAM = 1, 2


class Collective:
    """Tells each rank when the last of them reaches the step's gather."""

    SLOT, DEPTH = struct.Struct("qq"), 4

    def __init__(self, name, rank, size):
        self.rank, self.size, self.step = rank, size, 0
        with open(f"{os.environ['MOCK_TRUTH']}.{name}", "a+b") as file:
            file.truncate(mmap.PAGESIZE)
            self.memory = mmap.mmap(file.fileno(), mmap.PAGESIZE)

    def place(self, rank):
        return (rank * self.DEPTH + self.step % self.DEPTH) * self.SLOT.size

    def latest(self, own_ns):
        self.step += 1
        for step in 0, self.step:  # the number goes last, and says that the time is there
            self.SLOT.pack_into(self.memory, self.place(self.rank), step, own_ns)
        for rank in range(self.size):
            while (slot := self.SLOT.unpack_from(self.memory, self.place(rank)))[0] != self.step:
                time.sleep(0.00005)
            own_ns = max(own_ns, slot[1])
        return own_ns


@dataclasses.dataclass
class Runner:
    cuda: object
    style: str = "v2"
    eager: bool = False
    collective: Collective | None = None
    done_ns: int = 0
    has_draft_model: bool = False

    @property
    def rank(self):
        return self.collective.rank if self.collective else 0

    def queue(self, what, duration_ns=SMALL_NS, call=None, **details):
        return self.cuda.launch(operation(what, duration_ns, self.rank, **details), call=call)

    def prepare(self, batch):
        done = self.queue(COPY_TO_DEVICE, amount=4 * len(batch))
        if self.style == "v2":
            done += self.queue(MEMSET, amount=4 * len(batch))
            if any(member["n"] > 1 for member in batch):
                done += self.queue("_prepare_prefill_inputs_kernel", amount=len(batch))
            done += self.queue("_prepare_pos_seq_lens_kernel", amount=len(batch) + 1)
            for name in "_combine_sampled_and_draft_tokens", "_compute_slot_mappings":
                done += self.queue(f"{name}_kernel", call="cuLaunchKernelEx")
        return done + self.queue(kernels.GATHER, call="cuLaunchKernel_ptsz")

    def layers(self, decodes_only, duration_ns, stall_s):
        """One graph for pure decode, and otherwise pieces with attention between them."""
        product = kernels.NARROW_PRODUCT if decodes_only else kernels.WIDE_PRODUCT
        reduce = [(kernels.ALL_REDUCE, 4)] if self.collective else []
        pieces = [
            [(kernels.NORM, 2), (product, 20), (kernels.ROTARY, 2)],
            [(kernels.CACHE, 2)],
            [(kernels.ATTENTION, 24)],
            [(product, 30), (kernels.ACTIVATION, 4), (product, 16), *reduce],
        ] * LAYERS
        unit_ns = duration_ns / sum(weight for piece in pieces for _, weight in piece)
        pieces = [[operation(name, w * unit_ns, self.rank) for name, w in p] for p in pieces]
        if self.eager:
            pieces = [[only] for piece in pieces for only in piece]
        elif decodes_only:
            pieces = [[node for piece in pieces for node in piece]]
        done = []
        for index, piece in enumerate(pieces):
            if stall_s and index == len(pieces) // 2:
                time.sleep(stall_s)
            done += self.cuda.launch(*piece)
        # Beside the last layer, as a shared expert runs.
        side = {"stream": SIDE_STREAM, "after_ns": done[-4][0], "call": "cuLaunchCooperativeKernel"}
        return done + self.queue(kernels.ACTIVATION, 20 * unit_ns, **side)

    def logits(self):
        done = self.queue(kernels.GATHER) + self.queue(kernels.NARROW_PRODUCT, 50_000)
        if self.collective:
            wait_ns = self.collective.latest(done[-1][1]) - done[-1][1]
            done += self.queue(kernels.ALL_GATHER, wait_ns + 20_000 + RANK_LAG_NS * self.rank)
        return done

    def sample(self, rows):
        names, done = kernels.SAMPLERS[self.style], []
        for name in names:
            done += self.queue(name, SAMPLING_NS / len(names))
        stream = COPY_STREAM if self.style == "v2" else 0
        copy = {"amount": 8 * rows, "stream": stream, "after_ns": done[-1][1]}
        for _ in range(2 if self.style == "v2" else 1):
            done += self.queue(COPY_TO_HOST, 10_000, **copy)
        self.done_ns = done[-1][1]
        return done + (self.queue("_post_update_kernel") if self.style == "v2" else [])

    def draft(self):
        """After the tokens' copy has been queued, as in vllm/v1/worker/gpu/model_runner.py."""
        done = self.queue(kernels.NARROW_PRODUCT, DRAFTING_NS - SMALL_NS, after_ns=self.done_ns)
        return done + self.queue(kernels.ARGMAX)

    def forward(self, batch, duration_s, stall_s=0):
        done = self.prepare(batch)
        decodes_only = all(member["n"] == 1 for member in batch)
        done += self.layers(decodes_only, duration_s * 1e9 - SAMPLING_NS, stall_s)
        return done + self.logits()

    def finish(self, batch, forward):
        """Returns at once, with the time in seconds at which the tokens will be on the host."""
        sampling = self.sample(len(batch))
        drafts = {"drafting": self.draft()} if self.has_draft_model else {}
        log_truth(pid=os.getpid(), members=batch, forward=forward, sampling=sampling, **drafts)
        return self.done_ns / 1e9

    def launch(self, batch, duration_s, stall_s=0):
        return self.finish(batch, self.forward(batch, duration_s, stall_s))
