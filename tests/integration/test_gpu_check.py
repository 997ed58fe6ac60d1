"""make gpu-check: its CPU twin, and the parts that must be right before it meets a GPU."""

import random
import re
import time

import pytest

from support import gpu_trace
from support.containers import gvisor
from support.gpu_check.cost import Cost
from support.gpu_check.page import Page, Skip
from support.make import make
from support.server import ROOT

# The figures depend on how busy the machine is, so only their presence is tested.
COST = re.compile(r"Cost .* [\d.]+ x \([\d.]+ to [\d.]+\)")


def run_twin(folder, prefix=()):
    python = f"GPU_PYTHON={ROOT}/.engines/vllm/bin/python"
    return make("gpu-check", "TWIN=1", python, f"GPU_RESULTS={folder}", prefix=prefix)


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
@pytest.mark.engine("vllm")  # for its PyTorch
def test_the_twin_passes_and_its_trace_replays(tmp_path):
    result = run_twin(tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    page = (tmp_path / "results.md").read_text()
    assert "**Passed: 43 ok, 9 warned, 0 failed, 0 skipped**" in page, result.stdout
    assert "no figure here is from a GPU" in page
    assert "CUPTI's API version: 130001" in page
    assert len(COST.findall(page)) == 14
    assert page.count("| Again: graphs get the right ids | no |") == 2
    assert len(list(tmp_path.glob("*.ttft"))) == 8
    replay = make("gpu-replay", f"TRACES={tmp_path}")
    assert replay.stdout.endswith("13 of 13 steps exact\n"), replay.stdout


@pytest.mark.full
@pytest.mark.usefixtures("_bpf")  # for root
@pytest.mark.engine("vllm")
def test_under_gvisor_the_twin_measures_the_cost_and_does_not_pass(tmp_path):
    result = run_twin(tmp_path, gvisor(tmp_path))
    rows = result.stdout  # gVisor discards the files
    assert result.returncode != 0
    assert "INCOMPLETE: 13 ok, 6 warned, 0 failed" in rows, rows + result.stderr
    assert ("needs BPF" in rows, "needs ptrace" in rows) == (True, True)
    assert len(COST.findall(rows)) == 14


def test_a_skip_or_a_case_that_runs_out_of_time_is_no_pass(tmp_path):
    def skip():
        raise Skip("needs more")

    page, ran = Page(tmp_path, tmp_path, limit_s=600), []
    page.check("a", "right", "1", "1", True)
    page.check("a", "a known limit", "0", "1", False, has_warned=True)
    assert page.verdict.startswith("Passed")
    assert not page.attempt("a", "impossible", skip)
    page.limit_s = time.monotonic() - page.started + 0.05
    assert not page.attempt("a", "slow", time.sleep, 600)
    assert not page.attempt("a", "late", ran.append, 1)
    assert (page.verdict, ran) == ("INCOMPLETE: 1 ok, 1 warned, 0 failed, 3 skipped", [])
    page.limit_s = 600
    assert not page.attempt("a", "broken", int, "x")
    assert page.verdict.startswith("FAILED")


class NoisyServer:
    """Its steps have a speed of their own, 1% of noise, and a drift that all servers share."""

    is_broken = False

    def __init__(self, name, speed, turns):
        self.name, self.speed, self.turns, self.random = name, speed, turns, random.Random(name)

    def attempt(self, what, function):
        function(self)

    def seconds_for(self, style, tokens):
        self.turns.append(self)
        drift = 1.002 ** len(self.turns)
        return 0.01 * tokens * self.speed * drift * self.random.uniform(0.99, 1.01)


def test_a_cost_stands_out_from_drift_and_from_a_slower_process(tmp_path):
    page, turns = Page(tmp_path, tmp_path, limit_s=600), []
    speeds = {"control": 1, "slower": 1.15, "costly": 0.9}
    control, slower, costly = (NoisyServer(*each, turns) for each in speeds.items())
    cost = Cost(page, control, rounds=15, turn_s=0.25)
    cost.calibrate(control)
    cost.measure_before([slower, costly])
    costly.speed *= 1.07
    cost.report("while traced", [slower, costly])
    meanings = [row[2].split(", ")[1] for row in page.rows]
    assert meanings == ["includes 1.00", "includes 1.00", "slower", "slower"]
    medians = [float(row[2].split()[0]) for row in page.rows]
    assert medians == pytest.approx([1, 1, 1.07, 1.07], abs=0.021)


def test_a_profile_is_flattened_by_where_each_work_was_launched(tmp_path):
    def event(category, name, start_us, length_us, **details):
        times = {"ts": 1000 + start_us, "dur": length_us}
        return {"ph": "X", "cat": category, "name": name, "tid": 9, "args": details, **times}

    events = [
        {"ph": "M", "name": "process_name"},
        event("user_annotation", "step:graphs 8", 0, 30),
        event("user_annotation", "part:model", 0, 10),
        event("user_annotation", "part:sample", 15, 10),
        event("gpu_user_annotation", "step:graphs 8", 16, 90),
        event("cuda_runtime", "cudaGraphLaunch", 0, 2, correlation=5),
        event("cuda_runtime", "cudaMemcpyAsync", 20, 2, correlation=6),
        event("cuda_driver", "cuLaunchKernel", 40, 2, correlation=7),
        event("kernel", "earlier", 1, 1, correlation=1, stream=7, grid=[2, 1, 1]),
        event("kernel", "gemm", 16, 50.5, correlation=5, stream=7, grid=[132, 1, 1]),
        event("gpu_memcpy", "Memcpy DtoH (Pinned)", 70, 2, correlation=6, stream=7, bytes=8),
        event("kernel", "later", 80, 1, correlation=7, stream=7, grid=[2, 1, 1]),
    ]
    gpu_trace.write(path := tmp_path / "a.tsv.gz", *gpu_trace.flatten(events))
    ((gemm, copy),) = gpu_trace.read_steps(path)
    assert gemm == gpu_trace.Work(
        0, 9, 5, "graph", "kernel", 16_000, 66_500, 7, 132, "-", 0, "model", "gemm"
    )
    assert (copy.call, copy.kind, copy.amount, copy.part) == ("copy", "to_host", 8, "sample")
    assert gpu_trace.read_labels(path) == ["graphs 8"]
