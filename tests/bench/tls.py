"""What reading TLS adds to the writing of a token, from interleaved runs. It needs root."""

import os
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.common import ratios, show, show_interval
from support import client, nginx, secure, ttft
from support.scripted import END, HEAD, chunk, read_request, sse

ROUNDS, TOKENS = 31, 10_000
TOKEN = chunk(sse(content="a" * 130))


def serve(certificate, cipher):
    """Prints the median microseconds of a token for each reply."""
    os.sched_setaffinity(0, {os.cpu_count() - 1})
    context = secure.server_context(certificate, cipher)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    while sock := listener.accept()[0]:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(sock, server_side=True) as tls:
            read_request(tls)
            tls.sendall(HEAD)
            took_ns = []
            for _ in range(TOKENS):
                start_ns = time.perf_counter_ns()
                tls.send(TOKEN)
                took_ns.append(time.perf_counter_ns() - start_ns)
            tls.sendall(END)
        print(statistics.median(took_ns) / 1000, flush=True)


def measure(folder, cipher):
    certificate = nginx.write_certificate(folder)
    context = ssl.create_default_context(cafile=certificate)
    command = [sys.executable, "-m", "bench.tls", "--ssl-certfile", certificate, cipher]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        address = "127.0.0.1", int(server.stdout.readline())

        def token_us():
            sock = socket.create_connection(address)
            with context.wrap_socket(sock, server_hostname=address[0]) as tls:
                tls.sendall(client.chat_request())
                while tls.recv(1 << 16):
                    pass
            return float(server.stdout.readline())

        try:
            rounds = []
            for _ in range(ROUNDS):
                alone = token_us()
                with ttft.Trace(folder, server.pid, "--buffer", "64M") as trace:
                    rounds.append((alone, token_us()))
                assert trace.record["output_tokens"] == TOKENS
        finally:
            server.kill()
    return zip(*rounds, strict=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(*sys.argv[2:])
    os.sched_setaffinity(0, {0})
    with tempfile.TemporaryDirectory() as temporary:
        for version, suite in ("1.3", ""), ("1.2", "AES128-GCM-SHA256"):
            before, after = measure(Path(temporary), suite)
            print(f"A token under TLS {version}, in {ROUNDS} rounds")
            show("untraced, with its range", before, " us ")
            show_interval("traced, with 95% confidence", ratios(after, before), " x  ", 2)
            show_interval("  added", [a - b for a, b in zip(after, before, strict=True)], " us ", 2)
