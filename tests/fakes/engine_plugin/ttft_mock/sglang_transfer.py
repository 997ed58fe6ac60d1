"""Lets SGLang's prefill and decode servers run alone, on SGLang's fake transfer backend.

A decode server gets each KV cache MOCK_TRANSFER_MS after it asks, and logs when that was.
"""

import os
import time

from sglang.srt.disaggregation import utils
from sglang.srt.disaggregation.base.conn import KVPoll
from sglang.srt.disaggregation.fake.conn import FakeKVManager, FakeKVReceiver

from ttft_mock import log_truth


def use_fake_backend():
    """SGLang refuses the fake backend as an option of a prefill server."""
    real = utils.get_kv_class

    def get_kv_class(_, kind):
        return real(utils.TransferBackend.FAKE, kind) or (lambda **_: None)

    from sglang.srt.disaggregation import decode, prefill
    from sglang.srt.managers import disagg_service

    for module in decode, prefill, disagg_service:
        module.get_kv_class = get_kv_class
    FakeKVManager.deferred_bootstrap = None  # a prefill server reads it


def delay_transfers(delay_s):
    construct, poll = FakeKVReceiver.__init__, FakeKVReceiver.poll

    def noting_construct(self, mgr, bootstrap_addr, bootstrap_room=None):
        construct(self, mgr, bootstrap_addr, bootstrap_room)
        self.room, self.due = bootstrap_room, time.monotonic() + delay_s

    def slow_poll(self):
        if self.has_sent_metadata and self.conclude_state is None:
            if time.monotonic() < self.due:
                time.sleep(0.001)  # the scheduler would otherwise spin
                return KVPoll.Transferring
            log_truth(room=self.room, received=time.monotonic())
        return poll(self)

    FakeKVReceiver.__init__, FakeKVReceiver.poll = noting_construct, slow_poll


def install():
    use_fake_backend()
    delay_transfers(float(os.environ["MOCK_TRANSFER_MS"]) / 1000)
