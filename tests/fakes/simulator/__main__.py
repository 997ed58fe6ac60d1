"""A small LLM server that speaks vLLM's protocols, and sleeps in place of running a model."""

import argparse
import sys

from fakes.simulator import devices, engine
from ttft_mock import kernels

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--async-scheduling", action=argparse.BooleanOptionalAction, required=True)
parser.add_argument("--disable-log-stats", action="store_true")
parser.add_argument("--max-num-seqs", type=int, default=8)
parser.add_argument("--max-new-seqs", type=int, default=sys.maxsize, help="that one step admits")
parser.add_argument("--max-num-batched-tokens", type=int, default=512)
parser.add_argument("--layout", choices=engine.LAYOUTS, default="current")
parser.add_argument("--tcp-channel", action="store_true", help="as to an engine on another host")
parser.add_argument("--clock-skew", type=float, default=0, help="of that host, in seconds")
parser.add_argument("--gpu", choices=kernels.SAMPLERS, help="the mock, as this runner uses it")
parser.add_argument("--cuda", type=int, help="the mock's major version")
parser.add_argument("--lacks", choices=["init", "cupti"], help="what the worker never loads")
parser.add_argument("--offload", action="store_true", help="another thread copies KV blocks")
parser.add_argument("--enforce-eager", action="store_true", help="no CUDA graphs")
parser.add_argument("--tensor-parallel-size", type=int, default=1)
parser.add_argument("--model", choices=["cuda", "twin"], help="a PyTorch model, for gpu-check")
parser.add_argument("--play", help="a flattened GPU trace, whose steps the mock GPU runs")
parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
parser.add_argument("--engine-of", nargs=2, help=argparse.SUPPRESS)
options = parser.parse_args()

if options.worker is not None:
    devices.work(options)
elif options.engine_of:
    engine.Engine(options).run()
else:
    from fakes.simulator import api  # asyncio is slow to import, and only this process needs it

    api.main(options)
