"""A vLLM plugin that runs the real server and scheduler without a GPU, and logs the truth.

MOCK_TRUTH names the log: JSON lines with CLOCK_MONOTONIC seconds.
"""

import functools
import json
import os
import time


@functools.cache
def _truth_file():
    return os.open(os.environ["MOCK_TRUTH"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


def log_truth(**entry):
    if "MOCK_TRUTH" in os.environ:
        os.write(_truth_file(), json.dumps(entry).encode() + b"\n")


def platform():
    return "ttft_mock.platform.MockPlatform"


@functools.cache
def log_submissions():
    """Notes when the front end passes each request to ZeroMQ. It changes nothing else."""
    from vllm.v1.engine.core_client import AsyncMPClient

    send_input, send_message = AsyncMPClient._send_input, AsyncMPClient._send_input_message
    sent_at = 0.0

    def stamped_send_message(*args, **kwargs):
        nonlocal sent_at
        sent_at = time.monotonic()
        return send_message(*args, **kwargs)

    def logged_send_input(self, kind, request, *args, **kwargs):
        result = send_input(self, kind, request, *args, **kwargs)
        if kind.name == "ADD":
            log_truth(submitted=sent_at, id=request.request_id)
        return result

    AsyncMPClient._send_input = logged_send_input
    AsyncMPClient._send_input_message = stamped_send_message
