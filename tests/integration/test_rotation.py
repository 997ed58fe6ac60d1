"""--rotate and --keep, and reading the pieces."""

import gzip
import json
import random
import signal
import stat
import subprocess
import time

import pytest

from support import client, server, ttft
from support.captures import MS, Capture

FIXTURE = sorted((server.TESTS / "data").glob("format-1-piece-*.ttft"))


def rotate(folder, running, *options, pieces=5):
    """Sends load until that many have been begun. Gives the live records, and the pieces."""
    command = [ttft.SANITIZED, "attach", str(running.pid), "-f", "jsonl", "-o", folder / "live"]
    command += ["-w", folder / "host.ttft", "--rotate", "1K", "--label", "a=b", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("ttft: tracing") for line in process.stderr)
            for seed in range(100):
                client.ask_all(running, client.mixed_requests(8, seed), 4)
                if any(folder.glob(f"host-*Z-{pieces:06}.ttft")):
                    break
            time.sleep(0.2)
        finally:
            process.send_signal(signal.SIGINT)
        log = process.stderr.read()
    assert process.returncode == 0, log
    return (folder / "live").read_text(), sorted(folder.glob("host-*.ttft"))


def listed(*pieces):
    result = ttft.run("report", *pieces, "-f", "jsonl")
    assert result.returncode == 0, result.stderr
    return result.stdout


def by_id(text):
    return {record["id"]: record for record in map(json.loads, text.splitlines())}


