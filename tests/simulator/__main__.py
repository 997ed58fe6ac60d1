"""A small LLM server that speaks vLLM's protocols, with sleeps for a model: python -m simulator"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile

from simulator import api, engine

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--async-scheduling", action=argparse.BooleanOptionalAction, required=True)
parser.add_argument("--disable-log-stats", action="store_true")
parser.add_argument("--max-num-seqs", type=int, default=8)
parser.add_argument("--max-num-batched-tokens", type=int, default=512)
parser.add_argument("--layout", choices=engine.LAYOUTS, default="current")
parser.add_argument("--tcp-link", action="store_true", help="as to an engine on another host")
parser.add_argument("--clock-skew", type=float, default=0, help="of that host, in seconds")
parser.add_argument("--engine-of", nargs=2, help=argparse.SUPPRESS)
options = parser.parse_args()

if options.engine_of:
    engine.Engine(options).run()
else:
    with tempfile.TemporaryDirectory() as folder:
        server = api.Server(options, folder)
        # vLLM's engine is known by its title. Python then needs telling where it lives.
        child = subprocess.Popen(
            ["VLLM::EngineCore", "-m", "simulator", *sys.argv[1:], "--engine-of", *server.links],
            executable=sys.executable,
            env={**os.environ, "PYTHONHOME": sys.prefix},
        )
        try:
            asyncio.run(server.serve())
        finally:
            child.kill()
