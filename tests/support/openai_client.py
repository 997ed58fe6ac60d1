"""A client that uses the unmodified openai package, and times each streamed chat's first token.

It sends no request ids, and every fourth prompt is the same. Its key is in OPENAI_API_KEY.
It runs on a Python that has openai, so it imports nothing of the tests.
"""

import argparse
import asyncio
import json
import random
import string
import sys
import time
from pathlib import Path

import openai

SAME_EVERY = 4


def make_prompts(count, letters):
    def text():
        return "".join(random.choices(string.ascii_lowercase, k=letters))

    same = text()
    return [text() if index % SAME_EVERY else same for index in range(count)]


async def ask(client, prompt, max_tokens):
    result = {"id": None, "ttft_ms": None, "error": None}
    began = time.monotonic()
    try:
        stream = await client.chat.completions.create(
            model="tiny",
            messages=[{"role": "user", "content": prompt}],
            max_tokens=max_tokens,
            stream=True,
        )
        async for chunk in stream:
            result["id"] = chunk.id
            if result["ttft_ms"] is None and any(each.delta.content for each in chunk.choices):
                result["ttft_ms"] = (time.monotonic() - began) * 1000
    except openai.APIError as error:
        result["error"] = str(error)
    return result


async def ask_all(client, count, options):
    room = asyncio.Semaphore(options.in_flight)

    async def in_turn(prompt):
        async with room:
            return await ask(client, prompt, options.max_tokens)

    return await asyncio.gather(*map(in_turn, make_prompts(count, options.letters)))


async def main(options):
    url = f"http://127.0.0.1:{options.port}/v1"
    async with openai.AsyncOpenAI(base_url=url, max_retries=0) as client:
        await ask_all(client, options.warm_up, options)
        if options.wait:
            print("ready", flush=True)
            await asyncio.to_thread(sys.stdin.readline)
        results = await ask_all(client, options.requests, options)
    options.results.write_text("".join(json.dumps(each) + "\n" for each in results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int, help="on 127.0.0.1")
    parser.add_argument("results", type=Path, help="gets a line of JSON for each request")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--in-flight", type=int, default=32)
    parser.add_argument("--letters", type=int, default=100, help="in each prompt")
    parser.add_argument("--max-tokens", type=int, default=8)
    parser.add_argument("--warm-up", type=int, default=0, help="earlier requests, with no results")
    parser.add_argument("--wait", action="store_true", help="then say 'ready', and read a line")
    asyncio.run(main(parser.parse_args()))
