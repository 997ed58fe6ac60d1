"""Runs other projects' load generators, which scripts/install-engine.sh installed."""

import os
import subprocess
import tempfile
from pathlib import Path

from support import vllm
from support.client import CHAT

TOOLS = ["vllm", "aiperf", "guidellm"]


def environment(folder):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub")}
    # A proxy that the environment names must not get the load.
    return {**os.environ, **vllm.ENVIRONMENT, **offline, "no_proxy": "127.0.0.1"}


def cache_model(folder):
    """Offline, AIPerf takes a tokenizer only from Hugging Face's cache, and not from a path."""
    cached, commit = folder / "hub/models--tiny", "0" * 40
    for name in ("refs", "snapshots"):
        (cached / name).mkdir(parents=True)
    (cached / "refs/main").write_text(commit)
    vllm.write_model(cached / "snapshots" / commit)


def vllm_command(port, tokenizer):
    command = [vllm.program("vllm", "vllm"), "bench", "serve", "--host", "127.0.0.1"]
    command += ["--port", port, "--model", "tiny", "--tokenizer", tokenizer]
    return [*command, "--dataset-name", "random", "--save-result", "--disable-tqdm"]


def for_vllm(port, count, concurrency, detailed):
    command = [*vllm_command(port, "./model"), "--backend", "openai-chat", "--endpoint", CHAT]
    command += ["--input-len", 40, "--output-len", 8, "--random-range-ratio", 0.7]
    command += ["--num-prompts", count, "--max-concurrency", concurrency]
    command += ["--result-filename", "vllm.json", *(["--save-detailed"] if detailed else [])]
    return command, "vllm.json"


def for_aiperf(port, count, concurrency, detailed):
    command = [vllm.program("aiperf", "aiperf"), "profile", "--url", f"http://127.0.0.1:{port}"]
    command += ["--model", "tiny", "--tokenizer", "tiny", "--endpoint-type", "chat"]
    command += ["--streaming", "--isl", 100, "--isl-stddev", 40, "--osl", 8, "--osl-stddev", 3]
    command += ["--request-count", count, "--concurrency", concurrency, "--random-seed", 1]
    command += [
        "--no-gpu-telemetry",
        "--no-server-metrics",
        "--ui",
        "none",
        "--artifact-dir",
        "out",
    ]
    if detailed:
        return command, "out/profile_export.jsonl"
    return [*command, "--export-level", "summary"], "out/profile_export_aiperf.json"


def for_guidellm(port, count, concurrency, detailed):
    lengths = "prompt_tokens=100,prompt_tokens_stdev=40,output_tokens=8,output_tokens_stdev=3"
    command = [vllm.program("guidellm", "guidellm"), "run", "--disable-progress"]
    command += ["--backend", f"kind=openai_http,target=http://127.0.0.1:{port},model=tiny"]
    command += ["--tokenizer", "kind=hf_auto,model=./model"]
    command += ["--data", f"kind=synthetic_text,{lengths}"]
    command += ["--profile", f"kind=concurrent,streams={concurrency}"]
    command += ["--constraint", f"kind=max_requests,count={count}"]
    # Its JSON always has each request's times, even with sample_size=0.
    kind = "json" if detailed else "csv"
    return [*command, "--output", f"kind={kind},path=benchmarks.{kind}"], f"benchmarks.{kind}"


def run(tool, server, folder, count, concurrency, detailed=True, flags=()):
    """Returns the result file. server is a vllm.with_sleeping_worker, or a proxy for one."""
    # Each tool saves its arguments, so the paths in them are relative.
    folder = Path(tempfile.mkdtemp(prefix=tool, dir=folder))
    vllm.write_model(folder / "model")
    cache_model(folder)
    build = {"vllm": for_vllm, "aiperf": for_aiperf, "guidellm": for_guidellm}[tool]
    command, name = build(server.port, count, concurrency, detailed)
    log = folder / "client.log"
    # timeout, unlike subprocess's own, also ends the tool's workers.
    command = ["timeout", "--kill-after", 10, 300, *command, *flags]
    with log.open("w") as output:
        options = {"cwd": folder, "env": environment(folder), "stdout": output, "stderr": output}
        code = subprocess.run(
            list(map(str, command)), stdin=subprocess.DEVNULL, **options
        ).returncode
    assert code == 0, log.read_text()[-6000:]
    return folder / name
