"""The HTML report in real Chromium."""

import json
import re

import pytest

from integration.test_python_stacks import DEBIAN, Scenes
from support import captures, scenes, ttft
from support.browser import chromium
from support.captures import MS, Capture
from support.server import ROOT, TESTS

pytestmark = pytest.mark.full

EXAMPLE = ROOT / "docs/example.ttft"
CLIENTS = TESTS / "data/clients"
# The window's points at which a canvas has the colour that the style names so.
PAINTED = """(() => {
    const canvas = document.querySelector("%s canvas"), box = canvas.getBoundingClientRect();
    const colour = getComputedStyle(document.body).getPropertyValue("--%s");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const wanted = [1, 3, 5].map(at => parseInt(colour.substr(at, 2), 16)), points = [];
    for (let at = 0; at < data.length / 4; at++)
        if (data[4 * at + 3] > 128 && wanted.every((v, i) => Math.abs(data[4 * at + i] - v) < 3))
            points.push([box.x + at %% canvas.width, box.y + Math.floor(at / canvas.width)]);
    return points;
})()"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    def open_page(*arguments, command="report", code=0, **look):
        saved = [a.save(tmp_path / "a.ttft") if isinstance(a, Capture) else a for a in arguments]
        result = ttft.run(command, *saved, "-f", "html", "-o", tmp_path / "page.html")
        assert result.returncode == code, result.stderr
        browser.open(tmp_path / "page.html", **look)
        assert not re.search(r"NaN|undefined|null|Infinity|\[object", browser.text("body"))
        return browser

    yield open_page
    # Reading a canvas back draws a hint from Chromium.
    assert not [each for each in browser.problems if "willReadFrequently" not in str(each)]


def painted(page, card, colour):
    page.centre(f"{card} canvas")
    return page.value(PAINTED % (card, colour))


def selected(page):
    return page.text("#request .heading code")


def waterfall(page):
    """Each row's label and milliseconds."""
    rows = page.each(".waterfall tr", "[e.cells[0].innerText, e.cells[2].innerText]")
    return [(label, float(re.sub("[, ms]", "", ms))) for label, ms in rows]


def three_requests():
    capture = Capture()
    capture.serve(10 * MS, queue_ns=300 * MS, prompt=100)
    capture.serve(1000 * MS, prefill_ns=150 * MS, prompt=900)
    capture.abandon(2000 * MS, 200 * MS)
    return capture


def test_the_table_is_the_reports(show):
    page, report = show(EXAMPLE), ttft.report(EXAMPLE)
    rows = dict(page.each("#summary tbody tr", "[e.cells[0].innerText, e.cells[2].innerText]"))
    for label, name in ("queue", "queue_ms"), ("prefill ~", "prefill_ms"), ("TTFT ~", "ttft_ms"):
        assert rows[label] == f"{report['summary']['streamed'][name]['p95']:,.1f}"
    assert "vLLM 0.35.0" in page.text("#conditions")


def test_a_finding_leads_to_its_worst_request(show):
    page, (finding,) = show(EXAMPLE), ttft.report(EXAMPLE)["findings"]
    for text in finding["title"], finding["evidence"]["text"], finding["advice"]:
        assert text in page.text(".finding")
    page.click(".pick", 9)
    assert selected(page) != finding["worst_id"]
    page.click(".finding .link")
    assert selected(page) == finding["worst_id"]
    assert finding["title"] in page.text(".cause")


def test_the_model_plots_p99_by_the_advised_setting_and_by_load(show):
    page, report = show(ROOT / "docs/before.ttft"), ttft.report(ROOT / "docs/before.ttft")
    change = report["findings"][0]["change"]
    assert page.each("#model figcaption") == ["p99 TTFT by max-num-seqs", "p99 TTFT by load"]
    assert f"~{report['cost_model']['floor_ms']:.1f} ms" in page.text("#model .pairs")
    points = dict(text.split(": ") for text in page.each("#model circle title", "e.textContent"))
    advised = points[f"predicted, {change['settings']['max-num-seqs']}"]
    assert float(advised.removesuffix(" ms")) == pytest.approx(change["ttft_ms"]["p99"], rel=0.1)
    now, *_ = page.each("#model .curve:first-child circle", "e.getBoundingClientRect().y")
    assert now == min(page.each("#model .curve:first-child circle", "e.getBoundingClientRect().y"))


