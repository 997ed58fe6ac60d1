"""ASGI middleware that calls a store. The header X-Lookup has the store's port, and how to call."""

import asyncio
import threading
import time

from ttft_mock import store


async def poll_for(port, seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        await store.call_async(port)


class Lookups:
    def __init__(self, app):
        self.app, self.tasks = app, []

    async def __call__(self, scope, receive, send):
        header = dict(scope.get("headers", [])).get(b"x-lookup", b"0 never").decode()
        port, how = int(header.split()[0]), header.split()[1]
        if how == "await":
            await store.call_async(port)
        elif how == "block":
            store.call(port)
        elif how == "thread":
            await asyncio.to_thread(store.fetch, port, 5)
        elif how == "poll":  # these go on in the background, and hold up no request
            self.tasks.append(asyncio.create_task(poll_for(port, 3)))
            threading.Timer(0.3, store.fetch, (port, 20)).start()
        elif how == "sleep":
            await asyncio.sleep(0.5)
        await self.app(scope, receive, send)
