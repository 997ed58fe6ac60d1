"""A mock of Triton with the LLM API backend: python3 tritonserver.py PORT

As in triton_backend/all_models/llmapi upstream, the engine is in a child, the Python backend's
stub, and no id ties its requests to HTTP's. Pipes stand in for shared memory, so one request runs
at a time.
"""

import asyncio
import ctypes
import http.server
import json
import os
import subprocess
import sys

from fakes.simulator.api import STREAM_HEAD, chunk
from tensorrt_llm import worker
from tensorrt_llm.proxy import Proxy, make_plan
from ttft_mock import cuda, log_truth


async def run_stub(proxy, requests):
    proxy.start_reading()
    print("ready", flush=True)
    while line := await asyncio.to_thread(requests.readline):
        async for _ in proxy.generate(json.loads(line)):
            print("token", flush=True)
        print("done", flush=True)
    os._exit(0)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = {"prompt": body["text_input"], "max_tokens": 3, "stream": True}
        print(json.dumps(request), file=self.server.stub.stdin, flush=True)
        self.wfile.write(STREAM_HEAD + b"\r\n\r\n")
        while self.server.stub.stdout.readline() == "token\n":
            self.wfile.write(chunk(b'data: {"model_name": "tensorrt_llm", "text_output": "a"}\n\n'))
        self.wfile.write(chunk(b""))


def run_server(port):
    stub = subprocess.Popen(
        ["triton_python_backend_stub", __file__, "stub", sys.executable],
        executable=sys.executable,
        env=os.environ | {"PYTHONHOME": sys.base_prefix},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert stub.stdout.readline() == "ready\n"
    server = http.server.HTTPServer(("127.0.0.1", port), Handler)
    server.stub = stub
    log_truth(front_ends=1, stub=stub.pid)
    server.serve_forever()


if sys.argv[1] == "stub":
    sys.executable = sys.argv[2]  # for mpi4py to start the worker with
    ctypes.CDLL(str(cuda.LIBRARIES / "trtllm-new/libtensorrt_llm.so"))
    worker.end_with(os.getppid())
    requests = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or else MPI's daemon would read the requests
    asyncio.run(run_stub(Proxy(make_plan({})), requests))
else:
    run_server(int(sys.argv[1]))
