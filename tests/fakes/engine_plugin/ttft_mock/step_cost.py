"""How long the sleeping worker takes over a step: a straight line, unless MOCK_COST is set.

"curved" has a GPU's habits, and a shape that ttft's fit cannot take exactly. "none" takes no time.
"""

import math
import os
import random

STEP_S = 0.010
TOKEN_S = 0.0001

WEIGHTS_S = 0.009  # to read the weights once
CACHED_TOKEN_S = 1.5e-7  # to read one token's keys and values
MULTIPLY_S = 6e-5  # for each token, with padding
ATTEND_S = 1e-8  # for each pair of a prompt's tokens
LARGEST_GRAPH, EAGER_S = 256, 0.003
NOISE, SPIKE_SHARE, SPIKE = 0.06, 0.01, 1.5


def padded(tokens):
    """Up to the size of a CUDA graph, or past the largest to whole tiles."""
    unit = 16 if tokens <= LARGEST_GRAPH else 128
    return math.ceil(tokens / unit) * unit


def curved(batch, tokens):
    reading = WEIGHTS_S + CACHED_TOKEN_S * sum(member["computed"] for member in batch)
    multiplying = MULTIPLY_S * padded(tokens)
    pairs = sum(m["n"] * (m["computed"] + m["n"] / 2) for m in batch if m["n"] > 1)
    # Reading and multiplying overlap, but not perfectly.
    usual = (reading**3 + multiplying**3) ** (1 / 3) + ATTEND_S * pairs
    usual += EAGER_S if tokens > LARGEST_GRAPH else 0
    return usual * random.lognormvariate(0, NOISE) * (SPIKE if random.random() < SPIKE_SHARE else 1)


def seconds(batch):
    tokens = sum(member["n"] for member in batch)
    shape = os.environ.get("MOCK_COST")
    if not tokens or shape == "none":
        return 0
    return curved(batch, tokens) if shape == "curved" else STEP_S + TOKEN_S * tokens
