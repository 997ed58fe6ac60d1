"""A client of the store in tests/support/service.py, used as KV connectors and middleware do."""

import asyncio
import functools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ttft_mock import log_truth

CHUNK_BYTES = 65536
connections = threading.local()


def call(port, size=CHUNK_BYTES):
    """One round trip, on a connection that the thread keeps."""
    kept = vars(connections)
    if port not in kept:
        kept[port] = socket.create_connection(("127.0.0.1", port), timeout=30)
    kept[port].sendall(b"%d\n" % size)
    while size:
        size -= len(kept[port].recv(size))


async def call_async(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"100\n")
    await reader.readexactly(100)
    writer.close()


@functools.cache
def other_thread():
    return ThreadPoolExecutor(1)


def fetch(port, chunks):
    for _ in range(chunks):
        call(port)


def serve(fetches):
    """Fetches each request's chunks, in the way that its kv_transfer_params name as "how"."""
    for asked, chunks in fetches:
        port, how, began = asked["store"], asked.get("how"), time.monotonic()
        if how == "background":  # as a save is
            other_thread().submit(fetch, port, chunks)
            continue
        if how == "future":
            other_thread().submit(fetch, port, chunks).result()
        elif how == "batched":
            call(port, chunks * CHUNK_BYTES)
        else:
            fetch(port, chunks)
        log_truth(store_wait_s=time.monotonic() - began)
