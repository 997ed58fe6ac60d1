"""Clients that time out and retry, against a server that cannot keep up with them."""

import asyncio
import random

from support import client


async def got_reply(server, request, timeout_s):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(request)
    try:
        await asyncio.wait_for(reader.readuntil(b"\r\n0\r\n\r\n"), timeout_s)
    except TimeoutError:
        return False
    finally:
        writer.close()
    return True


def retry_storm(server, seed, headers=None, clients=300, tries=4, timeout_s=2, **fields):
    """Gives each try a different prompt length. Returns those lengths, by the body's size."""
    rng = random.Random(seed)
    lengths, sent = rng.sample(range(20, 20 + clients * tries), clients * tries), {}

    async def persist(delay_s):
        await asyncio.sleep(delay_s)
        for _ in range(tries):
            length = lengths.pop()
            request = client.chat_request(length, headers, max_tokens=40, **fields)
            sent[len(request.split(b"\r\n\r\n", 1)[1])] = length
            if await got_reply(server, request, timeout_s):
                return

    async def run():
        spread_s = rng.choice([0, 0.3, 1.5])
        await asyncio.gather(*(persist(rng.uniform(0, spread_s)) for _ in range(clients)))

    asyncio.run(run())
    return sent
