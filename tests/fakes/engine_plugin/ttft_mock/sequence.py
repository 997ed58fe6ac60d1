"""What the sleeping worker knows of one request, and which tokens it makes for it.

By default they go through the alphabet. A request can ask for others in vllm_xargs: "say" lists
token ids, and "then_say" lists those of a later turn, whose prompt holds the last token of "say".
"""

FIRST_LETTER = 3 + ord("a")  # in the byte tokenizer of tests/support/vllm.py


def extra_arguments(sampling):
    """A request's vllm_xargs."""
    return (sampling and sampling.extra_args) or {}


class Sequence:
    def __init__(self, request):
        prompt, asked = request.prompt_token_ids, extra_arguments(request.sampling_params)
        self.prompt_length = len(prompt)
        # With its samples. A request that comes back from preemption has some already.
        self.length = len(getattr(request, "prefill_token_ids", None) or prompt)
        self.is_pooled = request.pooling_params is not None
        self.is_decoding = False
        self.script = asked.get("say", [])
        if "then_say" in asked and self.script[-1] in prompt:
            self.script = asked["then_say"]

    def upcoming(self, count, position):
        """The request's next tokens. Without a script, position picks the first letter."""
        scripted = self.script[self.length - self.prompt_length :][:count]
        return scripted + [FIRST_LETTER + (position + i) % 26 for i in range(len(scripted), count)]

    def draft(self, count):
        return self.upcoming(count, self.length - 1) if self.is_decoding else []

    def step(self, computed, count, drafts):
        """Runs count tokens, of which the last are drafts. Gives its log entry and its samples."""
        # An async scheduler counts the drafts of the step in flight as if all will be accepted.
        computed = min(computed, self.length - 1)
        sampled, tokens = computed + count - drafts >= self.length, []
        if sampled and not self.is_pooled:
            # The last draft is always rejected. Before the first token, drafts are only padding.
            accepted = max(drafts - 1, 0) if self.is_decoding else 0
            tokens = self.upcoming(accepted + 1, computed)
            self.length += len(tokens)
            self.is_decoding = True
        entry = {"computed": computed, "n": count, "drafts": drafts}
        return {**entry, "sampled": sampled, "tokens": len(tokens)}, tokens
