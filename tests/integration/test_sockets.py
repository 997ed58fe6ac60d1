"""The kernel's side, on real sockets, with both kinds of probe. Times are what a script slept."""

import contextlib
import ctypes
import mmap
import os
import random
import signal
import socket
import struct
import tempfile
import threading
import time
import zlib

import pytest

from support import client, ttft
from support.scripted import END, HEAD, ROLE, TOKEN, Scripted, accept, chunk, read_request, sse
from support.server import wait_for
from support.truth import about

pytestmark = pytest.mark.usefixtures("_bpf")
REQUEST = client.chat_request()


@pytest.fixture(params=["auto", "sys_exit"])
def attach(request, tmp_path):
    def attach(server, *options):
        arguments = [server.pid, "--probes", request.param, *options]
        return ttft.Trace(tmp_path, *arguments, binary=ttft.SANITIZED)

    return attach


@pytest.fixture
def one(attach):
    """Traces one request to a server that reads it and then runs reply(sock)."""

    def one(reply, request=REQUEST, **where):
        def script(listener):
            with accept(listener) as sock:
                read_request(sock)
                reply(sock)

        with Scripted(script, **where) as server, attach(server) as trace:
            client.ask(server, request)
            trace.await_records(1)
        return trace.record

    return one


def timed(*steps):
    """A reply of (milliseconds, bytes) steps."""

    def reply(sock):
        start = time.monotonic()
        for at_ms, data in steps:
            time.sleep(max(0, start + at_ms / 1000 - time.monotonic()))
            sock.sendall(data)

    return reply


TOKEN_AT_100 = timed((0, HEAD), (100, TOKEN + END))


def serve_all(listener):
    def serve(sock):
        with sock, contextlib.suppress(OSError):
            while read_request(sock):
                TOKEN_AT_100(sock)

    def loop():
        while True:
            threading.Thread(target=serve, args=[accept(listener)], daemon=True).start()

    threading.Thread(target=loop, daemon=True).start()


@pytest.mark.timing
def test_a_role_only_event_is_the_first_byte_and_not_the_first_token(one):
    record = one(timed((5, HEAD + ROLE), (200, TOKEN + END)))
    assert about(record["first_byte_ms"], 5)
    assert about(record["ttft_ms"], 200)
    assert 0 < record["rtt_ms"] < 20
    assert record["transmit_ms"] == 0
    assert (record["engine"], record["prefill_ms"], record["outcome"]) == (None, None, "ok")


@pytest.mark.timing
@pytest.mark.parametrize("answer", [TOKEN, b""], ids=["answer", "no-answer"])
def test_reasoning_is_the_first_token(tmp_path, one, answer):
    record = one(timed((0, HEAD), (50, chunk(sse(reasoning="hm"))), (900, answer + END)))
    assert about(record["ttft_ms"], 50)
    assert about(record["first_answer_ms"], 900) if answer else record["first_answer_ms"] is None
    (capture,) = tmp_path.glob("*/*.ttft")
    told = ttft.run("report", capture).stdout, ttft.run("explain", capture).stdout
    assert ["reasoning" in text for text in told] == [bool(answer)] * 2


@pytest.mark.timing
def test_an_error_under_status_200_has_no_ttft(one):
    error = chunk(b'data: {"error": {"message": "no"}}\n\ndata: [DONE]\n\n')
    record = one(timed((0, HEAD), (50, error + END)))
    assert (record["outcome"], record["http_status"], record["ttft_ms"]) == ("error", 200, None)
    assert about(record["waited_ms"], 50)


@pytest.mark.timing
def test_a_request_and_an_event_split_at_every_byte(attach):
    def script(listener):
        with accept(listener) as sock:
            for _ in REQUEST:
                sock.recv(1)
            last = len(HEAD + ROLE + TOKEN) - len(b"\n\r\n")
            reply = HEAD + ROLE + TOKEN + END
            timed(*((200 * (i >= last), reply[i : i + 1]) for i in range(len(reply))))(sock)

    with Scripted(script) as server, attach(server) as trace:
        client.ask(server, REQUEST)
    assert about(trace.record["ttft_ms"], 200)


