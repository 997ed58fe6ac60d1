"""Leaves a flight recorder on real vLLM: soak.py [MINUTES]. It needs root.

The load is steady, but for three planted spikes and a restart of the server. The restart is early,
so that the second server has time to fill ttft's tables. A second ttft records everything under a
cap that is far too small. The pieces are left in build/soak.
"""

import contextlib
import datetime
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.common import memory_mib
from support import causes, client, fleet, ttft, vllm
from support.server import ROOT, free_port

FOLDER = ROOT / "build/soak"
RATE = 40  # requests a second
CAPS_KIB = {"night": 16384, "all": 512}
FLAT_MIB = 1  # the most that memory may grow in the last quarter


class Load:
    """Poisson arrivals at whichever server is up."""

    def __init__(self):
        self.server, self.is_over, self.statuses = None, False, []
        self.thread = threading.Thread(target=self.send)
        self.thread.start()

    def ask(self, server, request):
        self.statuses.append(client.ask(server, request).status)

    def send(self):
        draw = random.Random(1)
        with ThreadPoolExecutor(128) as threads:
            while not self.is_over:
                time.sleep(draw.expovariate(RATE))
                request = client.chat_request(draw.randint(20, 100), max_tokens=draw.randint(2, 12))
                if server := self.server:
                    threads.submit(self.ask, server, request)


def used_bytes(name):
    sizes = []
    for path in FOLDER.glob(f"{name}-*.ttft"):
        with contextlib.suppress(FileNotFoundError):
            sizes.append(path.stat().st_size)
    return sum(sizes)


def start_recorder(stack, name, *options):
    command = [ttft.BINARY, "attach", "--all", "-q", "-w", FOLDER / f"{name}.ttft", *options]
    command += ["--max-disk", f"{CAPS_KIB[name]}K"]
    log = stack.enter_context((FOLDER / f"{name}.log").open("w"))
    process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
    stack.callback(process.terminate)
    return process


def spikes_of(server):
    burst = [client.chat_request(20, max_tokens=60)] * 64
    return {
        "engine_stalled": causes.freeze(server, 3),
        "engine_saturated": lambda: client.ask_all(server, burst, len(burst)),
        "frontend_stalled": causes.freeze(server, 3, "serve"),
    }


def soak(folder, seconds):
    planted, memory, most_bytes = [], [], dict.fromkeys(CAPS_KIB, 0)
    with contextlib.ExitStack() as stack:
        options = ["--keep-when", "ttft_ms>1000", "--keep-around", f"{seconds / 30}s"]
        recorder = start_recorder(stack, "night", *options, f"--prometheus=127.0.0.1:{free_port()}")
        start_recorder(stack, "all")
        load, began, port = Load(), time.monotonic(), free_port()
        stack.callback(setattr, load, "is_over", True)

        def watch_until(share):
            while time.monotonic() - began < share * seconds:
                time.sleep(0.2)
                memory.append(((time.monotonic() - began) / seconds, memory_mib(recorder.pid)))
                for name in most_bytes:
                    most_bytes[name] = max(most_bytes[name], used_bytes(name))

        for spikes, end in (
            ({"engine_stalled": 0.11}, 0.19),
            ({"engine_saturated": 0.5, "frontend_stalled": 0.8}, 1),
        ):
            with vllm.with_sleeping_worker("vllm", fleet.within(folder), port=port) as server:
                load.server = server
                for cause, share in spikes.items():
                    watch_until(share)
                    planted.append((cause, time.time()))
                    spikes_of(server)[cause]()
                watch_until(end)
                load.server = None
                time.sleep(1)
    load.thread.join()
    return planted, memory, most_bytes, load.statuses.count(200)


def main():
    seconds = 60 * float(sys.argv[1] if sys.argv[1:] else 30)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        planted, memory, most_bytes, answered = soak(Path(folder), seconds)
    report = ttft.report(*FOLDER.glob("night-*.ttft"), "-q")
    kept = report["summary"]["requests"]
    print(f"{answered} requests in {seconds / 60:g} minutes, of which {kept} were kept")
    for name, cap_kib in CAPS_KIB.items():
        print(f"  {name}-*.ttft: at most {most_bytes[name] / 1024:.0f} KiB, of {cap_kib}")
    for percent in range(5, 101, 5):
        _, mib = min((abs(share - percent / 100), mib) for share, mib in memory)
        print(f"  memory after {percent}%: {mib:.1f} MiB")
    print(*(f"  {incident}" for incident in report["incidents"]), sep="\n")
    assert [each["cause"] for each in report["incidents"]] == [cause for cause, _ in planted]
    for incident, (_, at_s) in zip(report["incidents"], planted, strict=True):
        assert abs(datetime.datetime.fromisoformat(incident["start_time"]).timestamp() - at_s) < 1
    assert all(most_bytes[name] <= cap_kib * 1024 for name, cap_kib in CAPS_KIB.items())
    late_mib = [mib for share, mib in memory if share >= 0.75]
    assert max(late_mib) - late_mib[0] <= FLAT_MIB


if __name__ == "__main__":
    # In a pid namespace of its own, --all finds only the servers that are started here.
    if os.getpid() != 2:
        os.execvp("unshare", [*fleet.OWN_PIDS, "sh", "-c", '"$@"; exit', "-", *sys.orig_argv])
    main()
