"""report, on a capture of real vLLM. None of this needs privilege."""

import contextlib
import csv
import gzip
import io
import json
import os
import pty
import re
import subprocess

import pytest

from support import captures, ttft
from support.server import ROOT, TESTS
from support.truth import percentile

CAPTURE = TESTS / "data/format-1.ttft"
# Fields that were null when a capture was released, and that ttft now works out from it.
FILLED_IN = {
    "-sglang": [f"prefill_{part}_ms" for part in ("own", "others", "idle")]
    + [f"gpu_{phase}_ms" for phase in ("prefill", "sample", "decode")]
}


def engine_names():
    """The engines in user/engine/list.c, as a message lists them: "a, b or c"."""
    folder = ROOT / "user/engine"
    sources = "".join(path.read_text() for path in folder.glob("*/*.c"))
    names = dict(re.findall(r'struct engine (\w+) = \{\s*\.name = "([^"]+)"', sources))
    *others, last = (names[row] for row in re.findall(r"&(\w+),", (folder / "list.c").read_text()))
    return f"{', '.join(others)} or {last}"


@pytest.fixture(scope="module")
def records():
    return ttft.report(CAPTURE)["requests"]


@pytest.mark.parametrize(
    ("name", "least"), [("", 21), ("-gpu", 20), ("-llama", 12), ("-trtllm", 8), ("-sglang", 8)]
)
def test_a_format_1_capture_opens_whole(name, least):
    capture = TESTS / f"data/format-1{name}.ttft"
    records = ttft.report(capture)["requests"]
    released = gzip.decompress(capture.with_suffix(".jsonl.gz").read_bytes()).splitlines()
    assert len(records) == len(released) >= least
    for record, line in zip(records, released, strict=True):
        expected = json.loads(line)
        for field in FILLED_IN.get(name, ()):
            assert expected.pop(field) is None
            assert record[field] > 0
            record["estimated"] = [other for other in record["estimated"] if other != field]
        assert record.items() >= expected.items()
        ttft.check_sums(record)


def test_every_format_has_the_same_records(records):
    lines = ttft.run("report", CAPTURE, "--format", "jsonl").stdout.splitlines()
    assert list(map(json.loads, lines)) == records
    rows = list(csv.DictReader(io.StringIO(ttft.run("report", CAPTURE, "--format=csv").stdout)))
    for row, record in zip(rows, records, strict=True):
        assert list(row) == list(record)
        for name, value in record.items():
            if isinstance(value, str | list | None):
                assert row[name] == (" ".join(value) if isinstance(value, list) else value or "")
            else:
                assert json.loads(row[name]) == value


def test_the_summary_agrees_with_the_records(records):
    summary = ttft.report(CAPTURE)["summary"]["streamed"]
    timed = [record for record in records if record["stream"] and record["ttft_ms"]]
    slowest = sorted(timed, key=lambda record: -record["ttft_ms"])[: summary["slowest_count"]]
    assert len(slowest) == -(-len(timed) // 20)
    for name in "ttft_ms", "queue_ms", "prefill_ms":
        for percent in 50, 95, 99:
            assert summary[name][f"p{percent}"] == percentile([r[name] for r in timed], percent)
    share = sum(r["queue_ms"] for r in slowest) / sum(r["ttft_ms"] for r in slowest)
    assert summary["queue_ms"]["slowest_share"] == pytest.approx(share, abs=1e-4)
    assert summary["prefill_ms"]["estimates"] == len(timed)
    table = ttft.run("report", CAPTURE).stdout
    assert re.search(rf"^TTFT ~ +{summary['ttft_ms']['p50']:.1f} ", table, re.MULTILINE)
    assert ttft.width_of(table) <= 100


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        (["ttft_ms>500"], lambda r: (r["ttft_ms"] or 0) > 500),
        ([" ttft_ms > 0.5s "], lambda r: (r["ttft_ms"] or 0) > 500),
        (["ttft_ms=null"], lambda r: r["ttft_ms"] is None),
        (["outcome != 'ok'"], lambda r: r["outcome"] != "ok"),
        (["stream==false"], lambda r: not r["stream"]),
        (["engine=vLLM", "Outcome=OK"], lambda r: r["outcome"] == "ok"),
        (
            ["join=Exact", "side=SERVER", "stream=True"],
            lambda r: r["join"] == "exact" and r["stream"],
        ),
        (["outcome!=Ok", "engine!=TensorRT-LLM"], lambda r: r["outcome"] != "ok"),
        (["outcome~ABAND"], lambda r: r["outcome"] == "abandoned"),
        (["finish_reason=Length"], lambda r: r["finish_reason"] == "length"),
        (["path~chat"], lambda r: "chat" in r["path"]),
        (["estimated~prefill_ms"], lambda r: r["prefill_ms"] is not None),
        (
            ["prompt_tokens<=60", "outcome=ok"],
            lambda r: r["outcome"] == "ok" and r["prompt_tokens"] <= 60,
        ),
    ],
)
def test_where(records, conditions, holds):
    kept = ttft.report(CAPTURE, *(f"--where={condition}" for condition in conditions))
    assert kept["requests"] == list(filter(holds, records))
    assert 0 < kept["summary"]["requests"] == len(kept["requests"]) < len(records)


