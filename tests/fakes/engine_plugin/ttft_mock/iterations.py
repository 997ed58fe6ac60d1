"""Makes --enable-logging-iteration-details time each step, which vLLM does only under CUDA.

The timer is vLLM's own, so a record comes a step or two late, as it does from a GPU.
"""

import copy
import dataclasses
import functools
import time
import types

from ttft_mock import log_truth


@dataclasses.dataclass
class Event:
    """Like a CUDA event, it is reached when the work before it has ended."""

    due: float

    def query(self):
        return time.monotonic() >= self.due

    def elapsed_time(self, end):
        elapsed_ms = (end.due - self.due) * 1000
        log_truth(elapsed_ms=elapsed_ms)
        return elapsed_ms


@functools.cache
def expect_timings():
    """A plugin, since the engine core must know as well as the worker."""
    from vllm.config import VllmConfig

    if not (is_timed := getattr(VllmConfig, "gpu_iteration_timing", None)):
        return

    def is_timed_on_cuda(config):
        if not config.observability_config.enable_logging_iteration_details:
            return False
        config = copy.copy(config)
        config.device_config = types.SimpleNamespace(device_type="cuda")
        return is_timed.fget(config)

    VllmConfig.gpu_iteration_timing = property(is_timed_on_cuda)


def time_steps(worker):
    if not getattr(worker.vllm_config, "gpu_iteration_timing", False):
        return
    from vllm.v1.worker import iteration_timing as timing

    timing._record_event = lambda: Event(max(time.monotonic(), worker.busy_until))
    worker.iteration_timer = timing.make_iteration_timer(worker.vllm_config, worker.rank)
    cls = type(worker)
    cls.execute_model = timing.start_iteration_timing(cls.execute_model)
    cls.sample_tokens = timing.finish_iteration_timing(cls.sample_tokens)
