"""A server whose every system call a test spells out, in a process of its own."""

import contextlib
import json
import multiprocessing
import socket

from support.client import is_whole

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def sse(**delta):
    return b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()


ROLE, TOKEN = chunk(sse(role="assistant", content="")), chunk(sse(content="a"))


def accept(listener, nodelay=True):
    sock, _ = listener.accept()
    if sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, nodelay)
    return sock


def read_request(sock):
    """Returns False if the client closes the connection first."""
    raw = bytearray()
    while not is_whole(raw):
        if not (data := sock.recv(1 << 18)):
            return False
        raw += data
    return True


class Scripted:
    """Runs script(listener) in a child, and checks that it ran to its end."""

    def __init__(self, script, family=socket.AF_INET, address=("127.0.0.1", 0)):
        self.listener = socket.create_server(address, family=family)
        self.family, self.address = family, self.listener.getsockname()
        context = multiprocessing.get_context("fork")
        self.release = context.Event()

        def main():
            script(self.listener)
            self.release.wait(60)

        self.process = context.Process(target=main)

    def __enter__(self):
        self.process.start()
        self.pid = self.process.pid
        self.listener.close()
        return self

    def __exit__(self, failure, *details):
        self.release.set()
        self.process.join(0 if failure else 10)
        self.process.kill()
        self.process.join()
        assert failure or self.process.exitcode == 0

    def connect(self):
        sock = socket.socket(self.family)
        sock.settimeout(30)
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect(self.address)
        return sock
