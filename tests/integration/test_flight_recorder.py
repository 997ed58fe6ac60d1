"""--keep-when, --max-disk and --rotate by time. test_incidents.py has the reading of a night."""

import contextlib
import itertools
import json
import shlex
import subprocess
import time

import pytest

from integration.test_export import send_in_turn
from integration.test_outage import stuck
from support import causes, client, fleet, ttft
from support.server import wait_for

pytestmark = pytest.mark.usefixtures("_bpf")
SHORT = ["--keep-around", "1s", "--rotate", "1s"]


@contextlib.contextmanager
def recording(folder, *arguments):
    """The process has `log` after the block."""
    command = [ttft.SANITIZED, "attach", "-q", "-w", folder / "a.ttft", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any(line.startswith("ttft: tracing") for line in process.stderr)
            yield process
        finally:
            process.terminate()
            process.log = process.stderr.read()
    assert process.returncode == 0, process.log


def pieces(folder):
    return sorted(folder.glob("a-*.ttft"))


def numbers(folder):
    return [int(piece.stem[-6:]) for piece in pieces(folder)]


def test_pieces_end_by_time_even_while_the_server_is_idle(tmp_path, quick):
    with recording(tmp_path, quick.pid, "--rotate", "1s"):
        wait_for(lambda: len(pieces(tmp_path)) >= 3, "three pieces")
    for piece in pieces(tmp_path)[:2]:
        assert 1 <= ttft.report(piece)["runs"][0]["duration_ms"] / 1000 < 2


def test_a_bare_m_stays_a_size_and_says_so(tmp_path, quick):
    options = ["attach", quick.pid, "--duration", "10ms", "-w", tmp_path / "a.ttft", "--rotate"]
    assert "for minutes, write 10min" in ttft.run(*options, "10m").stderr
    time.sleep(1)  # for another name
    result = ttft.run(*options, "10min")
    assert (result.returncode, "minutes" in result.stderr) == (0, False)


@pytest.mark.timing
def test_only_the_time_around_a_spike_stays_and_the_report_explains_it(tmp_path, simulator):
    with recording(
        tmp_path, simulator.pid, *SHORT, "--keep-around", "2s", "--keep-when", "ttft_ms>700"
    ):
        causes.play(simulator, *causes.steady(17), (6, causes.freeze(simulator, 1.5)))
    kept = numbers(tmp_path)
    result = ttft.run("report", *pieces(tmp_path))
    print(kept, result.stdout)
    assert kept[0] > 2
    assert sum(later - earlier > 1 for earlier, later in itertools.pairwise(kept)) == 1
    assert (result.stderr, "in 1 later stretch," in result.stdout) == ("", True)
    report = ttft.report(*pieces(tmp_path))
    assert {f"r{i}" for i in range(28, 60)} <= {each["request_id"] for each in report["requests"]}
    (incident,) = report["incidents"]
    assert (incident["cause"], report["replicas"]) == ("engine_stalled", [])
    command = next(
        line for line in result.stdout.splitlines() if line.startswith("   ttft explain")
    )
    told = subprocess.run(
        f"{shlex.quote(str(ttft.BINARY))} {command[8:]} -f json", shell=True, capture_output=True
    )
    assert json.loads(told.stdout)["cause"]["id"] == "engine_stalled"


@pytest.mark.parametrize("part", ["engine", "front end"])
def test_a_request_that_is_stuck_keeps_its_time_before_it_has_a_record(tmp_path, simulator, part):
    pid = causes.pid_of(simulator) if part == "engine" else simulator.pid
    with recording(tmp_path, simulator.pid, *SHORT, "--keep-when", "ttft_ms>500") as process:
        client.ask(simulator, client.chat_request())
        with stuck(simulator, pid, [client.chat_request()]):
            first = max(numbers(tmp_path))
            wait_for(lambda: max(numbers(tmp_path)) > first + 3, "more pieces")
            process.terminate()
            process.wait()
    assert set(range(first, first + 4)) <= set(numbers(tmp_path))


def test_trouble_at_one_server_keeps_the_others_pieces_and_any_condition_counts(tmp_path, quick):
    conditions = ["--keep-when", "ttft_ms>5000", "--keep-when", "model=wanted"]
    with (
        fleet.quick_server(tmp_path) as other,
        recording(tmp_path, quick.pid, other.pid, *SHORT, *conditions),
    ):
        client.ask(other, client.chat_request(model="early"))
        wait_for(lambda: min(numbers(tmp_path)) > 2, "the first pieces to age out")
        client.ask(quick, client.chat_request(model="wanted"))
        client.ask(other, client.chat_request(model="beside"))
        newest = max(numbers(tmp_path))
        wait_for(lambda: max(numbers(tmp_path)) > newest + 4, "later pieces")
    assert {each["model"] for each in ttft.report(*pieces(tmp_path))["requests"]} == {
        "wanted",
        "beside",
    }


def test_the_cap_holds_across_runs_and_spares_other_files(tmp_path, quick):
    def used_bytes():
        sizes = []
        for piece in set(pieces(tmp_path)) - set(others):
            with contextlib.suppress(FileNotFoundError):
                sizes.append(piece.stat().st_size)
        return sum(sizes)

    others = [tmp_path / "a-20200101T000000Z-000001.ttft", tmp_path / "a-20200101T000000Z.ttft"]
    others[0].write_text("mine")
    others[1].write_bytes((fleet.TESTS / "data/format-1.ttft").read_bytes())
    piece = next((fleet.TESTS / "data/night").glob("*.ttft")).read_bytes()
    for name in "a-1-20200101T000000Z-000001", "a-20200101", "a-20200101T000000Z-000001-2":
        others.append(tmp_path / f"{name}.ttft")
        others[-1].write_bytes(piece)
    runs, sizes = [], []
    for _ in range(2):
        with recording(
            tmp_path, quick.pid, "--max-disk", "256K", "--keep-when", "ttft_ms>0"
        ) as process:
            for _ in range(100):
                ids = [{"X-Request-Id": client.letters(200)} for _ in range(25)]
                send_in_turn(quick, [client.chat_request(headers=each) for each in ids])
                time.sleep(0.02)
                sizes.append(used_bytes())
        assert process.log.count("reached their cap on disk") == 1
        runs.append(set(pieces(tmp_path)))
    assert 200 << 10 < max(sizes) <= 256 << 10
    assert runs[0] & runs[1] == set(others)
