"""Seeds the libFuzzer targets, and runs each: fuzz.py [SECONDS [TARGET...]]

With no SECONDS, each gets a fixed number of runs from a fixed seed. Otherwise what it learns is
kept in build/fuzz/corpus.
"""

import gzip
import os
import pickle
import re
import shutil
import struct
import subprocess
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD, DATA = ROOT / "build/fuzz", ROOT / "tests/data"
MOST_BYTES = 16384
# The numbers of bpf/records.h.
OPEN, SEGMENT, READ, WRITE = range(4)
ENCRYPTING, ENCRYPTED, DECRYPTED = range(12, 15)
TCP, FRESH, TLS = 2, 4, 64
CAPTURE_COMMANDS, WHOLE_FILE, NEXT_CAPTURE = 11, 0x80, b"@next@"


def step(kind: int, data: bytes, flags: int = 0, ticks: int = 0) -> bytes:
    """As in tests/fuzz/script.h."""
    return b"\n@@" + struct.pack("<BBBBH", kind, flags, 0, 0, ticks) + data


def socket_seeds() -> Iterator[bytes]:
    """The units add their own."""
    for path in sorted(DATA.glob("sglang/*")) + sorted(DATA.glob("*/*.zmtp")):
        yield step(WRITE if "requests" in path.name else READ, path.read_bytes()[:2000])
    request = b'POST /generate HTTP/1.1\r\nContent-Length: 15\r\n\r\n{"stream":true}\x17'
    reply = b'HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: {"text":"a"}\n\n\x17'

    def sealed(text: bytes, tag: bytes) -> bytes:
        return b"\x17\3\3" + struct.pack(">H", len(text) + len(tag)) + bytes(len(text)) + tag

    body = b'{"stream":true,"user":"u","prompt":"a"}'
    head = b"POST /v1/completions HTTP/1.1\r\nAuthorization: Bearer k\r\nUser-Agent: a\r\n"
    for padding in range(3):  # the input's size chooses what --tenant takes
        yield step(READ, head + b"Content-Length: %d\r\n\r\n" % len(body) + body + b"\n" * padding)

    first, second = b"a" * 16, b"b" * 16
    yield b"".join(
        [
            step(OPEN, bytes(24), TCP | FRESH | TLS),
            step(SEGMENT, sealed(request, first), TCP | TLS, 1),
            step(READ, sealed(request, first), TCP | TLS, 2),
            step(DECRYPTED, first + request, 0, 3),
            step(ENCRYPTING, bytes(16) + reply, 0, 9),
            step(ENCRYPTED, second, 0, 9),
            step(WRITE, sealed(reply, second), TCP | TLS, 10),
        ]
    )


def bodies(path: Path) -> Iterator[bytes]:
    """The messages in a ZMTP stream, as steps."""
    stream, tag = path.read_bytes(), 0
    while len(stream) > 9:
        start = 9 if stream[0] & 2 else 2
        end = start + int.from_bytes(stream[1:start], "big")
        body, stream = stream[start:end], stream[end:]
        if 1 < len(body) < MOST_BYTES // 4:
            yield step(WRITE if "requests" in path.name else READ, body, tag)
        tag = body[0] + 1 if len(body) == 1 else 0


def trtllm_messages() -> Iterator[bytes]:
    sys.path.insert(0, str(ROOT / "tests/fakes/trtllm"))
    classes: Any = __import__("tensorrt_llm.messages").messages
    request = classes.GenerationRequest([1, 2], classes.SamplingParams(max_tokens=2), True, 5)
    result = classes.LlmResult(1, False, classes.PyResult(True), 0)
    times = {"first_scheduled_time": 1.0, "first_token_time": 1.5, "kv_cache_transfer_end": 0.5}
    for kind, message in [
        (WRITE, request),
        (READ, [classes.ResponseWrapper(classes.LlmResponse(9, None, result, 5), times)]),
        (READ, [classes.LlmResponse(9, None, result, 5)]),
        (READ, [classes.PostprocWorker.Output(5, None, True), classes.ErrorResponse(5, "no", 9)]),
        (WRITE, classes.CancellingRequest(5)),
    ]:
        yield step(kind, pickle.dumps(message) + bytes(32))


def message_seeds() -> Iterator[bytes]:
    yield b"".join(trtllm_messages())
    for requests in sorted(DATA.glob("sglang/*.requests")) + sorted(DATA.glob("*/requests.zmtp")):
        outputs = requests.with_name(requests.name.replace("requests", "outputs"))
        yield b"".join([*bodies(requests)][:3] + [*bodies(outputs)][:3])
        yield from [*bodies(requests)][:8] + [*bodies(outputs)][:8]


def thinned(events: bytes) -> bytes:
    """The first few events of each kind, so that a small input has them all."""
    kept, counts = bytearray(), [0] * 256
    while events:
        size = 2 + int.from_bytes(events[:2], "little")
        counts[events[2]] += size
        kept += events[:size] * (counts[events[2]] - size < 300 and size < 4000)
        events = events[size:]
    return bytes(kept)


