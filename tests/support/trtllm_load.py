"""The options, loads and checks that the tests of the mock TensorRT-LLM share."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from support import client, truth, ttft

SECOND_MANAGER = "kv_cache_config:\n  use_kv_cache_manager_v2: true\n"
NO_OVERLAP = "disable_overlap_scheduler: true\n"
PYTHON_SCHEDULER = "scheduler_config:\n  use_python_scheduler: true\n"
TIMES = "return_perf_metrics: true\n"
POSTPROCESS = ["--num_postprocess_workers", 2]


def named(name, prompt=20, **fields):
    """The server logs a request's header beside its id. ttft cannot join by it."""
    return client.chat_request(prompt, {"X-Request-Id": str(name)}, **fields)


def load(count, **fields):
    """Some stop at an end of sequence, which overlap learns of a step late."""
    rng = random.Random(1)
    sizes = rng.choices([16, 60, 200, 700, 1500], [8, 6, 4, 2, 1], k=count)
    return [
        named(i, size, max_tokens=rng.randint(1, 24), stop_after=rng.choice([None, 5]), **fields)
        for i, size in enumerate(sizes)
    ]


def trace_load(folder, running, requests, in_flight=32, options=(), binary=ttft.SANITIZED):
    with ttft.Trace(folder, running.pid, *options, binary=binary) as trace:
        client.ask_all(running, requests, in_flight)
        trace.await_records(len(requests))
    return trace


def trace_beside_a_decode(folder, running, options=()):
    """Returns the records of five prompts, sent one at a time while another request decodes."""
    with ttft.Trace(folder, running.pid, *options) as trace, ThreadPoolExecutor(1) as thread:
        thread.submit(client.ask, running, named("decoding", max_tokens=120))
        for i in range(5):
            time.sleep(0.15)
            client.ask(running, named(i, 400, max_tokens=2))
    return trace.records[1:]


def check_split(records, log, share=0.99):
    """No join is wrong, and that share has the engine's parts. Returns those."""
    names = {entry["id"]: entry["name"] for entry in log if "name" in entry}
    joined = [record for record in records if record["engine_request_id"]]
    assert [names[r["engine_request_id"]] for r in joined] == [r["request_id"] for r in joined]
    split = [record for record in joined if record["prefill_ms"] is not None]
    assert len(split) >= share * len(records)
    truth.check_marks(split, log)
    return split
