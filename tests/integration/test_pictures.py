"""The Perfetto trace, and what can be told of the HTML report without a browser."""

import os
import pty
import re
import subprocess
from datetime import datetime

import pytest

from support import captures, ttft
from support.captures import MS, ODD_TEXT, Capture
from support.pages import page_data
from support.server import ROOT, TESTS
from support.traces import Perfetto

EXAMPLE = ROOT / "docs/example.ttft"
GPU = TESTS / "data/format-1-gpu.ttft"
PAIR = [TESTS / "data/clients/aiperf.jsonl.gz", TESTS / "data/clients/aiperf.ttft"]
ZERO_NS = captures.WALL_OFFSET_NS + captures.START_NS


@pytest.fixture
def trace(tmp_path):
    def read(*arguments):
        saved = [a.save(tmp_path / "a.ttft") if isinstance(a, Capture) else a for a in arguments]
        result = ttft.run("report", *saved, "-f", "perfetto", "-o", tmp_path / "trace")
        assert result.returncode == 0, result.stderr
        return Perfetto(tmp_path / "trace")

    return read


def spans(slices):
    return [(s.name, (s.start_ns - ZERO_NS) / MS, (s.end_ns - ZERO_NS) / MS) for s in slices]


def unix_us(time):
    return round(datetime.fromisoformat(time).timestamp() * 1e6)


@pytest.mark.parametrize("name", ["", "-gpu", "-llama", "-trtllm", "-sglang"])
def test_a_trace_has_each_record_with_its_components_inside(trace, name):
    capture = TESTS / f"data/format-1{name}.ttft"
    requests = {each.arguments["id"]: each for each in trace(capture).on("requests")}
    records = ttft.report(capture)["requests"]
    assert len(requests) == len(records) > 0
    for record in records:
        request = requests[record["id"]]
        record["estimated"] = " ".join(record["estimated"])
        assert request.arguments == {k: v for k, v in record.items() if v is not None}
        assert request.start_ns // 1000 == unix_us(record["start_time"])
        if record["ttft_ms"] is None:
            assert ("with no token" in request.name) == (record["waited_ms"] is not None)
            continue
        for component in ttft.COMPONENTS:
            label = component.replace("_", " ") + " ~" * (
                f"{component}_ms" in record["estimated"].split()
            )
            drawn_ms = sum(child.ms for child in request.children if child.name == label)
            assert drawn_ms == pytest.approx(record[f"{component}_ms"] or 0)


def test_parts_nest_in_components_in_the_order_of_time(trace):
    capture = Capture()
    capture.serve(10 * MS)
    (request,) = trace(capture).on("requests")
    assert spans(request.children) == [
        ("frontend", 10, 12),
        ("queue", 12, 17),
        ("prefill ~", 17, 37),
        ("frontend", 37, 38),
        ("rest of the reply", 38, 39),
    ]
    assert spans(request.children[1].children) == [("engine wait", 12, 17)]


def test_a_step_is_an_estimate_unless_its_start_was_seen(trace):
    capture = Capture()
    capture.serve(10 * MS)
    capture.add(100 * MS, captures.SUBMIT, captures.PID, "cmpl-long-0", None, 9000)
    capture.step(150 * MS, running=1, waiting=2, kv_ppm=250_000)
    capture.add(155 * MS, captures.SUBMIT, captures.PID, "cmpl-next-0", None, 9)
    capture.step(160 * MS)
    capture.step(170 * MS, rank=1)
    read = trace(capture)
    first, second = ([s for s in read.on("steps") if f"engine, rank {r}" in s.track] for r in "01")
    assert spans(first) == [("step", 17, 37), ("step ~", 100, 150), ("step ~", 150, 160)]
    assert spans(second) == [("step ~", 155, 170)]
    at_150 = {
        track[-1]: dict(values)[ZERO_NS + 150 * MS]
        for track, values in read.counters.items()
        if "engine, rank 0" in track
    }
    assert at_150 == {"running": 1, "waiting": 2, "KV cache used (%)": 25}


