"""trtllm-serve's front ends: chat completions on an event loop. A prompt's bytes are its tokens.

Comments name upstream files under tensorrt_llm/.
"""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

from fakes.simulator.api import STREAM_HEAD, chunk, serve_connection, whole_reply
from fakes.simulator.packing import unpack
from tensorrt_llm import messages, worker
from tensorrt_llm.messages import RELEASE
from tensorrt_llm.proxy import Proxy, make_plan
from ttft_mock import log_truth


def read_options():
    """commands/serve.py"""
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--tp_size", type=int, default=1)
    parser.add_argument("--gpus_per_node", type=int)
    parser.add_argument("--num_postprocess_workers", type=int, default=0)
    parser.add_argument("--num_serve_frontends", type=int, default=8 if RELEASE >= (1, 4) else 1)
    parser.add_argument("--config", "--extra_llm_api_options", type=Path)
    options = vars(parser.parse_args())
    config = options.pop("config")
    return make_plan(options, config)


def start_other_front_ends(plan):
    """serve/_frontend_processes.py: each runs the same command, with one flag more."""
    command = [sys.executable, *sys.argv, "--gpus_per_node", "1"]
    attach = os.environ | {"TLLM_EXECUTOR_ATTACH_INFO": json.dumps(plan)}
    children = [
        subprocess.Popen(
            command, env=attach | {"TLLM_EXECUTOR_FRONTEND_ID": str(number)}, stdout=subprocess.PIPE
        )
        for number in range(1, plan["num_serve_frontends"])
    ]
    for child in children:
        assert child.stdout.readline() == b"ready\n"
    return children


def read_body(body, headers):
    """serve/openai_client.py: the disaggregated proxy sends MessagePack, and labels it JSON."""
    return unpack(body) if headers.get("x-trtllm-msgpack") else json.loads(body)


class FrontEnd:
    def __init__(self, proxy):
        self.proxy = proxy

    async def serve(self, plan, number):
        self.proxy.start_reading()
        for each in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(each, os._exit, 0)
        # The launcher starts the others before it listens. Each binds the port with SO_REUSEPORT.
        self.children = [] if number else start_other_front_ends(plan)
        server = await asyncio.start_server(
            lambda *ends: serve_connection(self.chat, *ends, read_body),
            "127.0.0.1",
            plan["port"],
            backlog=1024,
            reuse_port=plan["num_serve_frontends"] > 1,
        )
        if number:
            print("ready", flush=True)
        else:
            log_truth(front_ends=plan["num_serve_frontends"])
        await server.serve_forever()

    async def chat(self, request, headers, reader, writer):
        text = "".join(message["content"] for message in request["messages"])
        if delay_s := request.get("tokenise_s"):
            await asyncio.to_thread(time.sleep, delay_s)
        elif RELEASE >= (1, 4):
            await asyncio.to_thread(text.encode)
        id_ = self.proxy.submit(text, request, headers.get("x-request-id"))
        queue = self.proxy.queues[id_]
        replying = asyncio.create_task(self.reply(id_, request, len(text), queue, writer))
        leaving = asyncio.create_task(reader.read(1))
        await asyncio.wait([replying, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not replying.done():
            messages.send(self.proxy.requests, messages.CancellingRequest(id_))
        replying.cancel()
        leaving.cancel()
        await asyncio.gather(replying, leaving, return_exceptions=True)
        del self.proxy.queues[id_]

    @staticmethod
    async def reply(id_, request, prompt_tokens, queue, writer):
        streams = request.get("stream")

        def document(choices):
            """serve/postprocess_handlers.py"""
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
    number = int(os.environ.get("TLLM_EXECUTOR_FRONTEND_ID", 0))
    plan = json.loads(os.environ["TLLM_EXECUTOR_ATTACH_INFO"]) if number else read_options()
    if number:
        worker.end_with(plan["server"])
    asyncio.run(FrontEnd(Proxy(plan, number)).serve(plan, number))