@pytest.mark.parametrize("kind", ["time", "offset"])
def test_since_and_until_part_the_run(records, kind):
    times = sorted(record["start_time"] for record in records)
    bound = times[len(times) // 2] if kind == "time" else "500ms"
    before, after = (
        [record["start_time"] for record in ttft.report(CAPTURE, option, bound)["requests"]]
        for option in ("--until", "--since")
    )
    assert before
    assert after
    assert sorted(before) + sorted(after) == times
    assert kind == "offset" or min(after) == bound


def test_a_filtered_summary_says_what_it_leaves_out(records):
    table = ttft.run("report", CAPTURE, "--where", f"id={records[0]['id']}").stdout
    assert f"The filters left out {len(records) - 1} more" in table
    assert "left out" not in ttft.run("report", CAPTURE).stdout


def test_filters_that_keep_nothing_say_so(records):
    result = ttft.run("report", CAPTURE, "--where", "model=nobody", "-f", "jsonl")
    assert (result.returncode, result.stdout) == (0, "")
    assert f"the filters kept none of the {len(records)} requests" in result.stderr


def test_a_time_is_taken_as_each_table_prints_it(records):
    rows = re.findall(r"^\d\d:[\d:.]+", ttft.run("report", CAPTURE, "--list").stdout, re.MULTILINE)
    assert len(rows) == len(records)
    for row in rows[::5]:
        for bound in row, row[:8]:
            kept = ttft.report(CAPTURE, "--since", bound)["requests"]
            assert kept == [r for r in records if r["start_time"][11:] >= bound]
    table = ttft.run("report", CAPTURE, "--interval", "1h").stdout
    for printed in r"from ([-\d]+ [\d:]+ UTC)", r"\n(\d\d-\d\d [\d:]+)":
        assert ttft.report(CAPTURE, "--since", re.search(printed, table)[1])["requests"] == records


def hourly(tmp_path, hours):
    """It starts at 08:00:01 UTC on 15 January 2027, and has a request in each hour."""
    capture = captures.Capture()
    for hour in range(hours):
        capture.serve((hour * 3600 + 60) * 1000 * captures.MS, prompt=100 + hour)
    return capture.save(tmp_path / "hourly.ttft")


@pytest.mark.parametrize(
    ("hours", "options", "kept"),
    [
        (24, ["--since", "22:00", "--until", "02:00:00"], range(14, 18)),
        (24, ["--since", "06:01:01.001"], [23]),
        (24, ["--since", "06:01:01.000"], [22, 23]),
        (24, ["--until", "1:30+02:00"], range(16)),
        (24, ["--where", "start_time>=00:00"], range(16, 24)),
        (3, ["--since", "08:00"], range(3)),
        (3, ["--since", "02:00"], range(3)),
        (3, ["--until", "15:00"], range(3)),
        (30, ["--since", "01-16 12:00"], [28, 29]),
    ],
)
def test_a_time_of_day_is_that_time_in_the_run(tmp_path, hours, options, kept):
    path = hourly(tmp_path, hours)
    for name, piped in (path, b""), ("-", path.read_bytes()):
        result = ttft.run("report", name, *options, "-f", "json", input=piped, text=False)
        assert [r["prompt_tokens"] - 100 for r in json.loads(result.stdout)["requests"]] == [*kept]
        assert (b"outside the run" in result.stderr) == (options[1] in ("02:00", "15:00"))


def test_every_command_takes_a_time_of_day(tmp_path):
    path, options = hourly(tmp_path, 24), ["--since", "03:00", "--until", "04:00", "-f", "json"]
    assert json.loads(ttft.run("explain", path, *options).stdout)["request"]["prompt_tokens"] == 119
    assert json.loads(ttft.run("diff", path, path, *options).stdout)["after"]["count"] == 1
    pair = TESTS / "data/clients/aiperf.jsonl.gz", TESTS / "data/clients/aiperf.ttft"
    times = sorted(record["start_time"] for record in ttft.report(pair[1])["requests"])
    result = ttft.run("compare", *pair, "--since", times[-3][11:-1], "-f", "json")
    assert sorted(r["start_time"] for r in json.loads(result.stdout)["requests"]) == times[-3:]


def test_a_time_of_day_that_comes_twice_is_refused(tmp_path):
    result = ttft.run("report", hourly(tmp_path, 30), "--since", "09:00")
    assert (result.returncode, result.stdout) == (2, "")
    assert re.search("2027-01-15T09:00.* or 2027-01-16T09:00", result.stderr)


def test_captures_add_up_and_come_gzipped_or_on_standard_input(tmp_path, records):
    packed = tmp_path / "a copy.gz"
    packed.write_bytes(gzip.compress(CAPTURE.read_bytes()))
    with CAPTURE.open("rb") as file:
        result = json.loads(ttft.run("report", packed, "-", "-f", "json", stdin=file).stdout)
    assert (result["requests"], len(result["runs"])) == (records * 2, 2)


def test_a_step_of_the_wall_clock_moves_start_times_and_no_figure(tmp_path):
    capture, hour_ns = captures.Capture(), 3_600_000 * captures.MS
    for at_ms in 10, 100, 200:
        capture.serve(at_ms * captures.MS)
    steady = ttft.report(capture.save(tmp_path / "steady"))["requests"]
    capture.add(110 * captures.MS, captures.CLOCK, captures.WALL_OFFSET_NS - hour_ns)
    stepped = ttft.report(capture.save(tmp_path / "stepped"))["requests"]
    times = [[record.pop("start_time") for record in run] for run in (steady, stepped)]
    assert stepped == steady
    assert times[1][:2] == times[0][:2]
    assert times[1][2] == times[0][2].replace("T08:", "T07:") != times[0][2]


def test_a_cut_capture_gives_the_records_up_to_the_cut(tmp_path, records):
    whole, counts = CAPTURE.read_bytes(), []
    for size in 3, 8, *range(100, len(whole), len(whole) // 12), len(whole) - 1:
        (tmp_path / "cut").write_bytes(whole[:size])
        result = ttft.run("report", tmp_path / "cut", "-f", "json")
        assert (result.returncode, "cut short" in result.stderr) == (0, True)
        done = [r for r in json.loads(result.stdout)["requests"] if r["outcome"] == "ok"]
        totals = {record["id"]: record["ttft_ms"] for record in records}
        assert all(totals[record["id"]] == record["ttft_ms"] for record in done)
        counts.append(len(done))
    assert counts == sorted(counts)
    assert counts[0] == 0 < counts[len(counts) // 2] < counts[-1]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: b"", "empty"),
        (lambda whole: b'{"ttft_ms": 1}\n', "not a ttft capture"),
        (lambda whole: whole[:7] + b"\x09" + whole[8:], "upgrade ttft"),
        (lambda whole: whole[:-2] + bytes([whole[-2] ^ 1]) + whole[-1:], "damaged"),
        (lambda whole: whole + whole, "separate files"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, damage, cause):
    (tmp_path / "bad").write_bytes(damage(CAPTURE.read_bytes()))
    result = ttft.run("report", tmp_path / "bad")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], 2, "no command"),
        (["reprot"], 2, "no command 'reprot'"),
        (["report"], 2, "no capture"),
        (["report", "missing"], 1, "No such file"),
        (["report", ROOT], 1, "Is a directory"),
        (["report", CAPTURE, "-o", "json"], 2, "--format json"),
        (["report", CAPTURE, "-o", CAPTURE], 2, "overwrite"),
        (["report", CAPTURE, "-o", "/dev/full"], 1, "No space"),
        (["report", CAPTURE, "--format", "xml"], 2, "no format 'xml'"),
        (["report", CAPTURE, "--frobnicate"], 2, "'--frobnicate' is not an option"),
        (["report", CAPTURE, "--where"], 2, "'--where'"),
        (["report", CAPTURE, "--where", "ttft>5"], 2, "use ttft_ms"),
        (["report", CAPTURE, "--where", "ttft_ms"], 2, "not one condition"),
        (["report", CAPTURE, "--where", "model=a and pid=1"], 2, "repeat --where"),
        (["report", CAPTURE, "--where", "ttft_ms>1,5"], 2, "milliseconds"),
        (["report", CAPTURE, "--where", "outcome=fine"], 2, "no_token"),
        (["report", CAPTURE, "--where", "engine=tgi"], 2, engine_names()),
        (["report", CAPTURE, "--where", "join!=exactly"], 2, "exact, inferred or ambiguous"),
        (["report", CAPTURE, "--where", "side~proxy"], 2, "server or client"),
        (["report", CAPTURE, "--where", "role=producer"], 2, "both, prefill or decode"),
        (["report", CAPTURE, "--where", "deferred_reason=kv"], 2, "remote_kv, grammar"),
        (["compare", CAPTURE, CAPTURE, "--where", "match=id"], 2, "exact or inferred"),
        (["report", CAPTURE, "--where", "prompt_tokens>2,048"], 2, "whole number"),
        (["report", CAPTURE, "--slo", "ttft.p99=1,500ms"], 2, "--slo cannot be"),
        (["report", CAPTURE, "--interval", "1,5m"], 2, "--interval cannot be"),
        (["attach", "--buffer", "1,024M"], 2, "--buffer cannot be"),
        (["report", CAPTURE, "--since", "01/02/2026"], 2, "is no time"),
        (["report", CAPTURE, "--since", "25:00:00"], 2, "is no time"),
        (["attach", "1", "--port", "80"], 2, "more than one target"),
        (["attach", "vllm"], 2, "whole number"),
        (["attach", "--duration", "soon"], 2, "30s"),
        (["attach", "-w", "-"], 2, "both go to"),
        (["run"], 125, "no command"),
    ],
)
def test_wrong_usage_gets_one_line(arguments, code, words):
    result = ttft.run(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1)
    assert words in result.stderr


