"""vLLM's own scheduler, which stalls in the step that starts a request if the request says so."""

from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from ttft_mock import stalls
from ttft_mock.sequence import extra_arguments


class StallingScheduler(AsyncScheduler):
    def schedule(self, *args, **kwargs):
        output = super().schedule(*args, **kwargs)
        for new in output.scheduled_new_reqs:
            if name := extra_arguments(new.sampling_params).get("scheduler_stall"):
                getattr(stalls, name)()
        return output
