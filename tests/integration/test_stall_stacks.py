"""The stack that explain shows for a stall, on real vLLM with the mock worker."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from integration.test_profile import profiled
from integration.test_python_stacks import explain, in_python, source_of
from support import client, ttft
from support import vllm as real
from support.server import Setup

FLAGS = (
    "--middleware ttft_mock.stalls.Stalls --async-scheduling"
    " --scheduler-cls ttft_mock.stalling_scheduler.StallingScheduler"
)
OWN_WORKER = "--distributed-executor-backend mp"
SETUPS = [
    pytest.param(Setup("vllm", f"{FLAGS} {OWN_WORKER}"), id="own-worker", marks=pytest.mark.full),
    pytest.param(Setup("vllm", FLAGS), id="one-engine-process"),
]
LINES = {
    "spin": ("total = (total", "for number in"),
    "sleep": ("time.sleep(STALL_S)",),
    "coroutine": ("time.sleep(STALL_S)",),
    "collect": ("gc.collect()",),
}
IN_STEPS = ["spin", "sleep", "collect"]

pytestmark = [pytest.mark.timing, pytest.mark.parametrize("stalled", SETUPS, indirect=True)]


def request(id_, headers=None, **fields):
    return client.chat_request("SECRET " * 5, {"X-Request-Id": id_, **(headers or {})}, **fields)


@pytest.fixture(scope="module")
def stalled(request, _bpf, tmp_path_factory):
    folder, setup = tmp_path_factory.mktemp("stalls"), request.param
    with real.with_sleeping_worker(setup.release, folder, *setup.flags.split()) as running:
        client.ask_all(running, client.mixed_requests(8), 8)  # the first ones import modules
        with profiled(folder, running) as trace:
            time.sleep(1)
            client.ask_all(running, client.mixed_requests(8), 2)
            provoke(running)
    trace.has_own_worker = OWN_WORKER in setup.flags
    return trace


def provoke(running):
    for name in LINES:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(client.ask, running, request(f"culprit-{name}", {"X-Stall": name}))
            time.sleep(0.1)
            client.ask(running, request(f"victim-{name}"))
    for place in "scheduler", "worker":
        for name in IN_STEPS:
            client.ask(running, request(f"{place}-{name}", vllm_xargs={f"{place}_stall": name}))
    with ThreadPoolExecutor(2) as threads:
        threads.submit(client.ask, running, request("stream", max_tokens=60))
        time.sleep(0.1)
        threads.submit(client.ask, running, request("again", vllm_xargs={"worker_stall": "sleep"}))
        time.sleep(0.15)
        client.ask(running, request("bystander"))


def check(trace, request_id, name):
    (record,) = [record for record in trace.records if record["request_id"] == request_id]
    explained = explain(trace, record)
    stack = explained["stack"]
    frame = in_python(stack)[0]
    assert (frame["function"], frame["file"].split("/")[-1]) == (name, "stalls.py"), stack
    assert source_of(frame).startswith(LINES[name])
    assert (stack["frames"][0]["function"] == "[garbage collection]") == (name == "collect")
    assert (stack["blocked_ms"] > stack["cpu_ms"]) == (name in ("sleep", "coroutine"))
    text = ttft.run("explain", trace.capture, "--id", record["id"]).stdout
    assert f"\n    {name} ({frame['file']}:{frame['line']})\n" in text
    assert "--profile" not in text
    return explained


@pytest.mark.parametrize("name", LINES)
def test_a_slow_function_in_the_front_end(stalled, name):
    for who, cause in ("culprit", "slow_preprocess"), ("victim", "frontend_stalled"):
        explained = check(stalled, f"{who}-{name}", name)
        assert explained["cause"]["id"] == cause
        assert explained["stack"]["tid"] == explained["request"]["pid"]


@pytest.mark.parametrize("name", IN_STEPS)
def test_a_slow_function_in_a_step_and_not_whoever_waits_for_it(stalled, name):
    both = [check(stalled, f"{place}-{name}", name) for place in ("scheduler", "worker")]
    assert [explained["cause"]["id"] for explained in both] == ["engine_stalled"] * 2
    scheduler, worker = (explained["stack"] for explained in both)
    assert scheduler["process"].startswith("VLLM::Engine")
    assert (worker["pid"] != scheduler["pid"]) == stalled.has_own_worker


def test_a_request_that_only_waited_for_the_stalled_step_gets_its_stack(stalled):
    assert check(stalled, "bystander", "sleep")["cause"]["id"] == "engine_stalled"


def test_no_prompt_and_no_warning(stalled):
    assert b"SECRET" not in stalled.all_bytes
    assert not stalled.warnings
