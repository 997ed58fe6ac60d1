"""The front end: chat completions on one event loop. A prompt has a token for each byte."""

import argparse
import asyncio
import itertools
import json
import os
import signal
import threading
import time
import uuid
from pathlib import Path

import zmq

from fakes.simulator.api import STREAM_HEAD, chunk, serve_connection, whole_reply
from tensorrt_llm import messages, worker
from tensorrt_llm.messages import RELEASE
from ttft_mock import log_truth


def read_options():
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--tp_size", type=int, default=1)
    parser.add_argument("--num_postprocess_workers", type=int, default=0)
    parser.add_argument("--config", "--extra_llm_api_options", type=Path)
    options = vars(parser.parse_args())
    config = options.pop("config")
    for line in config.read_text().splitlines() if config else []:
        key, value = line.split(":")
        options[key.strip()] = json.loads(value) if value.strip() else None
    return options


def start_workers(plan):
    if path := os.environ.get("MOCK_PLAN"):
        Path(f"{path}.new").write_text(json.dumps(plan))
        return os.rename(f"{path}.new", path)
    from mpi4py.futures import MPIPoolExecutor

    pool = MPIPoolExecutor(plan["tp_size"], main=False)
    return pool, [pool.submit(worker.main, plan) for _ in range(plan["tp_size"])]


class FrontEnd:
    def __init__(self, plan):
        self.queues, self.client_ids = {}, itertools.count(2)
        self.requests = zmq.Context().socket(zmq.PAIR)
        kind = zmq.PULL if plan["num_postprocess_workers"] else zmq.PAIR
        self.results, status = zmq.Context().socket(kind), zmq.Context().socket(zmq.ROUTER)
        for name, channel in {"in": self.requests, "out": self.results, "status": status}.items():
            channel.bind("tcp://127.0.0.1:*")
            plan[name] = channel.last_endpoint.decode()
        self.workers = start_workers(plan)
        status.recv_multipart()
        self.status = status

    async def serve(self, port):
        loop = asyncio.get_running_loop()
        threading.Thread(target=self.read_results, args=[loop], daemon=True).start()
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, os._exit, 0)
        server = await asyncio.start_server(
            lambda *ends: serve_connection(self.chat, *ends), "127.0.0.1", port, backlog=1024
        )
        await server.serve_forever()

    def read_results(self, loop):
        while True:
            loop.call_soon_threadsafe(self.dispatch, messages.load(self.results.recv()))

    def dispatch(self, responses):
        for response in responses:
            if isinstance(response, messages.LlmResponse):
                item = response.result.tokens, response.result.index, response.result.is_final
            elif isinstance(response, messages.ErrorResponse):
                item = None
            else:
                item = (*response.res, response.is_final)
            if response.client_id in self.queues:
                self.queues[response.client_id].put_nowait(item)

    async def chat(self, request, headers, reader, writer):
        text = "".join(message["content"] for message in request["messages"])
        if delay_s := request.get("tokenise_s"):
            await asyncio.to_thread(time.sleep, delay_s)
        elif RELEASE >= (1, 4):
            await asyncio.to_thread(text.encode)
        keys = "max_tokens", "n", "stop_after", "time_calls"
        sampling = {key: request[key] for key in keys if key in request}
        id_, streams = next(self.client_ids), bool(request.get("stream"))
        queue = self.queues[id_] = asyncio.Queue()
        message = messages.GenerationRequest(
            list(text.encode()), messages.SamplingParams(**sampling), streams, id_
        )
        if parameters := request.get("disaggregated_params"):
            message.disaggregated_params = argparse.Namespace(**parameters)
        if request.get("attachments"):
            message.multimodal_params = messages.attachments()
        submitted = time.monotonic()
        messages.send(self.requests, message)
        log_truth(submitted=submitted, id=f"{os.getpid()}:{id_}", name=headers.get("x-request-id"))
        replying = asyncio.create_task(self.reply(id_, request, len(text), queue, writer))
        leaving = asyncio.create_task(reader.read(1))
        await asyncio.wait([replying, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not replying.done():
            messages.send(self.requests, messages.CancellingRequest(id_))
        replying.cancel()
        leaving.cancel()
        await asyncio.gather(replying, leaving, return_exceptions=True)
        del self.queues[id_]

    @staticmethod
    async def reply(id_, request, prompt_tokens, queue, writer):
        streams = request.get("stream")

        def document(choices):
            name = id_ if streams and RELEASE >= (1, 4) else uuid.uuid4().hex
            return {"id": f"chatcmpl-{name}", "model": "tiny", "choices": choices}

        def write_event(index, delta, finish=None):
            choice = {"index": index, "delta": delta, "finish_reason": finish}
            writer.write(chunk(b"data: %s\n\n" % json.dumps(document([choice])).encode()))

        if streams:
            writer.write(STREAM_HEAD + b"\r\n\r\n")
        counts, is_final = {}, False
        while not is_final and (item := await queue.get()):
            tokens, index, is_final = item
            if streams and index not in counts:
                write_event(index, {"role": "assistant"})
            counts[index] = counts.get(index, 0) + tokens
            if streams and counts[index] > request.get("withhold", 0):
                write_event(index, {"content": "a" * tokens}, "length" if is_final else None)
        if streams:
            error = b"" if is_final else chunk(b'data: {"error": {"message": "too long"}}\n\n')
            return writer.write(error + chunk(b"data: [DONE]\n\n") + chunk(b""))
        choices = [
            {"index": index, "message": {"content": "a" * count}, "finish_reason": "length"}
            for index, count in counts.items()
        ]
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": sum(counts.values())}
        writer.write(whole_reply(200 if is_final else 400, {**document(choices), "usage": usage}))


def main():
    plan = read_options() | {"server": os.getpid()}
    asyncio.run(FrontEnd(plan).serve(plan["port"]))
