"""The small real model that the demos serve. It is downloaded once, a file at a time."""

import os
import shutil
import urllib.request

from support.server import ROOT

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
]


def download():
    """Returns the model's folder. vLLM would ask for a commit, which a mirror may not have."""
    folder = ROOT / ".engines/models" / NAME.split("/")[1]
    folder.mkdir(parents=True, exist_ok=True)
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    for name in (name for name in FILES if not (folder / name).exists()):
        partial = folder / f"{name}.partial"
        with (
            urllib.request.urlopen(f"{hub}/{NAME}/resolve/main/{name}", timeout=300) as remote,
            partial.open("wb") as local,
        ):
            shutil.copyfileobj(remote, local)
        partial.rename(folder / name)
    return folder
