"""Writes captures event by event, for cases that no quick run gives: odd text and long runs."""

import random
import struct
import zlib

MS = 1_000_000
HEADER = b"\x89TTFT\r\n\1"
PID = 7
START_NS = 1000 * MS
WALL_OFFSET_NS = 1_800_000_000 * 1000 * MS
# The numbers of user/capture/event.h.
RUN, LABEL, CLOCK, SERVER, WATERMARK, LOST = range(1, 7)
SETTING = 11
REQUEST, READ, REPLY, IDENTITY, CHUNK, TRANSMITTED, USAGE, FINISH, _, LEFT, END = range(16, 27)
CHANNEL, _, SUBMIT, ABORT, STEP, MARK, OUTPUT = range(32, 39)
GPU_STATE, GPU_DEVICE, GPU_NAME, GPU_CLOCK, GPU_WORK = range(48, 53)
COMPILER = 66
SERVICE_WAIT = 72
SERVICE_WAIT, CHILD_LISTENS, CHILD_EXITED = range(72, 75)

ODD_TEXT = b"=1+1</script><!--<img src=x onerror=alert(1)>\n\x1b[2J\xff\xe2\x80\xae\"'&amp;"


class Packed(bytes):
    """A field of bytes, which unlike a text has no NUL."""


def varint(number):
    packed = bytearray()
    while number > 127:
        packed.append(number & 127 | 128)
        number >>= 7
    packed.append(number)
    return packed


def field(value):
    if value is None:
        return b"\0"
    if isinstance(value, int):
        return varint((value << 1 ^ value >> 63) + 1)
    if not isinstance(value, Packed):
        value = (value.encode() if isinstance(value, str) else value) + b"\0"
    return varint(len(value)) + value


def pack(events, clock_ns=0):
    """Returns the events' bytes in time order, and the clock to use for later events."""
    packed = bytearray()
    for time_ns, kind, values in sorted(events, key=lambda event: event[0]):
        head = varint(kind) + field(time_ns - clock_ns)
        packed += struct.pack("<H", len(head) + len(values)) + head + values
        clock_ns = time_ns
    return packed, clock_ns


