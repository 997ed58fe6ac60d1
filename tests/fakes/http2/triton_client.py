"""Triton's own client. Each line of input names a scenario, and is answered with what it measured.

All of its calls share one connection, which it opens for the first.
"""

import json
import queue
import re
import socket
import struct
import sys
import time

import numpy as np
import tritonclient.grpc as triton

PORT = int(sys.argv[1])
TRACEPARENT = f"00-{'ab' * 16}-{'cd' * 8}-01"
HEADERS = {"authorization": "Bearer SECRET", "traceparent": TRACEPARENT}
SO_TIMESTAMPNS, SO_RCVBUFFORCE, ETH_P_IP = 35, 33, 0x800
waits_ms, clients = {}, []


def connect():
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_send_message_length", -1)]
    clients.append(triton.InferenceServerClient(f"127.0.0.1:{PORT}", channel_args=options))
    return clients[-1]


def tensor(name, datatype, values, dtype):
    array = np.array(values, dtype)
    return triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)


def inputs(model, prompt="SECRET prompt", stream=True):
    if model == "ft":
        return [
            tensor("input_ids", "UINT32", [[7] * 40], np.uint32),
            tensor("input_lengths", "UINT32", [[33]], np.uint32),
            tensor("request_output_len", "UINT32", [[3]], np.uint32),
        ]
    text = tensor("text_input", "BYTES", [prompt], object)
    return [text] if model == "embedder" else [text, tensor("stream", "BOOL", [stream], bool)]


class Stream:
    def __init__(self, compression=None):
        self.client, self.sent, self.ends = connect(), {}, queue.Queue()
        headers = {**HEADERS, "compress": compression or ""}
        self.client.start_stream(self.take, headers=headers, compression_algorithm=compression)

    def take(self, result, error):
        now = time.monotonic()
        if error or not (reply := result.get_response()).outputs:
            self.ends.put(None)
        elif len(reply.raw_output_contents[1]) > 4:
            waits_ms.setdefault(reply.id, (now - self.sent[reply.id]) * 1000)

    def ask(self, name, wait_ms, model="llm", fault="", **options):
        self.sent[name] = time.monotonic()
        self.client.async_stream_infer(
            model,
            inputs(model, **options),
            request_id=name,
            enable_empty_final_response=model != "ft",
            parameters={"wait_ms": wait_ms, "fault": fault},
        )
        return self

    def finish(self):
        self.client.stop_stream()


def many_streams():
    streams = [Stream() for _ in range(100)]
    for number, stream in enumerate(streams):
        stream.ask(f"wait-{(wait_ms := 600 - 5 * number)}", wait_ms)
    for stream in streams:
        stream.finish()


def many_streams_on_the_wire():
    """Times each stream by its packets' kernel timestamps. Needs its own network namespace."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as packets:
        packets.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        packets.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        packets.bind(("lo", ETH_P_IP))
        many_streams()
        waits_ms.clear()
        packets.settimeout(5)
        asked = {}
        while len(waits_ms) < 100:
            data, ((_, _, stamp),), _, _ = packets.recvmsg(1 << 17, 64)
            seconds, nanoseconds = struct.unpack("qq", stamp)
            now_ns = seconds * 10**9 + nanoseconds
            for name in re.findall(rb"wait-\d{3}", data):
                asked.setdefault(name, now_ns)
            for name in re.findall(rb"first SECRET of (wait-\d{3});", data):
                waits_ms.setdefault(name.decode(), (now_ns - asked[name]) / 1e6)


def one_stream(stream=None):
    stream = stream or Stream()
    for wait_ms in [300, 100, 200]:
        stream.ask(f"wait-{wait_ms}", wait_ms)
    for _ in range(3):
        stream.ends.get(timeout=30)


def open_stream():
    global lasting
    lasting = Stream().ask("before", 0)
    lasting.ends.get(timeout=30)
    lasting.ask("in-flight", 60_000)
    Stream().ask("closed", 0).finish()
    unary()


def same_stream():
    one_stream(lasting)


def unary():
    for model in ["llm", "embedder"]:
        options = {"request_id": f"unary-{model}", "parameters": {"wait_ms": 60}}
        connect().infer(model, inputs(model, stream=False), **options)
    assert connect().is_server_live()


def variety():
    Stream("gzip").ask("gzip", 50, prompt="SECRET " * 100_000).finish()
    Stream("deflate").ask("deflate", 50, prompt="SECRET " * 1000).finish()
    Stream().ask("large", 50, prompt="SECRET " * 300_000).finish()
    Stream().ask("whole", 50, stream=False).finish()
    Stream().ask("error", 50, fault="error").ask("beside-error", 100).finish()
    Stream().ask("status", 0, fault="status").ends.get(timeout=30)
    Stream().ask("twice", 200).ask("twice", 100).finish()
    unary()
    ft, cancelled = Stream().ask("ft", 50, model="ft"), Stream().ask("cancelled", 60_000)
    time.sleep(1)
    cancelled.client.stop_stream(cancel_requests=True)
    ft.finish()


for line in sys.stdin:
    waits_ms.clear()
    globals()[line.strip()]()
    print(json.dumps(waits_ms), flush=True)
