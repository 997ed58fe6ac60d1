"""--tenant: what is kept of whose request it is, and who delayed whom."""

import json
import re

import pytest

from support import client, server, ttft

KEY, OTHER_KEY = "sk-first-0123456789abcdef", "sk-second-0123456789abcdef"
LONG_KEYS = ["ey" + "J" * 600 + tail for tail in ("one", "two")]
SECRET = "TTFT_TENANT_SECRET=not a very good secret"


def tenants_of(folder, running, requests, *options, prefix=()):
    with ttft.Trace(folder, *options, running.pid, prefix=prefix) as trace:
        for request in requests:
            client.ask(running, request)
        trace.await_records(len(requests))
    return trace, [record["tenant"] for record in trace.records]


def marked(key=KEY):
    headers = {"X-Team": "team-blue ", "Authorization": f"Bearer {key}"}
    return client.chat_request(headers=headers, user="user-ada")


@pytest.mark.parametrize(
    ("options", "tenant"),
    [([], None), (["--tenant", "header:x-TEAM"], "team-blue"), (["--tenant", "user"], "user-ada")],
    ids=str,
)
def test_only_what_was_asked_for_is_kept(tmp_path, simulator, options, tenant):
    trace, tenants = tenants_of(tmp_path, simulator, [marked(), client.chat_request()], *options)
    assert tenants == [tenant, None]
    for text in {"team-blue", "user-ada", KEY} - {tenant}:
        assert text.encode() not in trace.all_bytes
    assert {record["peer_address"] for record in trace.records} == {"127.0.0.1"}
    assert bool(ttft.report(trace.capture)["tenants"]) == bool(tenant)


def test_a_key_becomes_a_digest_that_only_the_secret_can_repeat(tmp_path, simulator):
    requests = [marked(), client.chat_request(headers={"x-api-key": KEY}), marked(OTHER_KEY)]
    requests += map(marked, LONG_KEYS)
    runs = [
        tenants_of(tmp_path, simulator, requests, "--tenant", "key", prefix=prefix)
        for prefix in ([], [], ["env", SECRET], ["env", SECRET])
    ]
    for trace, tenants in runs:
        assert all(re.fullmatch("key-[0-9a-f]{12}", tenant) for tenant in tenants)
        assert (tenants[0], len(set(tenants))) == (tenants[1], 4)
        assert not re.search(rb"sk-first|sk-second|JJJJ|good secret", trace.all_bytes)
    firsts = [tenants[0] for _, tenants in runs]
    assert (len(set(firsts)), firsts[2]) == (3, firsts[3])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("header:Authorization", "holds a credential"),
        ("header:cookie", "holds a credential"),
        ("header:", "only the header's name"),
        ("header:x-team: blue", "only the header's name"),
        ("x-team", "header:NAME, key or user"),
    ],
)
def test_a_bad_source_is_refused(source, message):
    result = ttft.run("attach", "--tenant", source, "1")
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.usefixtures("_bpf")
def test_the_delay_goes_to_the_tenant_that_filled_the_batch(tmp_path):
    odd = "<b>\x1b[2J=bulk"
    with (
        server.simulator(tmp_path, "--max-num-seqs", 2) as running,
        ttft.Trace(tmp_path, "--tenant", "user", running.pid) as trace,
        running.connect() as first,
        running.connect() as second,
    ):
        for sock in first, second:
            sock.sendall(client.chat_request(user=odd, max_tokens=100))
            while not client.TOKEN.search(sock.recv(65536)):
                pass
        client.ask(running, client.chat_request(user="chat"))
        for sock in first, second:
            while not sock.recv(65536).endswith(b"0\r\n\r\n"):
                pass
        trace.await_records(3)
    waited_ms = trace.records[2]["engine_wait_ms"]
    bulk, chat = ttft.report(trace.capture)["tenants"]
    assert (bulk["tenant"], bulk["requests"], chat["tenant"]) == (odd, 2, "chat")
    assert bulk["delayed_others_ms"] == chat["was_delayed_ms"] == pytest.approx(waited_ms, rel=0.05)
    assert chat["delayed_others_ms"] == bulk["was_delayed_ms"] == 0

    told = json.loads(ttft.run("explain", trace.capture, "--format", "json").stdout)
    assert {(each["tenant"], each["model"]) for each in told["blockers"]} == {(odd, "tiny")}
    explained = ttft.run("explain", trace.capture).stdout
    assert "tenant <b>?[2J=bulk, model tiny" in explained
    assert "\x1b" not in explained + ttft.run("report", trace.capture, "--by", "tenant").stdout
