"""GPU time, from the real agent in the simulator on the mock GPU."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import client, gpu_truth, server, truth, ttft
from support.truth import about

pytestmark = pytest.mark.usefixtures("_bpf")


@pytest.fixture(scope="module")
def gpu_server(_bpf, tmp_path_factory):
    with server.simulator(tmp_path_factory.mktemp("gpu"), "--gpu", "v2") as started:
        yield started


def trace_requests(folder, running, *requests, option="--gpu"):
    with ttft.Trace(folder, running.pid, option, binary=ttft.SANITIZED) as trace:
        for request in requests:
            client.ask(running, request)
    return trace


def faulty(**fault):
    return client.chat_request(fault=fault)


@pytest.mark.timing
@pytest.mark.parametrize(
    "flags",
    [
        "--gpu v2",
        "--gpu v2 --async-scheduling --tensor-parallel-size 2",
        "--gpu v1 --cuda 12 --async-scheduling --enforce-eager --offload",
        "--gpu v1 --cuda 12 --tensor-parallel-size 2",
    ],
)
def test_times_match_the_gpus_own_log(tmp_path, flags):
    with server.simulator(tmp_path, *flags.split()) as running:
        with ttft.Trace(tmp_path, running.pid, "--gpu", binary=ttft.SANITIZED) as trace:
            client.ask_all(running, [client.chat_request(n) for n in (20, 400, 1400)], 1)
            time.sleep(0.3)  # copies that no step overlaps are unattributed
            client.ask_all(running, client.mixed_requests(40), 12)
        log = running.truth()
    records = trace.records
    assert [ttft.is_whole(record) for record in records] == [True] * 43
    share, mark = gpu_truth.check_records(records, log)
    print(f"\n{flags}: unshared phases within {share:.2f}%, prefilled within {mark:.3f} ms")
    gpu_truth.check_conservation(trace, log)
    truth.check_marks(records, log)
    assert not any(f.startswith("gpu_") for record in records[:3] for f in record["estimated"])
    assert any("gpu_prefill_ms" in record["estimated"] for record in records[3:])
    assert trace.gpu["devices"][0]["unattributed_ms"] > 10 or "--offload" not in flags
    assert ("older than 13.0 Update 1" in trace.log) == ("--cuda 12" in flags)


@pytest.mark.timing
def test_a_token_that_the_engine_holds(tmp_path, gpu_server):
    record = trace_requests(tmp_path, gpu_server, faulty(device_s=0.05, hold_s=0.08)).record
    assert about(record["prefill_ms"], 50)
    assert about(record["first_sample_ms"], 80)
    assert record["gpu_sample_ms"] < 1


@pytest.mark.timing
def test_a_kernel_that_compiles_inside_a_step(tmp_path, gpu_server):
    record = trace_requests(tmp_path, gpu_server, faulty(compile_s=2)).record
    assert about(record["prefill_idle_ms"], 2000)
    assert record["gpu_prefill_ms"] < 13


@pytest.mark.timing
def test_a_short_launch_and_a_long_kernel(tmp_path, gpu_server):
    record = trace_requests(tmp_path, gpu_server, faulty(launch_s=0.002, device_s=0.1)).record
    assert about(record["prefill_ms"], 102)
    assert record["prefill_idle_ms"] >= 2
    assert about(record["first_sample_ms"], 1)


def test_the_report_names_the_top_kernels_and_the_mock(tmp_path, gpu_server):
    trace = trace_requests(tmp_path, gpu_server, client.chat_request(300))
    kernels = trace.gpu["kernels"]
    assert kernels["prefill"][0]["name"].startswith("nvjet_tst_256x128")
    assert kernels["decode"][0]["name"].startswith("nvjet_tst_64x8")
    assert kernels["prefill"][1]["name"].startswith("flash::flash_fwd_splitkv_kernel<Flash_fwd")
    assert "_gumbel_sample_kernel" in [kernel["name"] for kernel in kernels["sample"]]
    table = ttft.run("report", trace.capture).stdout
    assert "0 Stand-in GPU, pid" in table
    assert "flash::flash_fwd_splitkv_kernel<>" in table
    assert ttft.width_of(table) <= 100
    for format_ in "table", "json", "jsonl", "csv":
        assert "is a mock" in ttft.run("report", trace.capture, "-f", format_).stderr


@pytest.mark.timing
@pytest.mark.parametrize("scheduling", ["--async-scheduling", "--no-async-scheduling"])
def test_a_model_that_matches_no_rule(tmp_path, scheduling):
    with server.simulator(tmp_path, "--gpu", "unknown", scheduling) as running:
        record = trace_requests(tmp_path, running, client.chat_request(700)).record
    true = gpu_truth.true_jobs(running.truth(), [record])[record["engine_request_id"]].ms
    assert record["gpu_prefill_ms"] == pytest.approx(true["prefill"] + true["sample"], rel=0.01)
    assert record["gpu_decode_ms"] == pytest.approx(true["decode"], rel=0.01)
    assert record["gpu_sample_ms"] is None
    assert {"prefill_ms", "first_sample_ms", "gpu_prefill_ms"} <= set(record["estimated"])


@pytest.mark.timing
def test_attaching_under_load_and_a_window_that_ends(tmp_path):
    with (
        server.simulator(tmp_path, "--gpu", "v2", "--async-scheduling") as running,
        ThreadPoolExecutor(1) as thread,
    ):
        load = thread.submit(client.ask_all, running, client.mixed_requests(150), 6)
        time.sleep(0.3)
        with ttft.Trace(tmp_path, running.pid, "--gpu=2s") as trace:
            load.result()
            assert not server.uses_cupti(running)
    # A start right after the attach follows a step that was not traced, and can be an estimate.
    whole = [r for r in trace.records if ttft.is_whole(r) and "queue_ms" not in r["estimated"]]
    assert len(whole) > 10
    assert trace.records[-1]["gpu_prefill_ms"] is None
    assert "the GPU window has ended" in trace.log
    gpu_truth.check_records(whole, running.truth())


@pytest.mark.timing
@pytest.mark.parametrize("fault", ["zero", "reversed", "skip", "step"])
def test_a_bad_record_or_a_clock_step_costs_its_own_step(tmp_path, gpu_server, fault):
    before = len(gpu_server.truth())
    with ttft.Trace(tmp_path, gpu_server.pid, "--gpu", binary=ttft.SANITIZED) as trace:
        client.ask(gpu_server, faulty(cupti=fault))
        trace.await_records(1)
        client.ask(gpu_server, client.chat_request())
    first, second = trace.records
    assert (first["gpu_prefill_ms"], first["first_sample_ms"]) == (None, None)
    assert trace.gpu["records_lost"] == 1 or fault == "step"
    gpu_truth.check_records([second], gpu_server.truth()[before:])


@pytest.mark.timing
def test_a_clock_that_counts_cycles(tmp_path):
    with server.simulator(tmp_path, "--gpu", "v2") as running:
        client.ask(running, faulty(cupti="ticks"))
        with ttft.Trace(tmp_path, running.pid, "--gpu") as trace:
            time.sleep(0.5)  # for its rate to show
            client.ask(running, client.chat_request())
    gpu_truth.check_records([trace.record], running.truth())


@pytest.mark.timing
def test_a_server_in_a_time_namespace(tmp_path):
    prefix = ["unshare", "--time", "--monotonic", "5000", "--fork", "--kill-child"]
    with server.simulator(tmp_path, "--gpu", "v2", prefix=prefix) as running:
        record = trace_requests(tmp_path, running, faulty(device_s=0.05)).record
    assert ttft.is_whole(record)
    assert about(record["prefill_ms"], 50)


def test_without_bpf_the_gpu_alone_is_traced(tmp_path, gpu_server):
    no_bpf = ["setpriv", "--bounding-set=-all,+sys_ptrace", "--inh-caps=-all"]
    before = len(gpu_server.truth())
    with ttft.Trace(tmp_path, gpu_server.pid, "--gpu", "--probes", "none", prefix=no_bpf) as trace:
        client.ask(gpu_server, client.chat_request())
    steps = [entry for entry in gpu_server.truth()[before:] if "members" in entry]
    launched = [interval for step in steps for interval in step["forward"] + step["sampling"]]
    (device,) = trace.gpu["devices"]
    assert (trace.records, device["records"]) == ([], len(launched))
    assert device["unattributed_ms"] == pytest.approx(gpu_truth.union_ms(launched), abs=0.02)
