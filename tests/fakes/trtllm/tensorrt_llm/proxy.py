"""A front end's side of the engine channel, as in upstream's executor/proxy.py."""

import asyncio
import itertools
import json
import os
import threading
import time
from pathlib import Path

import zmq

from tensorrt_llm import messages, worker
from ttft_mock import log_truth


def make_plan(options, config=None):
    """The server's options, with those of its file. The file's nesting is ignored."""
    plan = {"tp_size": 1, "num_postprocess_workers": 0, "num_serve_frontends": 1, **options}
    for line in config.read_text().splitlines() if config else []:
        key, value = line.split(":")
        plan[key.strip()] = json.loads(value) if value.strip() else None
    return plan | {"server": os.getpid()}


def start_workers(plan):
    if path := os.environ.get("MOCK_PLAN"):
        Path(f"{path}.new").write_text(json.dumps(plan))
        return os.rename(f"{path}.new", path)
    from mpi4py.futures import MPIPoolExecutor

    pool = MPIPoolExecutor(plan["tp_size"], main=False)
    return pool, [pool.submit(worker.main, plan) for _ in range(plan["tp_size"])]


def bound_to_loopback(kind):
    socket = worker.zmq_socket(kind, "tcp://127.0.0.1:*", True)
    return socket, socket.last_endpoint.decode()


class Proxy:
    """Front end 0 starts the workers. The others take its plan, and only connect."""

    def __init__(self, plan, number=0):
        self.queues = {}
        self.client_ids = itertools.count((number << messages.FRONT_END_SHIFT) + 2)
        if (count := plan["num_serve_frontends"]) > 1:
            # _setup_queues(): the worker binds one socket for requests, and each front end its own.
            plan["in"] = f"ipc://@{plan['server']}-request"
            plan["out"] = [f"ipc://@{plan['server']}-result_{i}" for i in range(count)]
            self.requests = worker.zmq_socket(zmq.PUSH, plan["in"])
            self.results = worker.zmq_socket(zmq.PULL, plan["out"][number], True)
        else:
            self.requests, plan["in"] = bound_to_loopback(zmq.PAIR)
            kind = zmq.PULL if plan["num_postprocess_workers"] else zmq.PAIR
            self.results, *plan["out"] = bound_to_loopback(kind)
        if not number:
            self.status, plan["status"] = bound_to_loopback(zmq.ROUTER)
            self.workers = start_workers(plan)
            self.status.recv_multipart()

    def start_reading(self):
        def read(loop):
            while True:
                loop.call_soon_threadsafe(self.dispatch, messages.load(self.results.recv()))

        threading.Thread(target=read, args=[asyncio.get_running_loop()], daemon=True).start()

    def dispatch(self, responses):
        for response in responses:
            if isinstance(response, messages.ErrorResponse):
                item = None
            elif isinstance(response, messages.PostprocWorker.Output):
                item = (*response.res, response.is_final)
            else:
                item = response.result.tokens, response.result.index, response.result.is_final
            if response.client_id in self.queues:
                self.queues[response.client_id].put_nowait(item)

    def submit(self, text, request, name=None):
        """Returns the client id. Its queue gets (tokens, index, is_final), or None for an error."""
        keys = "max_tokens", "n", "stop_after", "time_calls", "return_perf_metrics"
        sampling = messages.SamplingParams(**{key: request[key] for key in keys if key in request})
        id_, streams = next(self.client_ids), bool(request.get("stream"))
        self.queues[id_] = asyncio.Queue()
        message = messages.GenerationRequest(list(text.encode()), sampling, streams, id_)
        message.front_end_pid = os.getpid()  # not a real field: it names the request in the log
        if parameters := request.get("disaggregated_params"):
            message.disaggregated_params = messages.DisaggregatedParams(**parameters)
        if request.get("attachments"):
            message.multimodal_params = messages.attachments()
        submitted = time.monotonic()
        messages.send(self.requests, message)
        log_truth(submitted=submitted, id=f"{os.getpid()}:{id_}", name=name)
        return id_

    async def generate(self, request):
        """For programs that embed the engine: yields the number of tokens in each response."""
        id_, is_final = self.submit(request["prompt"], request, request.get("name")), False
        while not is_final:
            tokens, _, is_final = await self.queues[id_].get()
            yield tokens
        del self.queues[id_]
