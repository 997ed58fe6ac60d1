"""An SGLang plugin that puts a GPU with no model under the real scheduler, and logs the truth."""

import functools
import os
import sys
import time
from unittest import mock

import torch
import zmq.asyncio

from ttft_mock import cuda, log_truth
from ttft_mock.runner import Runner

STEP_S = 0.010
TOKEN_S = 0.0001
FIRST_LETTER = 3 + ord("a")  # in the byte tokenizer of tests/support/vllm.py


@functools.cache
def mock_gpu():
    return Runner(cuda.Cuda(), "v1") if os.environ.get("MOCK_GPU") else None


class Device:
    """Runs steps one after another, in known time."""

    busy_until = 0.0

    @classmethod
    def launch(cls, step):
        duration_s = STEP_S + TOKEN_S * sum(member["n"] for member in step)
        runner = mock_gpu()
        start = max(time.monotonic(), cls.busy_until)
        cls.busy_until = runner.launch(step, duration_s) if runner else start + duration_s
        return {"start": start, "end": cls.busy_until}


class Event(torch.cpu.Event):
    """Like a CUDA event, it is reached when the steps launched before record() have ended."""

    due = 0.0

    def record(self, stream=None):
        self.due = Device.busy_until

    def query(self):
        return time.monotonic() >= self.due

    def synchronize(self):
        if (left := self.due - time.monotonic()) > 0:
            time.sleep(left)


def members(batch):
    counts = [1] * len(batch.reqs)
    if batch.forward_mode.is_extend():
        counts = getattr(batch, "extend_lens", None) or batch.extend_seq_lens  # as in 0.5.10
    return [
        {"id": request.rid, "n": count, "sampled": reached >= request.seqlen}
        for request, count, reached in zip(batch.reqs, counts, batch.seq_lens.tolist(), strict=True)
    ]


def replace_model(ranks):
    """ranks gives an object with a worker's tp_rank and dp_rank."""
    from sglang.srt.layers.logits_processor import LogitsProcessorOutput
    from sglang.srt.managers.tp_worker import TpModelWorker
    from sglang.srt.managers.utils import GenerationBatchResult
    from sglang.srt.models import llama

    def forward(worker, batch, **_):
        step = members(batch)
        times = Device.launch(step)
        # The end is known already, and logging then would delay the step's output.
        if ranks(worker).tp_rank == 0:
            log_truth(batch=step, dp_rank=ranks(worker).dp_rank or 0, **times)
        # On a GPU the normal loop waits in tolist(). This makes it wait just before that.
        done = Event()
        done.record()
        return GenerationBatchResult(
            logits_output=LogitsProcessorOutput(next_token_logits=None),
            next_token_ids=FIRST_LETTER + batch.seq_lens % 26,
            copy_done=done,
        )

    torch.cpu.Event = Event
    TpModelWorker.forward_batch_generation = forward
    llama.get_rope = lambda *_, **__: None  # building it needs kernels that are not installed


def log_submissions(cls, method):
    """Notes when that method passes each request to ZeroMQ. It changes nothing else."""
    send, dispatch = zmq.asyncio.Socket.send, getattr(cls, method)
    sent_at = 0.0

    def stamped_send(*args, **kwargs):
        nonlocal sent_at
        sent_at = time.monotonic()
        return send(*args, **kwargs)

    def logged_dispatch(self, message, *args, **kwargs):
        result = dispatch(self, message, *args, **kwargs)
        if "Tokenized" in type(message).__name__:
            for request in getattr(message, "batch", [message]):
                log_truth(submitted=sent_at, id=request.rid)
        return result

    zmq.asyncio.Socket.send = stamped_send
    setattr(cls, method, logged_dispatch)


def install():
    from sglang.srt.managers.tokenizer_manager import TokenizerManager
    from sglang.srt.runtime_context import get_parallel

    replace_model(lambda _: get_parallel())
    log_submissions(TokenizerManager, "_dispatch_to_scheduler")
    if "MOCK_TRANSFER_MS" in os.environ:
        from ttft_mock import sglang_transfer

        sglang_transfer.install()


def install_in_0_5():
    sys.modules["sgl_kernel.kvcacheio"] = mock.Mock()  # imported at start-up, and never called
    from sglang.srt.model_executor.model_runner import ModelRunner

    ModelRunner.init_threads_binding = lambda _: None  # it takes only a list as long as --tp-size
    ModelRunner.init_piecewise_cuda_graphs = lambda _: None
    replace_model(lambda worker: worker)
    log_submissions(zmq.asyncio.Socket, "send_pyobj")
