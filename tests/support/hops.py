"""Writes the captures of clients, proxies and replicas that one load went through.

Each is on a host of its own, whose clock can be wrong. Times are in ms from the start of the load.
"""

import dataclasses
import json
import random

from support import captures as events
from support import ttft
from support.captures import MS, START_NS, WALL_OFFSET_NS, Capture

SIDE_CALL, BODY_PROMPT = 67, 29
COUNT = 40  # requests in a usual load
WIRE_MS = 0.25  # each way, between two hops
ROLES = {None: 1, "prefill": 2, "decode": 3}


def ns(ms):
    return round(ms * MS)


@dataclasses.dataclass(frozen=True)
class Request:
    at_ms: float
    reply_id: str | None = None
    request_id: str | None = None
    size: int = 100
    prompt: int = 100
    cached: int = 0
    stream: int = 1
    tenant: str | None = None
    shared_id: str | None = None
    follows: tuple = (0, 0)  # the number of the prompt that it goes on from, and the bytes shared

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Reply:
    at_ms: float  # of its first token, or of its failure
    status: int = 200
    id: str | None = None

    def later(self, ms):
        return dataclasses.replace(self, at_ms=self.at_ms + ms)


class Host(Capture):
    engine = proxy = None

    def __init__(self, name, pid, skew_s=0):
        self.events, self.count, self.engine_ahead_ns = [], 0, 0
        self.name, self.pid = name, pid
        self.add(0, events.RUN, "0", name, "6.1", "none")
        self.add(0, events.CLOCK, WALL_OFFSET_NS + ns(skew_s * 1000))
        unknown = [None] * 7
        self.add(0, events.SERVER, pid, self.engine, None, 8000, 1, 0, 0, *unknown, self.proxy)

    def open(self, request, is_client=0):
        self.count += 1
        at_ns, stamp = ns(request.at_ms), START_NS + ns(request.at_ms)
        head = ["10.0.0.9:4242", "/v1/completions", request.request_id, None, 1, stamp, stamp]
        port = None if is_client else 8000
        self.add(
            at_ns,
            events.REQUEST,
            self.count,
            self.pid,
            *head,
            port,
            is_client,
            None,
            request.tenant,
        )
        self.add(at_ns, events.READ, self.count, stamp, 0, request.size, request.stream, "tiny")
        return self.count

    def close(self, exchange, request, reply):
        at_ns = ns(reply.at_ms)
        if not reply.status:
            self.add(at_ns, events.LEFT, exchange)
        else:
            self.add(at_ns, events.REPLY, exchange, reply.status, request.stream, START_NS + at_ns)
        if reply.status == 200:
            self.add(at_ns, events.IDENTITY, exchange, reply.id)
            self.add(at_ns, events.CHUNK, exchange, 0, 2)
        self.add(at_ns + MS, events.END, exchange, 0 if reply.status else 1)
        self.add(at_ns + MS, events.WATERMARK)
        return reply

    def call(self, request, upstream):
        """upstream takes the request as it arrives there, and gives the reply as it leaves."""
        exchange = self.open(request, is_client=1)
        reply = upstream(request.but(at_ms=request.at_ms + WIRE_MS))
        return self.close(exchange, request, reply.later(WIRE_MS))

    def save_in(self, folder, until_ms=None):
        """With until_ms, the capture is cut short there."""
        end_ms = until_ms or (max(event[0] for event in self.events) - START_NS) / MS + 3000
        for at_ms in range(0, int(end_ms), 200):
            self.add(ns(at_ms), events.WATERMARK)
        self.events = [each for each in self.events if each[0] <= START_NS + ns(end_ms)]
        return self.save(folder / f"{self.name}.ttft")


class Client(Host):
    pass


class Proxy(Host):
    """before_ms, the side call and the attempts follow each other. A time-out has status 0."""

    def __init__(self, *arguments, before_ms=1, side_ms=0, backoff_ms=0, back_ms=1, **options):
        super().__init__(*arguments, **options)
        self.before_ms, self.side_ms, self.backoff_ms = before_ms, side_ms, backoff_ms
        self.back_ms = back_ms

    def to(self, *upstreams, prefill=None, new_id=False):
        """It tries the upstreams in turn."""

        def serve(request):
            exchange, at_ms = self.open(request), request.at_ms + self.before_ms
            self.add(
                ns(request.at_ms), BODY_PROMPT, exchange, exchange, request.size, *request.follows
            )
            if self.side_ms:
                began, at_ms = START_NS + ns(at_ms), at_ms + self.side_ms
                self.add(ns(at_ms), SIDE_CALL, self.pid, began, "10.0.0.5:80")
            if prefill:
                first = request.but(at_ms=at_ms, stream=0, size=request.size + 20)
                at_ms = self.call(first, prefill).at_ms + 1
            for upstream in upstreams:
                reply = self.call(request.but(at_ms=at_ms, tenant=None), upstream)
                if reply.status == 200:
                    break
                at_ms = reply.at_ms + 1 + self.backoff_ms
            if new_id:
                reply = dataclasses.replace(reply, id=f"own-{reply.id}")
            return self.close(exchange, request, reply.later(self.back_ms))

        return serve


