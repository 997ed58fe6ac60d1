"""Traffic that invites a wrong link, a double count or a false finding. See also test_hops.py."""

import pytest

from support import captures as events
from support import ttft
from support.hops import (
    COUNT,
    Client,
    Fleet,
    Proxy,
    Replica,
    Reply,
    Request,
    arrivals,
    as_json,
    findings,
    joined,
    values,
)

DAY_S = 86400


def with_ids(requests):
    return [each.but(request_id=f"req-{i}") for i, each in enumerate(requests)]


@pytest.mark.parametrize("status", [429, 0], ids=["rejected", "left"])
@pytest.mark.parametrize("size", [100, 777])
def test_a_request_that_the_proxy_ends_itself_takes_no_other_requests_call(tmp_path, status, size):
    fleet = Fleet(tmp_path)
    proxy = fleet.proxy
    for request in arrivals(gap_ms=2000):
        fleet.send([request], lambda _: [fleet.replicas[0].serving(prefill_ms=900)])
        fleet.client.call(
            Request(request.at_ms - 5, size=size),
            lambda other: proxy.close(proxy.open(other), other, Reply(other.at_ms + 20, status)),
        )
    assert values(joined(*fleet.captures()), "host", "outcome", "prefill_ms", "attempts") == {
        ("r1", "ok", 900, 1),
        ("gateway", "error" if status else "abandoned", None, None),
    }


def test_requests_in_flight_together_can_share_a_request_id(tmp_path):
    requests = [each.but(request_id=f"chat-{i // 4}") for i, each in enumerate(arrivals(gap_ms=8))]
    report = joined(*Fleet(tmp_path).send(requests).captures())
    assert report["summary"]["requests"] == COUNT
    assert values(report, "link", "prefill_ms", "between_ms") == {("exact", 20, 1)}


@pytest.mark.parametrize("later_s", [0, DAY_S])
def test_a_request_id_with_other_reply_ids_links_only_within_a_run(tmp_path, later_s):
    client, server = Client("client", 1), Replica("r1", 3, skew_s=later_s)
    proxy = Proxy("gateway", 2)
    for request in with_ids(arrivals()):
        client.call(request, proxy.to(server.serving(), new_id=True))
    report = joined(client.save_in(tmp_path), server.save_in(tmp_path))
    assert values(report, "link") == {(None if later_s else "inferred",)}


@pytest.mark.parametrize("is_retried", [True, False])
def test_a_replica_that_fails_every_request_adds_none_to_the_count(tmp_path, is_retried):
    fleet = Fleet(tmp_path)
    good, bad = fleet.replicas[0].serving(), fleet.replicas[1].failing(3, 500)
    fleet.send(arrivals(), lambda i: [good] if i % 2 else [bad, good][: 1 + is_retried])
    summary = joined(*fleet.captures())["summary"]
    assert (summary["requests"], summary["outcomes"]["error"]) == (COUNT, 0 if is_retried else 20)


@pytest.mark.parametrize("ids", [list, with_ids])
@pytest.mark.parametrize("kind", ["hedge", "mirror"])
def test_a_second_call_beside_the_first_is_no_request_and_no_retry(tmp_path, kind, ids):
    fleet = Fleet(tmp_path)
    proxy, (first, second) = fleet.proxy, fleet.replicas

    def serve(request):
        exchange = proxy.open(request)
        reply = proxy.call(request.but(at_ms=request.at_ms + 1), first.serving())
        copy = request.but(at_ms=request.at_ms + 5, reply_id=f"{request.reply_id}-copy")
        proxy.call(copy, second.failing(15, 0) if kind == "hedge" else second.serving(50))
        return proxy.close(exchange, request, reply.later(1))

    for request in ids(arrivals(gap_ms=300)):
        fleet.client.call(request, serve)
    report = joined(*fleet.captures())
    assert (report["summary"]["requests"], findings(report)) == (COUNT, [])
    assert values(report, "host", "attempts", "prefill_ms") == {("r1", 1, 20)}


@pytest.mark.parametrize(("ids", "part"), [(list, "proxy_own_ms"), (with_ids, "proxy_calls_ms")])
def test_a_guard_model_that_is_asked_first_is_no_prefill_server(tmp_path, ids, part):
    fleet = Fleet(tmp_path)
    proxy, (model, guard) = fleet.proxy, fleet.replicas

    def serve(request):
        exchange = proxy.open(request)
        question = request.but(reply_id=f"{request.reply_id}-guard", stream=0, size=300)
        verdict = proxy.call(question, guard.serving(prefill_ms=400))
        reply = proxy.call(request.but(at_ms=verdict.at_ms + 1), model.serving())
        return proxy.close(exchange, request, reply.later(1))

    for request in ids(arrivals(gap_ms=1000)):
        fleet.client.call(request, serve)
    report = joined(*fleet.captures())
    assert (report["summary"]["requests"], findings(report)) == (COUNT, ["slow_proxy"])
    assert values(report, "prefill_ms", "between_ms") == {(20, 1)}
    assert all(record[part] == pytest.approx(410, abs=1) for record in report["requests"])


