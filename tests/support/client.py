"""A client on a raw socket, which adds as little time of its own as Python can."""

import dataclasses
import json
import random
import re
import string
import time
from concurrent.futures import ThreadPoolExecutor

CHAT = "/v1/chat/completions"
TOKEN = re.compile(rb'"(?:content|text|delta)": ?"[^"]')
ID = re.compile(rb'"id": ?"([^"]+)"')


@dataclasses.dataclass
class Reply:
    status: int
    id: str | None
    ttft_ms: float | None
    raw: bytes


def post(path, document, headers=None):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    headers = {"Host": "test", "Content-Type": "application/json", **(headers or {})}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {path} HTTP/1.1\r\n{lines}Content-Length: {len(body)}\r\n\r\n".encode() + body


def letters(count, rng=random):
    return "".join(rng.choices(string.ascii_lowercase, k=count))


def chat_request(prompt=20, headers=None, **fields):
    """prompt is the text, or how many random letters to send."""
    text = prompt if isinstance(prompt, str) else letters(prompt)
    document = {"model": "tiny", "messages": [{"role": "user", "content": text}]}
    return post(CHAT, {**document, "stream": True, "max_tokens": 4, **fields}, headers)


def is_whole(raw):
    end = raw.find(b"\r\n\r\n")
    if end < 0:
        return False
    if length := re.search(rb"content-length: (\d+)", raw[:end], re.IGNORECASE):
        return len(raw) - end - 4 >= int(length[1])
    return raw.endswith(b"\r\n0\r\n\r\n")


def read_reply(sock, sent_at=None):
    raw, ttft_ms = b"", None
    while not is_whole(raw) and (data := sock.recv(1 << 20)):
        now = time.monotonic()
        raw += data
        if sent_at and ttft_ms is None and TOKEN.search(raw):
            ttft_ms = (now - sent_at) * 1000
    id_ = ID.search(raw)
    return Reply(int(raw[9:12] or 0), id_ and id_[1].decode(), ttft_ms, raw)


def exchange(sock, request):
    sent_at = time.monotonic()
    sock.sendall(request)
    return read_reply(sock, sent_at)


def ask(server, request):
    with server.connect() as sock:
        return exchange(sock, request)


def ask_all(server, requests, in_flight):
    with ThreadPoolExecutor(in_flight) as threads:
        return list(threads.map(lambda request: ask(server, request), requests))


def abandon(server, request, after_s):
    with server.connect() as sock:
        sock.sendall(request)
        time.sleep(after_s)


def mixed_requests(count, seed=1, vary=lambda index: {}):
    """Mostly short prompts, and some that take several steps. vary(index) gives extra fields."""
    rng = random.Random(seed)
    sizes = rng.choices([16, 60, 200, 700, 1500], [8, 6, 4, 2, 1], k=count)
    return [
        chat_request(size, max_tokens=rng.randint(2, 24), **vary(index))
        for index, size in enumerate(sizes)
    ]
