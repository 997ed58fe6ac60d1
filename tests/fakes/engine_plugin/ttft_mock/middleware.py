"""ASGI middleware with the faults that users' own have had. The X-Fault header picks one."""

import asyncio
import contextlib
import gc
import os
import socket
import time
from pathlib import Path

FAULT_S = 0.4


def collect_garbage():
    until = time.monotonic() + FAULT_S
    while time.monotonic() < until:
        gc.collect()


def turn_nagle_on(peer):
    for fd in os.listdir("/proc/self/fd"):
        if not Path("/proc/self/fd", fd).is_socket():
            continue
        with contextlib.suppress(OSError), socket.fromfd(int(fd), socket.AF_INET, 1) as sock:
            if sock.getpeername() == tuple(peer):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)


def deaf(receive):
    async def without_disconnects():
        message = await receive()
        return await asyncio.Future() if message["type"] == "http.disconnect" else message

    return without_disconnects


class Faults:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        fault = dict(scope.get("headers", [])).get(b"x-fault")
        if fault == b"block":
            time.sleep(FAULT_S)
        elif fault == b"fetch":
            await asyncio.sleep(FAULT_S)
        elif fault == b"collect-later":
            asyncio.get_running_loop().call_later(0.1, collect_garbage)
        elif fault == b"nagle":
            turn_nagle_on(scope["client"])
        await self.app(scope, deaf(receive) if fault == b"deaf" else receive, send)
