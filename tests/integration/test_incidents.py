"""The bad periods of a long run, on written captures."""

import datetime
import random

import pytest

from support import pages, ttft
from support.hops import Replica, Request
from support.server import TESTS


def serve(replica, seconds, rate=2, from_s=0, queue_ms=lambda _: 5, prefill_ms=lambda _: 20):
    """The two functions take a request's time in seconds."""
    for i in range(int(seconds * rate)):
        at_s = from_s + i / rate
        request = Request(1000 * at_s + 10, f"cmpl-{replica.pid}-{at_s}")
        replica.serving(queue_ms(at_s), prefill_ms(at_s))(request)
    return replica


def stalls(*periods):
    """Requests that come in one of these periods wait until its end."""
    return lambda at_s: (
        5 + sum(1000 * (end - at_s) for start, end in periods if start <= at_s < end)
    )


def found(*captures):
    """Each incident's start and end, in seconds from the first request."""
    report = ttft.report(*captures)
    first = min(each["start_time"] for each in report["requests"])

    def seconds(time):
        later = datetime.datetime.fromisoformat(time) - datetime.datetime.fromisoformat(first)
        return round(later.total_seconds())

    return [
        (seconds(each["start_time"]), seconds(each["end_time"])) for each in report["incidents"]
    ]


def test_each_spike_is_an_incident_in_every_format(tmp_path):
    periods = [(100, 103), (300, 340), (500, 501)]
    capture = serve(Replica("r1", 3), 600, queue_ms=stalls(*periods)).save_in(tmp_path)
    assert found(capture) == periods
    report = ttft.report(capture)
    records = {each["id"]: each for each in report["requests"]}
    table = ttft.run("report", capture).stdout
    assert ttft.width_of(table) <= 100
    for incident, (start, end) in zip(report["incidents"], periods, strict=True):
        worst = records[incident["worst_id"]]
        assert incident["requests"] == 2 * (end - start)
        assert incident["longest_wait_ms"] == pytest.approx(1000 * (end - start), abs=30)
        assert (incident["usual_wait_ms"], incident["cause"]) == (8, worst["cause"])
        assert worst["start_time"] == incident["start_time"]
        assert f"ttft explain {capture} --id {worst['id']}" in table
    data, _ = pages.page_data(ttft.run("report", capture, "-f", "html").stdout)
    assert data["document"]["incidents"] == report["incidents"]


@pytest.mark.parametrize(
    "load",
    [
        {"prefill_ms": lambda at_s: 4000 if at_s % 97 == 0 else 20},
        {"queue_ms": lambda at_s: 1500 if at_s % 4 == 0 else 5},
        {"queue_ms": lambda at_s: random.Random(at_s).uniform(2000, 6000)},
        {"queue_ms": lambda at_s: 200 if at_s == 300 else 5},
    ],
    ids=["long prompts", "a tail that is always there", "always overloaded", "a small blip"],
)
def test_what_is_usual_is_no_incident(tmp_path, load):
    assert found(serve(Replica("r1", 3), 600, **load).save_in(tmp_path)) == []


def test_the_crowd_of_an_outage_does_not_become_the_usual(tmp_path):
    replica = serve(Replica("r1", 3), 300, rate=1)
    serve(replica, 20, rate=50, from_s=100.01, queue_ms=stalls((100, 120)))
    assert found(replica.save_in(tmp_path)) == [(100, 120)]


def test_each_server_has_its_own_usual_which_outlasts_a_restart(tmp_path):
    slow = serve(Replica("r2", 4), 300, queue_ms=lambda _: 3000).save_in(tmp_path)
    before = serve(Replica("r1", 3), 200).save_in(tmp_path)
    (tmp_path / "later").mkdir()
    after = serve(Replica("r1", 5), 3, from_s=250, queue_ms=stalls((250, 253))).save_in(
        tmp_path / "later"
    )
    assert found(after, slow, before) == [(250, 253)]
    assert "On r1, port 8000" in ttft.run("report", after, slow, before).stdout


def test_a_run_of_hours_keeps_its_times_and_lists_the_worst(tmp_path):
    periods = [(at, at + 2 + 2 * (at > 5000)) for at in range(400, 10000, 400)]
    capture = serve(Replica("r1", 3), 10000, rate=1, queue_ms=stalls(*periods)).save_in(tmp_path)
    assert found(capture) == periods
    table = ttft.run("report", capture).stdout
    assert ("The worst 20 of 24 incidents" in table, table.count("(4.0 s)")) == (True, 12)


def test_a_real_nights_recording():
    """The pieces that make bench BENCHES=soak kept, of a run of a few minutes on real vLLM."""
    report = ttft.report(*sorted((TESTS / "data/night").glob("*.ttft")), "-q")
    causes = [incident["cause"] for incident in report["incidents"]]
    assert causes == ["engine_stalled", "engine_saturated", "frontend_stalled"]
    assert (len(report["runs"]), report["replicas"]) == (4, [])


def test_whatif_takes_one_stretch_of_a_recording_and_refuses_several():
    night = TESTS / "data/night"
    several = ttft.run("whatif", *night.glob("*-6-*.ttft"), "--load", 2)
    assert (several.returncode, "has gaps" in several.stdout + several.stderr) == (1, True)
    one = ttft.run("whatif", *night.glob("*-201-00002[0-2].ttft"), "--load", 2)
    assert "has gaps" not in one.stdout + one.stderr


def test_more_stretches_than_the_usual_limit_on_open_files():
    pieces = [TESTS / "data/format-1.ttft"] * 80
    result = ttft.run("report", "-q", *pieces, prefix=["prlimit", "--nofile=64:1024"])
    assert result.returncode == 0, result.stderr
    result = ttft.run(
        "report", "-q", *pieces, prefix=["prlimit", "--nofile=64:64"], binary=ttft.BINARY
    )
    assert (result.returncode, "raise 'ulimit -n'" in result.stderr) == (1, True)