def capture_seeds() -> Iterator[bytes]:
    pairs = [("client", "router"), ("router", "r1"), ("r1", "r2")]
    for names in pairs:
        files = [(DATA / f"hops/gateway/{name}.ttft").read_bytes() for name in names]
        both = NEXT_CAPTURE.join(zlib.decompress(file[8:])[:8000] for file in files)
        yield from (bytes([command]) + both for command in range(CAPTURE_COMMANDS))
    for path in sorted({*DATA.glob("**/*.ttft")} - {*DATA.glob("night/*[1-9].ttft")}):
        events = zlib.decompress(path.read_bytes()[8:])
        for command in range(CAPTURE_COMMANDS):
            yield bytes([command]) + (thinned(events) if command % 2 else events[:8000])
            yield bytes([command]) + (events[:8000] if command % 2 else thinned(events))
        yield bytes([WHOLE_FILE]) + path.read_bytes()[:1000]
        yield bytes([WHOLE_FILE]) + gzip.compress(path.read_bytes()[:1000], mtime=0)


def file_seeds() -> Iterator[bytes]:
    yield b'{"prompt":"a","max_tokens":3}\n{"messages":[{"role":"user","content":"b"}]}\n"c"\n'
    line = b'{"timestamp":%d,"input_length":%d,"output_length":2,"hash_ids":[1,%d]}\n'
    yield b"".join(line % row for row in [(9, 600, 2), (0, 1024, 3), (9, 700, 2)])
    for path in sorted(DATA.glob("clients/*.gz")):
        text = gzip.decompress(path.read_bytes())
        yield b"".join(text.splitlines(keepends=True)[:2]) if ".jsonl" in path.name else text


