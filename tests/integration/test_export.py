"""--prometheus on real Prometheus, and --otlp on OpenTelemetry's protobuf classes."""

import base64
import collections
import contextlib
import datetime
import json
import math
import re
import socket

import pytest

from integration.test_attach import finish, one_line, start
from support import client, fleet, nginx, ttft
from support.fleet import Metrics
from support.server import ROOT, free_port, wait_for

pytestmark = pytest.mark.usefixtures("_bpf")
TTFT = "gen_ai_server_time_to_first_token_seconds"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
# As a JSON string's bytes, and as they must come out.
HOSTILE = {
    rb"<script>alert(1)</script>": "<script>alert(1)</script>",
    rb"=HYPERLINK(\"x\",1)\\": '=HYPERLINK("x",1)\\',
    rb"a\"} 1\nttft_servers{b=\"": 'a"} 1?ttft_servers{b="',
    rb"\u001b[2J\u202e\u00e9": "?[2J?é",
    rb"\u0007[2J\u202e\u00e9": "?[2J?é",
    b"bad\xff\xc3": "bad\ufffd\ufffd",
}


def environment(**variables):
    return ["env", "no_proxy=127.0.0.1", *(f"OTEL_{k}={v}" for k, v in variables.items())]


def exporting(folder, running, *options, url=None, **variables):
    port = free_port()
    options = [running.pid, "--prometheus", f"127.0.0.1:{port}", *options]
    options += ["--otlp", url] if url else []
    trace = ttft.Trace(folder, *options, binary=ttft.SANITIZED, prefix=environment(**variables))
    trace.port = port
    return trace


def traced(flags="01", **fields):
    return client.chat_request(headers={"traceparent": f"00-{TRACE}-{PARENT}-{flags}"}, **fields)


def send_every_kind(running):
    """14 requests."""
    client.ask_all(running, client.mixed_requests(10), 4)
    client.ask(running, client.chat_request(stream=False))
    client.ask(running, client.chat_request(""))
    client.ask(running, client.chat_request(fault={"tokenise_s": 0.4}))
    client.abandon(running, client.chat_request(fault={"tokenise_s": 0.4}), 0.1)


def send_in_turn(running, requests):
    with running.connect() as sock:
        for request in requests:
            assert client.exchange(sock, request).status == 200


def span_counts(trace):
    return tuple(map(int, re.search(r"sent (\d+) spans? to .* dropped (\d+)", trace.log).groups()))


@pytest.mark.timing
def test_prometheus_counts_the_records_and_answers_the_dashboard(tmp_path, simulator):
    with (
        exporting(tmp_path, simulator) as trace,
        fleet.Prometheus(tmp_path, trace.port) as prometheus,
    ):
        # A rate needs a scrape from before.
        client.ask(simulator, client.chat_request())
        wait_for(lambda: prometheus.total("ttft_requests_total") == 1, "a scrape", 60)
        send_every_kind(simulator)
        wait_for(lambda: prometheus.total("ttft_requests_total") == 15, "all requests")
        Metrics(trace.port).lint()
        records = trace.records

        def tally(metric, label):
            rows = prometheus.query(f"sum by ({label}) ({metric}) > 0")
            return {labels[label]: value for labels, value in rows}

        outcomes = collections.Counter(record["outcome"] for record in records)
        causes = collections.Counter(record["cause"] for record in records if record["cause"])
        assert outcomes == {"ok": 13, "error": 1, "abandoned": 1}
        assert tally("ttft_requests_total", "outcome") == outcomes
        assert tally("ttft_request_causes_total", "cause") == causes != {}
        assert tally(f"{TTFT}_count", "stream") == {"true": 12, "false": 1}
        assert prometheus.total("ttft_waited_seconds_count") == 2

        timed = [record for record in records if record["ttft_ms"] is not None]
        histograms = [
            (TTFT, "", "ttft", records),
            ("gen_ai_server_time_per_output_token_seconds", "", "tpot", records),
            ("gen_ai_server_request_duration_seconds", "", "total", records),
            ("ttft_waited_seconds", "", "waited", records),
            *(("ttft_component_seconds", f'component="{c}"', c, timed) for c in ttft.COMPONENTS),
        ]
        for name, labels, field, among in histograms:
            values = [r[f"{field}_ms"] / 1000 for r in among if r[f"{field}_ms"] is not None]
            assert prometheus.total(f"{name}_sum{{{labels}}}") == pytest.approx(sum(values))
            buckets = prometheus.query(f"sum by (le) ({name}_bucket{{{labels}}})")
            assert len(buckets) > 10
            for bucket, count in buckets:
                assert count == sum(round(v, 6) <= float(bucket["le"]) for v in values), name
        estimates = sum("prefill_ms" in record["estimated"] for record in timed)
        assert tally("ttft_component_estimates_total", "component")["prefill"] == estimates

        dashboard = json.loads((ROOT / "deploy/dashboard.json").read_text())
        choices = {"$__rate_interval": "5m", "$instance": ".*", "$model": ".*", "$stream": "true"}
        for target in [target for panel in dashboard["panels"] for target in panel["targets"]]:
            query = re.sub(r"\$\w+", lambda name: choices[name[0]], target["expr"])
            assert any(not math.isnan(value) for _, value in prometheus.query(query)), query
        for variable in dashboard["templating"]["list"]:
            if asked := re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]):
                assert any(asked[2] in labels for labels, _ in prometheus.query(asked[1]))


