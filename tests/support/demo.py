"""The server and the load of 'make demo': demo.py ENGINE ATTACH-COMMAND..."""

import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import client, llama, model, server, vllm

STORY = "the rain fell on a quiet town and every road led down to the sea"


def say(message):
    print(message, file=sys.stderr, flush=True)


def send_load(running, count, rate, sizes):
    """Poisson arrivals, with a few long prompts that hold the others up."""
    rng = random.Random(1)
    with ThreadPoolExecutor(count) as threads:
        for _ in range(count):
            story = " ".join(rng.choices(STORY.split(), k=rng.choices(sizes, [6, 3, 1])[0]))
            request = client.chat_request(f"Continue this story: {story}", max_tokens=8)
            threads.submit(client.ask, running, request)
            time.sleep(rng.expovariate(rate))


def main(engine, *attach):
    with tempfile.TemporaryDirectory() as folder:
        if engine == "vllm":
            say(f"Starting vLLM with {model.NAME}, run by PyTorch on the CPU (about a minute).")
            starting, load = vllm.with_real_model(Path(folder)), (40, 0.8, [20, 100, 700])
        elif engine == "llama.cpp":
            say(f"Starting llama-server with {model.NAME} (a 270 MB download, the first time).")
            starting = llama.serve(llama.real_model(), Path(folder), slots=4, threads=-1)
            load = 40, 0.8, [10, 40, 250]
        else:
            say("Starting the simulator, which speaks vLLM's protocols and has no model.")
            flags = []
            if (server.ROOT / "build/mocks/libcupti.so.13").exists():
                flags = ["--gpu", "v2", "--async-scheduling", "--tensor-parallel-size", 2]
                attach = [*attach, "--gpu"]
            starting, load = server.simulator(Path(folder), *flags), (40, 12, [10, 80, 700])
        with starting as running:
            client.ask(running, client.chat_request())
            command = [*attach, str(running.pid), "--count", str(load[0]), "--duration", "10m"]
            say(f"$ {' '.join(command)}")
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
                say((first := tracer.stderr.readline()).rstrip())
                if first.startswith("ttft: tracing"):
                    send_load(running, *load)
                sys.stderr.write(tracer.stderr.read())
            return tracer.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
