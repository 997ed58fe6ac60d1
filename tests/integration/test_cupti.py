"""The agent's modes, and the habits of CUPTI's releases and of PyTorch's profiler, on the mocks."""

import errno
import subprocess

import pytest

from support import client, gpu_truth, server, ttft
from support.containers import gvisor, refusing
from support.server import ROOT, wait_for

pytestmark = pytest.mark.usefixtures("_bpf")

LIGHT = "--gpu-mode", "light"
CUPTI_12_4, CUPTI_13_0, CUPTI_13_4_1 = 22, 130001, 130401
UNSEEN = "no matching records for some CUDA graphs"


def simulator(folder, release=None, *variables):
    prefix = ["env", *variables, *([f"MOCK_CUPTI_VERSION={release}"] if release else [])]
    return server.simulator(folder, "--gpu", "v2", prefix=prefix)


def ask(running, **fault):
    assert client.ask(running, client.chat_request(fault=fault)).status == 200


def trace_one(folder, running, *options, **fault):
    with ttft.Trace(folder, running.pid, "--gpu", *options) as trace:
        ask(running, **fault)
    return trace


def is_attached(running):
    return [entry for entry in running.truth() if "cupti" in entry][-1]["attached"]


def decode_kernels(trace):
    return [kernel["name"] for kernel in trace.gpu["kernels"]["decode"]]


def profile_a_request(running):
    """Returns how many GPU records PyTorch's profiler got."""
    ask(running, profile=True)
    ask(running, profile=True)
    return [entry["profiled"] for entry in running.truth() if "profiled" in entry][-1]


@pytest.mark.timing
def test_the_light_mode_gives_the_same_times_and_finalizing_undoes_it(tmp_path):
    with simulator(tmp_path) as running:
        light, full = trace_one(tmp_path, running, *LIGHT), trace_one(tmp_path, running)
    assert "in the light mode, until the trace ends." in light.log
    assert "for 30 s of load." in full.log
    assert decode_kernels(light)[0] == "[CUDA graph]"
    assert "[CUDA graph]" not in decode_kernels(full)
    assert light.gpu["devices"][0]["records"] < full.gpu["devices"][0]["records"] * 0.6
    gpu_truth.check_records([light.record, full.record], running.truth())
    assert [line for line in light.warnings + full.warnings if "is a mock" not in line] == []


def test_graphs_stay_whole_if_cupti_is_kept(tmp_path):
    with simulator(tmp_path) as running:
        kept = trace_one(tmp_path, running, *LIGHT, "--gpu-detach", "keep")
        assert (is_attached(running), "was not finalized" in kept.log) == (1, True)
        later = trace_one(tmp_path, running)
        assert not is_attached(running)
    assert "kernels inside CUDA graphs are not seen" in later.log
    assert decode_kernels(later)[0] == "[CUDA graph]"


def test_an_old_cupti_gets_one_window_and_is_finalized_only_on_request(tmp_path):
    with simulator(tmp_path, CUPTI_12_4) as running:
        trace = trace_one(tmp_path, running, *LIGHT)
        assert is_attached(running)
        trace_one(tmp_path, running, "--gpu-detach", "finalize")
        assert not is_attached(running)
    assert "the light mode needs CUPTI 12.5" in trace.log
    assert "(Stand-in GPU), for 30 s of load." in trace.log
    assert decode_kernels(trace)[0].startswith("nvjet")


def test_graphs_that_were_made_before_the_attach(tmp_path):
    with simulator(tmp_path) as running:
        ask(running, cupti="make_graphs")
        trace = trace_one(tmp_path, running, *LIGHT)
    assert UNSEEN in trace.log
    assert (trace.record["gpu_prefill_ms"], trace.record["gpu_decode_ms"]) == (None, None)
    assert trace.gpu["steps_attributed"] == 0


def test_under_run_the_light_mode_starts_before_the_server_listens(tmp_path):
    options = "--gpu=0.1s", *LIGHT, "--", ROOT / "build/mocks/victim"
    command = [ttft.BINARY, "run", *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env={"XDG_CACHE_HOME": tmp_path}, **pipes) as process:
        lines = process.stderr.readline(), process.stderr.readline()
    assert b"GPU kernels are on in 1 process" in lines[1]


@pytest.mark.timing
def test_cupti_13_0_mislabels_graphs_after_its_first_session(tmp_path):
    with simulator(tmp_path, CUPTI_13_0) as running:
        first, second = trace_one(tmp_path, running), trace_one(tmp_path, running)
    gpu_truth.check_records([first.record], running.truth())
    assert (UNSEEN in first.log, UNSEEN in second.log) == (False, True)
    assert "after a first trace" in second.log
    assert (second.record["gpu_prefill_ms"], second.record["gpu_decode_ms"]) == (None, None)


