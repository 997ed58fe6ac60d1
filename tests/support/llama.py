"""Starts the real llama-server that scripts/install-engine.sh installed."""

import json
import subprocess

from support import gguf
from support import model as small_model
from support.server import ROOT, Server, free_port

FOLDER = ROOT / ".engines/llama.cpp"
PROGRAM = FOLDER / "bin/llama-server"


def command(model, port, program=PROGRAM, slots=8, threads=1, more_flags=()):
    flags = ["--host", "127.0.0.1", "--port", port, "--offline", "--threads", threads]
    flags += ["--parallel", slots, "--ctx-size", 2048 * slots, "--batch-size", 512]
    return [program, "--model", model, "--alias", "tiny", "--threads-http", 40, *flags, *more_flags]


def serve(model, folder, release="llama.cpp", **options):
    port, installed = free_port(), ROOT / ".engines" / release
    options.setdefault("program", installed / "bin/llama-server")
    env = {"LD_LIBRARY_PATH": str(installed / "lib")}  # for a copy of the program
    return Server(command(model, port, **options), port, folder, env)


def timings_of(reply):
    """The timings that llama-server puts at the end of a reply."""
    text = reply.raw.decode()
    return json.JSONDecoder().raw_decode(text[text.rindex('"timings":') + len('"timings":') :])[0]


def real_model():
    path = FOLDER / f"{small_model.NAME.split('/')[1]}.gguf"
    return path if path.exists() else gguf.write_smollm(path, small_model.download())


def quantized_model():
    """The real model in 8 bits, which a CPU runs many times as fast."""
    path = real_model().with_suffix(".Q8_0.gguf")
    if not path.exists():
        quantize = [FOLDER / "bin/llama-quantize", real_model(), path, "Q8_0"]
        subprocess.run(quantize, check=True, capture_output=True)
    return path
