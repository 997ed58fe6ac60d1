"""Starts a real SGLang that scripts/install-engine.sh installed, with a mock GPU."""

from support.grpc_servers import GrpcServer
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
GRPC_MODE = "--smg-grpc-mode"
DEFAULTS = {
    "--served-model-name": "tiny",
    "--chunked-prefill-size": 512,
    "--max-running-requests": 16,
    "--max-total-tokens": 65536,
    "--device": "cpu",
    "--load-format": "dummy",
    "--attention-backend": "torch_native",
}


def with_sleeping_worker(release, folder, *flags, env=None, as_module=False, own_network=True):
    """as_module starts it with python -m sglang.launch_server, and not sglang serve.

    It needs a network namespace, because torch.distributed's store listens on every address.
    """
    port, model = free_port(), write_model(folder / "model")
    if as_module:
        command = [program(release, "python"), "-m", "sglang.launch_server"]
    else:
        command = [program(release, "sglang"), "serve"]
    command += ["--model-path", model, "--host", "127.0.0.1", "--port", port]
    command += [word for pair in DEFAULTS.items() if pair[0] not in flags for word in pair]
    path = str(ENGINE_PLUGIN)
    if release == "sglang-0.5.10":
        path += f":{ENGINE_PLUGIN}/sglang_0_5"
    env = {**ENVIRONMENT, "PYTHONPATH": path, **(env or {})}
    arguments = [*command, *flags], port, folder, env, own_network
    return GrpcServer(*arguments, model=model) if GRPC_MODE in flags else Server(*arguments)


def with_grpc(folder, *flags, own_network=True):
    """It serves smg's SglangScheduler service, which SGLang 1.0 no longer does."""
    flags = [GRPC_MODE, "--smg-http-sidecar-port", free_port(), "--enable-metrics", *flags]
    return with_sleeping_worker("sglang-0.5.23", folder, *flags, own_network=own_network)


def disaggregated(release, folder, role, *flags, transfer_ms=0, env=None, own_network=True):
    """A prefill or a decode server. Neither calls the other, and no KV cache is really sent."""
    flags = ["--disaggregation-mode", role, "--disaggregation-bootstrap-port", free_port(), *flags]
    # The mock replaces the backend. Naming the default one would import its library.
    flags += ["--disaggregation-transfer-backend", "fake" if role == "decode" else "nixl"]
    if role == "prefill":
        flags += ["--disable-radix-cache"]  # sending a cached prefix needs CUDA in 0.5.23
    else:
        flags += ["--disaggregation-decode-retraction-backup", "none"]  # the default needs CUDA
    env = {"MOCK_TRANSFER_MS": str(transfer_ms), **(env or {})}
    return with_sleeping_worker(release, folder, *flags, env=env, own_network=own_network)
