"""Requests across hops, on written captures whose every time is known. See also test_routers.py."""

import copy
import json
import random

import pytest

from support import pages, traces, ttft
from support.hops import (
    COUNT,
    WIRE_MS,
    Client,
    Fleet,
    Proxy,
    Replica,
    Request,
    arrivals,
    as_json,
    findings,
    joined,
    values,
)
from support.server import TESTS

SERVER_MS = 28  # a replica's usual TTFT
CASES = TESTS / "data/hops"


def test_a_request_counts_once_with_the_outermost_ttft_in_any_order_of_captures(tmp_path):
    captures = Fleet(tmp_path, before_ms=7, side_ms=11, back_ms=3).send(arrivals()).captures()
    for order in captures, captures[::-1]:
        report = joined(*order)
        assert report["summary"]["requests"] == report["summary"]["across_hops"] == COUNT
        parts = ["proxy_own_ms", "proxy_calls_ms", "prefill_ms", "between_ms", "proxy_reply_ms"]
        assert values(report, *parts) == {(7, 11, 20, 4 * WIRE_MS, 3)}
        assert values(report, "ttft_ms", "link") == {(SERVER_MS + 22, "exact")}
        assert findings(report) == []


def test_each_hops_own_record_is_listed_as_it_is_alone_and_names_its_caller(tmp_path):
    captures = Fleet(tmp_path).send(arrivals()).captures()
    together = {each["id"]: each for each in ttft.report(*captures)["requests"]}
    alone = [each for capture in captures for each in ttft.report(capture)["requests"]]
    assert len(together) == len(alone) == 4 * COUNT
    for record in alone:
        ttft.check_sums(linked := together[record["id"]])
        assert {name for name in record if record[name] != linked[name]} <= {"caller_id", "link"}
        caller = together.get(linked["caller_id"])
        assert (caller is None) == (record["host"] == "client")
        assert caller is None or caller["response_id"] == record["response_id"]


@pytest.mark.parametrize(
    ("delay", "part", "words"),
    [
        ({"before_ms": 401}, "proxy_request_ms", "before it forward"),
        ({"side_ms": 400}, "proxy_request_ms", "calls to other services"),
        ({"back_ms": 401}, "proxy_reply_ms", "getting the first token and passing it on"),
    ],
    ids=str,
)
def test_a_slow_proxy_is_named_by_every_command(tmp_path, delay, part, words):
    captures = Fleet(tmp_path, **delay).send(arrivals()).captures()
    (finding,) = ttft.report(*captures)["findings"]
    assert (finding["id"], finding["requests"]) == ("slow_proxy", COUNT)
    assert "(pid 2 on gateway)" in finding["evidence"]["place"]
    assert words in finding["evidence"]["text"]

    summary = as_json("compare", *captures)["summary"]
    assert (summary["blame"], summary["hop"]["pid"], summary["hop"]["part"]) == ("between", 2, part)
    assert summary[part]["p50"] == pytest.approx(401, abs=0.01)
    assert summary["server_ttft_ms"]["p50"] == pytest.approx(SERVER_MS, abs=0.01)
    assert "(pid 2 on gateway)" in ttft.run("compare", *captures).stdout.splitlines()[-2]


def test_explain_finds_the_same_chain_by_the_id_of_any_hop(tmp_path):
    captures = Fleet(tmp_path, before_ms=30).send(arrivals()).captures()
    records = [
        each for each in ttft.report(*captures)["requests"] if each["response_id"] == "cmpl-7"
    ]
    for wanted in "cmpl-7", *(record["id"] for record in records):
        result = ttft.run("explain", *captures, "--id", wanted, "--format", "json")
        told = json.loads(result.stdout)
        assert not result.stderr
        hops = [(hop["kind"], hop["host"]) for hop in told["hops"]]
        assert hops == [("client", "client"), ("proxy", "gateway"), ("server", "r2")]
        assert told["hops"][1]["proxy_request_ms"] == pytest.approx(30, abs=0.01)
        assert told["waterfall"][-1]["until_ms"] == told["hops"][0]["ttft_ms"]
    text = ttft.run("explain", *captures, "--id", "cmpl-7").stdout
    assert text.index("before forwarding") < text.index("prefill") < text.index("way back")
    assert ttft.width_of(text) <= 100


