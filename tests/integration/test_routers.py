"""Requests through real routers to real vLLMs. test_hops.py has the cases with written captures.

All the hops share one host here, so their clock is a check on links that were made without it.
"""

import datetime
import subprocess
from statistics import median

import pytest

from support import routers, ttft, vllm
from support.fleet import TraceSeveral, within
from support.hops import as_json, findings, joined
from support.server import read_jsonl

pytestmark = pytest.mark.usefixtures("_bpf")


def cases(*names):
    """The routers as a test's parameters. Each runs only if --engines names what it needs."""
    needs = {"nginx": "vllm-router"}  # for the client
    return [pytest.param(name, marks=pytest.mark.engine(needs.get(name, name))) for name in names]


def answered(records, side):
    """The reply ids of one side's requests that got a first token."""
    return sorted(r["response_id"] for r in records if r["side"] == side and r["ttft_ms"])


def records_of(*captures):
    return [record for path in captures for record in ttft.report(path)["requests"]]


def ids_of(results):
    assert [each["error"] for each in results if not each["ttft_ms"]] == []
    return sorted(each["id"] for each in results)


def start_ms(record):
    return datetime.datetime.fromisoformat(record["start_time"]).timestamp() * 1000


def token_ms(record):
    return start_ms(record) + (record["server_ttft_ms"] or record["ttft_ms"])


def by_reply(capture, side="server"):
    """The outermost record of each reply."""
    records = sorted(records_of(capture), key=start_ms, reverse=True)
    return {each["response_id"]: each for each in records if each["side"] == side}


def check_links(traced):
    """Every request is followed to its replica, and its hops add up to the client's TTFT."""
    count, records = len(traced.results), ttft.report(*traced.captures)["requests"]
    report, by_id = joined(*traced.captures), {each["id"]: each for each in records}
    counts = [report["summary"][name] for name in ("requests", "across_hops", "inferred_links")]
    assert counts == [count, count, 0]
    assert all(each["prefill_ms"] for each in report["requests"])
    assert sum(each["caller_id"] is None for each in records) == count
    for record in records:
        if caller := by_id.get(record["caller_id"]):
            assert start_ms(caller) - 1 < start_ms(record) < token_ms(caller)
    at_client = sorted(each["ttft_ms"] for each in records_of(traced.client))
    ttfts = sorted(each["ttft_ms"] for each in report["requests"])
    assert median(abs(a - b) for a, b in zip(at_client, ttfts, strict=True)) < 2
    told = as_json("explain", *traced.captures)
    assert [hop["kind"] for hop in told["hops"]] == ["client", "proxy", "server"]
    parts = [part for hop in told["hops"] for part in hop["waterfall"]]
    hops_ms = sum(part["until_ms"] - part["from_ms"] for part in parts)
    assert hops_ms == pytest.approx(told["hops"][0]["ttft_ms"], abs=2)
    return report


def check_nothing_is_left_between(report):
    assert median(each["between_ms"] - each["client_delay_ms"] for each in report["requests"]) < 2


@pytest.mark.parametrize("name", cases(*routers.OVER_HTTP))
def test_every_request_is_seen_at_every_hop_and_linked(tmp_path, net, replicas, name):
    with routers.OVER_HTTP[name](net, tmp_path, [each.port for each in replicas]) as router:
        traced = routers.trace_load(net, tmp_path, router, replicas)
    ids, at_router = ids_of(traced.results), records_of(traced.router)
    assert (len(set(ids)), len(at_router)) == (200, 400)
    assert answered(records_of(traced.client), "client") == ids
    assert answered(at_router, "server") == answered(at_router, "client") == ids
    assert answered(records_of(*traced.replicas), "server") == ids
    assert all(records_of(each) for each in traced.replicas)
    heading = f"{name} (pid {router.pid}, port {router.port},"
    assert heading in ttft.run("report", traced.router).stdout
    report = check_links(traced)
    check_nothing_is_left_between(report)
    assert not {"replica_imbalance", "slow_replica", "retries", "cache_misses"} & {
        *findings(report)
    }


def one_at_a_time(net, folder, router, replicas):
    return routers.trace_load(net, folder, router, replicas, requests=20, in_flight=1)


@pytest.mark.timing
@pytest.mark.parametrize("name", cases("envoy", "litellm"))
def test_a_delay_before_forwarding_is_the_routers(tmp_path, net, replicas, name):
    ports = [each.port for each in replicas]
    with routers.OVER_HTTP[name](net, tmp_path, ports, delay_ms=400) as router:
        traced = one_at_a_time(net, tmp_path, router, replicas)
    report, at_router = joined(*traced.captures), by_reply(traced.router)
    at_replicas = {each["id"]: each for each in records_of(*traced.replicas)}
    for record in report["requests"]:
        inbound = at_router[record["response_id"]]
        took_ms = start_ms(at_replicas[record["id"]]) - start_ms(inbound) - inbound["upload_ms"]
        assert record["proxy_request_ms"] == pytest.approx(took_ms, abs=2)
        # Envoy's timers use the coarse clock, and so can fire a 4 ms tick early.
        assert record["proxy_request_ms"] > 400 - 4 - 2
    assert findings(report) == ["slow_proxy"]
    hop = as_json("compare", *traced.captures)["summary"]["hop"]
    assert (hop["program"], hop["part"]) == (name, "proxy_request_ms")


