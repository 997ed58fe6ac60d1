"""The API server: OpenAI chat completions on one event loop. A prompt has a token for each byte.

A request can ask for a fault in its "fault" object:
  tokenise_s    block the event loop that long, before submitting
  withhold      keep that many first tokens from the client, as a tool parser does
  stall_s       block the event loop that long, on receiving the first token
  no_abort      let the engine run it even if the client leaves
These act on the step that it starts in, and all but the first two need --gpu:
  hold_s        the engine keeps the finished step that long
  device_s      the step takes that long
  launch_s      the first kernel is launched that late
  compile_s     the launches stop that long halfway
  burst         that many more kernels are launched first
  fork          the worker forks, and the child launches
  cupti         a fault of tests/fakes/gpu/cupti.c
  play          with --play, the number of the trace's step to run
  calls         these driver calls are made first, and launch nothing
  reload        a module of kernels is unloaded, and another takes its place
  profile       PyTorch's profiler starts or stops; with --model, the path for its flattened trace
  style         with --model, how steps are launched from now on: eager or graphs
"""

import array
import asyncio
import functools
import json
import os
import signal
import tempfile
import time
import uuid

import zmq
import zmq.asyncio

from fakes.simulator import devices
from fakes.simulator.packing import pack, unpack
from ttft_mock import log_truth

STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def whole_reply(status, document):
    body = json.dumps(document).encode()
    head = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(body)) + body


async def serve_connection(chat, reader, writer, read_body=lambda body, _: json.loads(body)):
    try:
        while True:
            line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
            headers = {name.lower(): value for name, value in (h.split(": ", 1) for h in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            if line.startswith("POST /v1/chat/completions "):
                await chat(read_body(body, headers), headers, reader, writer)
            else:
                writer.write(whole_reply(200 if " /health " in line else 404, {}))
    except (ValueError, EOFError, OSError, asyncio.LimitOverrunError, asyncio.CancelledError):
        writer.close()


class Server:
    def __init__(self, options, folder):
        self.options, self.queues = options, {}
        context = zmq.asyncio.Context()
        self.requests, self.outputs = context.socket(zmq.ROUTER), context.socket(zmq.PULL)
        self.channels = []
        for name, channel in ("in", self.requests), ("out", self.outputs):
            channel.linger = 0
            channel.bind("tcp://127.0.0.1:*" if options.tcp_channel else f"ipc://{folder}/{name}")
            self.channels.append(channel.last_endpoint.decode())

    async def serve(self):
        self.engine, _ = await self.requests.recv_multipart()
        reading = asyncio.create_task(self.read_outputs())
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, reading.cancel)
        connection = functools.partial(serve_connection, self.chat)
        await asyncio.start_server(connection, "127.0.0.1", self.options.port, backlog=1024)
        await asyncio.wait([reading])

    async def read_outputs(self):
        while True:
            step = unpack(await self.outputs.recv())
            for output in step["outputs"] if self.options.layout == "map" else step[1]:
                id_, _, _, _, _, finish = output[self.options.layout == "shifted" :][:6]
                if id_ in self.queues:
                    self.queues[id_].put_nowait(finish is not None)

    async def submit(self, reply_id, tokens, max_tokens, fault):
        old = self.options.layout == "0.10.2"
        id_ = reply_id if old else f"{reply_id}-{uuid.uuid4().hex[:8]}"
        fields = [id_, tokens, None, {"max_tokens": max_tokens, "fault": fault}, None, *[None] * 9]
        trailer = []
        if not old:
            fields[1], trailer = ["<i4", [len(tokens)], 1], [array.array("i", tokens).tobytes()]
            fields += [None, False, reply_id]
        self.queues[id_] = asyncio.Queue()
        message = [self.engine, b"\0", pack(fields), *trailer]
        submitted = time.monotonic()
        await self.requests.send_multipart(message)
        log_truth(submitted=submitted, id=id_)
        return id_

    async def chat(self, request, headers, reader, writer):
        fault, count = request.get("fault", {}), request.get("max_tokens", 16)
        tokens = list("".join(message["content"] for message in request["messages"]).encode())
        if not tokens:
            writer.write(whole_reply(400, {"error": {"message": "the prompt is empty"}}))
            return
        time.sleep(fault.get("tokenise_s", 0))
        reply_id = f"chatcmpl-{headers.get('x-request-id') or uuid.uuid4().hex}"
        id_ = await self.submit(reply_id, tokens, count, fault)
        replying = asyncio.create_task(self.reply(request, reply_id, self.queues[id_], writer))
        leaving = asyncio.create_task(reader.read(1))
        await asyncio.wait([replying, leaving], return_when=asyncio.FIRST_COMPLETED)
        left = not replying.done()
        replying.cancel()
        leaving.cancel()
        await asyncio.gather(replying, leaving, return_exceptions=True)
        del self.queues[id_]
        if left and not fault.get("no_abort"):
            await self.requests.send_multipart([self.engine, b"\1", pack([id_])])

    async def reply(self, request, reply_id, queue, writer):
        def event(delta, finish=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            document = {"id": reply_id, "model": "tiny", "choices": [choice]}
            return chunk(b"data: %s\n\n" % json.dumps(document).encode())

        fault, streamed = request.get("fault", {}), request.get("stream")
        count, last = 0, False
        if streamed:
            writer.write(STREAM_HEAD + b"\r\n\r\n")
        while not last:
            last = await queue.get()
            count += 1
            events = []
            if count == 1:
                time.sleep(fault.get("stall_s", 0))
                events.append(event({"role": "assistant", "content": ""}))
            if count > fault.get("withhold", 0):
                events.append(event({"content": "lorem"}, "length" if last else None))
            if last:
                events += [chunk(b"data: [DONE]\n\n"), chunk(b"")]
            if streamed:
                writer.write(b"".join(events))
        if not streamed:
            choice = {
                "index": 0,
                "message": {"content": "lorem" * count},
                "finish_reason": "length",
            }
            writer.write(whole_reply(200, {"id": reply_id, "choices": [choice]}))


def main(options):
    """Starts the engine's process, and serves until a signal comes or the engine exits."""
    with tempfile.TemporaryDirectory() as folder:
        server = Server(options, folder)
        child = devices.spawn("VLLM::EngineCore", "--engine-of", *server.channels)
        signal.signal(signal.SIGCHLD, lambda *_: child.poll() is None or os._exit(1))
        try:
            asyncio.run(server.serve())
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            child.kill()