def test_the_manual_lists_every_metric(tmp_path, quick):
    with exporting(tmp_path, quick) as trace:
        served = set(re.findall(r"^# TYPE (\w+)", Metrics(trace.port).text, re.M))
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    assert served == set(re.findall(r"^\| `((?:ttft|gen_ai_server)_\w+)`", manual, re.M))


def test_a_request_that_hangs_is_in_view(tmp_path, quick):
    with exporting(tmp_path, quick) as trace, quick.connect() as sock:
        sock.sendall(client.chat_request()[:-1])
        wait_for(lambda: Metrics(trace.port).sum("ttft_open_requests") == 1, "the request")
        client.exchange(sock, b"}")
        wait_for(lambda: Metrics(trace.port).sum("ttft_open_requests") == 0, "its record")


def test_untrusted_input_cannot_grow_the_labels(tmp_path, simulator):
    with exporting(tmp_path, simulator) as trace:
        client.ask(simulator, client.chat_request("", model="refused"))
        client.ask(simulator, client.chat_request())
        trace.await_records(2)
        flood = [client.chat_request(model=f"m{i}", max_tokens=1) for i in range(200)]
        client.ask_all(simulator, [*flood, client.chat_request()], 8)
        trace.await_records(203)
        metrics = Metrics(trace.port)
    assert len(metrics.values("gen_ai_request_model")) == 96
    assert "refused" not in metrics.values("gen_ai_request_model")
    assert metrics.sum("ttft_requests_total") == 203
    assert metrics.sum("ttft_requests_total", gen_ai_request_model="tiny") == 2
    assert metrics.sum("ttft_requests_total", gen_ai_request_model="_OTHER") == 1 + 200 - 94


def test_a_clients_text_stays_text(tmp_path, quick, collector):
    request_id = b'<b>="x"\\\xff\xe2\x80\xae'
    requests = [
        client.post(client.CHAT, b'{"stream":true,"model":"%s"}' % model, {"X-Request-Id": "ID"})
        for model in HOSTILE
    ]
    with (
        exporting(tmp_path, quick, url=f"127.0.0.1:{collector.port}") as trace,
        fleet.Prometheus(tmp_path, trace.port) as prometheus,
    ):
        send_in_turn(quick, [each.replace(b": ID\r", b": %s\r" % request_id) for each in requests])
        wait_for(lambda: prometheus.total("ttft_requests_total") == len(HOSTILE), "a scrape", 60)
        Metrics(trace.port).lint()
        models = {labels["gen_ai_request_model"] for labels, _ in prometheus.query(f"{TTFT}_count")}
        assert models == set(HOSTILE.values())
        assert len(prometheus.query("ttft_servers")) == 1
    spans = [span["attributes"] for span in collector.truth() if not span["parent"]]
    assert [span["gen_ai.request.model"] for span in spans] == list(HOSTILE.values())
    assert {span["ttft.request_id"] for span in spans} == {'<b>="x"\\\ufffd?'}


