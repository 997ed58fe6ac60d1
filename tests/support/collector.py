"""A mock OTLP/HTTP collector, on OpenTelemetry's own protobuf classes.

The first part of a URL's path picks its behaviour: "hangs", "refuses", "busy" (once) or "picky" (it
rejects two spans of each request). With any other path it accepts everything, except NO_SUCH_PATHS.
"""

import gzip
import http.server
import json
import os
import sys
import time

NO_SUCH_PATHS = {"/only/v1/traces": 404, "/traces/base": 404, "/trace-gateway": 403}


def value_of(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [value_of(each) for each in value.array_value.values]
    return getattr(value, kind)


def attributes_of(message):
    pairs = {pair.key: value_of(pair.value) for pair in message.attributes}
    assert len(pairs) == len(message.attributes), "a key is repeated"
    return pairs


def spans_of(request):
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field has the wrong number or type"
    for group in request.resource_spans:
        (scoped,) = group.scope_spans
        for span in scoped.spans:
            yield {
                "trace": span.trace_id.hex(),
                "id": span.span_id.hex(),
                "parent": span.parent_span_id.hex(),
                "name": span.name,
                "kind": span.SpanKind.Name(span.kind),
                "status": span.status.StatusCode.Name(span.status.code),
                "start_ns": span.start_time_unix_nano,
                "end_ns": span.end_time_unix_nano,
                "attributes": attributes_of(span),
                "resource": attributes_of(group.resource),
                "scope": scoped.scope.name,
            }


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    was_busy = False

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(200)

    def do_POST(self):
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        manner = self.path.split("/")[1]
        if self.path in NO_SUCH_PATHS:
            return self.answer(NO_SUCH_PATHS[self.path])
        if manner == "hangs":
            return time.sleep(120)
        if manner == "refuses":
            return self.answer(401, self.path.encode())
        if manner == "busy" and not Handler.was_busy:
            Handler.was_busy = True
            return self.answer(503)
        assert self.headers["Content-Type"] == "application/x-protobuf"
        spans = list(spans_of(service.ExportTraceServiceRequest.FromString(body)))
        response = service.ExportTraceServiceResponse()
        if manner == "picky":
            response.partial_success.rejected_spans, spans = 2, spans[2:]
        with open(os.environ["MOCK_TRUTH"], "a") as truth:
            for span in spans:
                print(
                    json.dumps({**span, "path": self.path, "headers": dict(self.headers)}),
                    file=truth,
                )
        return self.answer(200, response.SerializeToString())


if __name__ == "__main__":
    http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