def test_an_engine_with_another_clock_has_its_steps_where_they_arrived(trace):
    capture = Capture(engine_ahead_ns=3600_000 * MS)
    capture.serve(10 * MS)
    assert spans(trace(capture).on("steps")) == [("step ~", 17, 37)]


def test_on_real_vllm_each_prefill_ends_with_a_step(trace):
    read = trace(EXAMPLE)
    ends = [step.end_ns for step in read.on("steps")]
    prefills = [c for r in read.on("requests") for c in r.children if c.name == "prefill ~"]
    assert len(prefills) == 40
    assert all(min(abs(prefill.end_ns - end) for end in ends) < 2000 for prefill in prefills)


def test_kernels_are_on_the_hosts_clock_and_may_overlap(trace):
    capture = Capture()
    capture.run_kernels(
        "_ZN4vllm6rotateIfEEvPT_", [(7, MS, 5 * MS), (7, 3 * MS, 8 * MS), (9, 4 * MS, 6 * MS)]
    )
    read = trace(capture)
    name = "vllm::rotate<float>"
    assert spans(read.on("stream 7")) == [(name, 1, 5), (name, 3, 8)]
    assert spans(read.on("stream 9")) == [(name, 4, 6)]
    assert read.on("stream 9")[0].track[1] == "GPU 0 of pid 7: Test GPU"


def test_a_trace_has_every_gpu_record(trace):
    (device,) = ttft.report(GPU)["runs"][0]["gpu"]["devices"]
    work = trace(GPU).on("stream")
    busy_ns = reached_ns = 0
    for each in work:
        busy_ns += max(each.end_ns - max(each.start_ns, reached_ns), 0)
        reached_ns = max(reached_ns, each.end_ns)
    assert len(work) == device["records"]
    assert busy_ns / 1e6 == pytest.approx(device["busy_ms"], abs=0.001)


def test_captures_share_a_trace_and_keep_their_own_tracks(trace):
    together = trace(EXAMPLE, GPU).slices
    apart = trace(EXAMPLE).slices + trace(GPU).slices
    shapes = [
        sorted((s.track, s.name, s.start_ns, s.end_ns) for s in each) for each in (together, apart)
    ]
    assert shapes[0] == shapes[1]
    assert len({each.track[0] for each in together} - {"runs"}) == 2


def test_more_requests_at_once_than_tracks_still_nest(trace):
    capture = Capture()
    for index in range(1100):
        capture.abandon(index, 10 * MS)
    assert [request.ms for request in trace(capture).on("requests")] == [10] * 1100


def test_hindrances_and_losses_are_drawn(trace):
    capture = Capture()
    capture.add(9 * MS, captures.COMPILER, 8, captures.START_NS + 2 * MS, "ptxas")
    capture.add(12 * MS, captures.LOST, 3)
    drawn = spans(trace(capture).on("hindrances"))
    assert drawn == [("compiler: ptxas", 2, 9), ("events lost", 12, 12)]


@pytest.mark.parametrize("since", ["100ms", "2027-01-15T08:00:01.1Z"])
def test_since_and_until_cut_steps_and_kernels_too(trace, since):
    capture = Capture()
    for at_ns in 10 * MS, 110 * MS, 210 * MS:
        capture.serve(at_ns)
    capture.run_kernels("k", [(7, at * MS, (at + 9) * MS) for at in (20, 120, 220)])
    read = trace(capture, "--since", since, "--until", "200ms")
    assert spans(read.on("steps") + read.on("stream")) == [("step", 117, 137), ("k", 120, 129)]
    assert len(read.on("requests")) == 1


@pytest.mark.parametrize("path", ["-", "/dev/stdout"])
def test_a_trace_is_not_written_to_a_terminal(path):
    ours, theirs = pty.openpty()
    options = {"capture_output": False, "stdout": theirs, "stderr": subprocess.PIPE}
    result = ttft.run("report", EXAMPLE, "-f", "perfetto", "-o", path, **options)
    os.write(theirs, b"nothing")
    assert os.read(ours, 100) == b"nothing"
    os.close(ours)
    os.close(theirs)
    assert result.returncode == 1
    assert result.stderr == "ttft: perfetto is binary, and not for a terminal; give -o a file\n"