@pytest.mark.timing
def test_a_stream_that_never_ends_is_unfinished(attach):
    def script(listener):
        script.sock = accept(listener)
        read_request(script.sock)
        timed((50, HEAD + TOKEN))(script.sock)

    with Scripted(script) as server, contextlib.ExitStack() as later, attach(server) as trace:
        sock = later.enter_context(server.connect())
        sock.sendall(REQUEST)
        sock.recv(4096)
        time.sleep(0.1)
    assert (trace.record["outcome"], trace.record["total_ms"]) == ("unfinished", None)
    assert about(trace.record["ttft_ms"], 50)


@pytest.mark.timing
@pytest.mark.parametrize("call", ["writev", "sendmsg"])
def test_the_token_in_the_last_of_1024_iovecs(one, call):
    def reply(sock):
        pieces = [HEAD, *[ROLE, b""] * 511, TOKEN + END]
        time.sleep(0.1)
        sent = os.writev(sock.fileno(), pieces) if call == "writev" else sock.sendmsg(pieces)
        assert sent == sum(map(len, pieces))

    assert about(one(reply)["ttft_ms"], 100)


@pytest.mark.timing
def test_a_gzip_header_is_not_a_token(one):
    packer = zlib.compressobj(wbits=31)
    header = packer.flush(zlib.Z_SYNC_FLUSH)
    rest = packer.compress(sse(content="a")) + packer.flush()
    head = HEAD.replace(b"OK\r\n", b"OK\r\nContent-Encoding: gzip\r\n")
    record = one(timed((10, head + chunk(header)), (1000, chunk(rest) + END)))
    assert about(record["ttft_ms"], 1000)


@pytest.mark.timing
def test_waiting_for_a_free_worker_is_socket_wait(attach):
    busy = os.pipe()

    def script(listener):
        os.read(busy[0], 1)
        time.sleep(5)
        with accept(listener) as sock:
            read_request(sock)
            timed((4, HEAD + TOKEN + END))(sock)

    with Scripted(script) as server, attach(server) as trace, server.connect() as sock:
        sock.sendall(REQUEST)
        os.write(busy[1], b".")
        client.read_reply(sock)
    assert about(trace.record["socket_wait_ms"], 5000)
    assert about(trace.record["unattributed_ms"], 4)


@pytest.mark.timing
def test_nagle_holds_the_token_on_a_reused_connection(attach):
    def script(listener):
        with accept(listener, nodelay=False) as sock:
            while read_request(sock):
                timed((0, HEAD), (2, TOKEN), (4, END))(sock)

    with Scripted(script) as server, attach(server) as trace, server.connect() as sock:
        replies = [client.exchange(sock, REQUEST) for _ in range(8)]
    held = list(zip(trace.records, replies, strict=True))[3:]
    assert any(
        about(record["transmit_ms"], 36) and abs(record["ttft_ms"] - reply.ttft_ms) < 5
        for record, reply in held
    ), held


