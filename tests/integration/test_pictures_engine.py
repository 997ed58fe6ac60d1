"""What the HTML report holds of the engine: each request's blockers, and the load over time."""

import json
import subprocess

import pytest

from support import captures, client, scenes, ttft
from support.captures import MS, PID, Capture
from support.fleet import in_own_pids, within
from support.pages import page_data, unpack
from support.server import ROOT, TESTS, simulator
from support.traces import Perfetto

ZERO_MS = (captures.WALL_OFFSET_NS + captures.START_NS) // MS


def old(name):
    return TESTS / f"data/format-1{name}.ttft"


@pytest.fixture
def page(tmp_path):
    def read(*arguments):
        saved = [a.save(tmp_path / "a.ttft") if isinstance(a, Capture) else a for a in arguments]
        result = ttft.run("report", *saved, "-f", "html")
        assert result.returncode == 0, result.stderr
        data, _ = page_data(result.stdout)
        data["explained"] = {each["id"]: each for each in unpack(data["explained"])}
        return data | unpack(data["load"])

    return read


def number_of(record_id):
    return int(record_id.split("-")[1])


def by_number(data):
    return {number_of(record_id): each for record_id, each in data["explained"].items()}


def at(server, bins, ms):
    """A figure at a time of the run."""
    index = int((ZERO_MS + ms - server["from_ms"]) // server["bin_ms"])
    return bins[index] if 0 <= index < len(bins) else None


def peak(bins):
    return max((value for value in bins if value is not None), default=None)


@pytest.mark.parametrize(
    "capture",
    [ROOT / "docs/example.ttft", *map(old, ["", "-sglang", "-trtllm"])],
    ids=lambda path: path.stem,
)
def test_a_request_has_the_steps_blockers_and_evidence_that_explain_gives(page, capture):
    explained = page(capture)["explained"]
    records = sorted(ttft.report(capture)["requests"], key=lambda r: -(r["ttft_ms"] or 0))
    compared = 0
    for record in *records[:2], records[len(records) // 2]:
        told = json.loads(ttft.run("explain", capture, "--id", record["id"], "-f", "json").stdout)
        shown, keys = explained[record["id"]], ["id", "role", "from_ms", "until_ms", "held_ms"]
        blockers = [each for each in told["blockers"] if each["role"] != "shared_decode"]
        assert [[each[key] for key in keys] for each in shown["blockers"]] == [
            [each[key] for key in keys] for each in blockers[:8]
        ]
        assert shown["more_blockers"] == len(blockers[8:])
        assert shown["fellow_decoders"] == len(told["blockers"]) - len(blockers)
        assert shown.get("cause", {}).get("evidence") == (
            told["cause"] and told["cause"]["evidence"]["text"]
        )
        for name, is_own in ("waited", False), ("own", True):
            steps = [step for step in told["steps"] if step["own"] == is_own]
            assert sum(count for _, _, count in shown[name]["pieces"]) == len(steps)
            assert shown[name]["waiting"] == peak(step["waiting"] for step in steps)
        compared += len(told["blockers"])
    assert compared


def test_a_stalled_stream_has_who_stalled_it_even_if_it_started_quickly(page):
    capture = scenes.stutter()
    for index in range(1000):
        capture.serve((10_000 + 100 * index) * MS, prefill_ns=50 * MS)
    explained = by_number(page(capture))
    stream = explained[1]["stream"]
    assert sorted(number_of(each["id"]) for each in stream["blockers"]) == [2, 3, 4, 5, 6]
    assert "between its tokens" in stream["cause"]["evidence"]
    assert "stream" not in explained[2]


@pytest.mark.parametrize(
    ("name", "role"), [("frozen-timeouts", "slow_steps"), ("adapter-slot", "adapter")]
)
def test_a_findings_worst_request_has_its_cause_and_blockers(page, name, role):
    data = page(TESTS / f"data/causes/{name}.ttft")
    (finding,) = data["document"]["findings"]
    shown = data["explained"][finding["worst_id"]]
    assert shown["cause"]["title"] == finding["title"]
    assert shown["blockers"][0]["role"] == role


def test_a_blocker_that_the_filter_left_out_keeps_its_id(page):
    ((number, shown),) = by_number(page(scenes.queue(3), "--where=ttft_ms>250")).items()
    assert number == 3
    assert [(number_of(each["id"]), each["label"]) for each in shown["blockers"]] == [
        (1, "prefilled 100 tokens"),
        (2, "prefilled 100 tokens"),
    ]


def test_blockers_are_named_from_their_own_server(page, tmp_path):
    other = scenes.queue(2)
    other.add(0, captures.RUN, "0", "another", "6.1", "none")
    explained = page(scenes.queue(2), other.save(tmp_path / "b.ttft"))["explained"]
    pairs = [(name, each["id"]) for name, shown in explained.items() for each in shown["blockers"]]
    assert len(set(pairs)) == 2
    assert all(blocker == f"{name[:-1]}1" for name, blocker in pairs)


@pytest.mark.parametrize("large_ends_ms", [450, 900])
def test_a_large_request_blocks_a_preprocess_whichever_ends_first(page, large_ends_ms):
    capture = Capture()
    for size, end_ms in (100_000, large_ends_ms), (100, 600):
        exchange = capture.arrive(MS, size=size)
        capture.add(400 * MS, captures.SUBMIT, PID, f"cmpl-{exchange}-0", None, 100)
        capture.step(end_ms * MS)
        scenes.answer(capture, exchange, (end_ms - 20) * MS, end_ms * MS)
    blockers = by_number(page(capture))[2]["blockers"]
    assert [number_of(each["id"]) for each in blockers if each["role"] == "preprocess"] == [1]


def test_only_the_slowest_and_each_causes_worst_are_explained(page):
    capture = Capture()
    for index in range(1100):
        capture.serve(index * 2000 * MS, prefill_ns=1000 * MS + index * 1000)
    for index, ms in enumerate([300, 500, 400]):
        scenes.deferred(capture, (1100 + index) * 2000 * MS, ms * MS)
    assert set(by_number(page(capture))) == {*range(101, 1101), 1102}


@pytest.mark.full
def test_a_queue_too_long_to_explain_in_full_has_its_slowest_explained(page):
    explained = by_number(page(scenes.queue(2000, step_ns=2 * MS)))
    assert set(explained) > set(range(1901, 2001))
    assert len(set(explained) & set(range(1500, 1900))) < 10
    assert [number_of(each["id"]) for each in explained[2000]["blockers"]] == [*range(1, 9)]


@pytest.mark.parametrize("name", ["", "-sglang", "-trtllm"])
def test_the_load_has_the_peaks_of_the_trace_and_no_figure_that_it_lacks(page, tmp_path, name):
    assert ttft.run("report", old(name), "-f", "perfetto", "-o", tmp_path / "t").returncode == 0
    counters = Perfetto(tmp_path / "t").counters.items()
    peaks = {track[-1]: max(value for _, value in values) for track, values in counters}
    ((own, rank),) = [server["tracks"] for server in page(old(name))["servers"]]
    assert peak(own["waiting"]) > 0
    assert peak(rank["running"]) == peaks["running"]
    assert peak(rank["waiting"]) == peaks.get("waiting")
    assert peak(rank["kv_permille"]) == (None if name else round(10 * peaks["KV cache used (%)"]))


def test_an_engine_with_no_steps_has_only_what_ttft_can_count(page):
    (server,) = page(old("-llama"))["servers"]
    own, rank = server["tracks"]
    assert server["reports_no_steps"]
    assert peak(own["waiting"]) > 0 < peak(rank["running"])
    assert rank["waiting"] == rank["kv_permille"] == []


@pytest.mark.parametrize(
    ("flags", "bin_ms"), [([], 512), (["--since=299s", "--until=301s"], 1)], ids=["all", "cut"]
)
def test_one_steps_peak_outlasts_thousands_of_steps(page, flags, bin_ms):
    (server,) = page(scenes.spiky(), *flags)["servers"]
    _, rank = server["tracks"]
    assert (server["bin_ms"], len(rank["waiting"]) <= 2048) == (bin_ms, True)
    assert [at(server, rank["waiting"], ms) for ms in (299_100, 300_010, 300_900)] == [0, 77, 0]
    assert at(server, rank["kv_permille"], 300_010) == 990


def test_a_frozen_engine_differs_from_an_idle_one(page):
    (server,) = page(scenes.frozen())["servers"]
    own, _ = server["tracks"]
    times = [2000, 4500, 5500, 6500, 7500]
    assert [at(server, own["waiting"], ms) for ms in times] == [0, 1, 2, 3, 0]
    assert [at(server, own["silence_ms"], ms) for ms in times] == [None, 3000, 3000, 3000, None]


@pytest.mark.parametrize(("step_ms", "silence_ms"), [(20, 1000), (300, None)])
def test_a_long_step_is_a_silence_only_among_short_ones(page, step_ms, silence_ms):
    capture = Capture()
    scenes.submit(capture, 0)
    for ms in [*range(step_ms, 9001, step_ms), 10_000]:
        capture.step(ms * MS, running=1)
    (server,) = page(capture)["servers"]
    assert [peak(track["silence_ms"]) for track in server["tracks"]] == [silence_ms] * 2


def test_a_freeze_that_outlasts_the_trace_is_kept(page):
    capture = Capture()
    capture.serve(10 * MS)
    scenes.submit(capture, 999 * MS)
    capture.add(5000 * MS, captures.WATERMARK)
    (server,) = page(capture)["servers"]
    own, _ = server["tracks"]
    assert (at(server, own["waiting"], 4990), at(server, own["silence_ms"], 4990)) == (1, 4000)


def test_one_frozen_rank_shows_while_another_steps(page):
    capture = Capture()
    capture.step(MS, running=3, rank=1)
    for ms in range(10, 2000, 10):
        capture.step(ms * MS, running=1)
    capture.step(2001 * MS, rank=1)
    (server,) = page(capture)["servers"]
    assert [peak(track["silence_ms"]) for track in server["tracks"]] == [None, None, 2000]


def test_an_abort_with_no_step_after_it_leaves_the_engine_idle(page):
    capture = Capture()
    exchange = scenes.submit(capture, 0)
    capture.step(50 * MS, running=1, kv_ppm=400_000)
    scenes.give_up(capture, exchange, 60 * MS)
    capture.serve(3000 * MS)
    (server,) = page(capture)["servers"]
    _, rank = server["tracks"]
    figures = [at(server, rank[name], 2000) for name in ("running", "kv_permille", "silence_ms")]
    assert figures == [0, None, None]


def test_lost_steps_are_no_freeze(page):
    capture = Capture()
    scenes.submit(capture, 0)
    capture.step(50 * MS, running=1)
    capture.add(60 * MS, captures.LOST, 100, captures.START_NS + 2900 * MS)
    capture.step(3000 * MS, running=1)
    (server,) = page(capture)["servers"]
    assert [track["silence_ms"] for track in server["tracks"]] == [[], []]
    assert at(server, server["tracks"][1]["running"], 2000) is None


@pytest.mark.parametrize(("ahead_ms", "read_ms"), [(0, 900), (3600_000, 100)])
def test_a_step_is_dated_by_its_stamp_unless_its_clock_is_foreign(page, ahead_ms, read_ms):
    capture = Capture(engine_ahead_ns=ahead_ms * MS)
    capture.serve(0)
    for ms, waiting in (100, 5), (200, 0):
        stamp_ns = capture.stamp(ms * MS)
        capture.add((read_ms + ms - 100) * MS, captures.STEP, PID, 0, stamp_ns, 1, 0, waiting, 0)
    (server,) = page(capture)["servers"]
    assert [at(server, server["tracks"][1]["waiting"], ms) for ms in (90, 150, 200)] == [0, 5, 5]


def test_each_server_and_rank_has_its_own_load(page):
    ours, theirs = page(scenes.two_ranks(), old("-llama"))["servers"]
    assert (ours["run"], theirs["run"]) == (0, 1)
    peaks = [(track["rank"], peak(track["waiting"])) for track in ours["tracks"]]
    assert peaks == [(None, 2), (0, 9), (1, 0)]


def test_the_tracks_have_a_limit(page):
    capture = Capture()
    for rank in range(300):
        capture.step(MS, running=1, rank=rank)
    data = page(capture)
    assert (data["is_partial"], len(data["servers"][0]["tracks"])) == (True, 256)


@pytest.mark.usefixtures("_bpf")
@in_own_pids
def test_a_live_page_of_all_servers_has_the_load_and_blockers_of_each(tmp_path):
    page = tmp_path / "page.html"
    command = [ttft.SANITIZED, "attach", "--all", "--count=12", "-f", "html", "-o", page]
    with (
        simulator(within(tmp_path)) as first,
        simulator(within(tmp_path)) as second,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as attach,
    ):
        try:
            tracing = (line for line in attach.stderr if "(pid " in line)
            assert next(tracing) != next(tracing)
            for running, count in (first, 8), (second, 4):
                client.ask_all(running, [client.chat_request(2000)] * count, count)
            assert attach.wait(60) == 0
        finally:
            attach.kill()
    data, _ = page_data(page.read_text())
    servers = unpack(data["load"])["servers"]
    assert [peak(each["tracks"][1]["running"]) > 0 for each in servers] == [True, True]
    explained = unpack(data["explained"])
    for each in servers:
        own = [shown for shown in explained if shown["id"].startswith(each["id_prefix"])]
        blockers = {
            blocker["id"] for shown in own for blocker in shown["blockers"] if blocker["id"]
        }
        assert set() < blockers <= {shown["id"] for shown in own}
        assert len(own) in (4, 8)
