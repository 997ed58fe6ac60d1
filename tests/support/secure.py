"""TLS for the tests' servers. Run as a program, it is an asyncio server, which uses memory BIOs."""

import argparse
import asyncio
import contextlib
import json
import os
import ssl
import sys
import time
from pathlib import Path

from support import nginx, server
from support.client import is_whole
from support.scripted import END, HEAD, ROLE, chunk

ANSWER = "an-answer-in-confidence"


def server_context(certificate, cipher=None):
    """Naming a cipher picks TLS 1.2."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, Path(certificate).with_name("key.pem"))
    if cipher:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(f"ECDHE-ECDSA-{cipher}")
    return context


def speak_tls(running, certificate):
    """Makes the server's connect() return TLS sockets."""
    connect, context = running.connect, ssl.create_default_context(cafile=certificate)
    running.connect = lambda: context.wrap_socket(connect(), server_hostname="127.0.0.1")
    running.certificate = certificate
    return running


def serve(folder, cipher=None, env=None):
    port, certificate = server.free_port(), nginx.write_certificate(folder)
    command = [sys.executable, "-m", "support.secure", port, "--ssl-certfile", certificate]
    command += ["--cipher", cipher] if cipher else []
    env = {"PYTHONPATH": server.PYTHONPATH, **(env or {})}
    return speak_tls(server.Server(command, port, folder, env), certificate)


async def reply(writer, request, truth):
    """The request says what its reply's id is, and how long the first token takes."""
    event = {"id": request.get("user", "a"), "choices": [{"delta": {"content": ANSWER}}]}
    token = chunk(b"data: %s\n\n" % json.dumps(event).encode())
    writer.write(HEAD + ROLE)
    await asyncio.sleep(request.get("wait_ms", 100) / 1000)
    before = time.monotonic()
    writer.write(token)
    print(json.dumps({event["id"]: [before, time.monotonic()]}), file=truth, flush=True)
    for _ in range(request.get("max_tokens", 1) - 1):
        await asyncio.sleep(0.002)
        writer.write(token)
    writer.write(END)


async def main(options, truth):
    async def converse(reader, writer):
        raw = b""
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                raw += data
                if raw.startswith(b"GET"):
                    writer.write(HEAD + END)
                elif is_whole(raw):
                    await reply(writer, json.loads(raw.partition(b"\r\n\r\n")[2]), truth)
                else:
                    continue
                raw = b""
        writer.close()

    context = server_context(options.ssl_certfile, options.cipher)
    listener = await asyncio.start_server(converse, "127.0.0.1", options.port, ssl=context)
    await listener.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("port", type=int)
    parser.add_argument("--ssl-certfile")
    parser.add_argument("--cipher")
    with open(os.environ["MOCK_TRUTH"], "a") as log:
        asyncio.run(main(parser.parse_args(), log))