def test_two_proxies_are_put_in_order_even_if_one_changes_the_id(tmp_path):
    fleet, edge = Fleet(tmp_path, before_ms=9), Proxy("edge", 5, before_ms=2, back_ms=150)
    for request in arrivals():
        inner = fleet.proxy.to(fleet.replicas[0].serving(), new_id=True)
        fleet.client.call(request, edge.to(inner))
    captures = [*fleet.captures(), edge.save_in(tmp_path)]
    report = joined(*captures)
    assert values(report, "proxy_request_ms", "proxy_reply_ms", "link") == {(11, 151, "inferred")}
    hosts = [hop["host"] for hop in as_json("explain", *captures)["hops"]]
    assert hosts == ["client", "edge", "gateway", "r1"]
    assert as_json("compare", *captures)["summary"]["hop"]["host"] == "edge"


@pytest.mark.parametrize("status", [503, 0], ids=["error", "time-out"])
@pytest.mark.parametrize("has_ids", [True, False])
def test_a_failed_attempt_is_the_proxys_time_and_not_another_request(tmp_path, status, has_ids):
    fleet = Fleet(tmp_path, backoff_ms=25)
    good, bad = fleet.replicas
    requests = arrivals(gap_ms=400)
    requests = [each.but(request_id=each.reply_id if has_ids else None) for each in requests]
    tried = [[good.serving()], [bad.failing(150, status), good.serving()], [bad.serving()]]
    captures = fleet.send(requests, lambda i: tried[i % 3]).captures()
    report = joined(*captures)
    assert report["summary"]["outcomes"]["ok"] == report["summary"]["requests"] == COUNT
    retry_ms = 150 + 2 * WIRE_MS + 1 + 25
    assert values(report, "attempts", "proxy_own_ms", "proxy_retry_ms") == {
        (1, 1, 0),
        (2, 1, retry_ms),
    }
    assert findings(report) == ["retries"]
    assert report["proxies"][0]["attempts"] == COUNT + 13
    assert [each["without_token"] for each in report["replicas"]] == [0, 13]
    kinds = [hop["kind"] for hop in as_json("explain", *captures)["hops"]]
    assert kinds == ["client", "proxy", "failed_attempt", "server"]


def test_a_request_that_fails_at_every_hop_counts_once(tmp_path):
    fleet = Fleet(tmp_path)
    upstreams = [fleet.replicas[0].serving()] * 3 + [fleet.replicas[0].failing(40)]
    report = joined(*fleet.send(arrivals(), lambda i: [upstreams[i % 4]]).captures())
    assert (report["summary"]["requests"], report["summary"]["outcomes"]["error"]) == (COUNT, 10)
    failed = [each for each in report["requests"] if each["outcome"] == "error"]
    assert {(each["host"], each["link"]) for each in failed} == {("r1", "inferred")}


def test_requests_that_time_out_together_and_cannot_be_told_apart_count_once(tmp_path):
    fleet = Fleet(tmp_path).send(arrivals())
    fleet.send([Request(9000)] * 8, lambda _: [fleet.replicas[0].failing(700, status=0)])
    summary = joined(*fleet.captures())["summary"]
    assert (summary["requests"], summary["without_token"]) == (COUNT + 8, 8)


@pytest.mark.parametrize("reply_id", [None, "cmpl-same"])
def test_links_without_a_usable_id_are_inferred_and_right(tmp_path, reply_id):
    fleet = Fleet(tmp_path, before_ms=6)
    requests = [each.but(reply_id=reply_id) for each in arrivals()]
    fleet.send(requests, lambda i: [fleet.replicas[i % 2].serving(queue_ms=i)])
    report = joined(*fleet.captures())
    assert report["summary"]["requests"] == report["summary"]["inferred_links"] == COUNT
    assert values(report, "proxy_request_ms", "between_ms", "link") == {(6, 1, "inferred")}
    assert any("inferred" in caveat for caveat in report["summary"]["caveats"])


