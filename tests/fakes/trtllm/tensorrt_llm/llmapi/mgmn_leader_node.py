"""The first worker as trtllm-llmapi-launch starts it: beside the server, and not under it."""

import json
import os
import time
from pathlib import Path

from tensorrt_llm import worker

plan = Path(os.environ["MOCK_PLAN"])
while not plan.exists():
    time.sleep(0.05)
worker.main(json.loads(plan.read_text()), rank=0)
