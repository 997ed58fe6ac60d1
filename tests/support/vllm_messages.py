"""Encodes a short run with the classes of whichever vLLM is on the path.

scripts/vllm_fixtures.py runs it, and tests/unit/test_vllm_releases.c knows what it says. The file
is ZeroMQ frames in time order; a message with a one-byte frame before it goes to the engine.
"""

import dataclasses
import importlib
import struct
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

ADD, ABORT = b"\0", b"\1"
RANK = 1


def load(name):
    """Imports a module of vLLM.

    Old releases import packages that are neither needed nor installed.
    """
    while True:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name.startswith("vllm"):
                raise
            sys.modules[error.name] = mock.MagicMock(__path__=[], __spec__=mock.Mock())


engine = load("vllm.v1.engine")
stats, serial, sampling, pooling, lora, speculation = map(
    importlib.import_module,
    [
        "vllm.v1.metrics.stats",
        "vllm.v1.serial_utils",
        "vllm.sampling_params",
        "vllm.pooling_params",
        "vllm.lora.request",
        "vllm.v1.spec_decode.metrics",
    ],
)
HAS_EXTERNAL_ID = "external_req_id" in engine.EngineCoreRequest.__struct_fields__


def build(cls, **values):
    """Builds a message from the values that this release has fields for.

    None if it lacks the class.
    """
    if cls is None:
        return None
    names = getattr(cls, "__struct_fields__", None) or [f.name for f in dataclasses.fields(cls)]
    return cls(**{name: value for name, value in values.items() if name in names})


def stamp(ms):
    return 1000 + (ms + 0.0002) / 1000


def engine_id(name, sample=None):
    id_ = name + "-0badf00d" * HAS_EXTERNAL_ID
    return id_ if sample is None else f"{sample}_{id_}"


def add(name, prompt_tokens, sample=None, **fields):
    tokens = list(range(100, 100 + prompt_tokens))
    if "ndarray" in str(engine.EngineCoreRequest.__annotations__["prompt_token_ids"]):
        tokens = np.array(tokens, dtype=np.int32)
    unset = "mm_features sampling_params pooling_params lora_request cache_salt data_parallel_rank"
    request = build(
        engine.EngineCoreRequest,
        **{**dict.fromkeys(unset.split()), **fields},
        request_id=engine_id(name, sample),
        external_req_id=name,
        prompt_token_ids=tokens,
        eos_token_id=2,
        arrival_time=1.8e9,
    )
    return ADD, request


def output(name, tokens, sample=None, scheduled_ms=None, cached=0, external=0, prompt=0, **fields):
    if scheduled_ms is not None:
        kinds = engine.EngineCoreEventType
        fields["events"] = [
            engine.EngineCoreEvent(kinds.QUEUED, stamp(scheduled_ms - 0.5)),
            engine.EngineCoreEvent(kinds.SCHEDULED, stamp(scheduled_ms)),
        ]
        fields["prefill_stats"] = build(
            getattr(stats, "PrefillStats", None),
            num_prompt_tokens=prompt,
            num_computed_tokens=prompt - cached,
            num_cached_tokens=cached,
            num_local_cached_tokens=cached - external,
            num_external_cached_tokens=external,
        )
    return build(
        engine.EngineCoreOutput,
        request_id=engine_id(name, sample),
        new_token_ids=tokens,
        num_cached_tokens=cached,
        num_external_computed_tokens=external,
        **fields,
    )


def step(ms, outputs, running, **counts):
    counted = build(stats.SchedulerStats, num_running_reqs=running, kv_cache_usage=0.25, **counts)
    return None, engine.EngineCoreOutputs(RANK, outputs, counted, stamp(ms))


def busy_counts():
    """The statistics of a step in which three requests wait, one of them for its KV cache."""
    skips = "num_skipped_waiting_reqs" in {f.name for f in dataclasses.fields(stats.SchedulerStats)}
    iteration = build(
        getattr(stats, "SchedulerIterationDetails", None),
        iteration_index=9,
        num_ctx_requests=3,
        num_ctx_tokens=50,
        num_generation_requests=1,
        num_generation_tokens=1,
        elapsed_ms=12.5,
    )
    return {
        "num_waiting_reqs": 3 - skips,
        "num_skipped_waiting_reqs": 1,
        "num_kv_fetch_reqs_by_stage": {"waiting_to_start": 0, "in_progress": 1},
        "spec_decoding_stats": speculation.SpecDecodingStats(3, 1, num_draft_tokens=3),
        "iteration_details": iteration,
        "iteration_records": [iteration],
    }


def messages():
    chat, pair, tuned, remote = "chatcmpl-a", "cmpl-b-0", "chatcmpl-c", "chatcmpl-d"
    length, stop = engine.FinishReason.LENGTH, engine.FinishReason.STOP
    hit = {"cached": 48, "external": 16, "prompt": 300}
    fetch = {"kv_transfer_params": {"do_remote_prefill": True}}

    def params(max_tokens, **fields):
        return sampling.SamplingParams(max_tokens=max_tokens, **fields)

    return [
        add(chat, 300, sampling_params=params(3, stop=["secret"])),
        add(pair, 5, 0, sampling_params=params(2)),
        add(pair, 5, 1, sampling_params=params(2)),
        add(
            tuned,
            40,
            sampling_params=params(100),
            lora_request=lora.LoRARequest("sql", 1, "/secret"),
            cache_salt="secret",
            trace_headers={"tracestate": "secret"},
        ),
        add(remote, 20, sampling_params=params(9, extra_args=fetch)),
        add("embd-e-0", 8, pooling_params=pooling.PoolingParams(task="embed")),
        step(30, [output(chat, [7], scheduled_ms=10, **hit)], 1),
        step(
            50,
            [
                output(chat, [7], **hit),
                output(pair, [7], 0, scheduled_ms=31, prompt=5),
                output(pair, [7], 1, scheduled_ms=31, prompt=5),
                output(tuned, [7], scheduled_ms=31, cached=16, prompt=40),
            ],
            4,
            **busy_counts(),
        ),
        (None, engine.EngineCoreOutputs(RANK, [], None, stamp(55), engine.UtilityOutput(77))),
        step(
            70,
            [
                output(chat, [7], finish_reason=length, **hit),
                output(pair, [7], 0, finish_reason=length),
                output(pair, [7], 1, finish_reason=length),
                output(tuned, [7, 8, 9], cached=16),
            ],
            1,
        ),
        step(
            90,
            [
                output(tuned, [2], cached=16, finish_reason=stop, stop_reason=2),
                output("embd-e-0", [], finish_reason=stop, pooling_output=torch.zeros(4)),
            ],
            0,
        ),
        (ABORT, [engine_id(remote)]),
    ]


def frame(data, more):
    if len(data) < 256:
        return bytes([more, len(data)]) + data
    return struct.pack(">BQ", more | 2, len(data)) + data


def main(path):
    encoded = b""
    for tag, message in messages():
        parts = [tag] * bool(tag) + [
            bytes(part) for part in serial.MsgpackEncoder().encode(message)
        ]
        encoded += b"".join(frame(part, i + 1 < len(parts)) for i, part in enumerate(parts))
    Path(path).write_bytes(encoded)


if __name__ == "__main__":
    main(sys.argv[1])
