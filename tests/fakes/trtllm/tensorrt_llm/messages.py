"""The engine channel's messages, with their real names and shapes.

MOCK_RELEASE picks the release. Comments name upstream files under tensorrt_llm/.
"""

import array
import collections
import dataclasses
import enum
import hmac
import os
import pickle
import struct
from typing import Any, NamedTuple

RELEASE = tuple(map(int, os.environ.get("MOCK_RELEASE", "1.4").split(".")))
KEY = b"a key that ttft never has"
FRONT_END_SHIFT = 57  # executor/utils.py


def send(socket, message):
    """executor/ipc.py"""
    body = pickle.dumps(message)
    return socket.send(body + hmac.digest(KEY, body, "sha256"))


def load(frame):
    assert hmac.digest(KEY, frame[:-32], "sha256") == frame[-32:]
    return pickle.loads(frame[:-32])


def attachments():
    """Makes the pickler use all that it has, as images and logits processors can."""
    loop = []
    loop.append((loop, 1, 2, 3))
    words = [str(number) for number in range(300)]
    numbers = [-1, 255, 65535, -(2**31), 2**63, -(2**4000), 0.5, True, None]
    containers = [{1}, frozenset({2}), collections.OrderedDict(a=1), collections.deque([1]), ()]
    buffers = [bytearray(3), b"x" * 300_000, "é" * 300, array.array("d", [1])]
    return [loop[0], words, words[-1], numbers, containers, buffers, os.getpid, range(3)]


@dataclasses.dataclass(slots=True, kw_only=True)
class SamplingParams:
    max_tokens: int
    n: int = 1
    best_of: int | None = None
    use_beam_search: bool = False
    return_perf_metrics: bool = False
    # These two are not real fields.
    stop_after: int | None = None  # where the model gives its end of sequence
    time_calls: int = 0  # first time the calls of a step with that many members


@dataclasses.dataclass(slots=True, kw_only=True)
class DisaggregatedParams:
    """disaggregated_params.py"""

    request_type: str | None = None
    first_gen_tokens: list | None = None
    ctx_request_id: int | None = None
    disagg_request_id: int | None = None


class GenerationRequest:
    """executor/request.py"""

    def __init__(self, tokens, sampling_params, streaming, id_):
        self.prompt_token_ids = tokens
        self.sampling_params = sampling_params
        self.postproc_params = self.multimodal_params = self.disaggregated_params = None
        self.streaming = streaming
        self.id = id_

    def __getstate__(self):
        state = dict(self.__dict__)
        if RELEASE < (1, 4):
            return state
        packed = array.array("i", state.pop("prompt_token_ids")).tobytes()
        return {"_prompt_token_ids": ("\0i32be", packed), **state}

    def __setstate__(self, state):
        if packed := state.pop("_prompt_token_ids", None):
            state["prompt_token_ids"] = array.array("i", packed[1])
        self.__dict__.update(state)


@dataclasses.dataclass
class CancellingRequest:
    id: int


@dataclasses.dataclass
class PyResult:
    _streaming: bool
    _log_probs: Any = None


class LlmResult:
    """_torch/pyexecutor/llm_request.py"""

    def __init__(self, tokens, is_final, py_result, index):
        head = struct.pack(f"<?QQ{tokens}i", is_final, 1, tokens, *[97] * tokens)
        tail = struct.pack("<6xQi?ifi?9x", 1, 3 * is_final, False, 1, 1.0, index, is_final)
        self._result = head + tail
        self._py_result = py_result
        self.is_final = is_final
        self.cached_tokens = 0

    @property
    def tokens(self):
        return struct.unpack_from("<Q", self._result, 9)[0]

    @property
    def index(self):
        return struct.unpack_from("<i", self._result, len(self._result) - 14)[0]


@dataclasses.dataclass
class LlmResponse:
    request_id: int
    error_msg: str | None
    result: LlmResult
    client_id: int


class RequestEventTiming(enum.Enum):
    """metrics/enums.py"""

    ARRIVAL_TIME = "arrival_time"
    FIRST_TOKEN_TIME = "first_token_time"
    FIRST_SCHEDULED_TIME = "first_scheduled_time"
    LAST_TOKEN_TIME = "last_token_time"
    KV_CACHE_TRANSFER_START = "kv_cache_transfer_start"
    KV_CACHE_TRANSFER_END = "kv_cache_transfer_end"
    KV_CACHE_SIZE = "kv_cache_size"


class ResponseWrapper:
    """executor/result.py. A time that is not yet set is 0.0, and early releases have only four."""

    def __init__(self, response, times):
        names = list(RequestEventTiming)[: None if RELEASE >= (1, 2) else 4]
        self.state = response, None, {name: times.get(name.value, 0.0) for name in names}

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "state")[0], name)

    def __getstate__(self):
        return self.state

    def __setstate__(self, state):
        self.state = state


class ErrorResponse(NamedTuple):
    client_id: int
    error_msg: str
    request_id: int


class PostprocWorker:
    """executor/postproc_worker.py"""

    class Output(NamedTuple):
        client_id: int
        res: Any
        is_final: bool
        metrics: Any = None
