"""Calls an engine's gRPC server with grpcio: generate_client.py SERVICE PORT

Each line of input is a list of calls to make at once, and each line of output has their results.
"""

import json
import random
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from smg_grpc_proto import sglang_scheduler_pb2 as sglang
from smg_grpc_proto import vllm_engine_pb2 as vllm

SERVICE, PORT = sys.argv[1:]
SECRET = "SECRET prompt"
channel = grpc.insecure_channel(f"127.0.0.1:{PORT}", [("grpc.enable_http_proxy", 0)])


def field(number, value):
    """Encodes a field of the Rust front end's messages, whose classes are not on PyPI."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def encode(id_, prompt, tokens, stream, choices):
    """Returns the method's path, and its request."""
    if SERVICE == "rust":
        request = field(1, id_.encode()) + field(2, b"tiny")
        request += field(4, field(1, b"".join(map(varint, prompt))))
        request += field(8, field(1, tokens) + field(6, 1))
        return "/vllm.Inference/Generate" + "Stream" * stream, request

    tokenized = {"original_text": SECRET, "input_ids": prompt}
    common = {"request_id": id_, "tokenized": tokenized, "stream": stream}
    sampling = {"n": choices, "ignore_eos": True, "temperature": 1, "top_p": 1}
    if SERVICE == "vllm":
        request = vllm.GenerateRequest(**common, sampling_params={"max_tokens": tokens, **sampling})
        return "/vllm.grpc.engine.VllmEngine/Generate", request.SerializeToString()
    sampling |= {"max_new_tokens": tokens, "top_k": -1, "repetition_penalty": 1}
    request = sglang.GenerateRequest(**common, sampling_params=sampling, logprob_start_len=-1)
    return "/sglang.grpc.scheduler.SglangScheduler/Generate", request.SerializeToString()


def abort(id_):
    path = {
        "vllm": "/vllm.grpc.engine.VllmEngine/Abort",
        "rust": "/vllm.Control/Abort",
        "sglang": "/sglang.grpc.scheduler.SglangScheduler/Abort",
    }
    channel.unary_unary(path[SERVICE])(field(1, id_.encode()), timeout=30)


def generate(id, prompt=40, tokens=5, stream=True, choices=1, seed=None, leave=None):
    """leave is "cancel" or "abort", which is done after 0.3 s. A seed repeats a prompt."""
    ids = random.Random(seed).choices(range(100, 126), k=prompt)
    path, request = encode(id, ids, tokens, stream, choices)
    call = channel.unary_stream(path)(request, timeout=60)
    if leave:
        time.sleep(0.3)
        if leave == "abort":
            abort(id)
            time.sleep(0.3)
            return "aborted"  # dropping the call cancels it, if it is still open
        call.cancel()
    try:
        list(call)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def serve_http():
    """A router serves HTTP too, which changes how the probes treat its other sockets."""
    client, server = socket.socketpair()
    with client, server:
        client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        server.recv(100)


print("ready", flush=True)
for line in sys.stdin:
    serve_http()
    with ThreadPoolExecutor(32) as threads:
        results = list(threads.map(lambda call: generate(**call), json.loads(line)))
    print(json.dumps(results), flush=True)
