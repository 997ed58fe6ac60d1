"""Starts a real vLLM that scripts/install-engine.sh installed, with a mock GPU."""

import json

from support import model as real_model
from support.grpc_servers import GrpcServer
from support.server import ENGINE_PLUGIN, ROOT, Server, free_port

CONNECTOR = {
    "kv_connector": "TimedConnector",
    "kv_connector_module_path": "ttft_mock.connector",
    "kv_role": "kv_both",
}
WITH_CONNECTOR = "--kv-transfer-config " + json.dumps(CONNECTOR, separators=",:")
ENVIRONMENT = {
    "PYTHONPATH": str(ENGINE_PLUGIN),
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
VOCABULARY = SPECIAL_TOKENS + [f"<0x{byte:02X}>" for byte in range(256)]
SHAPE = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 16384,
    "vocab_size": len(VOCABULARY),
    "torch_dtype": "float16",
}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **SHAPE}


def program(release, name):
    return ROOT / ".engines" / release / "bin" / name


def write_model(folder, config=LLAMA, more_tokens=(), more_files=None):
    """A model with no weights, whose tokenizer gives one token a byte."""
    vocabulary = [*VOCABULARY, *more_tokens]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    files = {
        "config.json": config,
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": "</s>",
            "chat_template": "{% for m in messages %}{{ m['content'] }}{% endfor %}",
        },
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": vocabulary.index(token), "content": token, "special": True, **flags}
                for token in [*SPECIAL_TOKENS, *more_tokens]
            ],
            "decoder": {
                "type": "Sequence",
                "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}],
            },
            "model": {
                "type": "BPE",
                "byte_fallback": True,
                "vocab": {token: id_ for id_, token in enumerate(vocabulary)},
                "merges": [],
            },
        },
        **(more_files or {}),
    }
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def serve(release, model, folder, flags, env, own_network=False, port=None):
    """With --grpc or --grpc-port among the flags, the server's port is that of gRPC."""
    port = port or free_port()
    command = [program(release, "vllm"), "serve", model, "--host", "127.0.0.1", "--port", port]
    command += ["--enforce-eager", *flags]
    if "--grpc-port" in flags:
        port = flags[flags.index("--grpc-port") + 1]
    arguments = command, port, folder, {**ENVIRONMENT, **env}, own_network
    if "--grpc" in flags or "--grpc-port" in flags:
        return GrpcServer(*arguments, model=model)
    return Server(*arguments)


def with_sleeping_worker(
    release, folder, *flags, env=None, own_network=False, model=None, port=None
):
    """model is a folder from write_model(), if the plain Llama will not do."""
    model = model or write_model(folder / "model")
    flags = ["--served-model-name", "tiny", "--max-num-batched-tokens", 512, *flags]
    if "--max-num-seqs" not in flags:
        flags += ["--max-num-seqs", 16]
    env = {"HF_HUB_OFFLINE": "1", **(env or {})}
    return serve(release, model, folder, flags, env, own_network, port)


def with_grpc(folder, *flags, rust=False, own_network=True):
    """It serves smg's VllmEngine service, or with rust the Rust front end's Inference service."""
    flags = [*flags, "--grpc-port", free_port()] if rust else [*flags, "--grpc"]
    env = {"VLLM_USE_RUST_FRONTEND": str(int(rust))}
    return with_sleeping_worker("vllm", folder, *flags, env=env, own_network=own_network)


def with_real_model(folder):
    flags = ["--served-model-name", "tiny", real_model.NAME, "--max-model-len", 2048]
    flags += ["--max-num-batched-tokens", 512, "--max-num-seqs", 4]
    flags += ["--no-enable-prefix-caching", "--no-async-scheduling"]
    return serve(
        "vllm",
        real_model.download(),
        folder,
        flags,
        {"MOCK_WORKER": "model", "HF_HUB_OFFLINE": "1"},
    )
