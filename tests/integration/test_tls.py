"""TLS, on real OpenSSL: servers with memory BIOs and with sockets, and clients."""

import datetime
import os
import shutil
import signal
import socket
import ssl
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import client, nginx, secure, truth, ttft, vllm
from support.scripted import END, HEAD, ROLE, TOKEN, Scripted, accept, read_request
from support.server import ROOT, Server, Setup, free_port, wait_for
from support.truth import about

pytestmark = pytest.mark.usefixtures("_bpf")
FULL = pytest.mark.full
PROMPT = "a-prompt-in-confidence"
REQUEST = client.chat_request(PROMPT, {"Authorization": "Bearer a-key-in-confidence"})
UNREADABLE = "TLS that ttft cannot read"
CALLER = """if True:
    import http.client, ssl, subprocess, sys
    certificate, port, *child = sys.argv[3:]
    sys.stdin.read()
    context = ssl.create_default_context(cafile=certificate)
    connection = http.client.HTTPSConnection("127.0.0.1", int(port), context=context)
    connection.request("POST", "/v1/completions", "{}")
    connection.getresponse().read()
    subprocess.run(child, check=True)
"""
NODE = """
    const [folder, port] = process.argv.slice(1);
    const read = (name) => require("fs").readFileSync(`${folder}/${name}.pem`);
    require("https").createServer({ key: read("key"), cert: read("cert") }, (request, reply) => {
        reply.writeHead(200, { "Content-Type": "text/event-stream" }).flushHeaders();
        setTimeout(() => reply.end('data: {"choices":[{"delta":{"content":"a"}}]}\\n\\n'), 100);
    }).listen(port, "127.0.0.1");
"""
OPENAI = """if True:
    import sys, openai
    api = openai.OpenAI(base_url=sys.stdin.readline().strip(), api_key="a-key-in-confidence")
    for _ in range(3):
        messages = [{"role": "user", "content": "a-prompt-in-confidence"}]
        stream = api.chat.completions.create(
            model="tiny", messages=messages, max_tokens=4, stream=True
        )
        print([event.id for event in stream][-1])
"""


@pytest.fixture(scope="module")
def server(_bpf, tmp_path_factory):
    with secure.serve(tmp_path_factory.mktemp("tls")) as running:
        yield running


def attach(folder, running, *options):
    return ttft.Trace(folder, running.pid, *options, binary=ttft.SANITIZED)


def has_breakpoints(pid):
    """A uprobe makes the code in a process's memory differ from the file that it was mapped from.

    The process's [uprobes] mapping is no sign: the kernel adds that only to single-step, and ttft
    probes instructions that the kernel emulates where it can.
    """
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            addresses, permissions, offset, _device, inode, *_path = line.split()
            if "x" not in permissions or inode == "0":
                continue
            start, end = (int(address, 16) for address in addresses.split("-"))
            with open(f"/proc/{pid}/map_files/{start:x}-{end:x}", "rb") as file:
                code = os.pread(file.fileno(), end - start, int(offset, 16))
            if os.pread(memory.fileno(), len(code), start) != code:
                return True
    return False


def check_interleaved(folder, running, count, *options):
    """Each first token must be dated within the server's own call that wrote it."""
    requests = [
        client.chat_request(PROMPT * (1 + i % 5 * 500), user=f"r{i}", wait_ms=i * 37 % 90)
        for i in range(count)
    ]
    with attach(folder, running, *options) as trace:
        client.ask_all(running, requests, 50)
    calls = {name: call for entry in running.truth() for name, call in entry.items()}
    assert len({record["response_id"] for record in trace.records}) == count
    for record in trace.records:
        sent = requests[int(record["response_id"][1:])].partition(b"\r\n\r\n")[2]
        assert (record["outcome"], record["output_tokens"]) == ("ok", 4)
        assert record["request_bytes"] == len(sent)
        assert None not in (record["upload_ms"], record["socket_wait_ms"], record["transmit_ms"])
        arrived = datetime.datetime.fromisoformat(record["start_time"]).timestamp()
        written = arrived - truth.wall_offset_ns() / 1e9 + record["server_ttft_ms"] / 1000
        before, after = calls[record["response_id"]]
        assert before - 0.001 <= written <= after + 0.001
    assert b"in-confidence" not in trace.all_bytes
    assert "TLS" not in trace.log


@pytest.mark.timing
@pytest.mark.parametrize("probes", ["auto", pytest.param("sys_exit", marks=FULL)])
def test_interleaved_streams_on_memory_bios_each_get_their_own_marks(tmp_path, server, probes):
    check_interleaved(tmp_path, server, 150, "--probes", probes)


