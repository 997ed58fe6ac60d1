"""--by, --interval and --slo, against what the records themselves give."""

import collections
import csv
import datetime
import io
import json
import math

import pytest

from support import ttft
from support.server import TESTS
from support.truth import percentile

CAPTURE = TESTS / "data/format-1.ttft"


@pytest.fixture(scope="module")
def records():
    return ttft.report(CAPTURE)["requests"]


def class_of(record):
    return "streamed" if record["stream"] else "not_streamed"


def check_groups(records, groups, key_of_record, key_of_group):
    members = collections.defaultdict(list)
    for record in records:
        members[class_of(record), key_of_record(record)].append(record)
    assert len(groups) == len(members) > 2
    for group in groups:
        mine = members[group["class"], key_of_group(group)]
        timed = [record for record in mine if record["ttft_ms"]]
        assert group["requests"] == len(mine)
        assert group["without_token"] == sum(record["waited_ms"] is not None for record in mine)
        for name in "ttft_ms", "queue_ms":
            values = [record[name] for record in timed]
            assert group[f"{name}_p95"] == (percentile(values, 95) if values else None)


def test_by_text_and_sizes(records):
    def key(record):
        tokens = record["prompt_tokens"]
        return record["path"], tokens and 2 ** int(math.log2(tokens))

    groups = ttft.report(CAPTURE, "--by", "path, prompt_tokens")["groups"]
    check_groups(records, groups, key, lambda group: (group["path"], group["prompt_tokens_from"]))
    assert groups == ttft.report(CAPTURE, "--by=path", "--by=prompt_tokens,path")["groups"]


def test_by_a_time(records):
    bounds = [0] + [step * 10**power for power in range(5) for step in (1, 2, 5)]

    def key(record):
        if record["ttft_ms"] is None:
            return None, None
        at = sum(bound <= record["ttft_ms"] for bound in bounds)
        return bounds[at - 1], bounds[at]

    groups = ttft.report(CAPTURE, "--by", "ttft_ms")["groups"]
    check_groups(records, groups, key, lambda g: (g["ttft_ms_from"], g["ttft_ms_below"]))


def test_intervals_are_in_order_and_on_the_clock(records):
    groups = ttft.report(CAPTURE, "--interval", "1s")["groups"]
    check_groups(records, groups, lambda r: r["start_time"][:19], lambda g: g["start_time"][:19])
    starts = [group["start_time"] for group in groups if group["class"] == "streamed"]
    assert starts == sorted(starts)
    assert all(start.endswith(".000000Z") for start in starts)


def test_every_format_has_the_same_groups():
    arguments = "report", CAPTURE, "--by", "outcome,stream", "--interval=1s", "--slo=ttft.p50=1h"
    groups = ttft.report(*arguments[1:])["groups"]
    assert list(map(json.loads, ttft.run(*arguments, "-f", "jsonl").stdout.splitlines())) == groups
    rows = list(csv.DictReader(io.StringIO(ttft.run(*arguments, "-f", "csv").stdout)))
    for row, group in zip(rows, groups, strict=True):
        assert list(row) == list(group)
        for name, value in group.items():
            assert value == (
                row[name] if isinstance(value, str) else json.loads(row[name] or "null")
            )
    table = ttft.run(*arguments).stdout
    assert f"{groups[0]['ttft_ms_p99']:.1f}" in table
    assert ttft.width_of(table) <= 100


def judge(*objectives, where=()):
    options = [f"--slo={each}" for each in objectives] + [f"--where={each}" for each in where]
    result = ttft.run("report", CAPTURE, *options, "--format", "json")
    return result.returncode, json.loads(result.stdout)["slo"]


@pytest.mark.parametrize("percent", [50, 90, 99.9])
def test_an_slo_is_met_at_its_percentile_and_missed_just_under_it(records, percent):
    where = ["outcome=ok", "stream=true"]
    values = sorted(r["ttft_ms"] for r in records if r["outcome"] == "ok" and r["stream"])
    true_ms = values[math.ceil(len(values) * percent / 100) - 1]
    code, slo = judge(f"ttft.p{percent}={true_ms}ms", where=where)
    assert (code, slo["objectives"][0]["streamed"]["observed_ms"]) == (0, true_ms)
    assert judge(f"ttft_ms.p{percent} <= {true_ms - 0.001:.3f}", where=where)[0] == 3


def test_a_request_with_no_token_counts_once_it_is_past_the_limit(records):
    longest_ms = max(record["waited_ms"] or 0 for record in records)
    code, slo = judge(f"ttft.p50={longest_ms - 1:.0f}ms", where=["ttft_ms=null"])
    assert (code, slo["objectives"][0]["streamed"]["without_token"]) == (3, 1)
    code, slo = judge(f"ttft.p50={longest_ms + 1:.0f}ms", where=["ttft_ms=null"])
    assert (code, slo["objectives"][0]["met"], slo["good"]) == (4, None, 0)


def test_goodput_counts_what_ended_well_and_within_every_limit(records):
    code, slo = judge("ttft.p99=300ms", "tpot.max=25ms", "gpu_prefill.p50=1s")
    good = [r for r in records if r["outcome"] == "ok" and r["ttft_ms"] <= 300]
    good = [r for r in good if (r["tpot_ms"] or 0) <= 25]
    starts = [datetime.datetime.fromisoformat(r["start_time"]).timestamp() for r in records]
    ends = [at + (r["total_ms"] or 0) / 1000 for at, r in zip(starts, records, strict=True)]
    assert (code, slo["good"]) == (3, len(good))
    assert 0 < slo["good"] < slo["judged"]
    assert slo["goodput_per_s"] == pytest.approx(len(good) / (max(ends) - min(starts)), rel=1e-3)


def test_the_verdict_is_shown_whatever_the_format():
    result = ttft.run("report", CAPTURE, "--slo", "ttft.p99=1ms", "--format", "csv")
    assert (result.returncode, "MISSED" in result.stderr, "SLO" in result.stdout) == (
        3,
        True,
        False,
    )


@pytest.mark.parametrize(("limit", "code"), [("1m", 0), ("1ms", 3)])
def test_bench_and_attach_judge_too(simulator, limit, code):
    slo = f"--slo=ttft.p50={limit}"
    url = f"http://127.0.0.1:{simulator.port}"
    options = "--model=tiny", "--requests=3", "--prompt-tokens=20"
    assert ttft.run("bench", url, *options, slo).returncode == code
    assert ttft.run("attach", simulator.pid, "--duration=100ms", slo).returncode == 4


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--by=nothing", "such as model"),
        ("--by=", "such as model"),
        ("--by=start_time", "--interval"),
        ("--by=id,pid,host,peer,path", "at most 4"),
        ("--interval=0", "30s"),
        ("--slo=ttft=500ms", "ttft.p99=500ms"),
        ("--slo=ttft.p101=500ms", "ttft.p99=500ms"),
        ("--slo=ttft.p99>500ms", "ttft.p99=500ms"),
        ("--slo=ttft.p99=1s,tpot.p99=1s", "repeat --slo"),
        ("--slo=model.p99=1s", "no time called 'model'"),
    ],
)
def test_wrong_usage_gets_one_line(option, words):
    result = ttft.run("report", CAPTURE, option)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr
