"""Real vLLM with its optional features on, and the requests that use them.

It takes three servers: a model either pools or generates, and only gpt-oss streams built-in tools.
"""

import base64
import contextlib
import json
import random
import struct
import zlib

from support import client, vllm
from support.server import WITH_GPU, Server, free_port

DRAFTS = 3  # the worker rejects the last, so a decode step gives this many tokens
SPECULATION = [
    "--speculative-config",
    json.dumps({"method": "ngram", "num_speculative_tokens": DRAFTS}),
]
ITERATION_DETAILS = ["--enable-logging-iteration-details"]
TOOL_PARSER = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
ADAPTERS = ["adapter-a", "adapter-b"]  # a request names one as its model
PIXELS_A_TOKEN = 28  # along each side
TOOL_S = 0.3

VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
HARMONY_TOKENS = {
    "return": 200002,
    "channel": 200005,
    "start": 200006,
    "end": 200007,
    "message": 200008,
    "call": 200012,
}


def write_vision_model(folder):
    """A Qwen2-VL, whose prompt grows with its image."""
    ids = {name: len(vllm.VOCABULARY) + index for index, name in enumerate(VISION_TOKENS)}
    config = {
        **vllm.SHAPE,
        **ids,
        "architectures": ["Qwen2VLForConditionalGeneration"],
        "model_type": "qwen2_vl",
        "vocab_size": len(vllm.VOCABULARY) + len(ids),
        "num_key_value_heads": 2,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "rope_scaling": {"type": "mrope", "mrope_section": [8, 12, 12]},
        "vision_config": {"depth": 1, "embed_dim": 32, "hidden_size": 128, "num_heads": 2},
    }
    processor = {
        "processor_class": "Qwen2VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessor",
        "min_pixels": (2 * PIXELS_A_TOKEN) ** 2,
        "max_pixels": (40 * PIXELS_A_TOKEN) ** 2,
    }
    files = {"preprocessor_config.json": processor}
    return vllm.write_model(folder, config, VISION_TOKENS.values(), files)


def write_harmony_model(folder):
    """A gpt-oss. vLLM encodes its prompts with the Harmony library, and not with our tokenizer."""
    config = {
        **vllm.SHAPE,
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "vocab_size": 201088,
        "num_key_value_heads": 2,
    }
    stops = {"eos_token_id": [HARMONY_TOKENS["return"], HARMONY_TOKENS["call"]]}
    return vllm.write_model(folder, config, more_files={"generation_config.json": stops})


def adapter_flags(folder):
    """Two adapters and one slot, so a request for one waits while the other is in use."""
    modules = [f"{name}={folder / name}" for name in ADAPTERS]
    return ["--enable-lora", "--max-loras", 1, "--lora-modules", *modules]


def generating_server(release, folder, *flags):
    """With images, speculation, tool calls, adapters, a KV connector and iteration records."""
    flags = [*flags, *SPECULATION, *TOOL_PARSER, *adapter_flags(folder), *ITERATION_DETAILS]
    flags += [*vllm.WITH_CONNECTOR.split(), "--limit-mm-per-prompt", '{"video": 0}']
    model = write_vision_model(folder / "model")
    return vllm.with_sleeping_worker(release, folder, *flags, model=model, env=dict(WITH_GPU))


def pooling_server(release, folder, *flags):
    return vllm.with_sleeping_worker(release, folder, "--runner", "pooling", *flags)


@contextlib.contextmanager
def built_in_tool_server(release, folder, *flags):
    """Takes only built_in_tool_request(). The MCP server is its attribute 'tool'."""
    (folder / "tool").mkdir()
    port = free_port()
    command = [vllm.program(release, "python"), "-m", "ttft_mock.tool_server", port, TOOL_S]
    flags = ["--tool-server", f"127.0.0.1:{port}", *flags]
    model = write_harmony_model(folder / "model")
    with (
        Server(command, port, folder / "tool", vllm.ENVIRONMENT) as tool,
        vllm.with_sleeping_worker(release, folder, *flags, model=model) as server,
    ):
        server.tool = tool
        yield server


def say(text):
    """The vllm_xargs that have the worker give this text, and then end the reply."""
    tokens = [f"<0x{byte:02X}>" for byte in text.encode()] + ["</s>"]
    return {"say": [vllm.VOCABULARY.index(token) for token in tokens]}


def png_of_noise(side):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)  # 8 bits for each of R, G and B
    rows = b"".join(b"\0" + random.randbytes(3 * side) for _ in range(side))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def image_request(side=2, text="describe", url=None, **fields):
    """side is in tokens, from 2 to 40. Each image is new, so no cache has it. url replaces it."""
    data = base64.b64encode(png_of_noise(side * PIXELS_A_TOKEN)).decode()
    content = [
        {"type": "image_url", "image_url": {"url": url or f"data:image/png;base64,{data}"}},
        {"type": "text", "text": text},
    ]
    return client.chat_request(messages=[{"role": "user", "content": content}], **fields)


def tool_call_request(preamble="", **fields):
    """The reply is a call of a client's function, after the preamble if there is one."""
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    call = json.dumps({"name": "weather", "arguments": {"city": "Oslo"}})
    document = {
        "model": "tiny",
        "input": client.letters(20),
        "stream": True,
        "tools": [{"type": "function", "name": "weather", "parameters": parameters}],
        "vllm_xargs": say(f"{preamble}<tool_call>{call}</tool_call>"),
    }
    return client.post("/v1/responses", {**document, **fields})


def harmony(*pieces):
    """Each piece is a special token's name, or printable ASCII, which goes a character a token."""
    tokens = []
    for piece in pieces:
        plain = [220 if character == " " else ord(character) - ord("!") for character in piece]
        tokens += [HARMONY_TOKENS[piece]] if piece in HARMONY_TOKENS else plain
    return tokens


def built_in_tool_request(**fields):
    """The model calls the python tool, and answers in a second request to the engine."""
    document = {
        "model": "tiny",
        "input": client.letters(20),
        "stream": True,
        "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}],
        "vllm_xargs": {
            "say": harmony("channel", "analysis to=python", "message", "6*7", "call"),
            "then_say": harmony("channel", "final", "message", "It is 42.", "return"),
        },
    }
    return client.post("/v1/responses", {**document, **fields})


def remote_cache_request(prompt=400, remote_tokens=None, **fields):
    """The connector fetches the prompt's first remote_tokens, a multiple of 16, or else all."""
    asked = {"do_remote_prefill": True}
    asked |= {"remote_tokens": remote_tokens} if remote_tokens else {}
    return client.chat_request(prompt, kv_transfer_params=asked, **fields)


def embeddings_request(*texts):
    return client.post("/v1/embeddings", {"model": "tiny", "input": texts})


def pooling_request(*texts):
    return client.post("/pooling", {"model": "tiny", "input": texts, "task": "embed"})


def score_request(query, *documents):
    return client.post("/score", {"model": "tiny", "queries": query, "documents": documents})


def rerank_request(query, *documents):
    return client.post("/rerank", {"model": "tiny", "query": query, "documents": documents})


def invocation(request):
    """The same body, sent to SageMaker's one route, which tells the API by the body's fields."""
    return client.post("/invocations", request.split(b"\r\n\r\n", 1)[1])


def batch_request(*prompts, **fields):
    """vLLM does not stream the reply."""
    conversations = [[{"role": "user", "content": prompt}] for prompt in prompts]
    document = {"model": "tiny", "messages": conversations, "max_tokens": 4, **fields}
    return client.post(f"{client.CHAT}/batch", document)
