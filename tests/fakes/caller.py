"""A process that calls a store in each of the ways that programs do. Give it an engine's title.

Each line of its input is a function's name and the store's address, in JSON. It runs that function
on its main thread, and prints when the function began and ended.
"""

import asyncio
import contextlib
import ctypes
import json
import select
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

SECRET = b"canary-0815-to-another-service"
GPU_S = 0.03
pool, kept = ThreadPoolExecutor(4), []


def connect(address, timeout_s=None, kind=socket.SOCK_STREAM):
    is_path = isinstance(address, str)
    sock = socket.socket(socket.AF_UNIX if is_path else socket.AF_INET, kind)
    sock.settimeout(timeout_s)
    sock.connect(address if is_path else tuple(address))
    return sock


def send(sock, size=100, parts=1):
    sock.sendall(b"%d %d %s\n" % (size, parts, SECRET))


def receive(sock, size=100):
    while size:
        size -= len(sock.recv(size))


def ask(sock, times=3, size=100, parts=1):
    for _ in range(times):
        send(sock, size, parts)
        receive(sock, size)


def blocking(address):
    with connect(address) as sock:
        ask(sock)


def polling(address):
    with connect(address, 10) as sock:
        ask(sock)


def open_early(address):
    kept.append(connect(address))


def on_an_old_connection(address):
    ask(kept[0])


def over_tls(address):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(connect(address, 10)) as sock:
        ask(sock)


def by_datagram(address):
    with connect(address, 10, socket.SOCK_DGRAM) as sock:
        ask(sock)


def resolving(address):
    """Asks the C library, which goes by /etc/resolv.conf."""
    for _ in range(3):
        with contextlib.suppress(socket.gaierror):
            socket.getaddrinfo("store.test.", 80)


async def ask_async(address):
    reader, writer = await asyncio.open_connection(sock=connect(address))
    for _ in range(3):
        writer.write(b"100\n")
        await reader.readexactly(100)
    writer.close()


def through_epoll(address):
    asyncio.run(ask_async(address))


def trickling(address):
    with connect(address) as sock:
        ask(sock, 1, 3 << 20, 3)


def on_several_sockets(address):
    socks = [connect(address) for _ in range(3)]
    for parts, sock in enumerate(socks, 1):
        send(sock, 60, parts)
    for sock in socks:
        receive(sock, 60)


def many_times(address):
    with connect(address) as sock:
        ask(sock, 300)


def through_a_future(address):
    pool.submit(polling, address).result()


def through_parallel_futures(address):
    list(pool.map(polling, [address] * 4))


def through_a_loop_on_another_thread(address):
    pool.submit(through_epoll, address).result()


def unanswered(address, kind=socket.SOCK_STREAM):
    with connect(address, 0.12, kind) as sock, contextlib.suppress(TimeoutError):
        send(sock, 0)
        sock.recv(1)


def unanswered_datagram(address):
    unanswered(address, socket.SOCK_DGRAM)


def unanswered_through_a_future(address):
    pool.submit(unanswered, address).result()


def never_connected(address):
    with contextlib.suppress(TimeoutError):
        connect(address, 0.12)


def steps(wait):
    """Waits for a GPU for longer than three calls take."""
    for _ in range(6):
        wait()
        sum(range(20000))


def wait_for_a_thread():
    pool.submit(time.sleep, GPU_S).result()


def wait_for_a_descriptor():
    with socket.socket(type=socket.SOCK_DGRAM) as unused:
        select.select([unused], [], [], GPU_S)


def beside_a_background_thread(address):
    for wait in lambda: time.sleep(GPU_S), wait_for_a_thread, wait_for_a_descriptor:
        pool.submit(polling, address)
        steps(wait)


def with_the_reply_read_later(address):
    with connect(address) as sock:
        for wait in wait_for_a_thread, wait_for_a_descriptor:
            send(sock)
            steps(wait)
            receive(sock)


def to_itself(address):
    def answer(listener):
        with listener.accept()[0] as sock:
            while sock.recv(100):
                time.sleep(0.04)
                sock.sendall(bytes(100))

    for family, own in (socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, ""):
        with socket.create_server(own, family=family) as listener:
            pool.submit(answer, listener)
            name = listener.getsockname()
            blocking(name.decode() if isinstance(name, bytes) else name)


def on_a_socket_pair(address):
    near, far = socket.socketpair()
    threading.Timer(0.1, far.sendall, [bytes(100)]).start()
    ask(near, 1)


def as_a_server(address):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        far = socket.create_connection(listener.getsockname())
        near = listener.accept()[0]
    threading.Timer(0.1, far.sendall, [bytes(100)]).start()
    ask(near, 1)


def to_another_rank(address):
    def as_gloo():
        ctypes.CDLL(None).prctl(15, b"gloo_tcp_loop")  # PR_SET_NAME
        polling(address)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(as_gloo).result()


def while_its_loop_is_busy(address):
    async def both():
        asking = asyncio.create_task(ask_async(address))
        await asyncio.sleep(0.01)
        time.sleep(0.3)
        await asking

    asyncio.run(both())


if __name__ == "__main__":
    for line in sys.stdin:
        name, store = json.loads(line)
        began_ns = time.monotonic_ns()
        globals()[name](store)
        print(json.dumps([began_ns, time.monotonic_ns()]), flush=True)
