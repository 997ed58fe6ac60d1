"""ttft sees every request into and out of a real router. test_routers.py is about linking them."""

import subprocess

import pytest

from support import routers, ttft
from support.fleet import TraceSeveral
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


@pytest.mark.parametrize("name", cases(*routers.OVER_HTTP))
def test_every_request_is_seen_at_every_hop(tmp_path, net, replicas, name):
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


@pytest.mark.parametrize("name", cases(*routers.OVER_HTTP))
def test_each_failed_attempt_is_seen(tmp_path, net, replicas, name):
    good = replicas[0]
    with (
        routers.failing_replica(net, tmp_path, good.port) as bad,
        routers.OVER_HTTP[name](net, tmp_path, [bad.port, good.port], retries=20) as router,
    ):
        traced = routers.trace_load(net, tmp_path, router, [bad, good], requests=20, in_flight=1)
    at_router, at_bad = records_of(traced.router), records_of(traced.replicas[0])
    assert answered(at_router, "server") == answered(at_router, "client") == ids_of(traced.results)
    assert sum(record["http_status"] == 503 for record in at_router) == len(at_bad) > 0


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
    assert all(job["prefill_ms"] for job in jobs)
