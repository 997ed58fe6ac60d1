"""Small captures of an engine under strain, for the tests of the HTML report."""

from support import captures
from support.captures import MS, PID, Capture


def submit(capture, at_ns, prompt=100):
    """Adds a request that is given to the engine at once, and returns its exchange id."""
    exchange = capture.arrive(at_ns)
    capture.add(at_ns + MS, captures.SUBMIT, PID, f"cmpl-{exchange}-0", None, prompt)
    return exchange


def answer(capture, exchange, started_ns, sampled_ns, rank=0):
    """Gives a submitted request its only token. The caller adds the step."""
    job, stamp_ns = f"cmpl-{exchange}-0", capture.stamp(sampled_ns)
    capture.add(sampled_ns, captures.MARK, PID, job, 2, capture.stamp(started_ns))
    capture.add(sampled_ns, captures.OUTPUT, PID, job, rank, stamp_ns, 1, 0, "length")
    capture.reply(sampled_ns + MS, exchange, name=f"cmpl-{exchange}")
    capture.add(
        sampled_ns + MS, captures.TRANSMITTED, exchange, captures.START_NS + sampled_ns + MS
    )


def give_up(capture, exchange, at_ns):
    capture.add(at_ns, captures.LEFT, exchange)
    capture.add(at_ns + MS, captures.ABORT, PID, f"cmpl-{exchange}-0")


def queue(count, step_ns=100 * MS):
    """Requests arrive together, and the engine prefills one in each step."""
    capture = Capture()
    for index in range(count):
        exchange, start_ns = submit(capture, MS + index * 100), 10 * MS + index * step_ns
        capture.step(start_ns + step_ns, waiting=count - index - 1)
        answer(capture, exchange, start_ns, start_ns + step_ns)
    return capture


def frozen():
    """An engine is idle until 4 s, and has stopped until 8 s. Three clients give up at 7 s."""
    capture = Capture()
    capture.serve(10 * MS)
    for at_ms in 4000, 5000, 6000:
        give_up(capture, submit(capture, at_ms * MS), 7000 * MS)
    capture.serve(8000 * MS)
    return capture


def two_ranks():
    """Rank 0 has a queue of nine, and rank 1 has none."""
    capture = Capture()
    for rank, waiting in (0, 9), (1, 0):
        exchange = submit(capture, MS)
        capture.step(100 * MS, running=2, waiting=waiting, kv_ppm=100_000, rank=rank)
        capture.step(200 * MS, rank=rank)
        answer(capture, exchange, 100 * MS, 200 * MS, rank)
    return capture


def spiky():
    """Ten minutes of steps, of which only the one at 300 s has a queue and a full cache."""
    capture = Capture()
    capture.serve(0)
    for ms in range(100, 600_000, 50):
        capture.step(ms * MS, 1, *((77, 990_000) if ms == 300_000 else (0, 10_000)))
    return capture


def unread(capture, at_ns, for_ns):
    """Adds a request that lies in its socket for that long, and is then served at once."""
    read_ns = at_ns + for_ns
    exchange = capture.arrive(at_ns, unread_ns=for_ns)
    capture.add(read_ns + MS, captures.SUBMIT, PID, f"cmpl-{exchange}-0", None, 300)
    capture.step(read_ns + 20 * MS)
    answer(capture, exchange, read_ns + 2 * MS, read_ns + 20 * MS)


def deferred(capture, at_ns, for_ns):
    """Adds a request whose grammar an idle engine takes that long to compile."""
    exchange = capture.arrive(at_ns)
    capture.add(at_ns + MS, captures.SUBMIT, PID, f"cmpl-{exchange}-0", None, 500, None, 2)
    capture.step(at_ns + for_ns + 20 * MS)
    answer(capture, exchange, at_ns + for_ns, at_ns + for_ns + 20 * MS)


def stutter():
    """A stream gets a token each 10 ms, but waits 300 ms for each of five long prompts."""
    capture, now_ns = Capture(), 5 * MS
    stream, job = submit(capture, MS), "cmpl-1-0"
    capture.add(15 * MS, captures.MARK, PID, job, 2, capture.stamp(now_ns))
    capture.add(16 * MS, captures.REPLY, stream, 200, 1, capture.stamp(16 * MS))
    capture.add(16 * MS, captures.IDENTITY, stream, "cmpl-1")
    for token in range(1, 121):
        has_prompt, is_last = token % 20 == 10 and token > 10, token == 120
        start_ns, now_ns = now_ns, now_ns + (300 if has_prompt else 10) * MS
        capture.step(now_ns, running=int(not is_last))
        if has_prompt:
            answer(capture, submit(capture, start_ns - 2 * MS, prompt=3000), start_ns, now_ns)
        finish = "length" if is_last else None
        capture.add(now_ns, captures.OUTPUT, PID, job, 0, capture.stamp(now_ns), 1, 0, finish)
        capture.add(now_ns + MS, captures.CHUNK, stream, 0, 2)
    capture.add(now_ns + 2 * MS, captures.END, stream, 0)
    return capture