def test_a_bad_input_leaves_the_output_file_alone(tmp_path):
    (tmp_path / "out").write_text("earlier")
    assert ttft.run("report", CAPTURE, "missing", "-o", tmp_path / "out").returncode == 1
    assert (tmp_path / "out").read_text() == "earlier"


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_colour_is_only_for_a_terminal_that_wants_it(no_colour):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_colour}
    subprocess.run([ttft.BINARY, "report", CAPTURE, "-q"], stdout=theirs, env=env, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # a terminal gives its output in pieces, and then EIO
        while piece := os.read(ours, 1 << 16):
            shown += piece
    assert b"TTFT" in shown
    assert (b"\033[" in shown) == (not no_colour)
    assert "\033" not in ttft.run("report", CAPTURE, env=env).stdout


def test_the_docs_show_what_explain_gives_and_name_every_cause():
    shown = ttft.run("explain", ROOT / "docs/before.ttft").stdout
    assert shown[shown.index("Request ") :] in (ROOT / "docs/walkthrough.md").read_text()
    manual = (ROOT / "docs/reference/causes.md").read_text()
    causes = re.findall(r'\.id = "(\w+)"', (ROOT / "user/diagnose/causes.c").read_text())
    assert len(causes) > 10
    assert [cause for cause in causes if f"| `{cause}` |" not in manual] == []


def test_the_docs_name_every_field_and_option(records):
    manual = (ROOT / "docs/reference/record.md").read_text()
    assert [name for name in records[0] if f"`{name}`" not in manual] == []
    manual = (ROOT / "docs/reference/commands.md").read_text()
    for command in "attach", "run", "report", "explain", "bench", "compare", "diff":
        options = re.findall(r"--[a-z]+", ttft.run(command, "--help").stdout)
        assert len(options) > 5
        assert [option for option in options if option not in manual] == []