def test_an_slo_is_judged_on_the_page(show):
    page = show(three_requests(), "--slo=ttft.p99=1s")
    assert "SLO ttft.p99 <= 1000 ms: met" in page.text("#findings")
    page = show(three_requests(), "--slo=ttft.p99=100ms", code=3)
    assert "An SLO was missed" in page.text("#findings")


def test_clicking_a_row_gives_its_waterfall(show):
    page = show(EXAMPLE)
    page.click("#lists .link")
    records = sorted(ttft.report(EXAMPLE)["requests"], key=lambda record: -record["ttft_ms"])
    assert page.each("#lists > :first-child .pick code") == [record["id"] for record in records]
    for index in 39, 7, 0:
        page.click(".pick", index)
        record, parts = records[index], dict(waterfall(page))
        assert page.text(".command") == f"ttft explain {EXAMPLE} --id {record['id']}"
        assert parts["engine wait"] == pytest.approx(record["engine_wait_ms"], abs=0.051)
        assert parts["prefill ~"] == pytest.approx(record["prefill_ms"], abs=0.051)
        assert sum(parts.values()) == pytest.approx(record["ttft_ms"], abs=0.4)
        assert page.text(".cause code") == (record["cause"] or "")


@pytest.mark.parametrize("card", ["#over-time", "#by-length", "#distribution"])
def test_clicking_a_picture_gives_the_request_drawn_there(show, card):
    page = show(three_requests())
    for colour, exchange, queue_ms, prefill_ms in ("prefill", 2, 5, 150), ("queue", 1, 300, 20):
        # The second request is the one with most prefill, and it lies right of the first in time.
        page.click_at(*(max if colour == "prefill" else min)(painted(page, card, colour)))
        assert selected(page).endswith(f"-{exchange}")
        assert waterfall(page) == [
            ("preprocess", 2),
            ("engine wait", queue_ms),
            ("prefill ~", prefill_ms),
            ("postprocess", 1),
        ]
    (track, *_), bars = (
        page.each(f".waterfall .{name}", "e.getBoundingClientRect().toJSON()")
        for name in ("track", "bar")
    )
    assert (bars[2]["x"] - track["x"]) / track["width"] == pytest.approx(302 / 323, abs=0.01)


def test_a_request_with_no_token_is_drawn_listed_and_counted(show):
    page = show(three_requests())
    page.click_at(*painted(page, "#over-time", "bad")[0])
    assert selected(page).endswith("-3")
    assert "200 ms waited, and got no token" in page.text("#request")
    assert painted(page, "#distribution", "bad")
    assert "1 request got no token" in page.text("#lists")
    assert "No token\n1\nwaited up to 200 ms" in page.text("#tiles")


def test_the_keyboard_reaches_every_request(show):
    page = show(three_requests())
    for _ in range(len(page.each("#findings button, #over-time button")) + 1):
        page.press("Tab")
    assert page.value("document.activeElement.matches('#over-time canvas')")
    for key, exchange in ("ArrowRight", 2), ("End", 3), ("ArrowLeft", 2), ("Home", 1):
        page.press(key)
        assert selected(page).endswith(f"-{exchange}")
    page.value("document.querySelectorAll('.pick button')[1].focus()")
    page.press("Enter")
    assert selected(page).endswith("-2")
    assert "prefill ~ 150 ms" in page.value("document.getElementById('spoken').textContent")


def test_kinds_of_request_are_kept_apart(show, tmp_path):
    capture = Capture()
    capture.serve(10 * MS, prefill_ns=20 * MS)
    capture.serve(1000 * MS, prefill_ns=50 * MS, stream=0)
    sender = Capture("laptop")  # what a server itself sends is a proxy's call, and no request
    sender.send(2000 * MS, 90 * MS)
    page = show(capture, sender.save(tmp_path / "sender.ttft"))
    assert page.each("#views button") == ["Streamed · 1", "Not streamed · 1", "At a client · 1"]
    for index, figure in enumerate(["28.0 ms", "57.0 ms", "90.0 ms"]):
        page.click("#views button", index)
        assert page.each(".pick code") == [selected(page)]
        assert page.each("#tiles .figure")[0] == page.text("#request .figure") == figure


