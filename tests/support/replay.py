"""Checks what `ttft bench --replay` sent, from the records of both sides."""

import datetime
import json

from support import ttft


def run(url, *options, code=0, **how):
    """Gives the records in the order of their planned starts, and the messages."""
    result = ttft.run("bench", url, "--replay", *options, "--format", "jsonl", **how)
    assert result.returncode == code, result.stderr
    records = [json.loads(line) for line in result.stdout.splitlines()]
    return sorted(records, key=lambda r: int(r["request_id"].split("-")[-1])), result.stderr


def at_server(trace, sent):
    """The server's record of each request that was sent."""
    served = {record["request_id"]: record for record in trace.records}
    return [served[record["request_id"]] for record in sent]


def counts(records):
    return [(r["prompt_tokens"], r["cached_tokens"], r["output_tokens"]) for r in records]


def arrivals_ms(records):
    times = [datetime.datetime.fromisoformat(record["start_time"]) for record in records]
    return [(time - times[0]).total_seconds() * 1000 for time in times]


def planned_ms(records):
    """When bench meant to send each request, which does not depend on how late it was."""
    times = [
        sent - (r["planned_ttft_ms"] - r["ttft_ms"])
        for sent, r in zip(arrivals_ms(records), records, strict=True)
    ]
    return [time - times[0] for time in times]


def gap_errors_ms(first, second):
    """How much each gap between arrivals differs in two runs."""
    shifts = [b - a for a, b in zip(arrivals_ms(first), arrivals_ms(second), strict=True)]
    return [abs(shifts[i] - shifts[i - 1]) for i in range(1, len(shifts))]