class Capture:
    """A capture of a vLLM with sync scheduling. Times count from the start of the run."""

    def __init__(self, host="box", engine_ahead_ns=0):
        self.events, self.count, self.engine_ahead_ns = [], 0, engine_ahead_ns
        self.add(0, RUN, "0", host, "6.1", "none")
        self.add(0, CLOCK, WALL_OFFSET_NS)
        self.add(0, SERVER, PID, "vllm", "0.35.0", 8000, 2, 0, 0)
        self.add(0, CHANNEL, PID, "vllm")

    def add(self, time_ns, kind, *values):
        self.events.append((START_NS + time_ns, kind, b"".join(map(field, values))))

    def stamp(self, time_ns):
        return START_NS + time_ns + self.engine_ahead_ns

    def step(self, end_ns, running=0, waiting=0, kv_ppm=0, rank=0):
        self.add(end_ns, STEP, PID, rank, self.stamp(end_ns), 1, running, waiting, kv_ppm)

    def arrive(self, at_ns, stream=1, text=None, is_client=0, size=100, unread_ns=0):
        """Adds a request, and returns its exchange id.

        text goes in every field that a client sets.
        """
        self.count += 1
        start_ns, at_ns = START_NS + at_ns, at_ns + unread_ns
        read_ns = START_NS + at_ns
        request = ("127.0.0.1:1", text or "/v1/completions", text, None, 1, start_ns, read_ns)
        self.add(at_ns, REQUEST, self.count, PID, *request, 8000, is_client)
        self.add(at_ns, READ, self.count, start_ns, 0, size, stream, text or "tiny")
        return self.count

    def reply(self, at_ns, exchange, stream=1, name=None):
        self.add(at_ns, REPLY, exchange, 200, stream, START_NS + at_ns)
        self.add(at_ns, IDENTITY, exchange, name)
        self.add(at_ns, CHUNK, exchange, 0, 2)
        self.add(at_ns + MS, END, exchange, 0)
        self.add(at_ns + MS, WATERMARK)

    def serve(
        self, at_ns, queue_ns=5 * MS, prefill_ns=20 * MS, prompt=100, stream=1, text=None, key=None
    ):
        """A request of one step, with 2 ms of preprocess and 1 ms of postprocess."""
        exchange = self.arrive(at_ns, stream, text)
        name = f"cmpl-{key or exchange}"
        started_ns = at_ns + 2 * MS + queue_ns
        sampled_ns = started_ns + prefill_ns
        self.add(at_ns + 2 * MS, SUBMIT, PID, f"{name}-0", None, prompt)
        self.step(sampled_ns)
        self.add(sampled_ns, MARK, PID, f"{name}-0", 2, self.stamp(started_ns))
        self.add(sampled_ns, OUTPUT, PID, f"{name}-0", 0, self.stamp(sampled_ns), 1, 0, "length")
        self.reply(sampled_ns + MS, exchange, stream, name)

    def abandon(self, at_ns, after_ns):
        self.add(at_ns + after_ns, LEFT, self.arrive(at_ns))

    def send(self, at_ns, ttft_ns, text=None):
        """Adds a request that the traced process sends as a client."""
        self.reply(at_ns + ttft_ns, self.arrive(at_ns, text=text, is_client=1))

    def run_kernels(self, name, spans, cupti_ahead_ns=5000 * MS):
        """Adds a kernel for each (stream, start, end) in spans."""
        self.add(0, GPU_STATE, PID, 2, START_NS, 0, 130101)
        self.add(0, GPU_DEVICE, PID, 0, "0000:01:00.0", "Test GPU")
        self.add(0, GPU_NAME, PID, 1, name)
        self.add(0, GPU_CLOCK, PID, START_NS + cupti_ahead_ns, START_NS)
        for correlation, (stream, start_ns, end_ns) in enumerate(spans, 1):
            launch = b"\1" + field(correlation) + field(PID) + field(START_NS + start_ns)
            times = field(START_NS + start_ns + cupti_ahead_ns) + field(end_ns - start_ns)
            kernel = b"\4" + field(0) + bytes([0, stream, 1, 8]) + times
            self.add(max(span[2] for span in spans), GPU_WORK, PID, Packed(launch + kernel))

    def save(self, path):
        path.write_bytes(HEADER + zlib.compress(pack(self.events)[0], 1))
        return path


def with_odd_texts():
    capture = Capture()
    capture.add(0, LABEL, ODD_TEXT, ODD_TEXT)
    capture.serve(10 * MS, text=ODD_TEXT)
    capture.run_kernels(ODD_TEXT, [(7, 20 * MS, 30 * MS)])
    return capture


def crowded(count):
    """A request each 40 ms, with a spell of queueing, long prompts, and some that time out."""
    capture, draw = Capture(), random.Random(1)
    for index in range(count):
        at_ns = index * 40 * MS + draw.randrange(MS)
        if index % 1000 == 999:
            capture.abandon(at_ns, 5000 * MS)
            continue
        prompt = int(draw.lognormvariate(6, 1)) + 1
        queue_ns = int(draw.expovariate(1 / (300 if 0.6 < index / count < 0.7 else 10)) * MS)
        prefill_ns = 8 * MS + prompt * draw.randrange(20_000, 30_000)
        capture.serve(at_ns, queue_ns, prefill_ns, prompt, key=f"{draw.getrandbits(128):032x}")
    return capture


def read_events(path, kind, fields):
    """The events of one kind in a capture. fields maps each one's name, in order, to int or str."""
    data, at, clock_ns, found = zlib.decompress(path.read_bytes()[len(HEADER) :]), 0, 0, []

    def unsigned():
        nonlocal at
        size = next(i for i in range(10) if data[at + i] < 128) + 1
        at += size
        return sum((byte & 127) << 7 * i for i, byte in enumerate(data[at - size : at]))

    def read(type_):
        nonlocal at
        if not (number := unsigned()):
            return None
        if type_ is int:
            return (number - 1) >> 1 ^ -((number - 1) & 1)
        at += number
        return data[at - number : at - 1].decode()

    while at < len(data):
        end, at = at + 2 + struct.unpack_from("<H", data, at)[0], at + 2
        is_wanted = unsigned() == kind
        clock_ns += read(int)
        if is_wanted:
            found.append({"time_ns": clock_ns} | {name: read(fields[name]) for name in fields})
        at = end
    return found