class Replica(Host):
    """A request takes 2 ms of preprocess, its queue, its prefill and 1 ms of postprocess."""

    engine = "vllm"

    def __init__(self, *arguments, role=None, **options):
        super().__init__(*arguments, **options)
        self.role = ROLES[role]
        self.add(0, events.CHANNEL, self.pid, "vllm")

    def serving(self, queue_ms=5, prefill_ms=20):
        def serve(request):
            exchange, pid = self.open(request), self.pid
            job = f"{request.reply_id or f'cmpl-{self.name}{exchange}'}-0"
            submitted_ns = ns(request.at_ms + 2)
            started_ns = submitted_ns + ns(queue_ms)
            end_ns = started_ns + ns(prefill_ms)
            details = [request.prompt, None, 0, self.role, None, request.shared_id]
            self.add(submitted_ns, events.SUBMIT, pid, job, None, *details)
            self.add(end_ns, events.STEP, pid, 0, self.stamp(end_ns), 1, 0, 0, 0)
            self.add(end_ns, events.MARK, pid, job, 2, self.stamp(started_ns))
            output = [0, self.stamp(end_ns), 1, request.cached, "length"]
            self.add(end_ns, events.OUTPUT, pid, job, *output)
            return self.close(exchange, request, Reply(end_ns / MS + 1, id=request.reply_id))

        return serve

    def failing(self, after_ms, status=503):
        return lambda request: self.close(
            self.open(request), request, Reply(request.at_ms + after_ms, status)
        )

    def decode(self, from_ms, steps, step_ms, batch=4):
        """Adds steps whose requests the capture does not have."""
        for step in range(steps):
            end_ns = ns(from_ms + step * step_ms)
            self.add(end_ns, events.STEP, self.pid, 0, self.stamp(end_ns), batch, batch, 0, 0)


def arrivals(count=COUNT, gap_ms=100, ids=True, **fields):
    draw = random.Random(1)
    return [
        Request(
            10 + i * gap_ms + draw.random() * gap_ms / 2, f"cmpl-{i}" if ids else None, **fields
        )
        for i in range(count)
    ]


class Fleet:
    """A client, a gateway and two replicas, on four hosts whose clocks are hours apart."""

    def __init__(self, folder, hours=1, **proxy):
        self.folder, self.client = folder, Client("client", 1, skew_s=-3600 * hours)
        self.proxy = Proxy("gateway", 2, skew_s=7200 * hours, **proxy)
        self.replicas = [Replica("r1", 3), Replica("r2", 4, skew_s=hours * 500)]

    def send(self, requests, upstreams=None, **how):
        for i, request in enumerate(requests):
            chosen = upstreams(i) if upstreams else [self.replicas[i % 2].serving()]
            self.client.call(request, self.proxy.to(*chosen, **how))
        return self

    def captures(self, without=(), **cut_ms):
        hosts = [self.client, self.proxy, *self.replicas]
        kept = [host for host in hosts if host.name not in without]
        return [host.save_in(self.folder, cut_ms.get(host.name)) for host in kept]


def values(report, *names):
    """The distinct values of those fields, to a hundredth of a ms."""

    def rounded(value):
        return round(value, 2) if isinstance(value, float) else value

    return {tuple(rounded(each[name]) for name in names) for each in report["requests"]}


def joined(*captures):
    """A report that lists each request once. Each one's components must add up."""
    report = ttft.report(*captures, "--join-hops")
    parts = [*ttft.COMPONENTS, "proxy_request", "between", "proxy_reply"]
    assert len(report["requests"]) == report["summary"]["requests"]
    for record in report["requests"]:
        if record["ttft_ms"] is not None:
            assert ttft.microseconds(record, parts) == ttft.microseconds(record, ["ttft"])
    return report


def as_json(command, *arguments):
    result = ttft.run(command, *arguments, "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def findings(report):
    return [finding["id"] for finding in report["findings"]]
