"""A mock TensorRT-LLM worker: both executor loops, with the real worker's calls in their order.

It follows tensorrt_llm/_torch/pyexecutor/py_executor.py upstream. Comments name the other files.
"""

import collections
import ctypes
import dataclasses
import itertools
import os
import queue
import statistics
import threading
import time

import zmq

from fakes.simulator.devices import STEP_S, TOKEN_S
from tensorrt_llm import messages
from tensorrt_llm.messages import RELEASE
from ttft_mock import cuda, log_truth
from ttft_mock.runner import Collective, Runner

MAX_BATCH_SIZE, MAX_NUM_TOKENS, MAX_INPUT_LEN = 16, 512, 8000
PADDING_ID = 2**64 - 1
TRANSFER_S = 0.1  # of a KV cache from a context server


@dataclasses.dataclass(eq=False)
class Sequence:
    id: int
    request: messages.GenerationRequest
    family: list
    py_result: messages.PyResult
    computed: int = 0
    produced: int = 0
    sent: int = 0
    cancelled: bool = False
    times: dict = dataclasses.field(default_factory=dict)

    @property
    def role(self):
        return self.request.disaggregated_params and self.request.disaggregated_params.request_type

    @property
    def max_tokens(self):
        return 1 if self.role == "context_only" else self.request.sampling_params.max_tokens

    @property
    def is_in_transfer(self):
        return time.monotonic() < self.times.get("kv_cache_transfer_end", 0)

    @property
    def prompt_tokens(self):
        return len(self.request.prompt_token_ids)

    @property
    def is_done(self):
        stop_after = self.request.sampling_params.stop_after
        return self.cancelled or self.produced in (self.max_tokens, stop_after)

    @property
    def has_all_its_steps(self):
        """Newer releases see a step ahead that a request will reach its length."""
        most = self.prompt_tokens + self.max_tokens - 1
        return RELEASE >= (1, 2) and self.computed == most


class Device:
    def __init__(self, plan, rank):
        self.due, self.runner = 0.0, None
        if os.environ.get("MOCK_GPU"):
            ranks = Collective("ranks", rank, plan["tp_size"]) if plan["tp_size"] > 1 else None
            self.runner = Runner(cuda.Cuda(), "v1", collective=ranks)

    def forward(self, members):
        duration_s = STEP_S + TOKEN_S * sum(member["n"] for member in members)
        start = max(time.monotonic(), self.due)
        self.due = start + duration_s
        return start, self.runner and self.runner.forward(members, duration_s)

    def sample(self, members, launched):
        """Returns the step's start and end."""
        if self.runner:
            self.due = self.runner.finish(members, launched[1])
        return launched[0], self.due


def zmq_socket(kind, address, binds=False):
    socket = zmq.Context().socket(kind)
    (socket.bind if binds else socket.connect)(address)
    return socket


def send_by_front_end(sockets, responses):
    """executor/base_worker.py"""
    for number, socket in enumerate(sockets):
        if own := [r for r in responses if r.client_id >> messages.FRONT_END_SHIFT == number]:
            messages.send(socket, own)


def postprocess(source, sinks):
    """executor/postproc_worker.py, which does not pass on a response's map of times."""
    source, sinks = zmq_socket(zmq.PAIR, source), [zmq_socket(zmq.PUSH, sink) for sink in sinks]
    while True:
        outputs = [
            messages.PostprocWorker.Output(
                each.client_id, [each.result.tokens, each.result.index], each.result.is_final
            )
            if hasattr(each, "result")
            else each
            for each in messages.load(source.recv())
        ]
        send_by_front_end(sinks, outputs)