@pytest.mark.timing
def test_a_token_released_between_two_sends_is_dated_by_its_own_packet(one):
    def reply(sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        sock.sendall(HEAD + TOKEN)
        time.sleep(0.1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
        timed((300, TOKEN + END))(sock)

    assert about(one(reply)["transmit_ms"], 100)


@pytest.mark.timing
def test_a_full_client_window_is_transmit_and_short_writes_lose_nothing(attach):
    def script(listener):
        with accept(listener) as sock:
            read_request(sock)
            sock.settimeout(30)  # so the socket does not block, and writes come short
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            sock.sendall(HEAD + ROLE * 3000 + TOKEN + ROLE * 50000 + END)
            sock.recv(1)

    with Scripted(script) as server, attach(server, "--buffer", "64M") as trace:
        with server.connect() as sock:
            sock.sendall(REQUEST)
            sock.recv(1, socket.MSG_PEEK)  # the server has begun to write
            time.sleep(0.4)
            client.read_reply(sock)
        trace.await_records(1)
    assert trace.record["outcome"] == "ok"
    assert about(trace.record["ttft_ms"], 400)
    assert trace.record["transmit_ms"] > 300


@pytest.mark.timing
def test_a_full_server_window_is_socket_wait_and_a_slow_client_is_upload(attach):
    big = client.chat_request("a" * 8_000_000)

    def script(listener):
        with accept(listener) as sock:
            sock.recv(1, socket.MSG_PEEK)
            time.sleep(0.5)
            while read_request(sock):
                sock.sendall(HEAD + TOKEN + END)

    with Scripted(script) as server, attach(server) as trace, server.connect() as sock:
        client.exchange(sock, big)
        sock.sendall(REQUEST[:-1])
        time.sleep(0.3)
        client.exchange(sock, REQUEST[-1:])
    stalled, slow = trace.records
    assert stalled["socket_wait_ms"] > 450 > 250 > stalled["upload_ms"]
    assert (stalled["model"], stalled["request_bytes"]) == ("tiny", len(big.split(b"\r\n\r\n")[1]))
    assert about(slow["upload_ms"], 300)


@pytest.mark.timing
@pytest.mark.parametrize("call", ["read", "readv", "recvmsg"])
def test_each_way_to_read(attach, call):
    def script(listener):
        with accept(listener) as sock:
            sock.recv(4096, socket.MSG_PEEK)
            buffers = [bytearray(7), bytearray(0), bytearray(4096)]
            if call == "read":
                os.read(sock.fileno(), 4096)
            elif call == "readv":
                os.readv(sock.fileno(), buffers)
            else:
                sock.recvmsg_into(buffers)
            time.sleep(0.1)
            os.write(sock.fileno(), HEAD + TOKEN + END)

    with Scripted(script) as server, attach(server) as trace:
        client.ask(server, REQUEST)
    assert about(trace.record["ttft_ms"], 100)
    assert trace.record["model"] == "tiny"


@pytest.mark.timing
def test_ipv6(one):
    record = one(TOKEN_AT_100, family=socket.AF_INET6, address=("::1", 0))
    assert record["peer"].startswith("[::1]:")
    assert about(record["ttft_ms"], 100)


@pytest.mark.timing
def test_a_unix_socket_has_no_arrival_and_says_so(one, tmp_path):
    record = one(TOKEN_AT_100, family=socket.AF_UNIX, address=str(tmp_path / "s"))
    assert about(record["ttft_ms"], 100)
    assert (record["network_ms"], record["socket_wait_ms"], record["peer"]) == (None, None, None)
    assert "server_ttft_ms" in record["estimated"]


@pytest.mark.timing
def test_connections_from_before_the_attach(attach):
    with Scripted(serve_all) as server, server.connect() as idle, server.connect() as midway:
        client.exchange(idle, REQUEST)
        midway.sendall(REQUEST[:50])
        with attach(server) as trace:
            client.exchange(midway, REQUEST[50:])
            for sock in idle, midway:
                client.exchange(sock, REQUEST)
    assert [about(record["ttft_ms"], 100) for record in trace.records] == [True, True]


def leave_by(sock, how):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", how == "reset", 0))


@pytest.mark.timing
@pytest.mark.parametrize("how", ["fin", "reset"])
def test_a_client_that_leaves(attach, how):
    with Scripted(serve_all) as server, attach(server) as trace:
        with server.connect() as sock:
            sock.sendall(REQUEST)
            sock.recv(4096)
            leave_by(sock, how)
        trace.await_records(1)
    assert (trace.record["outcome"], trace.record["ttft_ms"]) == ("abandoned", None)
    assert about(trace.record["waited_ms"], 0)


@pytest.mark.timing
@pytest.mark.parametrize("how", ["fin", "reset"])
def test_a_client_that_leaves_before_its_request_is_read(attach, how):
    def script(listener):
        with accept(listener) as sock:
            time.sleep(0.5)
            sock.recv(4096)

    with Scripted(script) as server, attach(server) as trace:
        with server.connect() as sock:
            sock.sendall(REQUEST)
            time.sleep(0.2)
            leave_by(sock, how)
        trace.await_records(1)
    assert (trace.record["outcome"], trace.record["model"]) == ("abandoned", "tiny")
    assert about(trace.record["waited_ms"], 200)


def test_garbage_costs_only_its_own_connection(attach):
    noise = random.Random(1).randbytes(3000)
    with Scripted(serve_all) as server, attach(server) as trace, server.connect() as good:
        for garbage in noise, b"POST " + noise, REQUEST[:60] + noise, b"\xff" + noise:
            client.abandon(server, garbage, 0.01)
            client.exchange(good, REQUEST)
    assert [record["outcome"] for record in trace.records] == ["ok"] * 4


@pytest.mark.parametrize(("opening", "name"), [(b"\x16\3\1\2\0", "TLS")])
def test_a_protocol_that_cannot_be_read_is_named(attach, opening, name):
    with Scripted(serve_all) as server, attach(server, "--no-uprobes") as trace:
        client.abandon(server, opening, 0)
        wait_for(lambda: f"connections use {name}" in trace.log, "the warning")


@pytest.mark.timing
def test_children_are_traced_and_other_processes_are_not(attach):
    def script(listener):
        sock = accept(listener)
        if not os.fork():
            read_request(sock)
            TOKEN_AT_100(sock)
            os._exit(0)
        os.wait()

    with Scripted(script) as server, Scripted(serve_all) as other, attach(server) as trace:
        client.ask(other, REQUEST)
        client.ask(server, REQUEST)
    assert trace.record["pid"] not in (server.pid, other.pid)
    assert about(trace.record["ttft_ms"], 100)


@pytest.mark.timing
def test_a_worker_that_is_handed_its_connections_is_timed_from_the_second(attach):
    ours, theirs = socket.socketpair()

    def script(_):
        for _ in range(2):
            with socket.socket(fileno=socket.recv_fds(theirs, 1, 1)[1][0]) as sock:
                read_request(sock)
                TOKEN_AT_100(sock)

    with (
        Scripted(script) as worker,
        socket.create_server(("127.0.0.1", 0)) as listener,
        attach(worker) as trace,
    ):
        for _ in range(2):
            with socket.create_connection(listener.getsockname()) as sock:
                with accept(listener) as accepted:
                    socket.send_fds(ours, [b"."], [accepted.fileno()])
                client.exchange(sock, REQUEST)
    first, second = trace.records
    assert (first["outcome"], first["ttft_ms"]) == ("ok", None)
    assert about(second["ttft_ms"], 100)


def test_sendfile_is_reported_and_its_request_lost(attach):
    def script(listener):
        with accept(listener) as sock, tempfile.TemporaryFile(buffering=0) as file:
            read_request(sock)
            sock.sendall(HEAD)
            os.sendfile(sock.fileno(), file.fileno(), 0, file.write(TOKEN))
            sock.sendall(END)

    with Scripted(script) as server, attach(server) as trace:
        client.ask(server, REQUEST)
    assert trace.record["outcome"] == "lost"
    assert "sendfile" in trace.log


def receive_by_io_uring(sock):
    setup, enter, receive, entries_at = 425, 426, 27, 0x10000000
    libc, parameters = ctypes.CDLL(None), ctypes.create_string_buffer(120)
    buffer = ctypes.create_string_buffer(4096)
    fd = libc.syscall(setup, 1, parameters)
    (tail_at,) = struct.unpack_from("I", parameters, 44)
    ring, entries = mmap.mmap(fd, 4096), mmap.mmap(fd, 64, offset=entries_at)
    entries[:28] = struct.pack(
        "BBHiQQI", receive, 0, 0, sock.fileno(), 0, ctypes.addressof(buffer), 4096
    )
    struct.pack_into("I", ring, tail_at, 1)
    assert libc.syscall(enter, fd, 1, 1, 1, None, ctypes.c_size_t(0)) == 1
    assert buffer.value == REQUEST


@pytest.mark.parametrize("replies", [True, False])
def test_io_uring_is_reported(attach, replies):
    def script(listener):
        with accept(listener) as sock:
            receive_by_io_uring(sock)
            if replies:
                sock.sendall(HEAD + TOKEN + END)

    with Scripted(script) as server, attach(server) as trace:
        client.ask(server, REQUEST)
        wait_for(lambda: "io_uring" in trace.log, "the warning")
    assert not trace.records


@pytest.mark.timing
def test_a_full_ring_loses_counts_and_recovers(attach):
    def script(listener):
        with accept(listener) as sock:
            read_request(sock)
            sock.sendall(HEAD + ROLE * 5000 + TOKEN + END)
            read_request(sock)
            TOKEN_AT_100(sock)

    with Scripted(script) as server, attach(server, "--buffer", "64K") as trace:
        sock = server.connect()
        trace.process.send_signal(signal.SIGSTOP)
        assert client.exchange(sock, REQUEST).ttft_ms  # the server does not wait for ttft
        trace.process.send_signal(signal.SIGCONT)
        trace.await_records(1)
        client.exchange(sock, REQUEST)
        sock.close()
    lost, next_one = trace.records
    assert (lost["outcome"], lost["events_lost"], lost["ttft_ms"]) == ("lost", True, None)
    assert about(next_one["ttft_ms"], 100)
    assert ttft.report(trace.capture)["runs"][0]["events_lost"] > 0
    assert "io_uring" not in trace.log
