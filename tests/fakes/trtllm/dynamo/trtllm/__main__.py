"""A mock of Dynamo's worker, after components/src/dynamo/trtllm in ai-dynamo/dynamo.

It embeds the engine and serves no HTTP. In place of Dynamo's request plane, it takes a line of JSON
on a TCP connection, and closes that when the request is done.
"""

import argparse
import asyncio
import json
import os
from pathlib import Path

from tensorrt_llm.proxy import Proxy, make_plan
from ttft_mock import log_truth


async def serve(proxy):
    async def take(reader, writer):
        # workers/llm_worker.py asks for the times in its default sampling parameters.
        request = {"return_perf_metrics": True, **json.loads(await reader.readline())}
        async for _ in proxy.generate(request):
            writer.write(b".")
        writer.close()

    proxy.start_reading()
    server = await asyncio.start_server(take, "127.0.0.1", int(os.environ["DYN_TCP_RPC_PORT"]))
    log_truth(front_ends=1)
    await server.serve_forever()


parser = argparse.ArgumentParser()
parser.add_argument("--model")
parser.add_argument("--extra-engine-args", type=Path)
asyncio.run(serve(Proxy(make_plan({}, parser.parse_args().extra_engine_args))))