def test_stuck_scrapers_do_not_slow_tracing(tmp_path, quick):
    with exporting(tmp_path, quick) as trace, contextlib.ExitStack() as scrapers:
        # A page that is too large for a socket's buffers.
        send_in_turn(quick, [client.chat_request(model=f"{i:0120}") for i in range(96)])
        trace.await_records(96)
        assert len(Metrics(trace.port).text) > 6_000_000
        for request in [b"GET /metrics HTTP/1.1\r\n\r\n", b"GET /met", b"\xff" * 99] * 3:
            sock = scrapers.enter_context(socket.create_connection(("127.0.0.1", trace.port)))
            sock.sendall(request)
        send_in_turn(quick, [client.chat_request()] * 500)
        trace.await_records(596)
        metrics = Metrics(trace.port)
        assert (metrics.sum("ttft_requests_total"), metrics.sum("ttft_events_lost_total")) == (
            596,
            0,
        )
        assert fleet.get(trace.port, "/")[0] == 404


def test_spans_lay_out_each_record_under_its_caller(tmp_path, simulator, collector):
    with exporting(tmp_path, simulator, url=f"http://127.0.0.1:{collector.port}/") as trace:
        client.ask(simulator, traced(prompt="a private prompt"))
        send_every_kind(simulator)
        trace.await_records(15)
    spans = collector.truth()
    roots = {s["attributes"]["ttft.id"]: s for s in spans if s["kind"] == "SPAN_KIND_SERVER"}
    assert span_counts(trace) == (len(spans), 0)
    assert len({span["id"] for span in spans}) == len(spans)
    assert len(roots) == len({span["trace"] for span in spans}) == 15
    assert {(s["path"], s["resource"]["service.name"]) for s in spans} == {("/v1/traces", "ttft")}
    assert "private" not in collector.truth_file.read_text()
    for record in trace.records:
        root = roots[record["id"]]
        attributes, failed = root["attributes"], record["outcome"] != "ok"
        start_s = datetime.datetime.fromisoformat(record["start_time"]).timestamp()
        assert root["start_ns"] / 1e9 == pytest.approx(start_s, abs=2e-6, rel=0)
        assert root["parent"] == (PARENT if record["trace_id"] else "")
        assert (root["trace"] == TRACE) == bool(record["trace_id"])
        assert (root["status"] == "STATUS_CODE_ERROR") == failed
        assert attributes.get("error.type") == (record["outcome"] if failed else None)
        assert (root["name"], attributes["server.port"]) == ("chat", simulator.port)
        assert attributes.get("gen_ai.usage.input_tokens") == record["prompt_tokens"]
        for name in "ttft_ms", "waited_ms", "stream", "estimated", "cause", "outcome":
            assert attributes.get(f"ttft.{name}") == record[name]

        at_ns, spent_us = root["start_ns"], collections.Counter()
        for child in [span for span in spans if span["parent"] == root["id"]]:
            assert (child["start_ns"], child["trace"]) == (at_ns, root["trace"])
            field = child["name"].split(".")[-1] + "_ms"
            assert child["attributes"]["ttft.is_estimate"] == (field in record["estimated"])
            spent_us[child["attributes"]["ttft.component"]] += (child["end_ns"] - at_ns) // 1000
            at_ns = child["end_ns"]
        assert at_ns <= root["end_ns"]
        assert spent_us.total() == ttft.microseconds(record, ["ttft", "waited"])
        for name in [] if failed else ttft.COMPONENTS:
            assert spent_us[name] == ttft.microseconds(record, [name])


