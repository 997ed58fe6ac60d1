"""Clients under attach, and compare and diff."""

import csv
import datetime
import gzip
import io
import itertools
import json
import random
import re
import statistics
import subprocess
import sys

import pytest

from support import client, delay, load_tools, nginx, paced, server, ttft, vllm
from support.server import TESTS
from support.truth import about

SAMPLES = TESTS / "data/clients"
FILES = {"vllm": "vllm.json.gz", "aiperf": "aiperf.jsonl.gz", "guidellm": "guidellm.json.gz"}
SHORT = ["--prompt-tokens", 32, "--warmup", 0]
bpf = pytest.mark.usefixtures("_bpf")


def as_json(command, *arguments, **how):
    result = ttft.run(command, *arguments, "--format", "json", **how)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def compare(*arguments, **how):
    results = as_json("compare", *arguments, **how)
    for record in results["requests"]:
        if record["gap_ms"] is not None:
            gap = ttft.microseconds(record, ["gap"])
            assert gap == ttft.microseconds(record, ["rtt", "transmit", "client_delay", "between"])
            assert gap == round((record["client_ttft_ms"] - record["server_ttft_ms"]) * 1000)
    return results


def bench_under_trace(folder, running, url, *options, prefix=()):
    """Gives the client's capture and the server's."""
    with ttft.Trace(folder, running.pid) as trace:
        own = trace.capture.with_name("client.ttft")
        result = ttft.run("bench", url, *options, "-w", own, binary=ttft.BINARY, prefix=prefix)
        assert result.returncode == 0, result.stderr
    return own, trace.capture


def python_client(code, port):
    preamble = f"""if True:
        import socket, time
        from support import client
        sock = socket.create_connection(("127.0.0.1", {port}))
        """
    return ["env", f"PYTHONPATH={server.PYTHONPATH}", sys.executable, "-c", preamble + code]


def run_client(folder, command, *options):
    capture = folder / "client.ttft"
    arguments = ["run", *options, "-w", capture, "-o", folder / "out", "--", *command]
    result = ttft.run(*arguments)
    assert result.returncode == 0, result.stderr
    return capture, result.stderr


@pytest.mark.timing
@bpf
@pytest.mark.parametrize("probes", ["auto", "sys_exit"])
def test_a_client_that_blocks_is_blamed(tmp_path, simulator, probes):
    code = """sock.sendall(b"GET /health HTTP/1.1\\r\\n\\r\\n"); client.read_reply(sock)
        for _ in range(3):
            sock.sendall(client.chat_request(max_tokens=2))
            time.sleep(0.312)
            client.read_reply(sock)"""
    with ttft.Trace(tmp_path, simulator.pid) as trace:
        own, _ = run_client(tmp_path, python_client(code, simulator.port), "--probes", probes)
    results = compare(own, trace.capture)
    assert (results["summary"]["blame"], results["summary"]["exact"]) == ("client", 3)
    assert about(sorted(record["client_delay_ms"] for record in results["requests"])[1], 300)
    assert sorted(abs(record["between_ms"]) for record in results["requests"])[1] < 5
    assert "is the client's own" in ttft.run("compare", own, trace.capture).stdout


@pytest.mark.timing
@bpf
def test_a_real_client_and_one_that_gives_up(tmp_path, simulator):
    body = '{"messages": [{"content": "secret"}], "stream": true, "max_tokens": 5}'
    url = f"http://127.0.0.1:{simulator.port}{client.CHAT}"
    own, _ = run_client(tmp_path, ["curl", "-sN", "--noproxy", "*", "-d", body, url])
    (record,) = ttft.report(own)["requests"]
    assert (record["side"], record["outcome"], record["output_tokens"]) == ("client", "ok", 5)
    assert (record["peer"], record["server_ttft_ms"]) == (f"127.0.0.1:{simulator.port}", None)
    assert about(record["ttft_ms"], 11)
    ttft.check_sums(record)

    code = "sock.sendall(client.chat_request(3000)); time.sleep(0.1); sock.close()"
    (record,) = ttft.report(run_client(tmp_path, python_client(code, simulator.port))[0])[
        "requests"
    ]
    assert (record["outcome"], about(record["waited_ms"], 100)) == ("abandoned", True)


@bpf
def test_a_client_whose_tls_is_not_read_is_told_of(tmp_path, simulator):
    with nginx.proxy(tmp_path, simulator.port, tls=True) as proxy:
        command = ["curl", "-sk", "--noproxy", "*", f"https://127.0.0.1:{proxy.port}/health"]
        assert "TLS" in run_client(tmp_path, command, "--no-uprobes")[1]


