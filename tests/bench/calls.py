"""What the uprobes cost a TensorRT-LLM worker, as a ratio of interleaved runs. It needs root."""

import tempfile
import time
from pathlib import Path

from bench.common import show
from support import client, trtllm, ttft
from support.trtllm_load import PYTHON_SCHEDULER, SECOND_MANAGER, TIMES, load

ROUNDS, MEMBERS, WARM_UP = 9, 256, 16
SETTLE_S = 0.5


def step_us(running):
    client.ask(running, client.chat_request(time_calls=MEMBERS))
    return [entry["step_us"] for entry in running.truth() if "step_us" in entry][-1]


def measure(folder, name, config):
    (folder := folder / name).mkdir()
    plain, traced = [], []
    with trtllm.serve(folder, config=config) as running:
        for _ in range(ROUNDS):
            plain.append(step_us(running))
            with ttft.Trace(folder, running.pid) as trace:
                # The first requests show ttft which uprobes it can take off.
                client.ask_all(running, load(WARM_UP), 4)
                trace.await_records(WARM_UP)
                time.sleep(SETTLE_S)
                traced.append(step_us(running))
    pairs = list(zip(traced, plain, strict=True))
    print(f"TensorRT-LLM's {name}: median and range of {ROUNDS} rounds")
    show(f"a step's calls, for {MEMBERS} members", plain, " us")
    show("probed", [a / b for a, b in pairs], " x ")
    show("added for each member", [(a - b) / MEMBERS for a, b in pairs], " us")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), "first cache manager", None)
        measure(Path(folder), "second cache manager", SECOND_MANAGER)
        measure(Path(folder), "first cache manager, with its own times", TIMES)
        measure(Path(folder), "first cache manager, with its Python scheduler", PYTHON_SCHEDULER)