def test_a_request_through_a_proxy_is_one_trace_with_the_proxys_parts(
    tmp_path, simulator, collector
):
    url = f"http://127.0.0.1:{collector.port}"
    with (
        nginx.proxy(tmp_path, simulator.port) as proxy,
        fleet.TraceSeveral(
            tmp_path, simulator.pid, proxy.pid, "--otlp", url, prefix=environment()
        ) as trace,
    ):
        client.ask(proxy, traced())
        trace.await_records(3)
    spans = collector.truth()
    (root,) = [span for span in spans if span["kind"] == "SPAN_KIND_SERVER"]
    assert (root["trace"], root["parent"], root["attributes"]["ttft.link"]) == (
        TRACE,
        PARENT,
        "exact",
    )
    children = [span for span in spans if span is not root]
    names = [span["name"] for span in children]
    assert (
        names.index("proxy_request.proxy_own") < names.index("prefill") < names.index("proxy_reply")
    )
    at_proxy = next(r for r in trace.records if (r["pid"], r["side"]) == (proxy.pid, "server"))
    assert (children[-1]["end_ns"] - root["start_ns"]) / 1e6 == pytest.approx(
        at_proxy["ttft_ms"], abs=0.05
    )


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ("", ["sampled", "root"]),
        ("always_on", ["sampled", "unsampled", "root"]),
        ("parentbased_always_off", ["sampled"]),
        ("parentbased_traceidratio", ["sampled"]),
        ("traceidratio", []),
        ("ALWAYS_OFF", []),
    ],
)
def test_sampling_and_filters(quick, collector, sampler, expected):
    requests = [traced("03", model="sampled"), traced("02", model="unsampled")]
    requests += [traced(model="filtered"), client.chat_request(model="root")]
    port, prefix = free_port(), environment(TRACES_SAMPLER=sampler, TRACES_SAMPLER_ARG=0)
    exports = ["--prometheus", f"127.0.0.1:{port}", "--otlp", f"127.0.0.1:{collector.port}"]
    exports += ["--where", "model!=filtered", "--duration", "1m"]
    with start(quick.pid, *exports, prefix=prefix) as process:
        send_in_turn(quick, requests)
        wait_for(lambda: "root" in Metrics(port).values("gen_ai_request_model"), "the last")
        assert Metrics(port).values("gen_ai_request_model") == {"sampled", "unsampled", "root"}
        process.terminate()
        assert finish(process).returncode == 0
    models = [span["attributes"].get("gen_ai.request.model") for span in collector.truth()]
    assert [model for model in models if model] == expected


def served(collector):
    return [span for span in collector.truth() if span["kind"] == "SPAN_KIND_SERVER"]


def test_a_ratio_goes_by_the_trace_id_whatever_the_parent_chose(tmp_path, quick, collector):
    ids = [f"{'1' * 18}{i:02x}{'0' * 12}" for i in range(0, 256, 16)]
    requests = [
        client.chat_request(headers={"traceparent": f"00-{id_}-{PARENT}-00"}) for id_ in ids
    ]
    variables = {"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": 0.25}
    with exporting(tmp_path, quick, url=f"127.0.0.1:{collector.port}", **variables) as trace:
        send_in_turn(quick, requests)
        trace.await_records(16)
    assert [span["trace"] for span in served(collector)] == ids[12:]


def test_a_filter_for_spans_leaves_the_metrics_whole(tmp_path, quick, collector):
    url = f"127.0.0.1:{collector.port}"
    with exporting(tmp_path, quick, "--otlp-where", "model=b", url=url) as trace:
        send_in_turn(quick, [client.chat_request(model=model) for model in "aba"])
        trace.await_records(3)
        assert Metrics(trace.port).sum(f"{TTFT}_count") == 3
    assert [span["attributes"]["gen_ai.request.model"] for span in served(collector)] == ["b"]


@pytest.mark.parametrize(
    ("option", "variables", "expected"),
    [
        ("/otlp/", {}, "/otlp/v1/traces"),
        ("/v2/trace/otlp", {}, "/v2/trace/otlp"),
        ("/only", {}, "/only"),
        ("/trace-gateway", {}, "/trace-gateway/v1/traces"),
        ("/traces/base", {}, "/traces/base/v1/traces"),
        ("/given", {"TRACES_ENDPOINT": "/own"}, "/given/v1/traces"),
        (None, {"ENDPOINT": "/traces/base"}, "/traces/base/v1/traces"),
        (None, {"ENDPOINT": "/base", "TRACES_ENDPOINT": "/own"}, "/own"),
        (None, {"TRACES_ENDPOINT": ""}, "/"),
    ],
    ids=str,
)
def test_the_path_that_spans_go_to(tmp_path, quick, collector, option, variables, expected):
    base = f"http://127.0.0.1:{collector.port}"
    variables = {f"EXPORTER_OTLP_{name}": base + path for name, path in variables.items()}
    with exporting(
        tmp_path, quick, "--otlp", *([base + option] if option else []), **variables
    ) as trace:
        client.ask(quick, client.chat_request())
        trace.await_records(1)
    assert ([span["path"] for span in served(collector)], span_counts(trace)[1]) == ([expected], 0)


