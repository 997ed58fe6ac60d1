"""An OpenAI server that sends tokens on a fixed schedule, to measure a load generator against.

    python3 -m support.paced PORT [FIRST_MS [STEP_MS]]

It logs each request's true TTFT, from the kernel's stamp on its arrival to its first token's send.
"""

import contextlib
import gc
import heapq
import itertools
import json
import os
import re
import select
import socket
import struct
import sys
import time

from support.scripted import END, HEAD, chunk
from support.server import PYTHONPATH, Server, free_port

FIRST_MS, STEP_MS = 200, 20
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("ll")
MODELS = {"object": "list", "data": [{"id": "tiny", "object": "model"}]}
PAGES = {b"/health": {}, b"/v1/models": MODELS}
LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
REQUEST_ID = re.compile(rb"\r\nx-request-id: *([^\r]*)", re.IGNORECASE)


def serve(folder, first_ms=FIRST_MS, step_ms=STEP_MS):
    port = free_port()
    command = [sys.executable, "-m", "support.paced", port, first_ms, step_ms]
    return Server(command, port, folder, {"PYTHONPATH": PYTHONPATH})


def page(status, document):
    body = json.dumps(document).encode()
    head = b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % (status, len(body)) + body


def count_words(content):
    """content is text, or a list of messages or of their parts."""
    if isinstance(content, str):
        return len(content.split())
    return sum(count_words(part.get("content") or part.get("text") or "") for part in content)


class Stream:
    """A reply, encoded once so that a token costs only a send."""

    def __init__(self, sock, chat, request, request_id, arrival):
        words = count_words(request["messages" if chat else "prompt"])
        self.sock = sock
        self.left = int(request.get("max_completion_tokens") or request.get("max_tokens") or 16)
        self.truth = {"request_id": request_id, "arrival": arrival, "ttft_ms": None, "end": None}
        self.truth |= {"prompt_tokens": words, "max_tokens": self.left}

        def event(**fields):
            kind = "chat.completion.chunk" if chat else "text_completion"
            document = {"id": f"cmpl-{request_id}", "object": kind, "model": "tiny", **fields}
            return chunk(b"data: %s\n\n" % json.dumps(document).encode())

        choice = {"index": 0, **({"delta": {"content": " a"}} if chat else {"text": " a"})}
        self.token = event(choices=[{**choice, "finish_reason": None}])
        self.last = event(choices=[{**choice, "finish_reason": "length"}])
        if (request.get("stream_options") or {}).get("include_usage"):
            usage = {"prompt_tokens": words, "completion_tokens": self.left}
            self.last += event(choices=[], usage={**usage, "total_tokens": words + self.left})
        self.last += chunk(b"data: [DONE]\n\n") + END

    def send(self):
        """Returns whether there is more to send."""
        self.left -= 1
        # Before the send, since the client that it wakes may take this CPU.
        now = time.time()
        try:
            self.sock.sendall(self.token if self.left > 0 else self.last)
        except OSError:
            return False
        if self.truth["ttft_ms"] is None:
            self.truth["ttft_ms"] = (now - self.truth["arrival"]) * 1000
        if self.left <= 0:
            self.truth["end"] = now
        return self.left > 0


class Connection:
    def __init__(self, sock):
        self.sock, self.raw, self.arrival = sock, b"", None

    def read(self):
        """Gives the head and the body once a request is whole. Raises OSError at the end."""
        data, stamps, _, _ = self.sock.recvmsg(1 << 16, socket.CMSG_SPACE(TIMESPEC.size))
        if not data:
            raise ConnectionResetError
        if not self.raw:
            seconds, nanoseconds = TIMESPEC.unpack(stamps[0][2]) if stamps else (time.time(), 0)
            self.arrival = seconds + nanoseconds / 1e9
        self.raw += data
        head, blank, body = self.raw.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not blank or (length and len(body) < int(length[1])):
            return None
        self.raw = b""
        return head, body


class Paced:
    def __init__(self, port, first_ms=FIRST_MS, step_ms=STEP_MS):
        self.first_s, self.step_s = first_ms / 1000, step_ms / 1000
        self.listener = socket.create_server(("127.0.0.1", port), backlog=4096)
        # Accepted sockets inherit both.
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.epoll = select.epoll()
        self.epoll.register(self.listener, select.EPOLLIN)
        self.connections, self.schedule, self.unlogged = {}, [], []
        self.order = itertools.count()

    def answer(self, connection, head, body):
        read_at, sock, path = time.monotonic(), connection.sock, head.split(b" ")[1]
        if path in PAGES:
            return sock.sendall(page(b"200 OK", PAGES[path]))
        if path not in (b"/v1/completions", b"/v1/chat/completions"):
            return sock.sendall(page(b"404 Not Found", {"error": {"message": "no such path"}}))
        id_ = REQUEST_ID.search(head)
        id_ = id_ and id_[1].decode()
        stream = Stream(sock, b"chat" in path, json.loads(body), id_, connection.arrival)
        self.unlogged.append(stream.truth)
        heapq.heappush(self.schedule, (read_at + self.first_s, next(self.order), stream))
        return sock.sendall(HEAD)

    def receive(self, descriptor):
        if descriptor == self.listener.fileno():
            sock, _ = self.listener.accept()
            self.connections[sock.fileno()] = Connection(sock)
            self.epoll.register(sock, select.EPOLLIN)
            return
        connection = self.connections[descriptor]
        try:
            if request := connection.read():
                self.answer(connection, *request)
        except OSError:
            self.connections.pop(descriptor).sock.close()

    def send_due(self):
        now = time.monotonic()
        while self.schedule and self.schedule[0][0] <= now:
            due, order, stream = heapq.heappop(self.schedule)
            if stream.send():
                heapq.heappush(self.schedule, (due + self.step_s, order, stream))

    def log(self):
        with open(os.environ.get("MOCK_TRUTH", os.devnull), "a") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in self.unlogged)
        self.unlogged.clear()

    def run(self):
        gc.disable()
        while True:
            if self.schedule:
                wait_s = max(0, self.schedule[0][0] - time.monotonic())
            else:
                wait_s = 0.05 if self.unlogged else None
            # epoll's own timeout is in whole milliseconds.
            if select.select([self.epoll], [], [], wait_s)[0]:
                for descriptor, _ in self.epoll.poll(0):
                    self.receive(descriptor)
            elif not self.schedule:
                self.log()
            self.send_due()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        Paced(int(sys.argv[1]), *map(float, sys.argv[2:])).run()