@pytest.mark.timing
@pytest.mark.engine("vllm-router")
def test_a_buffered_reply_is_nginxs(tmp_path, net, replicas):
    with routers.nginx(net, tmp_path, [each.port for each in replicas], buffering=True) as router:
        traced = one_at_a_time(net, tmp_path, router, replicas)
    at_router = by_reply(traced.router)
    at_replicas = {each["id"]: each for each in records_of(*traced.replicas)}
    for record in joined(*traced.captures)["requests"]:
        held_ms = token_ms(at_router[record["response_id"]]) - token_ms(at_replicas[record["id"]])
        assert record["proxy_reply_ms"] == pytest.approx(held_ms, abs=2)
        assert held_ms > 50
    hop = as_json("compare", *traced.captures)["summary"]["hop"]
    assert (hop["program"], hop["part"]) == ("nginx", "proxy_reply_ms")


@pytest.mark.engine("vllm-router")
def test_a_call_to_render_the_prompt_is_a_side_call(tmp_path, net, replicas):
    ports, flags = [each.port for each in replicas], ["--policy", "cache_aware"]
    with routers.vllm_router(net, tmp_path, ports, flags=flags) as router:
        traced = one_at_a_time(net, tmp_path, router, replicas)
    for record in joined(*traced.captures)["requests"]:
        assert 0 < record["proxy_calls_ms"] < record["proxy_request_ms"]
        assert "proxy_calls_ms" in record["estimated"]


@pytest.mark.timing
@pytest.mark.engine("vllm-router")
def test_a_router_that_uses_one_replica_of_two_is_an_imbalance(tmp_path, net, replicas):
    ports = [each.port for each in replicas]
    with routers.vllm_router(net, tmp_path, ports, routers.ALL_TO_ONE) as router:
        traced = routers.trace_load(net, tmp_path, router, replicas, requests=120, in_flight=40)
    report = ttft.report(*traced.captures)
    assert "replica_imbalance" in findings(report)
    assert "engine_saturated" not in findings(report)
    assert [each["requests"] for each in report["replicas"]] == [120, 0]


@pytest.mark.timing
@pytest.mark.parametrize("name", cases(*routers.OVER_HTTP))
def test_each_failed_attempt_is_the_routers_time(tmp_path, net, replicas, name):
    good = replicas[0]
    with (
        routers.failing_replica(net, tmp_path, good.port, 60) as bad,
        routers.OVER_HTTP[name](net, tmp_path, [bad.port, good.port], retries=20) as router,
    ):
        traced = one_at_a_time(net, tmp_path, router, [bad, good])
    at_router, at_bad = records_of(traced.router), records_of(traced.replicas[0])
    assert answered(at_router, "server") == answered(at_router, "client") == ids_of(traced.results)
    assert sum(record["http_status"] == 503 for record in at_router) == len(at_bad) > 0

    report, arrivals = joined(*traced.captures), by_reply(traced.router)
    at_good = {each["id"]: start_ms(each) for each in records_of(traced.replicas[1])}
    assert (report["summary"]["requests"], report["proxies"][0]["attempts"]) == (
        20,
        20 + len(at_bad),
    )
    for record in report["requests"]:
        from_ms, until_ms = start_ms(arrivals[record["response_id"]]), at_good[record["id"]]
        failed_ms = [ms for ms in map(start_ms, at_bad) if from_ms <= ms < until_ms]
        assert record["attempts"] == 1 + len(failed_ms)
        assert record["proxy_retry_ms"] == pytest.approx(
            until_ms - min([*failed_ms, until_ms]), abs=2
        )
    assert "retries" in findings(report)


@pytest.mark.engine("vllm-router")
def test_one_ttft_traces_the_client_the_router_and_the_replicas(tmp_path, net, replicas):
    results = tmp_path / "results.jsonl"
    with (
        routers.vllm_router(net, tmp_path, [each.port for each in replicas]) as router,
        routers.waiting_client(net, router.port, results, "--requests", 40) as load,
        TraceSeveral(tmp_path, *(each.pid for each in [load, router, *replicas])) as trace,
    ):
        load.communicate(b"\n", timeout=300)
        trace.await_records(160)
    ids = ids_of(read_jsonl(results))
    assert len(trace.captures) == 4
    assert sum(record["caller_id"] is not None for record in trace.records) == 120
    assert answered(trace.records, "client") == answered(trace.records, "server") == sorted(ids * 2)


@pytest.mark.engine("vllm-router")
def test_the_client_is_traced_from_its_start(tmp_path, net, replicas):
    results, capture = tmp_path / "results.jsonl", tmp_path / "client.ttft"
    command = routers.client_command(net, replicas[0].port, results, "--requests", 8)
    subprocess.run([ttft.BINARY, "run", "-w", capture, "--", *command], check=True, timeout=300)
    assert answered(records_of(capture), "client") == ids_of(read_jsonl(results))


@pytest.mark.engine("dynamo")
def test_dynamos_front_end_and_workers(tmp_path, net):
    with (
        routers.dynamo_workers(net, tmp_path) as workers,
        routers.dynamo(net, tmp_path, workers) as router,
    ):
        traced = routers.trace_load(net, tmp_path, router, workers)
    ids = ids_of(traced.results)
    assert answered(records_of(traced.router), "server") == ids
    assert f"dynamo.frontend (pid {router.pid}," in ttft.run("report", traced.router).stdout
    jobs = records_of(*traced.replicas)
    assert len(jobs) == len(ids) == 200
    check_links(traced)


@pytest.mark.engine("smg")
def test_smg_over_grpc(tmp_path, net):
    servers = [vllm.with_grpc(within(tmp_path), own_network=net) for _ in range(2)]
    with routers.together(servers) as replicas:
        ports, flags = [each.port for each in replicas], ["--model-path", replicas[0].model]
        with routers.smg(net, tmp_path, ports, scheme="grpc", flags=flags) as router:
            traced = routers.trace_load(net, tmp_path, router, replicas)
    check_nothing_is_left_between(check_links(traced))