def server_seeds() -> Iterator[bytes]:
    """The first byte is as in tests/fuzz/servers.c."""
    state = struct.pack("<6I2q", 0, 2, 0, 130101, 1, 0, 1, 0).ljust(64, b"\0")
    texts = [struct.pack("<II48s", kind, 1, b"0000:01:00.0 gemm") for kind in (65, 66)]
    works = [struct.pack("<6IQ2q", kind, 1, 1, 0, 7, 1, 8, 10, 20) for kind in (64, 1, 4, 6)]
    yield b"\0" + state + b"".join(texts + works)
    source = b"int _Z1fv(int *a) { return *a; } int main(int n) { int a[n]; return _Z1fv(a); }"
    command = ["clang", "-xc", "-w", "-shared", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro"]
    subprocess.run([*command, "-fPIC", "-o", BUILD / "seed.so", "-"], input=source, check=True)
    yield b"\1" + (BUILD / "seed.so").read_bytes()
    files = [
        "async-scheduling: true\ntensor_parallel_size: 2\ndisable_overlap_scheduler: false\n",
        "a: &a {tp-size: 0x2, pp_size: '2'}\n<<: [*a, {async-scheduling: no}]\n",
        "0.10.2+cpu",
        "1000-2000 r-xp 00001000 fe:00 12 /lib/libc.so.6 (deleted)\n",
        f"0::/kubepods/pod{'a' * 32}/crio-{'b' * 64}.scope\n",
    ]
    flags = "--port=80 --config a.yaml -tp 2 --no-async-scheduling"
    for line in (
        "vllm serve",
        "python -m sglang.launch_server",
        "trtllm-serve",
        "VLLM::EngineCore_DP1",
    ):
        for text in files:
            yield "\0".join(["\2" + f"{line} {flags}".replace(" ", "\0"), text]).encode()


def python_memory(at: dict[str, int], debug_offsets: dict[int, int]) -> bytes:
    """One thread in a function that calls itself. The addresses are as in tests/fuzz/pythons.c."""
    base, memory = 0x2000_0000_0000, bytearray(5000)
    interpreter, thread, cframe, inner, outer, code = 2048, 3072, 3400, 3584, 3712, 4096
    name, file, table = 4608, 4736, 4864
    pointers = [
        (0, "runtime_interpreters", interpreter),
        (interpreter, "interpreter_threads", thread),
        (thread, "thread_cframe", cframe),
        (thread, "thread_frame", inner) if at["thread_frame"] else (cframe, "cframe_frame", inner),
        (inner, "frame_previous", outer),
        (inner, "frame_instruction", code + at["code_instructions"] + 2),
        (inner, "frame_code", code),
        (outer, "frame_code", code),
        (code, "code_file", file),
        (code, "code_name", name),
        (code, "code_qualified_name", name),
        (code, "code_line_table", table),
    ]
    words = {owner + at[member]: base + target for owner, member, target in pointers}
    words |= {thread + at["thread_id"]: 0x10000, code + at["code_first_line"]: 7}
    for address, type_ in (code, 1), (name, 2), (file, 2), (table, 3):
        words |= {address: 1, address + 8: type_, address + 16: 4}
    words |= {name + 32: 0x64, name + at["ascii_data"]: 0x6E616D65, table + 32: 0x0180_02E8}
    words |= {file + 32: 0x28, file + at["compact_data"]: 0x0079_0070_002E_20AC}
    for address, word in (words | debug_offsets).items():
        struct.pack_into("<Q", memory, address, word)
    return bytes(memory)


def python_seeds() -> Iterator[bytes]:
    """A process for each row of ttft's tables. From 3.13, it declares the offsets of 3.12."""
    tables = (ROOT / "user/probe/profile/python_layout.c").read_text()
    at: dict[str, int] = defaultdict(int)
    for minor, text in enumerate(re.findall(r"\{ (\.[^{}]*\d) \}", tables), 10):
        row = {member: int(number) for member, number in re.findall(r"\.(\w+) = (\d+)", text)}
        declared = {}
        if "minor" in row:
            at = defaultdict(int, row)
        else:
            at |= {"thread_frame": 64, "frame_owner": 70, "ascii_bytes": at["ascii_data"]}
            declared = {8 * index: at[member] for member, index in row.items()}
            declared |= {0: int.from_bytes(b"xdebugpy", "little"), 8: 0x030000F0 | minor << 16}
            declared[8 * row["runtime_interpreters"]] = at["runtime_interpreters"] = 1600
        yield bytes([minor]) + python_memory(at, declared)


def call_seeds() -> Iterator[bytes]:
    """Each probe in turn, with the same few numbers."""
    for values in b"\1\1\1\1", b"\1\2\3\1\2", b"\0\1\0\1":
        yield b"".join(step(i % 32, values, 0, i) for i in range(96))


def stack_seeds() -> Iterator[bytes]:
    """Chains of frame pointers, and stacks that are all return addresses. See stacks.c."""
    for code in range(4, 4_000_000, 200_004):
        for python in [2], [(1 | 2 << 3) << 2 | 2, 6, 64 << 2 | 1, 2, 256 << 2 | 1]:
            chain = [word for i in range(1, 40) for word in (16 * i << 2 | 1, code + 4096 * i)]
            for stack in chain, [code] * 80:
                words = [2, 2, code, 1, 1, *python, *stack]
                yield struct.pack(f"<{len(words)}I", *words)


# Each with its seeds, its largest input, and how many runs a short test makes.
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], int, int]] = {
    "captures": (capture_seeds, MOST_BYTES, 1500),
    "sockets": (socket_seeds, MOST_BYTES, 3000),
    "messages": (message_seeds, MOST_BYTES, 5000),
    "servers": (server_seeds, MOST_BYTES, 2000),
    "pythons": (python_seeds, MOST_BYTES, 3000),
    "stacks": (stack_seeds, MOST_BYTES // 4, 2000),
    "calls": (call_seeds, MOST_BYTES // 4, 2000),
    "files": (file_seeds, 32 * MOST_BYTES, 500),
}


def fuzz(name: str, seconds: int) -> bool:
    make_seeds, most_bytes, runs = TARGETS[name]
    seeds, corpus = BUILD / "seeds" / name, BUILD / "corpus" / name
    shutil.rmtree(seeds, ignore_errors=True)
    for folder in seeds, corpus:
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(make_seeds()):
        (seeds / str(number)).write_bytes(seed)
    if name == "sockets":
        environment = {**os.environ, "FUZZ_SEEDS": str(seeds)}
        subprocess.run(ROOT / "build/units", env=environment, cwd=ROOT, capture_output=True)
    limits = [f"-max_len={most_bytes}", "-timeout=20", "-malloc_limit_mb=256", "-close_fd_mask=2"]
    limits.append("-entropic=0")  # with this many features, that schedule takes most of the time
    length = [f"-max_total_time={seconds}", corpus] if seconds else ["-seed=1", f"-runs={runs}"]
    command = [BUILD / name, *limits, f"-artifact_prefix={BUILD}/{name}-", *length, seeds]
    environment = {**os.environ, "UBSAN_OPTIONS": "print_stacktrace=1"}
    # Up to LLVM 16 and GCC 13, that interceptor can crash the leak check after a dlopen().
    environment["ASAN_OPTIONS"] = "intercept_tls_get_addr=0"
    result = subprocess.run(
        list(map(str, command)), env=environment, stderr=subprocess.PIPE, errors="replace"
    )
    lines = [line for line in result.stderr.splitlines() if not line.startswith(("#", '"'))]
    shown = lines[-60:] if result.returncode else [x for x in lines if x.startswith("Done")]
    print(f"{name}:", "\n".join(shown), flush=True)
    return not result.returncode


def main() -> None:
    seconds, names = int(sys.argv[1]) if sys.argv[1:] else 0, sys.argv[2:] or list(TARGETS)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        sys.exit(not all(list(threads.map(lambda name: fuzz(name, seconds), names))))


if __name__ == "__main__":
    main()
