"""A worker that runs a real model with PyTorch on the CPU, one request at a time, greedily.

Each request has a cache of its own, so the server must run without prefix caching or async
scheduling.
"""

import torch
from transformers import AutoModelForCausalLM, DynamicCache

from ttft_mock.worker import Step, Worker, computed_tokens, runner_output


class ModelWorker(Worker):
    def load_model(self):
        name = self.model_config.model
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        self.tokens, self.caches = {}, {}

    def run(self, scheduler_output):
        for id_ in scheduler_output.finished_req_ids:
            self.tokens.pop(id_, None)
            self.caches.pop(id_, None)
        for new in scheduler_output.scheduled_new_reqs:
            self.tokens[new.req_id] = list(new.prefill_token_ids)
        computed, counts = computed_tokens(scheduler_output), scheduler_output.num_scheduled_tokens
        sampled = [self.forward(id_, computed[id_], count) for id_, count in counts.items()]
        return Step(lambda: runner_output(list(counts), sampled))

    @torch.inference_mode()
    def forward(self, id_, computed, count):
        if not computed:
            self.caches[id_] = DynamicCache()
        tokens = self.tokens[id_]
        chunk = torch.tensor([tokens[computed : computed + count]])
        logits = self.model(chunk, past_key_values=self.caches[id_], logits_to_keep=1).logits
        if computed + count < len(tokens):
            return []
        tokens.append(int(logits[0, -1].argmax()))
        return tokens[-1:]