def test_odd_texts_stay_text_in_a_trace(trace):
    read = trace(captures.with_odd_texts())
    expected = re.sub("[\n\x1b\u202e]", "?", ODD_TEXT.decode(errors="replace"))
    (request,), (kernel,), (run,) = read.on("requests"), read.on("stream"), read.on("runs")
    assert {request.arguments[name] for name in ("request_id", "model", "path")} == {expected}
    assert kernel.name == run.arguments[f"label {expected}"] == expected


def test_a_page_holds_the_records_and_the_summary():
    data, rows = page_data(ttft.run("report", GPU, "-f", "html").stdout)
    report = ttft.report(GPU)
    assert data["document"]["summary"] == report["summary"]
    names = [data["rows"]["fields"][column] for column in data["rows"]["columns"]]
    records = {record["id"]: record for record in report["requests"]}
    for _, stretches, shape, *values in rows:
        record = records.pop(values[0])
        record["start_time"] = unix_us(record["start_time"])
        estimated = record.pop("estimated")
        known = {
            k: round(v * 1000) if k.endswith("_ms") else v
            for k, v in record.items()
            if v is not None
        }
        assert dict(zip(known, values, strict=True)) == known
        assert [name for name, mark in zip(names, shape, strict=True) if mark == "~"] == estimated
        assert sum(stretches[1::2]) == known.get("ttft_ms", known.get("waited_ms"))
    assert not records


def test_odd_texts_cannot_end_the_pages_data(tmp_path):
    page = ttft.run("report", captures.with_odd_texts().save(tmp_path / "a"), "-f", "html").stdout
    assert page.count("</script") == 2
    assert not re.search("<!--|<img|\x1b", page)
    data, (row,) = page_data(page)
    text = ODD_TEXT.decode(errors="replace")
    assert data["document"]["runs"][0]["labels"] == {text: text}
    assert row.count(text) == 3


@pytest.mark.parametrize("name", ["html", "perfetto"])
def test_a_full_disk_is_an_error(name):
    result = ttft.run("report", EXAMPLE, "-f", name, "-o", "/dev/full")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "cannot write /dev/full" in result.stderr


@pytest.mark.parametrize("name", ["html", "perfetto"])
def test_a_live_run_writes_what_its_capture_gives(simulator, tmp_path, name):
    live, capture = tmp_path / "live", tmp_path / "a.ttft"
    with live.open("wb") as output:
        command = [
            ttft.BINARY,
            "attach",
            str(simulator.pid),
            "--count=3",
            "-f",
            name,
            "-w",
            capture,
        ]
        with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE) as attach:
            try:
                assert attach.stderr.readline().startswith(b"ttft: tracing")
                url = f"http://127.0.0.1:{simulator.port}"
                flags = ["--model=tiny", "--requests=3", "--warmup=0", "--prompt-tokens=16"]
                flags.append("--max-tokens=2")
                bench = ttft.run("bench", url, *flags, "-f", name, "-o", tmp_path / "sent")
                assert bench.returncode == 0, bench.stderr
                assert attach.wait(30) == 0
            finally:
                attach.kill()
    assert ttft.run("report", capture, "-f", name, text=False).stdout == live.read_bytes()
    for path in live, tmp_path / "sent":
        requests = page_data(path.read_text())[1] if name == "html" else Perfetto(path).on("req")
        assert len(requests) == 3


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("diff", name) for name in ("html", "perfetto", "folded", "csv")),
        *(("compare", name) for name in ("perfetto", "folded")),
    ],
)
def test_a_format_that_does_not_fit_is_refused(command, name, tmp_path):
    result = ttft.run(command, *PAIR, "-f", name, "-o", tmp_path / "out")
    assert result.returncode == 2
    assert re.fullmatch(
        f"ttft: {command} cannot be written as {name}; use table.*\n", result.stderr
    )
    assert not (tmp_path / "out").exists()
