"""A replica that looks healthy, but fails every request: failing_replica.py PORT TWIN DELAY_MS

It answers a POST with 503 after the delay. It passes a GET on to the real replica on the port TWIN,
so that a router's checks of its health and its models succeed.
"""

import http.client
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, TWIN, DELAY_MS = map(int, sys.argv[1:])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        twin = http.client.HTTPConnection("127.0.0.1", TWIN, timeout=30)
        twin.request("GET", self.path)
        with twin.getresponse() as response:
            self.answer(response.status, response.read())
        twin.close()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(DELAY_MS / 1000)
        self.answer(503, b'{"error": {"message": "This replica fails every request."}}')


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


Listener(("127.0.0.1", PORT), Handler).serve_forever()