def test_odd_texts_stay_text(show):
    page = show(captures.with_odd_texts())
    text = "=1+1</script><!--<img src=x onerror=alert(1)>\\u000a\\u001b[2J\ufffd\\u202e\"'&amp;"
    assert page.each("#request > .pairs dd").count(text) == 3
    assert f"{text}={text}" in page.text("#runs")
    assert page.each("#extras td code") == [text]
    assert "</script><!--<img" in page.text("h1")
    assert page.each("img, script", "e.tagName") == ["SCRIPT", "SCRIPT"]


def test_it_follows_the_colour_scheme_while_open(show):
    def brightness(name):
        colour = page.value(f"getComputedStyle(document.body).{name}")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    page = show(EXAMPLE, scheme="light")
    assert brightness("backgroundColor") > 200 > 50 > brightness("color")
    light = painted(page, "#over-time", "queue")
    page.look(scheme="dark")
    assert brightness("color") > 200 > 50 > brightness("backgroundColor")
    assert len(painted(page, "#over-time", "queue")) == pytest.approx(len(light), rel=0.1)
    assert len(light) > 1000


def test_it_fits_a_narrow_window(show):
    page = show(TESTS / "data/format-1-gpu.ttft", width=360, height=640)
    assert page.value("document.documentElement.scrollWidth") == 360
    assert "the GPU is a mock" in page.text("#warnings")
    page.click(".pick button", 3)
    assert 0 < page.each(".waterfall", "e.getBoundingClientRect().y")[0] < 640


def test_runs_with_little_to_draw_say_so(show):
    assert "No requests were seen" in show(Capture()).text("#summary")
    capture = Capture()
    capture.abandon(MS, 200 * MS)
    assert "None of these requests has a TTFT" in show(capture).text("#summary")
    page = show(EXAMPLE, "--quiet")
    assert "engine wait" in page.text("#summary")
    assert not page.each("canvas, .pick")


@pytest.mark.parametrize("tool", ["aiperf.jsonl", "vllm.json", "guidellm-errors.json"])
def test_compare_draws_the_gap(show, tool):
    files = [CLIENTS / f"{tool}.gz", CLIENTS / f"{tool.split('.')[0]}.ttft"]
    page = show(*files, command="compare")
    pairs = json.loads(ttft.run("compare", *files, "-f", "json").stdout)["requests"]
    timed = sorted((p for p in pairs if p["gap_ms"] is not None), key=lambda p: -p["gap_ms"])
    assert page.text(".finding h2") in ttft.run("compare", *files).stdout.splitlines()
    for index in 1, len(timed[:10]) - 1:
        page.click(".pick", index)
        parts = dict(waterfall(page))
        assert page.text(".command").endswith(timed[index]["server_id"])
        assert parts["between ~"] == pytest.approx(timed[index]["between_ms"], abs=0.051)
        assert sum(parts.values()) == pytest.approx(timed[index]["client_ttft_ms"], abs=0.2)


@pytest.mark.parametrize("count", [100_000, 130_000])
def test_a_crowd_loads_and_keeps_its_slowest(show, tmp_path, count):
    capture = captures.crowded(count).save(tmp_path / "crowd.ttft")
    page = show(capture)
    slow = ttft.run("report", capture, "--where=ttft_ms>1500", "-f", "jsonl", binary=ttft.BINARY)
    records = sorted(map(json.loads, slow.stdout.splitlines()), key=lambda r: -r["ttft_ms"])
    page.click("#lists .link")
    assert page.each(".pick code")[:60] == [record["id"] for record in records[:60]]
    assert f"{count // 1000} requests got no token" in page.text("#lists")
    assert ("a uniform sample of 100,000" in page.text("#warnings")) == (count > 100_000)
    assert "own step" in page.text(".hold-ups")
    page.click("#over-time button", 2)
    page.value("document.querySelector('#over-time canvas').focus()")
    page.press("Home")
    assert "steps and blockers only for" in page.text("#request")
    assert len(page.each("*", "0")) < 2000
    assert (tmp_path / "page.html").stat().st_size < 16 << 20