@pytest.mark.timing
@FULL
@pytest.mark.parametrize("cipher", ["AES128-GCM-SHA256", "CHACHA20-POLY1305"])
def test_tls_1_2(tmp_path, cipher):
    with secure.serve(tmp_path, cipher) as running:
        check_interleaved(tmp_path, running, 20)


@pytest.mark.timing
@FULL
@pytest.mark.engine("llama.cpp")
@pytest.mark.parametrize("cipher", [None, "AES256-GCM-SHA384"])
def test_a_private_copy_of_a_newer_openssl(tmp_path, cipher):
    for name in "libssl.so.3", "libcrypto.so.3":
        shutil.copy(ROOT / ".engines/llama.cpp/lib" / name, tmp_path)
    with secure.serve(tmp_path, cipher, {"LD_LIBRARY_PATH": str(tmp_path)}) as running:
        assert f"{tmp_path}/libcrypto" in Path(f"/proc/{running.pid}/maps").read_text()
        check_interleaved(tmp_path, running, 20)


@pytest.mark.parametrize(("cipher", "options"), [("AES128-SHA256", []), (None, ["--no-uprobes"])])
def test_what_cannot_be_read_is_told_of(tmp_path, cipher, options):
    with secure.serve(tmp_path, cipher) as running:
        with attach(tmp_path, running, *options) as trace:
            assert client.ask(running, REQUEST).ttft_ms
            assert has_breakpoints(running.pid) == (not options)
        assert not has_breakpoints(running.pid)
    assert (UNREADABLE in trace.log, trace.records) == (True, [])


def test_a_plain_server_is_not_probed_though_it_has_openssl(tmp_path):
    def script(listener):
        with accept(listener) as sock:
            read_request(sock)
            ssl.MemoryBIO().write(b"this would hit a probe")
            sock.sendall(HEAD + TOKEN + END)

    with Scripted(script) as running, attach(tmp_path, running) as trace:
        client.ask(running, REQUEST)
        assert not has_breakpoints(running.pid)
    assert trace.record["outcome"] == "ok"


@pytest.mark.timing
def test_connections_from_before_the_trace_and_clients_that_leave(tmp_path, server):
    with server.connect() as idle, server.connect() as busy:
        client.exchange(idle, client.chat_request(wait_ms=0))
        busy.sendall(client.chat_request(wait_ms=0, max_tokens=400, user="unseen"))
        with attach(tmp_path, server) as trace:
            client.read_reply(busy)
            for name, sock in ("idle", idle), ("busy", busy), ("again", idle):
                client.exchange(sock, client.chat_request(user=name))
            client.abandon(server, client.chat_request(wait_ms=600), 0.1)
            trace.await_records(4)
    *whole, left = trace.records
    assert [record["response_id"] for record in whole] == ["idle", "busy", "again"]
    assert all(about(record["server_ttft_ms"], 100) for record in whole)
    assert (left["outcome"], about(left["waited_ms"], 100)) == ("abandoned", True)
    assert UNREADABLE not in trace.log


@pytest.mark.timing
def test_a_full_ring_loses_and_recovers(tmp_path, server):
    with attach(tmp_path, server, "--buffer", "64K") as trace, server.connect() as sock:
        trace.process.send_signal(signal.SIGSTOP)
        client.exchange(sock, client.chat_request(wait_ms=0, max_tokens=200))
        trace.process.send_signal(signal.SIGCONT)
        trace.await_records(1)
        client.exchange(sock, REQUEST)
    lost, next_one = trace.records
    assert (lost["outcome"], next_one["outcome"]) == ("lost", "ok")
    assert about(next_one["ttft_ms"], 100)
    assert UNREADABLE not in trace.log


def test_forged_and_broken_records_cost_only_their_connection(tmp_path, server):
    with attach(tmp_path, server) as trace:
        for junk in b"\x17\3\3\0\0", b"\x17\3\3\0\x11" + bytes(17), b"\x17\3\3\xff\xff", REQUEST:
            with server.connect() as sock:
                os.write(sock.fileno(), junk * 3)
                time.sleep(0.02)
        client.ask(server, REQUEST)
    assert (trace.record["outcome"], "TLS" in trace.log) == ("ok", False)


