"""What makes the sleeping worker's steps slow. A request asks for each fault in vllm_xargs.

block_s  its first step blocks for this long before it is launched
costly_s every step that it is in takes this much longer
load_s   loading its adapter, if that is not in a slot, takes this long
pin_s    it keeps its blocks for this long after its end, under PinningConnector
"""

import time

from ttft_mock.connector import TimedConnector
from ttft_mock.sequence import extra_arguments


class PinningConnector(TimedConnector):
    """As on a prefill server whose decode servers never fetch the KV cache."""

    def request_finished(self, request, block_ids):
        return "pin_s" in extra_arguments(request.sampling_params), None


class Faults:
    def __init__(self, lora_config):
        self.slots = lora_config.max_loras if lora_config else 0
        self.asked, self.loaded, self.pinned_until = {}, [], {}

    def load_adapter(self, name, seconds):
        if name not in self.loaded:
            time.sleep(seconds)
            self.loaded = [name, *self.loaded][: self.slots]

    def launch(self, scheduler_output):
        """Blocks as the step's requests ask. Returns how much longer the step itself takes."""
        for id_ in scheduler_output.finished_req_ids:
            if "pin_s" in (asked := self.asked.pop(id_, {})):
                self.pinned_until[id_] = time.monotonic() + asked["pin_s"]
        for new in scheduler_output.scheduled_new_reqs:
            asked = self.asked[new.req_id] = extra_arguments(new.sampling_params)
            if "block_s" in asked:
                time.sleep(asked["block_s"])
            if "load_s" in asked:
                self.load_adapter(new.lora_request.lora_name, asked["load_s"])
        members = scheduler_output.num_scheduled_tokens
        return sum(self.asked[id_].get("costly_s", 0) for id_ in members)

    def unpin(self):
        """The requests whose blocks are now to be freed."""
        due = {id_ for id_, until in self.pinned_until.items() if until <= time.monotonic()}
        for id_ in due:
            del self.pinned_until[id_]
        return due
