"""Writes GGUF models for llama-server, with nothing but the standard library."""

import json
import random
import struct

U32, I32, F32, BOOL, TEXT, LIST = 4, 5, 6, 7, 8, 9
F32_TENSOR, BF16_TENSOR = 0, 30
ALIGNMENT = 32


def pack(kind, value):
    if kind == TEXT:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack({U32: "<I", I32: "<i", F32: "<f", BOOL: "<?"}[kind], value)


def entry(key, kind, value):
    if not isinstance(value, list):
        return pack(TEXT, key) + pack(U32, kind) + pack(kind, value)
    items = b"".join(pack(kind, item) for item in value)
    return pack(TEXT, key) + struct.pack("<IIQ", LIST, kind, len(value)) + items


def padded(data):
    return data + bytes(-len(data) % ALIGNMENT)


def write(path, config, tokenizer, tensors):
    """config is as in config.json. A tensor is its name, shape (rows last), type and bytes."""
    entries = [
        ("general.architecture", TEXT, "llama"),
        ("llama.context_length", U32, config["max_position_embeddings"]),
        ("llama.embedding_length", U32, config["hidden_size"]),
        ("llama.block_count", U32, config["num_hidden_layers"]),
        ("llama.feed_forward_length", U32, config["intermediate_size"]),
        ("llama.attention.head_count", U32, config["num_attention_heads"]),
        ("llama.attention.head_count_kv", U32, config["num_key_value_heads"]),
        ("llama.attention.layer_norm_rms_epsilon", F32, 1e-5),
        ("llama.rope.freq_base", F32, config["rope_theta"]),
        *((f"tokenizer.{key}", kind, value) for key, kind, value in tokenizer),
    ]
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries))
    head += b"".join(entry(*fields) for fields in entries)
    offset = 0
    for name, shape, kind, data in tensors:
        head += pack(TEXT, name) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset
        )
        offset += len(padded(data))
    draft = path.with_suffix(".draft")
    draft.write_bytes(b"".join([padded(head), *(padded(tensor[-1]) for tensor in tensors)]))
    return draft.rename(path)


def write_tiny(path):
    """Writes a model with random weights and a token for each byte.

    It emits letters without end.
    """
    rng, width, wide, layers = random.Random(1), 64, 192, 3
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "\u2581"]
    letters = range(3 + ord("a"), 3 + ord("z") + 1)

    def noise(count, most):
        return [rng.uniform(-most, most) for _ in range(count)]

    def tensor(name, shape, rows):
        values = [value for row in rows for value in row]
        return f"{name}.weight", shape, F32_TENSOR, struct.pack(f"<{len(values)}f", *values)

    # Each embedding starts with a large constant, which the output reads as a bias for each token.
    ids, table = range(len(tokens)), (width, len(tokens))
    tensors = [
        tensor("token_embd", table, ([8, *noise(width - 1, 1)] for _ in ids)),
        tensor("output", table, ([0 if i in letters else -8, *noise(width - 1, 0.2)] for i in ids)),
        tensor("output_norm", (width,), [[1] * width]),
    ]
    shapes = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (width, width))
    shapes |= {"ffn_gate": (width, wide), "ffn_up": (width, wide), "ffn_down": (wide, width)}
    for block in (f"blk.{layer}" for layer in range(layers)):
        tensors += [tensor(f"{block}.{n}_norm", (width,), [[1] * width]) for n in ("attn", "ffn")]
        tensors += [
            tensor(f"{block}.{n}", s, [noise(s[0] * s[1], 0.03)]) for n, s in shapes.items()
        ]
    config = {
        "max_position_embeddings": 32768,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "intermediate_size": wide,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "rope_theta": 10000,
    }
    tokenizer = [
        ("ggml.model", TEXT, "llama"),
        ("ggml.tokens", TEXT, tokens),
        ("ggml.scores", F32, [0] * len(tokens)),
        ("ggml.token_type", I32, [2, 3, 3, *[6] * 256, 1]),  # unknown, control, byte, normal
        ("ggml.add_space_prefix", BOOL, False),
        ("chat_template", TEXT, "{% for m in messages %}{{ m['content'] }}{% endfor %}"),
    ]
    return write(path, config, tokenizer, tensors)


NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def convert_tensor(name, shape, data, head_size):
    for theirs, ours in NAMES.items():
        name = name.replace(theirs, ours)
    if len(shape) == 1:  # a bfloat16 is the top half of a float
        wide = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2))
        return name, shape, F32_TENSOR, wide
    if "attn_q" in name or "attn_k" in name:
        # Hugging Face rotates a head's two halves against each other, and llama.cpp neighbours.
        size, half = 2 * shape[1], head_size // 2
        order = (r - r % head_size + r % head_size // 2 + r % 2 * half for r in range(shape[0]))
        data = b"".join(data[row * size : (row + 1) * size] for row in order)
    return name, shape[::-1], BF16_TENSOR, data


def write_smollm(path, folder):
    config, settings, vocabulary = (
        json.loads((folder / f"{name}.json").read_bytes())
        for name in ("config", "tokenizer_config", "tokenizer")
    )
    weights = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(weights[:8], "little")
    head_size, tensors = config["hidden_size"] // config["num_attention_heads"], []
    for name, about in json.loads(weights[8:start]).items():
        if name != "__metadata__":
            first, end = (start + offset for offset in about["data_offsets"])
            tensors.append(convert_tensor(name, about["shape"], weights[first:end], head_size))
    ids, special = vocabulary["model"]["vocab"], {t["id"] for t in vocabulary["added_tokens"]}
    merges = [m if isinstance(m, str) else " ".join(m) for m in vocabulary["model"]["merges"]]
    tokenizer = [
        ("ggml.model", TEXT, "gpt2"),
        ("ggml.pre", TEXT, "smollm"),
        ("ggml.tokens", TEXT, sorted(ids, key=ids.get)),
        ("ggml.token_type", I32, [3 if id_ in special else 1 for id_ in range(len(ids))]),
        ("ggml.merges", TEXT, merges),
        ("ggml.bos_token_id", U32, config["bos_token_id"]),
        ("ggml.eos_token_id", U32, config["eos_token_id"]),
        ("chat_template", TEXT, settings["chat_template"]),
    ]
    return write(path, config, tokenizer, tensors)
