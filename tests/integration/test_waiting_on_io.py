"""Real vLLM, held up by an image host and by a store. Each finding's advice is then followed."""

import functools
import statistics
import time

import pytest

from support import causes, client, service, ttft
from support import vllm as real
from support import vllm_features as features
from support.causes import explain, top, traced
from support.server import Setup

FLAGS = f"--middleware ttft_mock.lookups.Lookups {real.WITH_CONNECTOR}"
pytestmark = [
    pytest.mark.timing,
    pytest.mark.parametrize(
        "vllm",
        [
            pytest.param(Setup("vllm", FLAGS), id="async"),
            pytest.param(
                Setup("vllm", f"{FLAGS} --no-async-scheduling --tensor-parallel-size 2"),
                id="two-workers",
                marks=pytest.mark.full,
            ),
        ],
        indirect=True,
    ),
]
new_image = functools.partial(features.png_of_noise, 2 * features.PIXELS_A_TOKEN)


@pytest.fixture(scope="module")
def vllm(request, _bpf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    flags = [*request.param.flags.split(), "--limit-mm-per-prompt", '{"video": 0}']
    model = features.write_vision_model(folder / "model")
    with (
        real.with_sleeping_worker(request.param.release, folder, *flags, model=model) as server,
        service.image_host(0, new_image) as host,
    ):
        client.ask_all(server, [client.chat_request(), linked_image(host)], 1)  # for the imports
        yield server


def linked_image(host, **fields):
    return features.image_request(url=f"http://{host.peer}/{service.CANARY.decode()}", **fields)


def looking_up(name, store, how):
    return client.chat_request(headers={"X-Request-Id": name, "X-Lookup": f"{store.port} {how}"})


def spaced(gap_s, requests):
    return [(gap_s * index, request) for index, request in enumerate(requests)]


def causes_by_name(trace):
    return {record["request_id"] or record["id"]: record["cause"] for record in trace.records}


def check_finding(trace, waiter, called):
    finding = top(trace, "waiting_on_io")
    assert (finding["evidence"]["name"], finding["evidence"]["peer"]) == (waiter, called.peer)
    assert called.peer in finding["evidence"]["text"]
    assert len(causes.findings(trace)) == 1
    rows = explain(trace, finding["worst_id"])["services"]
    assert (waiter, called.peer) in [(row["waiter"], row["peer"]) for row in rows]
    for format_ in "table", "json", "csv", "html", "perfetto":
        shown = ttft.run("report", trace.capture, "--format", format_, text=False)
        assert shown.returncode == 0
        assert service.CANARY not in shown.stdout
    assert called.peer.encode() in shown.stdout
    assert service.CANARY not in trace.all_bytes
    return finding


def check_relief(trace, waited_ms):
    """The whole TTFT is now less than half of what the wait alone was."""
    assert "waiting_on_io" not in causes_by_name(trace).values()
    assert statistics.median(record["ttft_ms"] for record in trace.records) < waited_ms / 2


def test_an_image_host_that_answers_late(tmp_path, vllm):
    with service.image_host(0.7, new_image) as host:
        requests = [
            linked_image(host, headers={"X-Request-Id": f"image{i}"}) if i % 2 else causes.named("")
            for i in range(12)
        ]
        trace = traced(tmp_path, vllm, *spaced(0.06, requests))
    finding = check_finding(trace, "front_end", host)
    assert {name for name, cause in causes_by_name(trace).items() if cause} == {
        f"image{i}" for i in range(1, 12, 2)
    }
    assert 690 < finding["cost_ms"] / 6 < 740
    assert "data: URLs" in finding["advice"]
    assert "--api-server-count" not in finding["advice"]

    followed = traced(tmp_path, vllm, *spaced(0.12, [features.image_request() for _ in range(6)]))
    check_relief(followed, 700)


def test_the_encoders_step_for_a_linked_image_is_no_stall(tmp_path, vllm):
    with service.image_host(0, new_image) as host:
        encoded = linked_image(host, vllm_xargs={"block_s": 0.5})
        trace = traced(tmp_path, vllm, *spaced(0.08, [causes.named("")] * 12), (1.3, encoded))
    assert top(trace, "costly_request")["evidence"]["name"] == "media"


def test_a_lookup_that_blocks_the_event_loop_delays_bystanders_too(tmp_path, vllm):
    def load(store, how):
        others = [(0.1 + 0.05 * i, causes.named(f"other{i}")) for i in range(3)]
        return traced(tmp_path, vllm, (0, looking_up("caller", store, how)), *others)

    with service.store(0.5) as store:
        blocking, followed = load(store, "block"), load(store, "await")
    assert "await the call" in check_finding(blocking, "event_loop", store)["advice"]
    assert list(causes_by_name(blocking).values()) == ["waiting_on_io"] * 4
    assert list(causes_by_name(followed).values()) == ["waiting_on_io", None, None, None]


def test_lookups_in_a_row_on_another_thread(tmp_path, vllm):
    with service.store(0.06) as store:
        trace = traced(tmp_path, vllm, (0, looking_up("caller", store, "thread")))
    evidence = check_finding(trace, "front_end", store)["evidence"]
    assert evidence["calls"] in (5, 6)  # connecting is one, if it takes long enough to be kept
    assert 295 < evidence["cost_ms"] < trace.record["preprocess_ms"]


def test_background_calls_are_not_blamed_for_a_slow_front_end(tmp_path, vllm):
    with service.store(0.1) as store:
        slow = [(0.6 + 0.61 * i, looking_up(f"slow{i}", store, "sleep")) for i in range(3)]
        trace = traced(tmp_path, vllm, (0, looking_up("starter", store, "poll")), *slow)
        time.sleep(0.8)  # for the polling to end
    assert list(causes_by_name(trace).values()) == [None, *["slow_preprocess"] * 3]


def fetching(tmp_path, vllm, store, how):
    """Gives the trace, and how long each worker says that it waited for each request."""
    logged = len(vllm.truth())
    asked = {"store": store.port, "how": how}
    requests = [client.chat_request(2100, kv_transfer_params=asked) for _ in range(6)]
    trace = traced(tmp_path, vllm, *spaced(0.5, requests))
    return trace, [e["store_wait_s"] * 1000 for e in vllm.truth()[logged:] if "store_wait_s" in e]


@pytest.mark.parametrize("how", ["blocking", "future"])
def test_a_kv_cache_that_is_fetched_inside_the_step(tmp_path, vllm, how):
    with service.store(0.04) as store:
        trace, true_ms = fetching(tmp_path, vllm, store, how)
    for record in trace.records:
        (row,) = explain(trace, record["id"])["services"]
        assert (row["waiter"], row["peer"]) == ("engine", store.peer)
        assert 318 < row["waited_ms"] < record["prefill_ms"] + record["engine_wait_ms"]
        assert min(abs(row["waited_ms"] - ms) for ms in true_ms) < 20
    assert check_finding(trace, "engine", store)["requests"] == 6


@pytest.mark.parametrize("how", ["batched", "background"])
def test_a_kv_store_that_is_called_once_or_outside_the_step(tmp_path, vllm, how):
    with service.store(0.04) as store:
        trace, _ = fetching(tmp_path, vllm, store, how)
    check_relief(trace, 8 * 40)
    assert bool(explain(trace)["services"]) == (how == "batched")