def boxes(page, selector):
    return page.each(selector, "e.getBoundingClientRect().toJSON()")


@pytest.mark.parametrize("width", [1280, 360])
def test_blockers_are_on_the_waterfalls_axis_and_lead_to_their_requests(show, width):
    page = show(scenes.queue(4), width=width)
    victim = selected(page)
    assert page.each(".blocker .link") == [f"{victim[:-1]}{number}" for number in (1, 2, 3)]
    assert page.each(".blocker .deed") == ["\tprefilled 100 tokens"] * 3
    assert "3 steps" in page.text(".hold-ups")
    (*_, prefill, _), last = boxes(page, ".waterfall .bar"), boxes(page, ".blocker .bar")[2]
    assert (last["right"], last["width"]) == pytest.approx((prefill["x"], prefill["width"]), abs=1)
    page.click(".blocker .link", 1)
    assert selected(page).endswith("-2")
    page.press("Tab")
    page.press("Enter")
    assert selected(page) == victim
    assert page.value("document.documentElement.scrollWidth") == width


def test_a_blocker_that_the_page_lacks_is_no_link(show):
    page = show(scenes.queue(2), "--where=ttft_ms>150")
    assert page.each(".blocker code") == [f"{selected(page)[:-1]}1"]
    assert not page.each(".blocker .link")


def test_the_evidence_is_that_of_explain(show):
    told = json.loads(ttft.run("explain", EXAMPLE, "-f", "json").stdout)
    assert show(EXAMPLE).text("#request .evidence") == told["cause"]["evidence"]["text"]


def test_a_stalled_stream_is_listed_and_leads_to_who_stalled_it(show):
    page = show(scenes.stutter())
    rows = dict(page.each("#summary tbody tr", "[e.cells[0].innerText, e.cells[2].innerText]"))
    assert rows["longest gap"] == "300.0"
    assert float(rows["stalled"].replace(",", "")) == pytest.approx(1500, abs=60)
    page.click("#lists .card:last-child .pick")
    assert selected(page).endswith("-1")
    stream, *prompts = boxes(page, ".stream-stalls .bar")
    shares = [each["width"] / stream["width"] for each in prompts]
    assert shares == pytest.approx([300 / 2640] * 5, abs=0.01)
    named = page.text(".stream-stalls .evidence .link")
    page.click(".stream-stalls .evidence .link")
    assert selected(page) == named


def test_a_wait_for_a_service_is_shown_and_its_peer_stays_text(show):
    capture, peer = Capture(), "/<img src=x>" + "w" * 30
    capture.serve(10 * MS, prefill_ns=500 * MS)
    wait = (captures.START_NS + 100 * MS, 400 * MS, 1, 2, captures.PID, None, peer)
    capture.add(500 * MS, captures.SERVICE_WAIT, captures.PID, *wait)
    page = show(capture, width=360)
    assert f"engine\t\n\t400.0 ms\n\tthe engine, for {peer}" in page.text(".blocker")
    assert not page.each("img")
    assert page.value("document.documentElement.scrollWidth") == 360


def test_the_queues_parts_keep_their_shares_in_a_narrow_window(show):
    page = show(EXAMPLE, width=360)
    assert page.each("#summary .scroll", "e.scrollWidth - e.clientWidth") == [0]


def test_deferred_time_is_striped(show):
    capture = Capture()
    capture.serve(10 * MS, queue_ns=300 * MS)
    scenes.deferred(capture, 1000 * MS, 400 * MS)
    page = show(capture, width=360)
    page.click_at(*max(painted(page, "#over-time", "deferred")))
    assert page.each(".waterfall tr:has(.striped) th") == ["deferred ~"]
    assert page.each("#over-time .legend > :has(.striped)") == ["deferred ~"]
    assert len(painted(page, "#over-time", "deferred")) < len(painted(page, "#over-time", "queue"))