class Executor:
    def __init__(self, plan, library):
        self.plan, self.library = plan, library
        self.ids = itertools.count(MAX_BATCH_SIZE)
        self.commands, self.responses = queue.SimpleQueue(), queue.SimpleQueue()
        self.waiting, self.active, self.waited = collections.deque(), [], 0
        outputs = [f"ipc://@{plan['server']}-{i}" for i in range(plan["num_postprocess_workers"])]
        for output in outputs:
            if not os.fork():
                end_with(plan["server"])
                postprocess(output, plan["out"])
        self.is_shared = plan["num_serve_frontends"] > 1
        self.postprocessors = [zmq_socket(zmq.PAIR, output, True) for output in outputs]
        kind = zmq.PUSH if self.is_shared else zmq.PAIR
        self.front_ends = [] if outputs else [zmq_socket(kind, each) for each in plan["out"]]
        self.device = Device(plan, 0)
        self.others = [
            zmq_socket(zmq.PUSH, f"ipc://@{plan['server']}-rank{rank}", True)
            for rank in range(1, plan["tp_size"])
        ]
        for work in self.read_commands, self.send_responses:
            threading.Thread(target=work, daemon=True).start()

    def read_commands(self):
        commands = zmq_socket(
            zmq.PULL if self.is_shared else zmq.PAIR, self.plan["in"], self.is_shared
        )
        while True:
            command = messages.load(commands.recv())
            if len(getattr(command, "prompt_token_ids", "")) > MAX_INPUT_LEN:
                self.responses.put([messages.ErrorResponse(command.id, "too long", command.id)])
            else:
                self.commands.put(command)

    def send_responses(self):
        while True:
            responses = self.responses.get()
            while not self.responses.empty():
                responses += self.responses.get()
            send_by_front_end(self.front_ends, responses)
            for index, output in enumerate(self.postprocessors):
                if own := [r for r in responses if r.client_id % len(self.postprocessors) == index]:
                    messages.send(output, own)

    def time_calls(self, request, count):
        members = [(Sequence(next(self.ids), request, [], None), 1) for _ in range(count)]
        took_ns = []
        for _ in range(50):
            start_ns = time.perf_counter_ns()
            self.sort_choice([], members)
            self.list_for_cache([], members)
            for each, _ in members:
                self.library.create_result(ctypes.c_uint64(each.id), 1)
            took_ns.append(time.perf_counter_ns() - start_ns)
        log_truth(step_us=statistics.median(took_ns) / 1000)

    def take(self, command):
        if isinstance(command, messages.CancellingRequest):
            self.waiting = collections.deque(s for s in self.waiting if s.request.id != command.id)
            for sequence in self.active:
                sequence.cancelled |= sequence.request.id == command.id
            return
        if count := command.sampling_params.time_calls:
            self.time_calls(command, count)
        family = []
        for _ in range(command.sampling_params.n):
            py_result = messages.PyResult(command.streaming)
            # executor_request_queue.py: a disaggregated request brings its own id.
            id_ = getattr(command.disaggregated_params, "disagg_request_id", None) or next(self.ids)
            family.append(Sequence(id_, command, family, py_result))
        self.waiting += family

    def fetch(self, may_wait):
        if may_wait and not self.active and not self.waiting:
            self.take(self.commands.get())
        while not self.commands.empty():
            self.take(self.commands.get())
        while self.waiting and len(self.active) < 2 * MAX_BATCH_SIZE:
            self.active.append(sequence := self.waiting.popleft())
            if sequence.role == "generation_only":  # _torch/disaggregation/transceiver.py
                sequence.computed, now = sequence.prompt_tokens, time.monotonic()
                sequence.times["kv_cache_transfer_start"] = now
                sequence.times["kv_cache_transfer_end"] = now + TRANSFER_S
        if self.active and all(each.is_in_transfer for each in self.active):
            time.sleep(0.001)

    def schedule(self):
        """Returns each member with its count of tokens, the prompts first."""
        fitting = [
            each
            for each in self.active[:MAX_BATCH_SIZE]
            if not each.has_all_its_steps and not each.is_in_transfer
        ]
        decodes = [(each, 1) for each in fitting if each.computed >= each.prompt_tokens]
        prompts, budget = [], MAX_NUM_TOKENS - len(decodes)
        for each in fitting:
            if (count := min(each.prompt_tokens - each.computed, budget)) > 0:
                prompts.append((each, count))
                budget -= count
        self.sort_choice(prompts, decodes)
        # _waiting_requests(): prompts wait some steps for others, if there is decoding to do.
        if prompts and decodes:
            self.waited += 1
            if self.waited <= self.plan.get("batch_wait_timeout_iters", 0):
                return [], decodes
            self.waited = 0
        return prompts, decodes

    def sort_choice(self, prompts, decodes):
        """microBatchScheduler.cpp. The second cache manager's scheduler is in Python."""
        if self.plan.get("use_kv_cache_manager_v2") or self.plan.get("use_python_scheduler"):
            return
        prompts, decodes = (
            [each.id for each, _ in part if self.is_on_this_rank(each)]
            for part in (prompts, decodes)
        )
        ids = (ctypes.c_uint64 * len(prompts + decodes))(*prompts, *decodes)
        self.library.sort_requests(ids, len(ids), len(prompts))

    def is_on_this_rank(self, sequence):
        """With attention data parallelism, another rank runs every second request."""
        return not (self.plan.get("enable_attention_dp") and sequence.id % 2)

    def list_for_cache(self, prompts, decodes):
        """resource_manager.py, kv_cache/kv_cache_manager_v2.py and the attention backends."""
        prompts, decodes = (
            [member for member in part if self.is_on_this_rank(member[0])]
            for part in (prompts, decodes)
        )
        ids = [each.id for each, _ in prompts + decodes] + [PADDING_ID] * (not prompts)
        array = (ctypes.c_uint64 * len(ids))(*ids)
        second_manager = self.plan.get("use_kv_cache_manager_v2")
        for each, _ in [] if second_manager else decodes:
            self.library.add_token(ctypes.c_uint64(each.id))
        if self.plan.get("attn_backend") == "FLASHINFER":  # attention/backends/flashinfer.py
            return
        for _ in range(int(os.environ.get("MOCK_LISTINGS", 1))):
            if second_manager:
                self.library.get_copy_index(array, len(ids), len(prompts))
            else:
                self.library.copy_block_offsets(array, len(ids))

    def forward(self, prompts, decodes):
        members = []
        for each, count in prompts + decodes:
            each.times.setdefault("first_scheduled_time", time.monotonic())  # seq_slot_manager.py
            if each.role == "generation_only" and not each.produced:
                self.pass_on_first_token(each)
            each.computed += count
            id_ = f"{each.request.front_end_pid}:{each.request.id}"
            id_ += f"+{each.id}" * (each is not each.family[0])
            members.append({"id": id_, "n": count, "sampled": each.computed >= each.prompt_tokens})
        self.list_for_cache(prompts, decodes)
        for other in self.others:
            other.send_json(members)
        launched = self.device.forward(members)
        if prompts and "MOCK_LAUNCH_S" in os.environ:
            time.sleep(float(os.environ["MOCK_LAUNCH_S"]))
        return [each for each, _ in prompts + decodes], members, launched

    @staticmethod
    def update(sequences, members, times):
        time.sleep(max(0.0, times[1] - time.monotonic()))
        for each, member in zip(sequences, members, strict=True):
            each.produced += member["sampled"] and not each.is_done
        return {"batch": members, "start": times[0], "end": time.monotonic(), "dp_rank": 0}

    def create_result(self, sequence):
        if self.is_on_this_rank(sequence):
            self.library.create_result(ctypes.c_uint64(sequence.id), sequence.prompt_tokens)

    def response_of(self, each):
        is_final = not any(kin in self.active or kin in self.waiting for kin in each.family)
        result = messages.LlmResult(
            each.produced - each.sent, is_final, each.py_result, each.family.index(each)
        )
        each.sent = each.produced
        id_ = each.family[0].id if RELEASE >= (1, 2) else 0x5600_0000_0000 * (each.id % 2)
        response = messages.LlmResponse(id_, None, result, each.request.id)
        if self.plan.get("return_perf_metrics") or each.request.sampling_params.return_perf_metrics:
            return messages.ResponseWrapper(response, each.times)
        return response

    def pass_on_first_token(self, sequence):
        """_handle_first_token_response(): the context server's token goes out before any step."""
        sequence.produced = 1
        self.create_result(sequence)
        if sequence.request.streaming:
            self.responses.put([self.response_of(sequence)])

    def answer(self, truth):
        """_handle_responses()"""
        interval, responses = self.plan.get("stream_interval", 1), []
        for each in list(self.active):
            if each.role == "generation_only" and each.produced <= 1 and not each.is_done:
                continue
            if each.produced or RELEASE < (1, 2):  # early releases stamp it during prefill
                each.times.setdefault("first_token_time", time.monotonic())
            if each.produced != 1 and each.produced % interval and not each.is_done:
                continue
            self.create_result(each)
            if each.is_done:
                each.times["last_token_time"] = time.monotonic()
                self.active.remove(each)
            elif not each.request.streaming or each.sent == each.produced:
                continue
            responses.append(self.response_of(each))
        if responses:
            self.responses.put(responses)
        log_truth(**truth)

    def run_in_turn(self):
        while True:
            self.fetch(may_wait=True)
            if any(batch := self.schedule()):
                sequences, members, launched = self.forward(*batch)
                self.answer(self.update(sequences, members, self.device.sample(members, launched)))

    def run_overlapped(self):
        previous = None
        while True:
            self.fetch(may_wait=not previous or RELEASE < (1, 4))
            current = self.forward(*batch) if any(batch := self.schedule()) else None
            truth = previous and self.update(*previous)
            previous = current and (*current[:2], self.device.sample(*current[1:]))
            if truth:
                self.answer(truth)


def end_with(server):
    def watch():
        while os.path.exists(f"/proc/{server}/fd/0"):
            time.sleep(0.5)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def follow(plan, rank):
    batches, device = (
        zmq_socket(zmq.PULL, f"ipc://@{plan['server']}-rank{rank}"),
        Device(plan, rank),
    )
    while True:
        members = batches.recv_json()
        device.sample(members, device.forward(members))


def main(plan, rank=None):
    if rank is None:
        from mpi4py import MPI

        rank = MPI.COMM_WORLD.rank
    build = os.environ.get("MOCK_BUILD", "new" if RELEASE >= (1, 4) else "old")
    library = ctypes.PyDLL(str(cuda.LIBRARIES / f"trtllm-{build}/libtensorrt_llm.so"))
    end_with(plan["server"])
    if rank:
        follow(plan, rank)
    time.sleep(float(os.environ.get("MOCK_LOAD_S", 0)))
    executor = Executor(plan, library)
    status = zmq_socket(zmq.DEALER, plan["status"])
    messages.send(status, (b"READY", None))
    if plan.get("disable_overlap_scheduler") or os.environ.get("MOCK_NO_OVERLAP"):
        executor.run_in_turn()
    executor.run_overlapped()
