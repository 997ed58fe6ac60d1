"""ttft's own CPU and memory, under more of vLLM's traffic than a real one can make."""

import contextlib
import fcntl
import resource
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

from bench.common import PROGRAMS, cpu_us, memory_mib, show, tracing
from support import ttft
from support.server import free_port

ROUNDS, STREAMS = 3, 2000
# Every request meets the condition, so that the report can count them.
FEATURES = ["--keep-when", "ttft_ms>0", "--tenant", "key", "--join-hops"]
WHOLE = ["--where", "join=exact", "--where", "socket_wait_ms>=0", "--where", "prefill_ms>=0"]


@contextlib.contextmanager
def flood(streams, requests, tokens, rate, burst=1):
    """Yields the server and a runner for its client. Two cat processes act as the engine."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
            stack.callback(process.kill)
            return process

        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=streams))
        channel, far_end = map(stack.enter_context, socket.socketpair())
        start("cat", stdin=far_end, stdout=DEVNULL)
        engine = start("cat", stdin=PIPE, stdout=far_end).stdin
        fcntl.fcntl(engine, fcntl.F_SETPIPE_SZ, 1 << 20)
        fds = [each.fileno() for each in (listener, channel, engine)]
        command = [PROGRAMS / "streams", "serve", streams, *fds, requests, tokens, rate, burst]
        # The shell outlives the server, so that ttft keeps running too.
        server = start(
            "sh", "-c", '"$@"; read _', "-", *command, stdin=PIPE, stdout=PIPE, pass_fds=fds
        )
        pause_us = min(tokens * streams * 1_000_000 // rate // 20, 50_000)
        ask = [PROGRAMS / "streams", "ask", streams, listener.getsockname()[1], pause_us]
        yield server, lambda: start(*ask)


def measure(folder, streams, requests, *load):
    folder = tempfile.mkdtemp(dir=folder)
    options = [*FEATURES, f"--prometheus=127.0.0.1:{free_port()}"]
    with (
        flood(streams, requests, *load) as (server, ask),
        tracing(server.pid, folder, *options) as pid,
    ):
        before_us, sizes_mib, client = cpu_us(pid), [], ask()
        while client.poll() is None:
            time.sleep(0.5)
            sizes_mib.append(memory_mib(pid))
        sent, seconds = map(float, server.stdout.readline().split())
        token_us = (cpu_us(pid) - before_us) / sent
    report = ttft.report(*Path(folder).glob("*.ttft"), "--quiet", *WHOLE)
    lost = report["runs"][0]["events_lost"]
    return token_us, sent / seconds, lost, report["summary"]["requests"] / requests, sizes_mib


def main():
    with tempfile.TemporaryDirectory() as folder:
        for streams, burst in (STREAMS, 1), (STREAMS, 4), (200, 1):
            rounds = [measure(folder, streams, 10_000, 200, 220_000, burst) for _ in range(ROUNDS)]
            token_us, rates, lost, whole, sizes_mib = zip(*rounds, strict=True)
            print(f"{streams} streams, {burst} to a send: median and range of {ROUNDS} rounds")
            show("tokens a second", rates, "    ", 0)
            show("events lost", lost, "    ", 0)
            show("requests that are whole", [100 * share for share in whole], " %  ")
            show("ttft's CPU for each token", token_us, " us ")
            show("its memory", list(map(max, sizes_mib)), " MiB", 1)
        _, rate, lost, whole, sizes_mib = measure(folder, STREAMS, 1_000_000, 2, 10_000)
        print(f"A million requests, {rate / 2:.0f} a second: {lost} events lost, {whole:.2%} whole")
        for part in range(1, 6):
            fifth = sizes_mib[len(sizes_mib) * (part - 1) // 5 : len(sizes_mib) * part // 5]
            show(f"memory up to {part * 200_000}", fifth, " MiB", 1)


if __name__ == "__main__":
    main()
