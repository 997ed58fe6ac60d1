"""The largest requests that users bring are read whole. Past a limit, only that request is lost."""

import base64
import gzip
import json
import random
import socket

import pytest

from support import client, scripted, server, ttft
from support.scripted import END, HEAD, TOKEN, Scripted

pytestmark = pytest.mark.usefixtures("_bpf")
# ttft must not have to keep up with loopback on a busy machine.
RING = ["--buffer", "128M"]


def image_request(packed=False):
    url = "data:image/png;base64," + base64.b64encode(random.randbytes(37_500_000)).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}]
    body = json.dumps({"messages": [{"content": parts}], "model": "last", "stream": True}).encode()
    if packed:
        return client.post(client.CHAT, gzip.compress(body, 1), {"Content-Encoding": "gzip"})
    return client.post(client.CHAT, body)


def ids_request():
    document = {"prompt": list(range(1_000_000)), "model": "last", "stream": True}
    return client.post("/v1/completions", document)


def answering(*replies):
    def script(listener):
        for reply in replies:
            with scripted.accept(listener) as sock:
                head = sock.recv(1 << 20, socket.MSG_PEEK)
                while b"\r\n\r\n" not in head:
                    head = sock.recv(1 << 20, socket.MSG_PEEK)
                head = head[: head.index(b"\r\n\r\n") + 4]
                left = len(head) + int(head.split()[-1])
                while left:
                    left -= len(sock.recv(min(left, 1 << 18)))
                sock.sendall(reply)

    return Scripted(script)


@pytest.mark.parametrize("make", [image_request, lambda: image_request(packed=True), ids_request])
def test_a_50_mb_image_and_a_million_ids(tmp_path, make):
    with (
        answering(HEAD + TOKEN + END) as running,
        ttft.Trace(tmp_path, running.pid, *RING) as trace,
    ):
        client.ask(running, make())
    assert (trace.record["outcome"], trace.record["model"]) == ("ok", "last")
    assert trace.record["ttft_ms"]


@pytest.mark.parametrize("layout", ["current", "0.10.2"])
def test_a_million_tokens_on_the_engine_channel(tmp_path, layout):
    request = client.chat_request("a" * 1_000_000, fault={"device_s": 0.01})
    flags = ["--layout", layout, "--max-num-batched-tokens", 1 << 20]
    with (
        server.simulator(tmp_path, *flags) as running,
        ttft.Trace(tmp_path, running.pid, *RING) as trace,
    ):
        client.ask(running, request)
    assert (trace.record["join"], trace.record["prompt_tokens"]) == ("exact", 1_000_000)
    assert trace.record["prefill_ms"]


def bomb_reply():
    head = HEAD.replace(b"OK\r\n", b"OK\r\nContent-Encoding: gzip\r\n")
    return head + scripted.chunk(gzip.compress(bytes(1 << 20)) * 1000) + END


def wide_reply():
    return HEAD + scripted.chunk(scripted.sse(**{f"k{i}": i for i in range(50_000)})) + END


def long_head_reply():
    return HEAD.replace(b"OK\r\n", b"OK\r\nCookie: %s\r\n" % (b"a" * 300_000)) + TOKEN + END


@pytest.mark.parametrize("make", [bomb_reply, wide_reply, long_head_reply])
def test_past_a_limit(tmp_path, make):
    with (
        answering(make(), HEAD + TOKEN + END) as running,
        ttft.Trace(tmp_path, running.pid, binary=ttft.SANITIZED) as trace,
    ):
        for _ in range(2):
            client.ask(running, client.chat_request())
    assert [record["outcome"] for record in trace.records] == ["lost", "ok"]
    assert "limit" in trace.log