@pytest.mark.parametrize(
    ("lacking", "between_ms"),
    [
        ({"without": ["gateway"]}, {300 + 1 + 1}),
        ({"without": ["r1", "r2"]}, {SERVER_MS + 1}),
        ({"without": ["r2"]}, {1, SERVER_MS + 1}),
        ({"gateway": 2000}, {1, 300 + 1 + 1}),
        ({"r1": 2000}, {1, SERVER_MS + 1}),
    ],
    ids=str,
)
def test_the_time_of_a_hop_that_is_missing_is_between(tmp_path, lacking, between_ms):
    captures = Fleet(tmp_path, before_ms=300).send(arrivals(gap_ms=700)).captures(**lacking)
    report = joined(*captures)
    assert report["summary"]["requests"] == COUNT
    assert values(report, "ttft_ms") == {(SERVER_MS + 302,)}
    assert values(report, "between_ms") == {(ms,) for ms in between_ms}
    for record in report["requests"]:
        assert record["cause"] == ("slow_proxy" if record["proxy_request_ms"] else None)
    summary = as_json("compare", *captures)["summary"]
    assert (summary["blame"], summary["exact"]) == ("between", COUNT)
    # The gateway's capture ends on a request that has no reply id yet.
    assert summary["server_only"] == ("gateway" in lacking)


def test_a_request_in_flight_when_a_capture_ends_still_counts_once(tmp_path):
    fleet = Fleet(tmp_path).send(arrivals(ids=True))
    last = Request(9000, "cmpl-last")
    fleet.send([last], lambda _: [fleet.replicas[0].serving(queue_ms=900)])
    for cut in "gateway", "r1":
        report = joined(*copy.deepcopy(fleet).captures(**{cut: 9500}))
        assert report["summary"]["outcomes"]["ok"] == report["summary"]["requests"] == COUNT + 1
        assert report["summary"]["streamed"]["ttft_ms"]["max"] == pytest.approx(926, abs=0.01)
        assert "slow_proxy" not in findings(report)


def test_a_routers_capture_alone_counts_each_request_once_even_from_a_pipe(tmp_path):
    (capture,) = Fleet(tmp_path, before_ms=7).send(arrivals()).captures(["client", "r1", "r2"])
    report = joined(capture)
    assert values(report, "proxy_request_ms", "between_ms") == {(7, SERVER_MS + 2 * WIRE_MS)}
    assert (report["summary"]["requests"], report["summary"]["client"]) == (COUNT, None)
    with capture.open("rb") as file:
        piped = ttft.run("report", "-", "--format", "json", "--join-hops", stdin=file)
    assert json.loads(piped.stdout)["requests"] == report["requests"]


def test_a_reply_that_is_not_streamed_gets_the_proxys_time_before_it(tmp_path):
    report = joined(*Fleet(tmp_path, before_ms=50).send(arrivals(stream=0)).captures())
    assert report["summary"]["not_streamed"]["count"] == report["summary"]["requests"] == COUNT
    assert values(report, "ttft_ms", "proxy_reply_ms") == {(50 + SERVER_MS - 1, None)}


@pytest.mark.parametrize("without", [[], ["prefill"], ["client", "gateway"]], ids=str)
def test_a_prefill_server_is_one_more_hop(tmp_path, without):
    client, proxy = Client("client", 1), Proxy("gateway", 2, skew_s=90)
    prefill, decode = Replica("prefill", 3, role="prefill"), Replica("decode", 4, role="decode")
    for request in arrivals(gap_ms=500):
        serve = proxy.to(decode.serving(1, 10), prefill=prefill.serving(40, 200))
        client.call(request.but(shared_id=request.reply_id), serve)
    hosts = [host for host in (client, proxy, prefill, decode) if host.name not in without]
    captures = [host.save_in(tmp_path) for host in hosts]
    report = joined(*captures)
    assert report["summary"]["requests"] == COUNT
    assert "slow_proxy" not in findings(report)
    if without == ["prefill"]:
        assert values(report, "prefill_ms", "between_ms") == {(10, 244 + 6 * WIRE_MS)}
        return
    assert values(report, "engine_wait_ms", "prefill_ms") == {(41, 210)}
    assert values(report, "ttft_ms") == {(258 if without else 258 + 2 + 6 * WIRE_MS,)}
    kinds = [hop["kind"] for hop in as_json("explain", *captures)["hops"]]
    assert kinds == ["client", "proxy", "prefill", "server"][2 if without else 0 :]
    assert "One request on two servers" in ttft.run("explain", *captures).stdout