def test_gzip_a_timeout_and_values_that_cannot_be_used(tmp_path, quick, collector):
    url = f"127.0.0.1:{collector.port}"
    variables = {"EXPORTER_OTLP_COMPRESSION": "none", "EXPORTER_OTLP_TRACES_COMPRESSION": "gzip"}
    with exporting(tmp_path, quick, url=url, **variables):
        client.ask(quick, client.chat_request())
        (span,) = wait_for(lambda: served(collector), "the span")
    assert span["headers"]["Content-Encoding"] == "gzip"
    with exporting(tmp_path, quick, url=f"{url}/hangs", EXPORTER_OTLP_TIMEOUT=100) as trace:
        client.ask(quick, client.chat_request())
        wait_for(lambda: "Timeout was reached" in trace.log, "the timeout", 8)
    wrong = {"TIMEOUT": "5s", "COMPRESSION": "zstd", "PROTOCOL": "grpc"}
    prefix = environment(**{f"EXPORTER_OTLP_{name}": value for name, value in wrong.items()})
    result = ttft.run("attach", "--otlp", url, quick.pid, "--duration", "10ms", prefix=prefix)
    assert (result.returncode, re.findall(r"OTLP_(\w+) is ignored", result.stderr)) == (0, [*wrong])


@pytest.mark.parametrize("has_key", [True, False])
def test_a_collector_that_asks_for_a_client_certificate(tmp_path, quick, collector, has_key):
    own = nginx.write_certificate(fleet.within(tmp_path))
    with nginx.proxy(tmp_path, collector.port, tls=True, client_certificate=own) as proxy:
        variables = {"EXPORTER_OTLP_TRACES_CERTIFICATE": proxy.certificate}
        if has_key:
            variables["EXPORTER_OTLP_CLIENT_CERTIFICATE"] = own
            variables["EXPORTER_OTLP_CLIENT_KEY"] = own.with_name("key.pem")
        options = [quick.pid, "--otlp", f"https://127.0.0.1:{proxy.port}"]
        with ttft.Trace(tmp_path, *options, prefix=environment(**variables)) as trace:
            client.ask(quick, client.chat_request())
            wait_for(lambda: collector.truth() or "cannot send" in trace.log, "the first export")
    assert bool(collector.truth()) == has_key


@pytest.mark.parametrize("manner", ["sound", "busy", "picky", "refuses"])
def test_credentials_reach_only_the_collector_and_its_answer_is_heeded(
    tmp_path, quick, collector, manner
):
    url = f"http://me:secret1@127.0.0.1:{collector.port}/{manner}/secret2?key=secret3"
    variables = {
        "EXPORTER_OTLP_HEADERS": "x-key = secret%204==,x-team=a,",
        "RESOURCE_ATTRIBUTES": "service.name=not this,host.name=n1,zone=a%2Cb",
        "SERVICE_NAME": "llm",
    }
    with exporting(tmp_path, quick, url=url, **variables) as trace:
        client.ask(quick, client.chat_request())
        names = ["ttft_spans_sent_total", "ttft_spans_dropped_total"]
        counts = wait_for(
            lambda: any(c := tuple(map(Metrics(trace.port).sum, names))) and c, "the answer"
        )
    spans = collector.truth()
    assert b"secret" not in trace.all_bytes
    assert span_counts(trace) == counts
    assert counts[0] == len(spans)
    assert ("cannot send spans to 127.0.0.1" in trace.log) == (manner != "sound")
    if manner == "refuses":
        assert (spans, "it answered 401" in trace.log) == ([], True)
        return
    assert counts[1] == (2 if manner == "picky" else 0)
    assert spans[0]["path"] == f"/{manner}/secret2/v1/traces?key=secret3"
    assert spans[0]["resource"] == {"service.name": "llm", "host.name": "n1", "zone": "a,b"}
    headers = spans[0]["headers"]
    assert (headers["x-key"], headers["x-team"]) == ("secret 4==", "a")
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"me:secret1").decode()