def test_killing_ttft_leaves_a_stream_whole(tmp_path, server):
    trace = attach(tmp_path, server).__enter__()
    with server.connect() as sock:
        sock.sendall(client.chat_request(wait_ms=0, max_tokens=200))
        time.sleep(0.1)
        trace.process.kill()
        assert client.read_reply(sock).raw.count(secure.ANSWER.encode()) == 200
    trace.process.wait()


@pytest.mark.timing
def test_the_marks_are_the_sockets(tmp_path):
    """The server blocks in OpenSSL, and nothing but its first handshake shows that it has TLS."""
    certificate = nginx.write_certificate(tmp_path)
    context, big = secure.server_context(certificate), client.chat_request("a" * 6_000_000)

    def script(listener):
        context.wrap_socket(accept(listener), server_side=True).close()
        with context.wrap_socket(accept(listener), server_side=True) as sock:
            for stall_s in 0.5, 0:
                time.sleep(stall_s)
                read_request(sock)
                sock.sendall(HEAD + TOKEN + END)
            read_request(sock)
            sock.sendall(HEAD)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            sock.sendall(TOKEN)
            time.sleep(0.1)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
            time.sleep(0.3)
            sock.sendall(END)
            read_request(sock)
            sock.settimeout(30)  # so the socket does not block, and writes come short
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            sock.sendall(HEAD + ROLE * 3000 + TOKEN + ROLE * 50000 + END)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)
            while read_request(sock):
                for data in HEAD, TOKEN, END:
                    sock.sendall(data)
                    time.sleep(0.002)

    with Scripted(script) as running, attach(tmp_path, running, "--buffer", "64M") as trace:
        secure.speak_tls(running, certificate).connect().close()
        wait_for(lambda: "already using TLS" in trace.log, "the probes")
        with running.connect() as sock:
            client.exchange(sock, big)
            sock.sendall(REQUEST[:-1])
            time.sleep(0.3)
            client.exchange(sock, REQUEST[-1:])
            client.exchange(sock, REQUEST)
            sock.sendall(REQUEST)
            time.sleep(0.4)
            client.read_reply(sock)
            for _ in range(8):
                client.exchange(sock, REQUEST)
    stalled, slow, corked, unread, *nagled = trace.records
    assert {record["outcome"] for record in trace.records} == {"ok"}
    assert stalled["socket_wait_ms"] > 200
    assert about(slow["upload_ms"], 300)
    assert about(corked["transmit_ms"], 100)
    assert unread["transmit_ms"] > 300
    assert any(about(record["transmit_ms"], 38) for record in nagled)


@FULL
def test_nginx_reads_ahead_and_is_probed_at_its_first_handshake(tmp_path, simulator):
    with (
        nginx.proxy(tmp_path, simulator.port, tls=True) as proxy,
        attach(tmp_path, proxy) as trace,
    ):
        proxy.connect().close()
        wait_for(lambda: "already using TLS" in trace.log, "the probes")
        replies = client.ask_all(proxy, client.mixed_requests(30), 10)
    served = [record for record in trace.records if record["side"] == "server"]
    assert sorted(r["response_id"] for r in served) == sorted(reply.id for reply in replies)
    assert {record["outcome"] for record in served} == {"ok"}


@pytest.mark.timing
@FULL
@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
@pytest.mark.parametrize("version", ["1.3", "1.2"])
def test_node_whose_own_builds_link_openssl_statically(tmp_path, version):
    port, certificate = free_port(), nginx.write_certificate(tmp_path)
    command = ["node", f"--tls-max-v{version}", "-e", NODE, tmp_path, port]
    starting = secure.speak_tls(Server(command, port, tmp_path), certificate)
    with starting as running, attach(tmp_path, running) as trace:
        client.ask_all(running, [REQUEST] * 10, 5)
    assert [about(record["server_ttft_ms"], 100) for record in trace.records] == [True] * 10


def curl(running, *options):
    body = REQUEST.partition(b"\r\n\r\n")[2].decode()
    command = ["curl", "-sSN", "--noproxy", "*", "--cacert", running.certificate, "-d", body]
    command += ["-H", "Content-Type: application/json", *options]
    return [*command, f"https://127.0.0.1:{running.port}{client.CHAT}"]


def trace_both_ends(folder, running, command, **how):
    """Gives the client's records, once they are found to agree with the server's."""
    capture = folder / "client.ttft"
    with attach(folder, running) as trace:
        result = ttft.run("run", "-w", capture, "-o", os.devnull, "--", *command, **how)
    assert (result.returncode, "TLS" in result.stderr) == (0, False), result.stderr
    records = ttft.report(capture)["requests"]
    for own, served in zip(records, trace.records, strict=True):
        assert (own["side"], own["outcome"], served["outcome"]) == ("client", "ok", "ok")
        assert own["response_id"] == served["response_id"]
        assert about(own["ttft_ms"] - own["client_delay_ms"], served["server_ttft_ms"])
    return records