@pytest.mark.timing
@bpf
@pytest.mark.parametrize("buffering", [True, False])
def test_a_proxy_that_buffers_is_blamed_and_not_the_server(tmp_path, simulator, buffering):
    with nginx.proxy(tmp_path, simulator.port, buffering) as proxy:
        options = ["--model", "tiny", "--prompt-tokens", 200, "--max-tokens", 30, "--requests", 5]
        captures = bench_under_trace(tmp_path, simulator, f"127.0.0.1:{proxy.port}", *options)
    summary = compare(*captures)["summary"]
    assert (summary["blame"], summary["exact"]) == ("between" if buffering else "server", 5)
    assert about(summary["between_ms"]["p50"], 290 * buffering)
    table = ttft.run("compare", *captures, "--list").stdout
    assert ("in a proxy" in table, "client itself" in table) == (buffering, False)
    assert max(map(len, table.splitlines())) <= 100


@bpf
def test_a_traced_proxy_has_both_sides(tmp_path, simulator):
    with nginx.proxy(tmp_path, simulator.port) as proxy, ttft.Trace(tmp_path, proxy.pid) as trace:
        client.ask(proxy, client.chat_request())
    assert re.search(r"^1 request\b", trace.log, re.M)
    assert [(r["side"], r["outcome"]) for r in trace.records] == [
        ("server", "ok"),
        ("client", "ok"),
    ]


@pytest.mark.timing
@bpf
@pytest.mark.full
@pytest.mark.engine("vllm")
def test_across_a_delay_the_servers_ttft_is_the_clients(tmp_path):
    with (
        delay.linked_namespaces(tmp_path, 20) as link,
        vllm.with_sleeping_worker(
            "vllm", tmp_path, "--host", "0.0.0.0", own_network=link.server_prefix
        ) as running,
    ):
        url = f"{link.server_address}:{running.port}"
        options = ["--prompt-tokens", "100,1000", "--requests", 25, "--max-tokens", 4]
        own, theirs = bench_under_trace(tmp_path, running, url, *options, prefix=link.client_prefix)
    results, served = compare(own, theirs), ttft.report(theirs)
    estimates = {record["id"]: record["ttft_ms"] for record in served["requests"]}
    pairs = [record for record in results["requests"] if record["match"] == "exact"]
    error = statistics.median(abs(estimates[r["server_id"]] - r["client_ttft_ms"]) for r in pairs)
    print(f"\nwith 20 ms each way, ttft_ms is {error:.2f} ms from the client's at the median")
    assert (len(pairs), error <= 2, results["summary"]["blame"]) == (50, True, "network")
    assert all(min(abs(r["prompt_tokens"] - n) for n in (100, 1000)) <= 2 for r in pairs)
    assert (served["runs"][0]["tensor_parallel"], served["runs"][0]["cpus"] > 0) == (1, True)


@pytest.mark.timing
@bpf
@pytest.mark.full
@pytest.mark.engine("guidellm")
def test_each_real_tools_file_joins_its_run(tmp_path):
    with vllm.with_sleeping_worker("vllm", tmp_path) as running:
        for tool in load_tools.TOOLS:
            with ttft.Trace(tmp_path, running.pid) as trace:
                path = load_tools.run(tool, running, tmp_path, 200, 16)
            pairs = [r for r in compare(path, trace.capture)["requests"] if r["match"]]
            print(f"\n{tool}: {len(pairs)} of 200 joined")
            assert len(pairs) >= 198
            if tool == "vllm":
                saved = json.loads(path.read_text())
                lengths = list(zip(saved["input_lens"], saved["output_lens"], strict=True))
                for pair in pairs:
                    assert (pair["prompt_tokens"], pair["output_tokens"]) == lengths[
                        int(pair["client_id"])
                    ]
            assert all(-1 < pair["gap_ms"] < 250 for pair in pairs)


@pytest.mark.parametrize("tool", FILES)
def test_a_tools_file_in_any_spelling(tmp_path, tool):
    capture, plain = SAMPLES / f"{tool}.ttft", gzip.decompress((SAMPLES / FILES[tool]).read_bytes())
    results = compare(SAMPLES / FILES[tool], capture)
    way = "inferred" if tool == "vllm" else "exact"
    assert [record["match"] for record in results["requests"]] == [way] * 12
    assert all(0 < record["gap_ms"] < 10 for record in results["requests"])
    assert "counts from" in results["summary"]["caveat"]
    spaced = b"\r\n" + plain.replace(b"\n", b"\r\n\r\n") + b"\r\n \r\n"
    for spelling in (
        plain,
        b"\xef\xbb\xbf" + spaced,
        gzip.compress(spaced),
        plain.decode().encode("utf-16"),
    ):
        (tmp_path / "file").write_bytes(spelling)
        assert compare(tmp_path / "file", capture) == results
    assert compare("-", capture, input=plain.decode()) == results


