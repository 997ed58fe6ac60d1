"""Real llama-server as a router, which starts a process for each model."""

import contextlib
import random
import shutil
import time

import pytest

from support import causes, client, gguf, llama, server, ttft

pytestmark = [pytest.mark.usefixtures("_bpf"), pytest.mark.engine("llama.cpp")]
# The tiny model loads in no time, but clearing a KV cache of 400 MB takes some.
SLOW_TO_LOAD = ("--ctx-size", 1 << 19)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    shutil.copy(gguf.write_tiny(folder / "a.gguf"), folder / "b.gguf")
    return folder


@contextlib.contextmanager
def router(folder, models, *flags, loaded=()):
    port = server.free_port()
    command = [llama.PROGRAM, "--models-dir", models, "--offline", "--port", port, "--threads", 1]
    command += ["--ctx-size", 8192, "--threads-http", 40, *flags]
    with server.Server(command, port, folder, {"HOME": str(folder)}) as started:
        client.ask_all(started, [client.chat_request(model=name) for name in loaded], 1)
        yield started


def alternate(folder, running):
    with ttft.Trace(folder, running.pid) as trace:
        replies = client.ask_all(running, [client.chat_request(model=m) for m in "bbaabbaa"], 1)
    assert [record["response_id"] for record in trace.records] == [reply.id for reply in replies]
    return trace, replies


@pytest.mark.timing
def test_a_router_that_reloads_at_each_change_of_model(tmp_path, models):
    with router(tmp_path, models, "--models-max", 1, *SLOW_TO_LOAD, loaded="a") as running:
        trace, replies = alternate(tmp_path, running)
    finding = causes.top(trace, "model_loading")
    assert (finding["evidence"]["name"], finding["occasions"]) == ("model_replaced", 4)
    assert "--models-max" in finding["advice"]
    assert [record["cause"] for record in trace.records] == ["model_loading", None] * 4
    for record, reply in zip(trace.records, replies, strict=True):
        assert (record["pid"], record["unattributed_ms"]) == (running.pid, 0)
        assert -1 < reply.ttft_ms - record["ttft_ms"] < 20
    (row,) = causes.explain(trace, finding["worst_id"])["services"]
    assert (row["waiter"], row["waited_ms"]) == ("router", finding["evidence"]["cost_ms"])

    with router(tmp_path, models, "--models-max", 2, *SLOW_TO_LOAD, loaded="ab") as running:
        followed, _ = alternate(tmp_path, running)
    assert causes.findings(followed) == []
    assert max(record["ttft_ms"] for record in followed.records) < finding["cost_ms"] / 8


@pytest.mark.timing
def test_a_model_that_is_loaded_at_its_first_request(tmp_path, models):
    with (
        router(tmp_path, models, *SLOW_TO_LOAD) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        client.ask_all(running, [client.chat_request(model="a") for _ in range(3)], 3)
        time.sleep(0.5)
        client.ask(running, client.chat_request(model="a"))
    finding = causes.top(trace, "model_loading")
    assert (finding["evidence"]["name"], finding["occasions"], finding["requests"]) == (
        "model",
        1,
        3,
    )
    assert "load-on-startup" in finding["advice"]
    assert (trace.records[-1]["join"], trace.records[-1]["unattributed_ms"]) == ("exact", 0)

    (tmp_path / "preset.ini").write_text("[a]\nload-on-startup = true\n")
    with router(tmp_path, models, "--models-preset", tmp_path / "preset.ini") as running:
        server.wait_for(lambda: "child_to_router:ready" in running.log.read_text(), "the model")
        followed = causes.traced(tmp_path, running, (0, client.chat_request(model="a")))
    assert (followed.record["cause"], followed.record["unattributed_ms"]) == (None, 0)


@pytest.mark.timing
@pytest.mark.parametrize("behind_router", [False, True], ids=["alone", "behind a router"])
def test_a_model_that_is_loaded_again_after_sleeping(tmp_path, models, behind_router):
    flags = ["--sleep-idle-seconds", 1, *SLOW_TO_LOAD]
    request = client.chat_request(model="a")
    if behind_router:
        serving = router(tmp_path, models, *flags, loaded="a")
    else:
        serving = llama.serve(models / "a.gguf", tmp_path, more_flags=flags)
    with serving as running:
        server.wait_for(lambda: "entering sleeping state" in running.log.read_text(), "sleep")
        with ttft.Trace(tmp_path, running.pid) as trace:
            client.ask_all(running, [request] * 2, 2)
            client.ask(running, request)
    finding = causes.top(trace, "model_loading")
    assert (finding["evidence"]["name"], finding["occasions"]) == ("model_woken", 1)
    assert "--sleep-idle-seconds" in finding["advice"]
    assert [record["cause"] for record in trace.records] == ["model_loading"] * 2 + [None]
    (row,) = causes.explain(trace, finding["worst_id"])["services"]
    assert (row["waiter"], row["waited_ms"]) == ("server", finding["evidence"]["cost_ms"])


def test_each_request_has_one_record_with_its_own_childs_split(tmp_path, models):
    """The bodies are all of one size, and the native API's replies have no id."""
    rng = random.Random(1)
    requests = [
        client.chat_request(300, model=rng.choice("ab"), max_tokens=rng.randint(2, 9))
        if index % 3
        else client.post(
            "/completion", {"model": "a", "prompt": "hi", "n_predict": 3, "stream": True}
        )
        for index in range(60)
    ]
    requests += [
        client.chat_request(model="none"),
        client.post("/completion", {"model": "a", "prompt": [999999]}),
    ]
    with (
        router(tmp_path, models, loaded="ab") as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        replies = {reply.id: reply for reply in client.ask_all(running, requests, 8)}
    good = [record for record in trace.records if record["outcome"] == "ok"]
    assert (len(trace.records), len(good)) == (62, 60)
    assert len({record["engine_request_id"] for record in good}) == 60
    assert {(record["unattributed_ms"], record["unsplit_reason"]) for record in good} == {(0, None)}
    for record in good:
        if record["response_id"]:
            timings = llama.timings_of(replies[record["response_id"]])
            assert (record["join"], record["cached_tokens"]) == ("exact", timings["cache_n"])
    assert trace.warnings == []


def test_each_child_has_a_cache_of_its_own(tmp_path, models):
    prompt = client.letters(1200)
    requests = [client.chat_request(prompt, model=name) for name in "aab"]
    requests.append(client.chat_request(f"other {prompt}", model="b"))
    with (
        router(tmp_path, models, "--parallel", 1, loaded="ab") as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        client.ask_all(running, requests, 1)
    assert [r["cache_miss_reason"] for r in trace.records] == ["cold", None, "cold", "diverged"]


def test_a_client_that_leaves_while_its_model_loads_has_one_record(tmp_path, models):
    with (
        router(tmp_path, models, *SLOW_TO_LOAD) as running,
        ttft.Trace(tmp_path, running.pid) as trace,
    ):
        client.abandon(running, client.chat_request(model="a"), 0.01)
        client.ask(running, client.chat_request(30, model="a"))
        trace.await_records(2)
    assert [record["outcome"] for record in trace.records] == ["abandoned", "ok"]