def test_a_freeze_is_hatched_under_its_requests(show):
    page = show(scenes.frozen())
    hatched = [x for x, _ in painted(page, "#load .timed", "silence")]
    crosses = [x for x, _ in painted(page, "#over-time", "bad")]
    served = [x for x, _ in painted(page, "#over-time", "prefill")]
    second = (max(served) - min(served)) / 8
    assert min(hatched) == pytest.approx(min(crosses), abs=10)
    assert max(hatched) - min(hatched) == pytest.approx(3 * second, abs=10)
    assert "no step seen, up to 3.00 s" in page.text("#load .legend")


def test_the_keyboard_reads_the_load_and_selects_from_it(show):
    page = show(scenes.frozen())
    page.value("document.querySelector('.lanes').focus()")
    for key in ["Home", *["PageDown"] * 8]:
        page.press(key)
    reading = page.value("document.getElementById('spoken').textContent")
    assert "no step for 3.00 s, waiting: 0, with no token yet: 3" in reading
    page.press("Enter")
    assert selected(page).endswith("-2")


def test_a_peak_of_one_step_is_drawn_at_any_width(show):
    capture = scenes.spiky()
    capture.serve(600_000 * MS)
    page = show(capture, width=360)
    heights = [y for _, y in painted(page, "#load", "queue")]
    assert max(heights) - min(heights) == pytest.approx(46, abs=1)
    assert "waiting, up to 77" in page.text("#load .legend")


def test_the_load_has_no_figure_that_the_engine_lacks(show):
    page = show(TESTS / "data/format-1-sglang.ttft")
    assert page.each("#load .legend b") == ["with no token yet", "running"]
    assert "did not report waiting requests or KV cache usage" in page.text("#load")


def test_ranks_share_a_scale_and_later_ones_wait_to_be_asked_for(show):
    capture = scenes.two_ranks()
    for rank in range(2, 6):
        capture.step(150 * MS, rank=rank)
    page = show(capture)
    assert page.each("#load h3") == ["all ranks", "rank 0", "rank 1", "rank 2", "rank 3"]
    heights = [y for _, y in painted(page, "#load", "no_token")]
    assert max(heights) - min(heights) == pytest.approx(46 * 2 / 9, abs=1.5)
    page.click("#load .link")
    assert painted(page, "#load .lanes:nth-of-type(7)", "queue")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_socket_wait_and_engine_wait_differ_in_lightness_everywhere(show, scheme):
    def luminance(name):
        colour = page.value(f"getComputedStyle(document.body).getPropertyValue('--{name}')")
        channels = [int(colour[at : at + 2], 16) / 255 for at in (1, 3, 5)]
        return sum(w * c**2.2 for w, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True))

    capture = three_requests()
    scenes.unread(capture, 3000 * MS, 400 * MS)
    page = show(capture, scheme=scheme)
    for card in "#over-time", "#by-length", "#distribution":
        for colour, exchange in ("socket_wait", 4), ("engine_wait", 1):
            page.click_at(*min(painted(page, card, colour)))
            assert selected(page).endswith(f"-{exchange}")
    for card in "#summary", "#lists":
        colours = page.each(f"{card} .bar", "e.style.getPropertyValue('--colour')")
        assert "var(--socket_wait)" in colours
        assert "var(--queue)" not in colours
    dark, light = sorted(map(luminance, ["socket_wait", "engine_wait"]))
    assert (light + 0.05) / (dark + 0.05) > 2


@pytest.mark.usefixtures("_bpf")
def test_a_request_shows_the_stack_that_held_it_up_as_text(show, tmp_path):
    page = show(Scenes([DEBIAN], tmp_path, "hostile").trace.capture)
    assert "The main thread of process" in page.text("#request .held p")
    calls = page.each("#request .held li", "e.textContent")
    assert calls[1].startswith('x;y\\u000a\\u001b[2J</script>"\\u202e')
    assert calls[2].startswith("hostile (")
    assert calls[-1].startswith("<module> (")