@pytest.mark.parametrize("tool", FILES)
def test_a_tools_failed_requests_get_no_ttft(tool):
    name = FILES[tool].replace(".", "-errors.", 1)
    records = compare(SAMPLES / name, SAMPLES / f"{tool}-errors.ttft")["requests"]
    served = {r["id"]: r for r in ttft.report(SAMPLES / f"{tool}-errors.ttft")["requests"]}
    failed = [record for record in records if record["client_id"] and record["outcome"] == "error"]
    assert {record["client_ttft_ms"] for record in failed} == {None}
    assert {served[r["server_id"]]["outcome"] for r in failed if r["match"]} == {"error"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("vllm-summary.json.gz", "run it with --save-result --save-detailed"),
        ("aiperf-summary.json.gz", "run it with --export-level records"),
        ("guidellm-summary.csv.gz", "--output kind=json"),
        ("vllm.ttft", "give the client's file first"),
        ("aiperf.jsonl.gz", "no request could be joined"),
        ("guidellm-unsampled.json.gz", "no request could be joined"),
        ("missing", "cannot read"),
    ],
)
def test_a_file_that_will_not_do_gets_one_line(name, words):
    result = ttft.run("compare", SAMPLES / name, SAMPLES / "vllm.ttft")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, words in line) == (1, True), line


def sample(tool):
    text = gzip.decompress((SAMPLES / FILES[tool]).read_bytes())
    return (
        [json.loads(line) for line in text.splitlines()] if tool == "aiperf" else json.loads(text)
    )


def saved(tmp_path, *documents):
    (tmp_path / "file").write_text("\n".join(map(json.dumps, documents)))
    return tmp_path / "file"


def test_an_older_aiperf_has_only_its_own_count_of_the_output(tmp_path):
    lines = sample("aiperf")
    for line in lines:
        metrics = line["metrics"]
        line["metrics"] = {k: metrics[k] for k in metrics if not k.startswith(("usage_", "http_"))}
    alone = lines[-1]["metadata"]
    alone |= {"x_request_id": "lost", "request_start_ns": alone["request_start_ns"] + 10**10}
    records = compare(saved(tmp_path, *lines), SAMPLES / "aiperf.ttft")["requests"][:12]
    counts = [line["metrics"]["output_sequence_length"]["value"] for line in lines]
    assert [record["output_tokens"] for record in records] == counts
    assert ["output_tokens" in r["estimated"] for r in records] == [False] * 11 + [True]

    # Its tokenizer can count otherwise than the server did, which must not cost a match.
    def pairs_by_order():
        found = compare(saved(tmp_path, *lines), SAMPLES / "aiperf.ttft")["requests"]
        return {(r["client_id"], r["server_id"], r["output_tokens"]) for r in found if r["match"]}

    for line in lines:
        del line["metadata"]["x_request_id"]
    pairs = pairs_by_order()
    for line in lines:
        line["metrics"]["output_sequence_length"]["value"] += 1
    assert pairs_by_order() == pairs
    assert pairs <= {(r["client_id"], r["server_id"], r["output_tokens"]) for r in records}


def as_guidellm_0_3(requests):
    names = "time_to_first_token_ms", "prompt_tokens", "output_tokens"
    older = [{"start_time": r["request_start_time"]} | {n: r[n] for n in names} for r in requests]
    return {"benchmarks": [{"requests": {"successful": older, "errored": [], "incomplete": []}}]}


def as_guidellm_0_1(requests):
    results = [
        {
            "start_time": request["request_start_time"],
            "first_token_time": request["time_to_first_token_ms"] / 1000,
            "prompt_token_count": request["prompt_tokens"],
            "output_token_count": request["output_tokens"],
        }
        for request in requests
    ]
    return {"benchmarks": [{"benchmarks": [{"results": results, "errors": []}], "args": {}}]}


@pytest.mark.parametrize("spell", [as_guidellm_0_3, as_guidellm_0_1])
def test_an_older_guidellm_has_no_ids_and_gives_the_same_pairs(tmp_path, spell):
    capture, requests = SAMPLES / "guidellm.ttft", sample("guidellm")["benchmarks"][0]["requests"]
    older = compare(saved(tmp_path, spell(requests["successful"])), capture)["requests"]
    newer = compare(SAMPLES / FILES["guidellm"], capture)["requests"]
    assert older == [record | {"match": "inferred"} for record in newer]


