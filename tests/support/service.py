"""Services on loopback for a server to call: a store and an image host, both slow on purpose."""

import contextlib
import http.server
import socket
import socketserver
import threading
import time

from support.server import free_port

CANARY = b"canary-4711-of-another-service"


def filler(size):
    return (CANARY * (size // len(CANARY) + 1))[:size]


class Asked(socketserver.StreamRequestHandler):
    """Answers each line, "SIZE" or "SIZE PARTS ...", with that many bytes. Each part is delayed."""

    def setup(self):
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()
        if self.request.family != socket.AF_UNIX:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def handle(self):
        with contextlib.suppress(OSError):
            for line in self.rfile:
                size, parts = map(int, [*line.split(), 1][:2])
                for _ in range(parts):
                    time.sleep(self.server.delay_s)
                    self.wfile.write(filler(size // parts))


class AskedByDatagram(socketserver.BaseRequestHandler):
    def handle(self):
        question, sock = self.request
        time.sleep(self.server.delay_s)
        if size := int(question.split()[0]):
            sock.sendto(filler(size), self.client_address)


class AskedForImage(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(self.server.delay_s)
        image = self.server.make_image()
        self.send_response(200)
        self.send_header("Content-Length", len(image))
        self.send_header("X-Secret", CANARY.decode())
        self.end_headers()
        self.wfile.write(image)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(kind, address, handler, **attributes):
    """Gives the server, whose attributes port and peer say where it is, the second as ttft does."""
    server = type("Service", (kind,), {"daemon_threads": True, "request_queue_size": 128})(
        address, handler
    )
    vars(server).update({"tls": None, **attributes})
    is_path = isinstance(address, str)
    server.port = None if is_path else address[1]
    server.peer = address if is_path else f"{address[0]}:{address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def store(delay_s, path=None, tls=None):
    kind = socketserver.ThreadingUnixStreamServer if path else socketserver.ThreadingTCPServer
    address = str(path) if path else ("127.0.0.1", free_port())
    return serving(kind, address, Asked, delay_s=delay_s, tls=tls)


def datagram_store(delay_s):
    address = ("127.0.0.1", free_port())
    return serving(socketserver.ThreadingUDPServer, address, AskedByDatagram, delay_s=delay_s)


def image_host(delay_s, make_image):
    kind, address = socketserver.ThreadingTCPServer, ("127.0.0.1", free_port())
    return serving(kind, address, AskedForImage, delay_s=delay_s, make_image=make_image)
