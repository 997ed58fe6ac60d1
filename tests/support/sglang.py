"""Starts a real SGLang that scripts/install-engine.sh installed, with a mock GPU."""

from support.server import ENGINE_PLUGIN, Server, free_port
from support.vllm import program, write_model

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "SGLANG_HOST_IP": "127.0.0.1",
    # Without a list of cores, SGLang allows only one rank for each NUMA node.
    "SGLANG_CPU_OMP_THREADS_BIND": "0|0|0|0",
    # Finding no NCCL, --tp-size uses Gloo.
    "SGLANG_NCCL_SO_PATH": "/nonexistent",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}
DEFAULTS = {
    "--served-model-name": "tiny",
    "--chunked-prefill-size": 512,
    "--max-running-requests": 16,
    "--max-total-tokens": 65536,
    "--device": "cpu",
    "--load-format": "dummy",
    "--attention-backend": "torch_native",
}


def with_sleeping_worker(release, folder, *flags, env=None, as_module=False):
    """as_module starts it with python -m sglang.launch_server, and not sglang serve."""
    port = free_port()
    if as_module:
        command = [program(release, "python"), "-m", "sglang.launch_server"]
    else:
        command = [program(release, "sglang"), "serve"]
    command += [
        "--model-path",
        write_model(folder / "model"),
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    command += [word for pair in DEFAULTS.items() if pair[0] not in flags for word in pair]
    path = str(ENGINE_PLUGIN)
    if release == "sglang-0.5.10":
        path += f":{ENGINE_PLUGIN}/sglang_0_5"
    env = {**ENVIRONMENT, "PYTHONPATH": path, **(env or {})}
    # torch.distributed's store listens on every address.
    return Server([*command, *flags], port, folder, env, own_network=True)
