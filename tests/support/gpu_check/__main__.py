"""Checks ttft on this machine's GPU against CUDA events and torch.profiler."""

import argparse
import importlib.util
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from support import ttft
from support.gpu_check.cases import NAMES, TRACE_NAME, Cases
from support.gpu_check.cost import Cost
from support.gpu_check.page import Page
from support.gpu_check.subject import Host, Subject

# The first leaves time, within 8 minutes, for stopping the servers and saving the results. The
# twin's servers may have to wait for a busy CPU.
GPU_LIMIT_S, TWIN_LIMIT_S = 400, 800
# How many turns each server gets in each state, and how long a turn lasts.
GPU_TURNS, TWIN_TURNS = (15, 0.25), (9, 0.03)
CUPTI_13_0 = "130001"  # Update 1, which PyTorch 2.11 installs


def lacking(twin):
    for modules in ["torch"], ["zmq"], ["msgpack", "msgspec"]:
        if not any(map(importlib.util.find_spec, modules)):
            return f"{sys.executable} has no {modules[0]}; give GPU_PYTHON=PATH, such as vLLM's"
    if twin:
        return None
    import torch

    if not torch.cuda.is_available():
        return "PyTorch sees no GPU; 'make gpu-check TWIN=1' checks only the script itself"
    return None


def study_host(page, twin):
    host = Host("twin" if twin else "cuda", ["--gpu=10m"], no_bpf="", agent="")
    if twin:
        os.environ.setdefault("MOCK_CUPTI_VERSION", CUPTI_13_0)
        page.facts["This is the CPU twin"] = "no figure here is from a GPU"
    page.facts |= {"ttft": ttft.run("--version").stdout.strip(), "Linux": platform.release()}
    if (refusal := ttft.run("run", "--", "true")).returncode:
        host.no_bpf = page.facts["No BPF"] = refusal.stderr.strip()
        host.gpu_options += ["--probes", "none"]
    checks = json.loads(ttft.run("doctor", os.getpid(), "-f", "json").stdout)["checks"]
    (ptrace,) = [check for check in checks if check["name"] == "ptrace"]
    if ptrace["verdict"] == "warn":
        # A server that has loaded the agent by itself can be attached to without ptrace.
        env = {**os.environ, "XDG_CACHE_HOME": str(page.scratch)}
        command = "run", *host.gpu_options, "printenv", "CUDA_INJECTION64_PATH"
        host.agent = ttft.run(*command, env=env).stdout.split("\n")[0]
        page.facts["No ptrace"] = ptrace["finding"]
        page.skip("all", "Loading the agent into a running server", "needs ptrace")
    return host


def check_all(page, twin):
    host = study_host(page, twin)
    subjects = [Subject(name, page, host) for name in NAMES]
    cost = Cost(page, subjects[0], *(TWIN_TURNS if twin else GPU_TURNS))
    try:
        Cases(page, subjects, cost).run()
    except BaseException:
        page.skip("all", "The remaining checks", "the run was cut short")
        raise
    finally:
        for subject in subjects:
            subject.stop()
        page.save()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for results.md, the captures and the trace")
    parser.add_argument("--twin", action="store_true", help="use the CPU and the mock GPU")
    arguments = parser.parse_args()
    if problem := lacking(arguments.twin):
        sys.exit(f"gpu-check: {problem}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (arguments.folder / TRACE_NAME).unlink(missing_ok=True)  # of an earlier run
    limit_s = TWIN_LIMIT_S if arguments.twin else GPU_LIMIT_S
    with tempfile.TemporaryDirectory() as scratch:
        check_all(page := Page(arguments.folder, Path(scratch), limit_s), arguments.twin)
    print(f"{page.verdict}. See {arguments.folder / 'results.md'}")
    return not page.verdict.startswith("Passed")


if __name__ == "__main__":
    sys.exit(main())