@pytest.fixture(scope="module")
def rotated(_bpf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rotated")
    with server.simulator(folder, "--gpu", "v2") as running:
        return rotate(folder, running, "--gpu=5m", "--profile")


def test_the_pieces_in_any_order_are_the_live_run(rotated):
    live, pieces = rotated
    assert len(pieces) >= 5
    assert {stat.S_IMODE(piece.stat().st_mode) for piece in pieces} == {0o600}
    assert listed(*random.Random(1).sample(pieces, len(pieces))) == live
    (run,) = ttft.report(*pieces)["runs"]
    assert run["labels"] == {"a": "b"}
    slowest = max(by_id(live).values(), key=lambda record: record["ttft_ms"])
    assert slowest["id"] in ttft.run("explain", *reversed(pieces)).stdout


@pytest.mark.timing
def test_later_pieces_stand_without_the_first(rotated):
    live, pieces = rotated
    whole, tail = by_id(live), by_id(listed(*pieces[2:]))
    assert 4 < len(tail) < len(whole)
    assert sum(map(ttft.is_whole, tail.values())) > len(tail) / 2
    for id_, record in tail.items():
        for name in "start_time", "host", "engine", "engine_request_id", "outcome", "ttft_ms":
            assert record[name] == whole[id_][name]
        for name in "queue_ms", "prefill_ms", "first_sample_ms", "gpu_prefill_ms":
            if record[name] is not None and name not in record["estimated"]:
                assert record[name] == pytest.approx(whole[id_][name], abs=1)
    (first,), (later,) = ttft.report(pieces[0])["runs"], ttft.report(*pieces[2:])["runs"]
    assert later["start_time"] > first["start_time"]
    assert later["labels"] == first["labels"]
    assert later["gpu"]["devices"][0]["name"] == "Stand-in GPU"
    stacks = [
        set(ttft.run("report", *p, "-f", "folded").stdout.split()) for p in (pieces, pieces[2:])
    ]
    assert {word for word in stacks[1] if ";" in word} & stacks[0]


def test_keep_deletes_only_this_runs_oldest(tmp_path, simulator):
    others = [tmp_path / "host.ttft", tmp_path / "host-20200101T000000Z-000001.ttft"]
    for other in others:
        other.write_text("mine")
    _, (_, *pieces) = rotate(tmp_path, simulator, "--keep", "2", pieces=4)
    assert [other.read_text() for other in others] == ["mine", "mine"]
    first, last = (int(piece.stem[-6:]) for piece in pieces)
    assert last == first + 1 >= 4
    assert any(record["outcome"] == "ok" for record in by_id(listed(*pieces)).values())


def test_a_link_in_a_pieces_place_is_not_followed(tmp_path, simulator):
    (victim := tmp_path / "victim").write_text("mine")
    command = [ttft.SANITIZED, "attach", str(simulator.pid), "-q", "--duration", "60"]
    command += ["-w", tmp_path / "host.ttft", "--rotate", "1K"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        (first,) = tmp_path.glob("host-*")
        first.with_name(first.name.replace("000001.", "000002.")).symlink_to(victim)
        while process.poll() is None:
            client.ask_all(simulator, client.mixed_requests(8), 4)
        assert b"File exists; move it away" in process.stderr.read()
    assert (process.returncode, victim.read_text()) == (1, "mine")
    assert listed(first)


def test_checkpoint_events_of_an_unknown_kind_cost_no_others(tmp_path):
    piece, unknown = 10, 15
    pieces = [Capture(), Capture()]
    for number, capture in enumerate(pieces, 1):
        capture.count = number
        capture.add(0, unknown)
        capture.add(-1, piece, 1, number, len(capture.events) * (number > 1))
        capture.serve(number * 100 * MS, key=number)
        capture.save(tmp_path / str(number))
    records = ttft.report(tmp_path / "1", tmp_path / "2")["requests"]
    assert [record["response_id"] for record in records] == ["cmpl-1", "cmpl-2"]


def test_format_1_pieces_open_whole_and_gzipped(tmp_path):
    expected = gzip.decompress((FIXTURE[0].parent / "format-1-pieces.jsonl.gz").read_bytes())
    packed = tmp_path / "renamed.gz"
    packed.write_bytes(gzip.compress(FIXTURE[1].read_bytes()))
    records = by_id(listed(packed, FIXTURE[0], *FIXTURE[2:]))
    assert len(records) == len(expected.splitlines()) > 8
    for id_, record in by_id(expected.decode()).items():
        assert record.items() <= records[id_].items()


def test_a_missing_piece_starts_a_run_and_a_cut_one_is_not_joined(tmp_path):
    result = ttft.run("report", FIXTURE[0], FIXTURE[2], "-f", "json")
    assert len(json.loads(result.stdout)["runs"]) == 2
    assert f"the piece before {FIXTURE[2]} is missing" in result.stderr
    (cut := tmp_path / "cut").write_bytes(FIXTURE[1].read_bytes()[:-300])
    result = ttft.run("report", FIXTURE[0], cut, FIXTURE[2])
    assert result.returncode == 1
    assert f"{FIXTURE[2]} cannot be joined" in result.stderr
    assert ttft.run("report", FIXTURE[0], cut).returncode == 0


def test_diff_and_compare_take_pieces_as_one_capture(tmp_path):
    other = server.TESTS / "data/format-1.ttft"
    assert ttft.run("diff", *FIXTURE, other).returncode == 0
    assert ttft.run("diff", *FIXTURE[:2]).returncode == 0
    assert "two captures" in ttft.run("diff", *FIXTURE).stderr
    sender = Capture()
    sender.send(10 * MS, 50 * MS)
    result = ttft.run("compare", sender.save(tmp_path / "client"), *FIXTURE, "-f", "jsonl")
    ids = {json.loads(line)["server_id"] for line in result.stdout.splitlines()}
    assert ids - {None} == set(by_id(listed(*FIXTURE)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--rotate 1M", "give -w a file name"),
        ("--rotate 1M -w /dev/null", "give -w a file name"),
        ("--rotate 1M -w - -o x", "give -w a file name"),
        ("--rotate 10 -w a", "give a size"),
        ("--rotate 1w -w a", "or a time such as 1h"),
        ("--rotate 10ms -w a", "1s or more"),
        ("--keep-when ttft_ms>1", "--keep-when makes many files; give -w"),
        ("--keep-when ttft>1 -w a", "--keep-when: there is no field 'ttft'; use ttft_ms"),
        ("--keep-around 1m -w a", "add --keep-when"),
        ("--max-disk 1K -w a", "64K to"),
        ("--keep 3 -w a", "add --rotate"),
        ("--rotate 1M --keep 0 -w a", "whole number"),
    ],
)
def test_wrong_usage(tmp_path, options, words):
    result = ttft.run("attach", "--port", 1, *options.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr
    assert not any(tmp_path.iterdir())