@pytest.mark.parametrize(("step_ms", "expected"), [(11, []), (25, ["slow_replica"])])
def test_a_replica_with_slower_steps_than_its_twin_is_a_finding(tmp_path, step_ms, expected):
    fleet = Fleet(tmp_path, hours=0)
    for replica, ms in zip(fleet.replicas, (10, step_ms), strict=True):
        replica.decode(5000, 200, ms)
    fleet.send(arrivals(), lambda i: [fleet.replicas[i % 2].serving(5, 2 * (10, step_ms)[i % 2])])
    report = ttft.report(*fleet.captures())
    assert findings(report) == expected
    assert report["replicas"][1]["step_time_ratio"] == pytest.approx(step_ms / 10, rel=0.05)
    assert all("(pid 3 on r1)" in each["evidence"]["place"] for each in report["findings"])


@pytest.mark.parametrize("is_sticky", [True, False])
def test_a_router_shows_that_a_conversation_left_its_cache(tmp_path, is_sticky):
    fleet = Fleet(tmp_path)
    for i, request in enumerate(arrivals(gap_ms=3000)):
        turn, home = i % 2, i // 2 % 2
        cached = 2000 if turn and is_sticky else 0
        sizes = {"prompt": 2000 + 900 * turn, "size": 8000 + 3600 * turn, "cached": cached}
        replica = fleet.replicas[home if is_sticky else (home + turn) % 2]
        serve = replica.serving(prefill_ms=(sizes["prompt"] - cached) / 10)
        fleet.send(
            [request.but(**sizes, follows=(2 * i - 1, 8000) if turn else (0, 0))],
            lambda _, s=serve: [s],
        )
    report = joined(*fleet.captures())
    missed = [each for each in report["requests"] if each["cache_miss_reason"] == "other_replica"]
    assert len(missed) == (0 if is_sticky else COUNT // 2)
    assert findings(report) == ([] if is_sticky else ["cache_misses"])
    for record in missed:
        assert (record["cache_miss_tokens"], record["cache_miss_ms"]) == (2000, 200)
        assert "cache_miss_reason" not in record["estimated"]


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_prompts_that_take_turns_are_not_taken_for_a_conversation(tmp_path, seed):
    draw, replicas, at_ms = random.Random(seed), [Replica("r1", 3), Replica("r2", 4)], 10
    for i in range(120):
        request = Request(at_ms, f"cmpl-{i}", prompt=draw.randint(3500, 4500))
        at_ms = replicas[i % 2].serving(prefill_ms=400)(request).at_ms + 5
    assert findings(ttft.report(*(each.save_in(tmp_path) for each in replicas))) == []


def test_real_litellm_with_a_slow_hook():
    captures = [CASES / f"gateway/{name}.ttft" for name in ("client", "router", "r1", "r2")]
    report = joined(*captures)
    assert report["summary"]["requests"] == report["summary"]["across_hops"] == 62
    assert findings(report) == ["slow_proxy"]
    assert min(each["proxy_request_ms"] for each in report["requests"]) > 400
    summary = as_json("compare", *captures)["summary"]
    assert (summary["blame"], summary["hop"]["part"]) == ("between", "proxy_request_ms")
    assert not ttft.report(*captures[2:])["findings"]
    shown = ttft.run("explain", *captures).stdout
    hop_by_hop = shown[shown.index("Where the time went") : shown.index("\nThe engine's steps")]
    assert hop_by_hop in (TESTS.parent / "docs/how-to/routers.md").read_text()


def test_a_real_router_that_sends_all_to_one_replica():
    busy, idle = CASES / "one-replica/r1.ttft", CASES / "one-replica/r2.ttft"
    report = ttft.report(busy, idle)
    assert findings(report) == ["replica_imbalance"]
    assert report["findings"][0]["change"] is None
    assert [each["requests"] for each in report["replicas"]] == [127, 0]
    assert findings(ttft.report(busy)) == ["engine_saturated"]
    # That replica was idle at another time, which shows nothing.
    assert findings(ttft.report(busy, CASES / "gateway/r2.ttft")) == ["engine_saturated"]


def test_real_conversations_under_round_robin_with_no_trace_of_the_router():
    report = ttft.report(CASES / "round-robin/r1.ttft", CASES / "round-robin/r2.ttft")
    (finding,) = report["findings"]
    assert (finding["id"], finding["evidence"]["name"]) == ("cache_misses", "other_replica")
    missed = [each for each in report["requests"] if each["cache_miss_reason"]]
    assert {each["prompt_tokens"] for each in missed} == {4210}
    assert all("cache_miss_reason" in each["estimated"] for each in missed)


@pytest.mark.parametrize("pool", [4, None])
def test_a_client_whose_pool_is_always_full_gets_a_caveat(tmp_path, pool):
    client, replica, free_ms = Client("client", 1), Replica("r1", 3), [10, 11, 12, 13]
    for i, request in enumerate(arrivals(gap_ms=60)):
        at_ms = free_ms.pop(free_ms.index(min(free_ms))) if pool else request.at_ms
        free_ms.append(
            client.call(request.but(at_ms=at_ms), replica.serving(i * 7 % 190)).at_ms + 2
        )
    captures = [client.save_in(tmp_path), replica.save_in(tmp_path)]
    summary = as_json("compare", *captures)["summary"]
    assert (summary["blame"], summary["client_cap"]) == ("server", pool)
    caveat = "never had more than 4 in flight, and may queue before it sends"
    assert (caveat in ttft.run("compare", *captures).stdout) == bool(pool)
    assert (caveat in (summary["caveat"] or "")) == bool(pool)


def test_filters_groups_and_objectives_see_the_whole_request_and_its_tenant(tmp_path):
    requests = [each.but(tenant=f"t{i % 4}") for i, each in enumerate(arrivals())]
    captures = Fleet(tmp_path, before_ms=300).send(requests).captures()
    report = ttft.report(*captures, "--by", "tenant,peer_address", "--where", "ttft_ms>300", "-q")
    groups = [(each["tenant"], each["peer_address"], each["requests"]) for each in report["groups"]]
    assert groups == [(f"t{i}", "10.0.0.9", 10) for i in range(4)]
    assert ttft.run("report", *captures, "--slo", "ttft.p50=100ms").returncode == 3


def test_the_page_and_the_perfetto_trace_show_the_same_chain(tmp_path):
    captures = Fleet(tmp_path, hours=0, before_ms=7, back_ms=3).send(arrivals()).captures()
    expected = [
        ("proxy_own_ms", 7),
        ("preprocess_ms", 2),
        ("engine_wait_ms", 5),
        ("prefill_ms", 20),
    ]
    expected += [("postprocess_ms", 1), ("between_ms", 1), ("proxy_reply_ms", 3)]
    data, rows = pages.page_data(ttft.run("report", *captures, "--format", "html").stdout)
    drawn = [row[1] for row in rows]
    assert len(drawn) == COUNT
    for stretches in drawn:
        names = [data["rows"]["fields"][field] for field in stretches[::2]]
        assert (
            list(zip(names, [round(us / 1000) for us in stretches[1::2]], strict=True)) == expected
        )

    ttft.run("report", *captures, "--format", "perfetto", "-o", tmp_path / "trace")
    requests = traces.Perfetto(tmp_path / "trace").on("requests")
    assert len(requests) == COUNT
    for request in requests:
        parts = [(part.name, round(part.ms)) for part in request.children]
        assert (parts[0], parts[-2]) == (("proxy request", 7), ("proxy reply", 3))