def test_an_older_vllm_has_no_start_times_and_gives_the_same_pairs(tmp_path):
    names = "model_id", "completed", "input_lens", "output_lens", "ttfts", "itls", "errors"
    older = saved(tmp_path, {name: sample("vllm")[name] for name in names})
    capture = SAMPLES / "vllm.ttft"
    assert compare(older, capture) == compare(SAMPLES / FILES["vllm"], capture)


def test_a_number_that_was_saved_as_text_is_refused(tmp_path):
    run = sample("vllm")
    path = saved(tmp_path, run | {"ttfts": list(map(str, run["ttfts"]))})
    result = ttft.run("compare", path, SAMPLES / "vllm.ttft")
    assert (result.returncode, result.stdout) == (1, "")
    assert "text for the number 'ttfts' at line 1" in result.stderr


def test_a_file_that_was_cut_says_so(tmp_path):
    packed = (SAMPLES / FILES["aiperf"]).read_bytes()
    for content, words in (packed[:-20], "cut gzip"), (gzip.decompress(packed)[:-20], "line 12"):
        (tmp_path / "file").write_bytes(content)
        assert words in ttft.run("compare", tmp_path / "file", SAMPLES / "aiperf.ttft").stderr


def edited(tmp_path, *changes):
    """vLLM's file, once for each change."""
    runs = [json.loads(gzip.decompress((SAMPLES / FILES["vllm"]).read_bytes())) for _ in changes]
    (tmp_path / "file").write_text(
        "\n".join(json.dumps(r | change(r)) for r, change in zip(runs, changes, strict=True))
    )
    return tmp_path / "file", SAMPLES / "vllm.ttft"


def test_a_client_that_stops_at_an_earlier_event_is_joined_and_blames_nobody(tmp_path):
    def early(run):
        return {"ttfts": [0.003] * 12, "output_lens": [count + 1 for count in run["output_lens"]]}

    summary = compare(*(files := edited(tmp_path, early)))["summary"]
    assert (summary["inferred"], summary["blame"], summary["gap_ms"]["p50"] < -9) == (
        12,
        None,
        True,
    )
    assert "counts an earlier event" in ttft.run("compare", *files).stdout


def test_one_blip_is_no_proxy_and_each_run_of_a_file_is_numbered_afresh(tmp_path):
    def blip(run):
        return {"ttfts": [run["ttfts"][0] + 0.02, *run["ttfts"][1:]]}

    results = compare(*edited(tmp_path, lambda _: {"input_lens": [5000] * 12}, blip))
    assert [bool(record["match"]) for record in results["requests"]] == [False] * 12 + [True] * 12
    assert results["summary"]["blame"] == "server"


def test_files_of_different_runs_make_no_pair():
    for own, theirs in itertools.permutations(sorted(SAMPLES.glob("*.ttft")), 2):
        (path,) = SAMPLES.glob(f"{own.stem}.json*")
        assert "no request could be joined" in ttft.run("compare", path, theirs).stderr, (
            path,
            theirs,
        )


def test_captures_of_different_times_have_no_one_rate():
    alone = ttft.report(SAMPLES / "vllm.ttft")["summary"]["workload"]
    both = ttft.report(SAMPLES / "vllm.ttft", SAMPLES / "aiperf.ttft")["summary"]["workload"]
    assert (2 < alone["mean_concurrency"] <= 3, alone["models"]) == (True, ["tiny"])
    assert (both["arrivals_per_s"], both["mean_concurrency"]) == (None, None)


def test_csv_and_filters_have_compares_own_fields():
    files = SAMPLES / FILES["aiperf"], SAMPLES / "aiperf.ttft"
    wide = [record for record in compare(*files)["requests"] if record["gap_ms"] > 1]
    text = ttft.run("compare", *files, "--where", "gap_ms>1", "--format", "csv").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert 0 < len(rows) < 12
    assert [row["server_id"] for row in rows] == [record["server_id"] for record in wide]
    assert list(rows[0]) == list(wide[0])
    assert ttft.run("compare", *files, "--where", "ttft_ms>1").returncode == 2
    manual = (server.ROOT / "docs/reference/record.md").read_text()
    assert [name for name in wide[0] if f"`{name}`" not in manual] == []


