"""Runs vLLM's engine as Dynamo's workers do: with no HTTP, and with ids of its own.

Each connection sends a line of JSON, and is closed at the request's end. /health is for the tests.
"""

import asyncio
import json
import sys

from vllm import AsyncEngineArgs, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM


async def main(model, port):
    options = {"enforce_eager": True, "max_num_batched_tokens": 512, "max_num_seqs": 8}
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model, **options))

    async def generate(id_, prompt, **sampling):
        async for _ in engine.generate(prompt, SamplingParams(**sampling), id_):
            pass

    async def serve(reader, writer):
        line = await reader.readline()
        if line.startswith(b"GET"):
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
        else:
            tasks = [*map(asyncio.create_task, [generate(**json.loads(line)), reader.read()])]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            tasks[0].cancel()
        writer.close()

    await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
