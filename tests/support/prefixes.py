"""Prompts whose cache misses have a known reason, and workloads that a larger cache would help."""

import dataclasses
import random
import time
from concurrent.futures import ThreadPoolExecutor

from support import client, ttft

WORDS = """account answer balance before billing cannot change clearly contact customer delivery
detail during email every explain follow friendly given history instead invoice language manager
message never number offer order payment policy polite possible price product question reason
refund reply request return service should simple store support ticket today under until warranty
when where while within without write"""


def prose(rng, words):
    return " ".join(rng.choices(WORDS.split(), k=words)) + "."


@dataclasses.dataclass
class Planted:
    """A request, and the cache_miss_reason that it must get."""

    request: bytes
    reason: str | None
    diverged_at: int | None = None


def chat(system, user, turns=(), **fields):
    """The fields come first in the body."""
    messages = [{"role": "system", "content": system}, *turns, {"role": "user", "content": user}]
    document = {**fields, "model": fields.get("model", "tiny"), "messages": messages}
    return client.post(client.CHAT, {"stream": True, "max_tokens": 4, **document})


def common_length(one, other):
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))


def changed(systems, rng):
    """Requests whose system prompts differ. Where a token is a byte, diverged_at is exact."""
    planted = [Planted(chat(systems[0], client.letters(40, rng)), "cold")]
    for i, system in enumerate(systems[1:], 1):
        at = max(common_length(system, earlier) for earlier in systems[:i])
        request = chat(system, client.letters(40, rng), user_field=client.letters(i, rng))
        planted.append(Planted(request, "diverged", at))
    return planted


def tag_first(rng, words, count=5):
    text, name = prose(rng, words), client.letters(5, rng)
    return changed([f"{name} {i}{'0' * rng.randrange(9)}] {text}" for i in range(count)], rng)


def time_in_the_middle(rng, words, count=4):
    before, after = client.letters(9, rng) + prose(rng, words // 2), prose(rng, words // 2)
    return changed([f"{before} It is 12:0{i}:00. {after}" for i in range(count)], rng)


def documents_reordered(rng, words, count=4):
    documents = [f"{i}{client.letters(9, rng)} {prose(rng, words // 5)}" for i in range(5)]
    return changed([" ".join(documents[i:] + documents[:i]) for i in range(count)], rng)


def oldest_turn_dropped(rng, words, count=4):
    system = client.letters(9, rng) + prose(rng, words // 6)
    turns = [f"{i}{prose(rng, words // 12)}" for i in range(count + 10)]
    return changed([" ".join([system, *turns[i : i + 10]]) for i in range(count)], rng)


def all_new(rng, words, count=3):
    return [
        Planted(chat(client.letters(9, rng) + prose(rng, words), "Go on."), "cold")
        for _ in range(count)
    ]


def shared_system_prompt(rng, words, count=4):
    """Each hits the system prompt, and has a new question. A changing field opens the body."""
    system = client.letters(9, rng) + prose(rng, words)
    return [
        Planted(chat(system, client.letters(200, rng), user_field=str(rng.random())), "cold")
        for _ in range(count)
    ]


def conversation(rng, words, count=4):
    system, turns, planted = client.letters(9, rng) + prose(rng, words // 2), [], []
    for _ in range(count):
        question = prose(rng, words // 8)
        planted.append(Planted(chat(system, question, turns), "cold"))
        turns += [{"role": "user", "content": question}]
        turns += [{"role": "assistant", "content": prose(rng, words // 8)}]
    return planted


def evicted(rng, words, others):
    """One prompt, then that many others, and then the first again."""
    system = client.letters(9, rng) + prose(rng, words)
    return [
        Planted(chat(system, "One."), "cold"),
        *all_new(rng, words, others),
        Planted(chat(system, "Two."), "evicted"),
    ]


def salted(rng, words):
    system = client.letters(9, rng) + prose(rng, words)
    salts = [client.letters(20, rng) for _ in range(3)]
    return [Planted(chat(system, "One.", cache_salt=salt), "cold") for salt in salts]


DIVERGING = [tag_first, time_in_the_middle, documents_reordered, oldest_turn_dropped]
HEALTHY = [all_new, shared_system_prompt, conversation]


def trace_in_turn(folder, running, planted):
    with ttft.Trace(folder, running.pid) as trace:
        replies = [client.ask(running, each.request) for each in planted]
        assert {reply.status for reply in replies} == {200}, replies[0].raw
        trace.await_records(len(planted))
    return trace


def wrong_reasons(planted, records):
    return [
        (i, each.reason, record["cache_miss_reason"])
        for i, (each, record) in enumerate(zip(planted, records, strict=True))
        if each.reason != record["cache_miss_reason"]
    ]


def ids_request(ids, output):
    document = {"prompt": ids, "max_tokens": output, "ignore_eos": True, "stream": True}
    return client.post("/v1/completions", {"model": "tiny", **document})


def new_ids(rng, count):
    return rng.choices(range(3 + ord("a"), 3 + ord("z")), k=count)


def popular_documents(seed, count=300, rate=8):
    """Questions on 40 documents of 300 to 1,500 tokens, some asked about far more than others."""
    rng, shape = random.Random(seed), random.Random(1)
    system = new_ids(rng, 200)
    documents = [new_ids(rng, shape.randint(300, 1500)) for _ in range(40)]
    at_s, cues = 0, []
    for _ in range(count):
        (document,) = shape.choices(documents, [1 / (i + 3) for i in range(40)])
        ids = system + document + new_ids(rng, shape.randint(20, 80))
        cues.append((at_s := at_s + shape.expovariate(rate), ids, shape.randint(8, 30)))
    return cues


def conversations(seed, count=300, rate=8):
    """Twelve chats at a time, each of up to eight turns. A turn holds the mock's last reply."""
    rng, shape = random.Random(seed), random.Random(2)
    system = new_ids(rng, 200)
    chats, at_s, cues = [(system, 0)] * 12, 0, []
    recent = [-1] * 4  # a user needs time to read a reply
    for _ in range(count):
        user = shape.choice([i for i in range(len(chats)) if i not in recent])
        recent = [*recent[1:], user]
        history, turns = chats[user]
        ids, output = history + new_ids(rng, shape.randint(60, 240)), shape.randint(16, 40)
        cues.append((at_s := at_s + shape.expovariate(rate), ids, output))
        reply = [3 + ord("a") + (len(ids) - 1 + i) % 26 for i in range(output)]
        chats[user] = (system, 0) if shape.random() < turns / 8 else (ids + reply, turns + 1)
    return cues


def trace_cues(folder, running, cues):
    """A cue is a time, the token ids to send then, and how many tokens to ask for."""
    requests = [(at_s, ids_request(ids, output)) for at_s, ids, output in cues]
    with ttft.Trace(folder, running.pid) as trace, ThreadPoolExecutor(len(cues)) as threads:
        start_s, replies = time.monotonic(), []
        for at_s, request in requests:
            time.sleep(max(start_s + at_s - time.monotonic(), 0))
            replies.append(threads.submit(client.ask, running, request))
        assert {reply.result().status for reply in replies} == {200}
        trace.await_records(len(cues))
    return trace