@pytest.mark.parametrize("back_ms", [1, 700, 2000])
def test_a_reply_that_is_held_for_longer_than_the_lookahead_still_counts(tmp_path, back_ms):
    """One capture with both hops in it is read as a live trace is."""
    proxy, server = Proxy("gateway", 2, back_ms=back_ms), Replica("r1", 3)
    server.count = 1000
    for request in arrivals(gap_ms=6000):
        proxy.to(server.serving())(request)
    for time_ns, kind, fields in proxy.events:
        if kind not in (events.RUN, events.CLOCK, events.SERVER):
            moved = fields.replace(events.field(8000), events.field(8001))
            server.events.append((time_ns, kind, moved if kind == events.REQUEST else fields))
    report = joined(server.save_in(tmp_path))
    assert (report["summary"]["requests"], values(report, "proxy_reply_ms")) == (
        COUNT,
        {(back_ms,)},
    )


def test_a_damaged_capture_that_has_a_call_twice_is_read_to_its_end(tmp_path):
    proxy, server, request = Proxy("gateway", 2), Replica("r1", 3), Request(10, "cmpl-1", "id")
    exchange = proxy.open(request)
    proxy.call(request.but(at_ms=11), server.failing(5))
    proxy.count -= 1
    proxy.close(exchange, request, proxy.call(request.but(at_ms=4000), server.serving()).later(1))
    assert joined(proxy.save_in(tmp_path))["summary"]["requests"] == 1


def test_a_proxy_that_rejects_its_first_hundreds_of_requests_is_still_a_proxy(tmp_path):
    proxy, server = Proxy("gateway", 2, before_ms=400), Replica("r1", 3)
    for request in arrivals(300, gap_ms=5, ids=False):
        proxy.close(proxy.open(request), request, Reply(request.at_ms + 1, 401))
    for request in arrivals(gap_ms=1000):
        proxy.to(server.serving())(request.but(at_ms=request.at_ms + 5000))
    capture = proxy.save_in(tmp_path)
    assert values(joined(capture), "outcome", "proxy_own_ms") == {("error", None), ("ok", 400)}
    assert as_json("explain", capture, "--id", "cmpl-0")["hops"][0]["proxy_request_ms"] == 400


def bursts(replica, proxy=None, count=100):
    """Three bursts, half a minute apart, with a request long before them and one long after."""
    times = [
        (20000 + 30000 * burst + i / 100, 5 + 20 * i) for burst in range(3) for i in range(count)
    ]
    for i, (at_ms, queue_ms) in enumerate([(10, 5), *times, (110000, 5)]):
        serve = replica.serving(queue_ms)
        (proxy.to(serve) if proxy else serve)(Request(at_ms, f"cmpl-{replica.name}-{i}"))


@pytest.mark.parametrize(
    ("has_proxy", "skew_s"), [(False, 0), (False, 15), (True, 15), (True, 500)]
)
@pytest.mark.parametrize(("count", "cause"), [(100, "engine_saturated"), (0, "replica_imbalance")])
def test_a_wrong_clock_neither_makes_nor_hides_an_imbalance(
    tmp_path, has_proxy, skew_s, count, cause
):
    hosts = [Replica("r1", 3), Replica("r2", 4, skew_s=skew_s), Proxy("gateway", 2)][
        : 2 + has_proxy
    ]
    bursts(hosts[0], *hosts[2:])
    bursts(hosts[1], *hosts[2:], count=count)
    assert findings(ttft.report(*(host.save_in(tmp_path) for host in hosts))) == [cause]


def test_two_captures_of_one_server_are_not_twins(tmp_path):
    proxy, early, late = Proxy("gateway", 2), Replica("r1", 3), Replica("r1", 3)
    for request in arrivals(size=8000, prompt=2000):
        proxy.to(early.serving())(request)
    for i in range(COUNT):
        turn = Request(9000 + 400 * i, f"cmpl-next-{i}", size=8400, prompt=2100)
        proxy.to(late.serving(prefill_ms=300))(turn.but(follows=(2 * i + 1, 8000)))
    (tmp_path / "late").mkdir()
    captures = proxy.save_in(tmp_path), early.save_in(tmp_path), late.save_in(tmp_path / "late")
    assert values(joined(*captures), "cache_miss_reason") == {(None,)}