def without_ids(records, rng, jitter_ms):
    """As AIPerf would have saved them behind a proxy, on a host whose clock is an hour out."""
    for record in records:
        start_ms = datetime.datetime.fromisoformat(record["start_time"]).timestamp() * 1000
        way_ms = rng.uniform(0, jitter_ms)
        yield {
            "metadata": {"request_start_ns": int((start_ms + 3_600_000 - way_ms) * 1e6)},
            "metrics": {
                "time_to_first_token": {"value": record["ttft_ms"] + 3 + way_ms, "unit": "ms"},
                "input_sequence_length": {"value": record["prompt_tokens"]},
                "usage_completion_tokens": {"value": record["output_tokens"]},
            },
        }


@pytest.mark.timing
@bpf
@pytest.mark.parametrize(("alike", "jitter_ms", "share"), [(False, 1, 0.97), (True, 5, 0)])
def test_order_and_shape_make_no_wrong_pair(tmp_path, simulator, alike, jitter_ms, share):
    requests = [client.chat_request()] * 160 if alike else client.mixed_requests(160)
    with ttft.Trace(tmp_path, simulator.pid) as trace:
        client.ask_all(simulator, requests, 8)
    own = trace.records[20:]  # the rest are another client's
    lines = map(json.dumps, without_ids(own, random.Random(1), jitter_ms))
    (tmp_path / "file").write_text("\n".join(lines))
    result = ttft.run("compare", tmp_path / "file", trace.capture, "--format", "jsonl")
    pairs = [r for r in map(json.loads, result.stdout.splitlines()) if r["match"]]
    assert [own[int(pair["client_id"])]["id"] for pair in pairs] == [r["server_id"] for r in pairs]
    assert len(pairs) >= share * len(own)
    assert {pair["match"] for pair in pairs} <= {"inferred"}
    assert ("s apart; check that both files" in result.stderr) == bool(pairs)


@pytest.mark.timing
@bpf
def test_one_client_and_two_servers(tmp_path, simulator):
    with ttft.Trace(tmp_path, simulator.pid, "--count", 8) as first:
        arguments = ["bench", f"127.0.0.1:{simulator.port}", "--model", "tiny", *SHORT]
        own = tmp_path / "client.ttft"
        with subprocess.Popen([ttft.BINARY, *map(str, arguments), "--requests", "150", "-w", own]):
            first.process.wait(30)
            with ttft.Trace(tmp_path, simulator.pid, "--count", 5) as second:
                second.process.wait(30)
    summary = compare(own, first.capture, second.capture)["summary"]
    assert (summary["exact"], summary["inferred"], summary["client_only"]) == (9, 0, 141)


def captured_load(folder, *flags, prompt=200, count=40):
    folder.mkdir()
    with server.simulator(folder, *flags) as running, ttft.Trace(folder, running.pid) as trace:
        client.ask_all(
            running, [client.chat_request(prompt, max_tokens=2) for _ in range(count)], 4
        )
    return trace.capture


@pytest.mark.timing
@bpf
def test_diff_names_the_component_that_changed(tmp_path):
    before = captured_load(tmp_path / "a", "--max-num-seqs", 4)
    after = captured_load(tmp_path / "b", "--max-num-seqs", 1)
    results = as_json("diff", before, after)
    queue, prefill = (results["changes"][name]["p50"] for name in ("queue_ms", "prefill_ms"))
    assert 0 < queue["low"] <= queue["change"] <= queue["high"]
    assert prefill["change"] < 0
    assert results["changes"]["queue_ms"]["p95"]["low"] is None  # two requests lie beyond it
    assert results["warnings"] == []
    table = ttft.run("diff", before, after).stdout
    assert "rose by" in table
    assert "most of all in queue" in table
    assert max(map(len, table.splitlines())) <= 100
    assert "small enough to be chance" in ttft.run("diff", before, before).stdout


def test_diff_warns_of_runs_that_are_not_alike(tmp_path):
    results = as_json("diff", SAMPLES / "vllm.ttft", TESTS / "data/format-1-sglang.ttft")
    topics = {warning.split(":")[0] for warning in results["warnings"]}
    assert topics >= {"engine", "prompt tokens", "output tokens", "cache hits", "--gpu"}
    with paced.serve(tmp_path, 1, 1) as running:
        as_json("bench", f"127.0.0.1:{running.port}", *SHORT, "-w", tmp_path / "client.ttft")
        as_json(
            "bench", f"127.0.0.1:{running.port}", *SHORT, "--concurrency", 2, "-w", tmp_path / "two"
        )
    warnings = as_json("diff", tmp_path / "client.ttft", tmp_path / "two")["warnings"]
    assert any("(2 asked) after" in warning for warning in warnings)
    result = ttft.run("diff", SAMPLES / "vllm.ttft", tmp_path / "client.ttft")
    assert (result.returncode, "use 'ttft compare'" in result.stderr) == (1, True)
