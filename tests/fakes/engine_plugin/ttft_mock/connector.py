"""A KV connector that moves nothing. The worker makes each transfer take a known time.

A request whose kv_transfer_params have "store" gets its prompt from that store, inside the step.
"""

from vllm.distributed.kv_transfer.kv_connector.v1 import base

TRANSFER_S = 0.25
CHUNK_TOKENS = 256


class Loads(base.KVConnectorMetadata):
    def __init__(self, ids, fetches):
        self.ids, self.fetches = ids, fetches


class TimedConnector(base.KVConnectorBase_V1):
    loading = fetches = ()

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        """The remote cache has the whole prompt, or as much of it as "remote_tokens" says."""
        asked = request.kv_transfer_params or {}
        if "store" in asked:
            stored = (request.num_prompt_tokens - 1) // CHUNK_TOKENS * CHUNK_TOKENS
            return max(stored - num_computed_tokens, 0), False
        missing = asked.get("remote_tokens", request.num_prompt_tokens) - num_computed_tokens
        return (missing, True) if asked.get("do_remote_prefill") and missing > 0 else (0, False)

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if num_external_tokens and "store" in (asked := request.kv_transfer_params):
            self.fetches = (*self.fetches, (asked, -(-num_external_tokens // CHUNK_TOKENS)))
        elif num_external_tokens:
            request.kv_transfer_params["do_remote_prefill"] = False
            self.loading = (*self.loading, request.request_id)

    def build_connector_meta(self, scheduler_output):
        loads, self.loading, self.fetches = Loads(self.loading, self.fetches), (), ()
        return loads

    def request_finished(self, request, block_ids):
        is_prefill = (request.kv_transfer_params or {}).get("do_remote_decode")
        return False, {"do_remote_prefill": True} if is_prefill else None

    def nothing(self, *args, **kwargs):
        return None

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = nothing