def test_ttft_warns_before_it_can_harm_pytorchs_profiler(tmp_path):
    library = tmp_path / "libtorch_cpu.so"
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", library], check=True)
    with simulator(tmp_path, None, f"LD_PRELOAD={library}") as running:
        with ttft.Trace(tmp_path, running.pid, "--gpu") as trace:
            assert profile_a_request(running) == 0
        assert profile_a_request(running) == 0
    assert trace.log.startswith("ttft: do not start PyTorch's profiler")


def test_pytorchs_profiler_works_after_a_light_trace_and_then_keeps_cupti(tmp_path):
    with simulator(tmp_path) as running:
        trace_one(tmp_path, running, *LIGHT)
        first = sum("members" in entry for entry in running.truth())
        count = profile_a_request(running)
        steps = [entry for entry in running.truth() if "members" in entry][first : first + 4]
        assert count == sum(len(step["forward"] + step["sampling"]) for step in steps)
        assert "restart the server, with TEARDOWN_CUPTI=1" in trace_one(tmp_path, running).log
        assert profile_a_request(running) == count


@pytest.mark.timing
def test_the_hint_about_teardown_works(tmp_path):
    with simulator(tmp_path, None, "TEARDOWN_CUPTI=1") as running:
        count = profile_a_request(running)
        trace = trace_one(tmp_path, running)
        assert profile_a_request(running) == count > 0
    gpu_truth.check_records([trace.record], running.truth())


@pytest.mark.parametrize(
    "fault", [{"cupti": "displace"}, {"calls": ["cuStreamBeginCapture_v2"]}], ids=str
)
def test_cupti_is_not_finalized_under_a_new_profiler_or_during_a_capture(tmp_path, fault):
    # The mock of CUDA 12, like CUPTI 13.0, cannot list what other profilers have enabled.
    prefix = ["env", f"MOCK_CUPTI_VERSION={CUPTI_13_0}"]
    with server.simulator(tmp_path, "--gpu", "v2", "--cuda", 12, prefix=prefix) as running:
        with ttft.Trace(tmp_path, running.pid, "--gpu") as trace:
            ask(running, **fault)
        assert is_attached(running)
    assert "was not finalized" in trace.log


@pytest.mark.parametrize(
    "release", [CUPTI_13_0, pytest.param(CUPTI_13_4_1, marks=pytest.mark.full)]
)
def test_a_name_whose_address_is_reused_after_a_reload(tmp_path, release):
    with simulator(tmp_path, release) as running:
        trace = trace_one(tmp_path, running, reload=True)
    names = {kernel["name"] for kernels in trace.gpu["kernels"].values() for kernel in kernels}
    assert {"before_the_reload", "after_the_reload"} <= names
    assert ("an old name" in trace.log) == (release == CUPTI_13_0)


@pytest.mark.full
def test_tracing_stops_when_cupti_takes_a_whole_core(tmp_path):
    favoured = ["nice", "-n", "-20"]  # so that it gets a whole core on a busy machine
    with (
        server.simulator(tmp_path, "--gpu", "v2", prefix=favoured) as running,
        ttft.Trace(tmp_path, running.pid, "--gpu", *LIGHT) as trace,
    ):

        def has_stopped():
            ask(running, cupti="burn", burst=3000)  # only full buffers come from CUPTI's thread
            return "took most of a CPU core" in trace.log

        wait_for(has_stopped, "the agent to stop")
        assert not server.uses_cupti(running)


def test_run_ends_with_its_command_where_there_is_no_pidfd():
    prefix = refusing("pidfd_open", errno.ENOSYS)
    result = ttft.run("run", "sh", "-c", "exit 7", prefix=prefix, binary=ttft.BINARY, timeout=30)
    assert result.returncode == 7


@pytest.mark.full
def test_under_gvisor_each_refusal_has_a_hint_that_works(tmp_path):
    victim = ROOT / "build/mocks/victim"
    script = f"""
        {ttft.BINARY} run true
        sleep 4 | {victim} & sleep 1
        {ttft.BINARY} attach $! --gpu --probes none --duration 1s
        sleep 3 | XDG_CACHE_HOME=/tmp/cache {ttft.BINARY} run --gpu --probes none {victim}"""
    command = [*gvisor(tmp_path), "sh", "-c", script]
    log = subprocess.run(command, capture_output=True, timeout=60).stderr
    assert b"this kernel has no BPF, as under gVisor" in log
    assert b"does not show what a thread is waiting for" in log
    assert b"GPU kernels are on in 1 process" in log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (LIGHT, "--gpu-mode says how the GPU is traced; add --gpu"),
        (["--gpu", "--gpu-detach", "never"], "give auto, finalize or keep"),
    ],
)
def test_bad_options(options, message):
    result = ttft.run("run", *options, "true")
    assert (result.returncode != 0, message in result.stderr) == (True, True)
