"""A server with no engine, which starts at once and answers at once: NAME serve --port PORT

Tests copy this file to a name such as "vllm", so that ttft takes it for that engine's server. They
start it hundreds of times, so it imports as little as it can.
"""

import socket
import sys

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
TOKEN = b"%x\r\n%s\r\n" % (len(EVENT), EVENT)
END = b"0\r\n\r\n"


def answer_requests(sock, stream):
    while request_line := stream.readline():
        body_bytes = 0
        while header := stream.readline().strip():
            name, _, value = header.partition(b":")
            if name.lower() == b"content-length":
                body_bytes = int(value)
        stream.read(body_bytes)
        sock.sendall(HEAD + END if request_line.startswith(b"GET ") else HEAD + TOKEN + END)


listener = socket.create_server(("127.0.0.1", int(sys.argv[3])), reuse_port=True)
print("listening", flush=True)
while True:
    sock, _ = listener.accept()
    with sock, sock.makefile("rb", buffering=1 << 18) as stream:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        answer_requests(sock, stream)
