"""An asyncio server that stalls in known ways, on any CPython from 3.9: server.py PORT

A request's prompt says how, and for how long: "sleep 300". Where it stalls, it first logs its own
stack as Python sees it, so that tests compare ttft with the interpreter and not with a guess.
"""

import asyncio
import gc
import itertools
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
REPLY = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\ndata: [DONE]\n\n'
HOSTILE = 'x;y\n\033[2J</script>"\u202e \u00e9 \U0001f40d'
POOL = ThreadPoolExecutor(1)
HEAP = [[] for _ in range(200_000)]  # for the collector to go through


def noted(value):
    """Logs the caller's stack, and returns the value."""
    frames, frame = [], sys._getframe(1)
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append({"function": name, "file": code.co_filename, "line": frame.f_lineno})
        frame = frame.f_back
    with open(os.environ["MOCK_TRUTH"], "a") as truth:
        print(json.dumps({"frames": frames, "tid": threading.get_native_id()}), file=truth)
    return value


def spin(seconds, prompt, secret="SECRET default"):
    until = time.monotonic() + noted(seconds)
    total = len(prompt + secret + "SECRET constant")
    while time.monotonic() < until:
        for number in range(1000):
            total = (total + number * number) % 1009


def sleep(seconds, prompt):
    time.sleep(noted(seconds))


def naps(seconds, prompt):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.003)
    noted(None)


def collect(seconds, prompt):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        gc.collect(noted(2))


def through_c(seconds, prompt):
    """Enters the interpreter again from json's C code, a generator and a method."""

    class Slow:
        def pieces(self):
            yield sleep(seconds, prompt)

    json.dumps(Slow(), default=lambda slow: list(slow.pieces()))


def construct(seconds, prompt):
    """Calls a class often enough for the interpreter to specialize the call."""

    class Slow:
        def __init__(self, is_last):
            if is_last:
                sleep(seconds, prompt)

    for left in reversed(range(200)):
        Slow(not left)


def deep(seconds, prompt, depth=300):
    return deep(seconds, prompt, depth - 1) if depth else sleep(seconds, prompt)


def hostile(seconds, prompt):
    names = {"co_qualname": HOSTILE} if hasattr(sleep.__code__, "co_qualname") else {}
    code = sleep.__code__.replace(co_name=HOSTILE, co_filename="/\u00e9/" + HOSTILE, **names)
    type(sleep)(code, globals())(seconds, prompt)


def churn(seconds, prompt):
    """Runs functions that are freed at once, and puts the prompt where their names were."""
    until = time.monotonic() + seconds
    for number in itertools.count():
        scope, name, file = {}, f"brief_{number:09}", f"/brief/{number:09}.py"
        count = 5_000_000 if number == 7 else 100_000  # one lives long enough to be read
        source = "\n" * (number % 50) + f"def {name}(): sum(range({count}))"
        exec(compile(source, file, "exec"), scope)
        scope.pop(name)()
        del name, file, source
        scope["litter"] = [f"SECRET{index:09}{'....' * (index % 2)}" for index in range(200)]
        if time.monotonic() > until:
            return


def hold_gil(seconds, prompt):
    """Another thread holds the GIL in one long call, and this one needs it."""
    threading.Thread(target=hog, args=[seconds]).start()
    time.sleep(0.02)


def hog(seconds):
    began = time.monotonic()
    sum(range(200_000))
    count = int(200_000 * seconds / (time.monotonic() - began))
    sum(range(noted(count)))


def child(seconds, prompt):
    if not (pid := os.fork()):
        spin(seconds, prompt)
        os._exit(0)
    os.waitpid(pid, 0)


async def inner_coroutine(seconds):
    await asyncio.sleep(0)
    time.sleep(noted(seconds))


async def coroutine(seconds, prompt):
    await inner_coroutine(seconds)


async def pool(seconds, prompt):
    await asyncio.get_running_loop().run_in_executor(POOL, spin, seconds, prompt)


async def idle(seconds, prompt):
    await asyncio.sleep(seconds)


async def answer(reader, writer):
    request = await reader.read(65536)
    if request.startswith(b"POST"):
        prompt = json.loads(request.split(b"\r\n\r\n")[1])["messages"][0]["content"]
        scene, ms = prompt.split()[:2]
        result = globals()[scene](int(ms) / 1000, prompt)
        if asyncio.iscoroutine(result):
            await result
    writer.write(HEAD + REPLY)
    writer.close()


async def main():
    for _ in range(3):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    await pool(0, "")
    server = await asyncio.start_server(answer, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