@pytest.mark.parametrize("trusted", [True, False])
def test_https_checks_the_collectors_certificate(tmp_path, quick, collector, trusted):
    with nginx.proxy(tmp_path, collector.port, tls=True) as proxy:
        variables = {"EXPORTER_OTLP_CERTIFICATE": proxy.certificate} if trusted else {}
        with exporting(
            tmp_path, quick, url=f"https://127.0.0.1:{proxy.port}", **variables
        ) as trace:
            client.ask(quick, client.chat_request())
            # On a busy machine the handshake can outlast the time that an exit leaves for it.
            wait_for(lambda: collector.truth() or "cannot send" in trace.log, "the first export")
    assert (bool(collector.truth()), "certificate" in trace.log) == (trusted, not trusted)


@pytest.mark.parametrize("manner", ["dead", "hangs"])
def test_a_dead_or_slow_collector_costs_only_spans(tmp_path, quick, collector, manner):
    port = free_port() if manner == "dead" else collector.port
    long = client.chat_request(headers={"X-Request-Id": "r" * 250}, model="m" * 250)
    with exporting(tmp_path, quick, url=f"127.0.0.1:{port}/hangs") as trace:
        send_in_turn(quick, [long] * 3000)  # more than the queue holds
        wait_for(lambda: trace.output.read_text().count("\n") == 3000, "the records", 60)
        wait_for(lambda: Metrics(trace.port).sum("ttft_spans_dropped_total"), "drops")
        assert Metrics(trace.port).sum("ttft_events_lost_total") == 0
    records = trace.records
    assert {record["outcome"] for record in records} == {"ok"}
    parts = ["upload", "socket_wait", "unattributed", "transmit", "rtt"]
    spans = sum(1 + sum(bool(record[f"{part}_ms"]) for part in parts) for record in records)
    assert span_counts(trace) == (0, spans)
    assert trace.log.count("cannot send spans") == 1


def test_run_exports_too_and_still_sees_its_command_exit(tmp_path, collector):
    options = ["--otlp", f"127.0.0.1:{collector.port}", "--prometheus", f"[::1]:{free_port()}"]
    with ttft.simulator_under_run(tmp_path, options) as (_, running):
        client.ask(running, traced())
    assert {"chat", "prefill", "queue.engine_wait"} <= {span["name"] for span in collector.truth()}


def test_a_bad_address_gets_one_line_and_spares_the_last_results(tmp_path, quick):
    earlier = tmp_path / "earlier"
    earlier.write_text("earlier")

    def attach(*options, **variables):
        prefix = environment(**variables)
        result = ttft.run("attach", quick.pid, "-o", earlier, *options, prefix=prefix)
        assert ("secret" in result.stderr, earlier.read_text()) == (False, "earlier")
        return result

    for address in "", "9464", "localhost:", "localhost:0", "a:65536", "::1:80", "http://a:80":
        one_line(attach("--prometheus", address), 2, "HOST:PORT")
    one_line(attach("--prometheus", f"127.0.0.1:{quick.port}"), 1, "in use", "another port")
    for url in "", "grpc://me:secret@127.0.0.1:1", "http://me:secret@127.0.0.1:99999":
        one_line(attach("--otlp", url), 2, "no HTTP URL")
    otlp = ["--otlp", f"127.0.0.1:{free_port()}"]
    for headers in "secret", "a=secret%0d%0aHost: b":
        one_line(attach(*otlp, EXPORTER_OTLP_HEADERS=headers), 2, "KEY=VALUE")
    one_line(attach(*otlp, TRACES_SAMPLER="xray"), 2, "always_on")
    one_line(attach(*otlp, TRACES_SAMPLER="parentbased_traceidratio", TRACES_SAMPLER_ARG=2), 2)


@pytest.mark.parametrize(
    ("library", "option"), [("libmicrohttpd.so.12", "--prometheus"), ("libcurl.so.4", "--otlp")]
)
def test_only_an_export_needs_its_library(tmp_path, quick, library, option):
    for name in library, "libcurl-gnutls.so.4":
        (tmp_path / name).write_text("not a library")
    options = {"prefix": ["env", f"LD_LIBRARY_PATH={tmp_path}"], "binary": ttft.BINARY}
    attach = ["attach", quick.pid, "--duration", "10ms"]
    assert ttft.run(*attach, **options).returncode == 0
    one_line(ttft.run(*attach, option, f"127.0.0.1:{free_port()}", **options), 1, "install")
