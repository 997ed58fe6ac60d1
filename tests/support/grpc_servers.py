"""A real engine's gRPC server, and the client in fakes/http2/generate_client.py."""

import contextlib
import json
import subprocess

from support.server import FAKES, Server

# What a health check gets back when the server is ready: one message whose status is SERVING.
SERVING = b"\0\0\0\0\2\x08\1"


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def health_check():
    """All the bytes that a client sends, since the tests' own Python has no gRPC library."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/grpc.health.v1.Health/Check",
        ":authority": "test",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = "".join(f"\0{len(name):c}{name}{len(text):c}{text}" for name, text in headers.items())
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0)
    return preface + frame(1, 4, 1, block.encode()) + frame(0, 1, 1, bytes(5))


class GrpcServer(Server):
    """Its port speaks only gRPC. model is the folder that a router needs to tokenise."""

    def __init__(self, *arguments, model):
        super().__init__(*arguments)
        self.model = model

    def healthy(self):
        assert self.process.poll() is None, self.log.read_text()[-6000:]
        reply = b""
        with contextlib.suppress(OSError), self.connect() as sock:
            sock.settimeout(2)
            sock.sendall(health_check())
            while SERVING not in reply and (data := sock.recv(4096)):
                reply += data
        return SERVING in reply


class Client:
    """One channel, which stays open from call to call. python must have smg-grpc-proto."""

    def __init__(self, python, service, server):
        enter = ["nsenter", f"--net=/proc/{server.pid}/ns/net"]
        command = [*enter, python, FAKES / "http2/generate_client.py", service, str(server.port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)
        self.pid = self.process.pid

    def __enter__(self):
        assert self.process.stdout.readline() == "ready\n"
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()

    def ask(self, *calls):
        """Makes the calls at once. Each is a dict of the arguments of generate() in the script."""
        print(json.dumps(calls), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())
