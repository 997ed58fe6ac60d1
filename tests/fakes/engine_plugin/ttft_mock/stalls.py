"""Slow Python code, for the front end or for a step. A request names one of these functions."""

import gc
import time

STALL_S = 0.5


def spin():
    until, total = time.monotonic() + STALL_S, 0
    while time.monotonic() < until:
        for number in range(1000):
            total = (total + number * number) % 1009


def sleep():
    time.sleep(STALL_S)


def collect():
    until = time.monotonic() + STALL_S
    while time.monotonic() < until:
        gc.collect()


async def coroutine():
    time.sleep(STALL_S)


class Stalls:
    """ASGI middleware that stalls as the X-Stall header says."""

    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        name = dict(scope.get("headers", [])).get(b"x-stall")
        if name and (unfinished := globals()[name.decode()]()):
            await unfinished
        await self.app(scope, receive, send)