@pytest.mark.timing
@pytest.mark.parametrize("options", [[], ["--tls-max", "1.2"]], ids=["1.3", "1.2"])
def test_curl_at_both_ends(tmp_path, server, options):
    (record,) = trace_both_ends(tmp_path, server, curl(server, *options))
    assert (record["output_tokens"], about(record["ttft_ms"], 100)) == (4, True)


def test_an_engines_own_calls_stay_unread(tmp_path, server):
    """A program of that name passes for vLLM. It makes one call, and its child another."""
    (tmp_path / "vllm").write_text(CALLER)
    command = [sys.executable, tmp_path / "vllm", "serve", "--ssl-certfile", server.certificate]
    command += [server.port, *curl(server)]
    with subprocess.Popen(map(str, command), stdin=subprocess.PIPE) as engine:
        with attach(tmp_path, engine) as trace:
            before = len(server.truth())
            engine.stdin.close()
            assert trace.process.wait(30) == 0
        assert (engine.wait(), len(server.truth())) == (0, before + 2)
    assert ("vLLM" in trace.log, "TLS" in trace.log, trace.records) == (True, False, [])


@pytest.fixture(scope="module")
def real(request, _bpf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    certificate = nginx.write_certificate(folder)
    flags = ["--ssl-certfile", certificate, "--ssl-keyfile", folder / "key.pem"]
    flags += ["--max-num-seqs", 64, *request.param.flags.split()]
    starting = vllm.with_sleeping_worker(request.param.release, folder, *flags)
    with secure.speak_tls(starting, certificate) as running:
        client.ask_all(running, client.mixed_requests(16), 8)  # the first ones import modules
        yield running


on_vllm = pytest.mark.parametrize(
    "real", [Setup("vllm", "--no-async-scheduling")], ids=str, indirect=True
)


@pytest.mark.timing
@FULL
@on_vllm
def test_vllm_with_50_streams_is_as_accurate_as_a_plain_one(tmp_path, real):
    """The two take turns, so that they meet the same noise."""
    flags = ["--max-num-seqs", 64, "--no-async-scheduling"]
    with vllm.with_sleeping_worker("vllm", tmp_path, *flags) as plain:
        client.ask_all(plain, client.mixed_requests(16), 8)
        seen = {plain: [], real: []}
        for running in [*seen] * 3:
            with ttft.Trace(tmp_path, running.pid) as trace:
                replies = client.ask_all(running, client.mixed_requests(400), 50)
            assert sorted(r["response_id"] for r in trace.records) == sorted(r.id for r in replies)
            seen[running] += trace.records
    worst = {}
    for running, records in seen.items():
        assert {(r["outcome"], r["join"], r["unattributed_ms"]) for r in records} == {
            ("ok", "exact", 0)
        }
        errors = truth.errors_ms(records, running.truth())
        for percent in 50, 95:
            found = {n: round(truth.percentile(values, percent), 2) for n, values in errors.items()}
            print(f"\n{'TLS' if running is real else 'plain'}: error at p{percent}, in ms: {found}")
        worst[running] = max(found.values())
    assert worst[real] <= max(1, 1.5 * worst[plain])


@pytest.mark.timing
@FULL
@on_vllm
def test_vllms_ttft_is_what_the_client_felt(tmp_path, real):
    with ttft.Trace(tmp_path, real.pid) as trace:
        replies = [client.ask(real, client.chat_request()) for _ in range(100)]
    gaps = [abs(a.ttft_ms - b["ttft_ms"]) for a, b in zip(replies, trace.records, strict=True)]
    print(f"\nmedian gap to the client: {statistics.median(gaps):.2f} ms")
    assert statistics.median(gaps) <= 1


@pytest.mark.timing
@FULL
@on_vllm
def test_curl_and_the_openai_client_at_both_ends_of_vllm(tmp_path, real):
    assert len(trace_both_ends(tmp_path, real, curl(real))) == 1
    command = [vllm.program("vllm", "python"), "-c", OPENAI]
    env = {**os.environ, "SSL_CERT_FILE": str(real.certificate), "no_proxy": "*"}
    url = f"https://127.0.0.1:{real.port}/v1\n"
    assert len(trace_both_ends(tmp_path, real, command, input=url, env=env)) == 3
