"""The verdicts of 'make check-releases', with no real engine."""

import dataclasses
import sys

import pytest

from support import releases, server
from support.releases import MAY_BE_NOISE, NOT_READ, READ, Actual

SIMULATED = dataclasses.replace(
    releases.ENGINES["vllm"], start=lambda release, folder: server.simulator(folder)
)
TRACING = "ttft: tracing vLLM 9.9.9 (pid 1).\n"
RIGHT = {
    "outcome": "ok",
    "join": "exact",
    "prefill_ms": 20,
    "unattributed_ms": 0,
    "prompt_tokens": 48,
    "cached_tokens": 32,
    "output_tokens": releases.OUTPUT_TOKENS,
}


def verdict(wrong=1, log=TRACING, lost=0, **fields):
    """Of ten requests, the first few have these fields."""
    records = [{**RIGHT, "response_id": str(i), **(fields if i < wrong else {})} for i in range(10)]
    actual = Actual(16, lambda record: {"prefill": abs(record["prefill_ms"] - 20)})
    return releases.verdict(records[lost:], log, {str(i): actual for i in range(10)})


def test_a_release_is_read_in_spite_of_a_few_noisy_times():
    assert verdict() == verdict(wrong=2, prefill_ms=90) == verdict(wrong=10, prefill_ms=24) == READ


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"lost": 1}, "its 9 records are not those of the 10 replies"),
        ({"response_id": None}, "its 10 records are not those of the 10 replies"),
        ({"outcome": "no_token"}, "1 of 10 requests are not recorded as ok"),
        ({"join": "inferred"}, "1 of 10 requests are not joined exactly"),
        ({"prefill_ms": None}, "1 of 10 requests are not split"),
        ({"unattributed_ms": 3}, "1 of 10 requests are not split"),
        ({"cached_tokens": None}, "1 of 10 requests have wrong token counts"),
        ({"output_tokens": 1}, "1 of 10 requests have wrong token counts"),
        ({"wrong": 3, "prefill_ms": 30}, f"'prefill' is 10.0 ms out at p80{MAY_BE_NOISE}"),
        ({"log": TRACING + "ttft: a field has moved.\n"}, "ttft: a field has moved."),
    ],
)
def test_each_misreading_is_named(change, fault):
    assert verdict(**change) == f"{NOT_READ}: {fault}"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A tree whose installer has vLLM 9.9.9 ready, and fails on anything else."""
    installer = tmp_path / "scripts/install-engine.sh"
    installer.parent.mkdir()
    installer.write_text(
        '#!/bin/sh\n[ "$1" = vllm-newest ] && exit\n'
        "echo 'Installing sglang==8.8 into a folder'; echo 'No wheel fits.'; exit 1\n"
    )
    installer.chmod(0o755)
    (tmp_path / ".engines/vllm-newest").mkdir(parents=True)
    (tmp_path / ".engines/vllm-newest/installed").write_text("vllm==9.9.9\n")
    monkeypatch.setattr(releases, "ROOT", tmp_path)
    return tmp_path


def test_a_failed_install_is_not_laid_to_ttft(root, capsys):
    assert not releases.check("sglang", root / "out")
    assert capsys.readouterr().out.startswith("sglang 8.8: could not be installed: No wheel fits.")


def test_a_mock_worker_that_fails_is_not_laid_to_ttft(root, capsys, monkeypatch):
    def start(release, folder):
        command = [sys.executable, "-c", "import a_module_that_moved"]
        return server.Server(command, server.free_port(), folder)

    engine = dataclasses.replace(releases.ENGINES["vllm"], start=start)
    monkeypatch.setitem(releases.ENGINES, "vllm", engine)
    assert not releases.check("vllm", root / "out")
    expected = "vllm 9.9.9: the mock worker does not start on it: ModuleNotFoundError: "
    assert capsys.readouterr().out.startswith(expected)


NOISY, UNSPLIT = f"{NOT_READ}: late{MAY_BE_NOISE}", f"{NOT_READ}: not split"


@pytest.mark.parametrize(
    ("tries", "expected"),
    [([NOISY, READ], READ), ([UNSPLIT, READ], UNSPLIT), ([NOISY] * 3 + [READ], NOISY)],
)
def test_only_wrong_times_get_more_tries(tmp_path, monkeypatch, tries, expected):
    found = iter(tries)
    monkeypatch.setattr(releases, "trace_load", lambda *_: next(found))
    assert releases.try_out(SIMULATED, "simulator", tmp_path) == expected


@pytest.mark.timing
@pytest.mark.usefixtures("_bpf")
def test_it_succeeds_only_if_every_engine_is_read(root, capsys, monkeypatch):
    monkeypatch.setitem(releases.ENGINES, "vllm", SIMULATED)
    assert releases.main(root / "out", "vllm") == 0
    assert capsys.readouterr().out == "vllm 9.9.9: ttft reads it\n"
    monkeypatch.setattr(releases, "try_out", lambda *_: READ)
    assert releases.main(root / "out", "sglang", "vllm") == 1
    assert "vllm 9.9.9: ttft reads it" in capsys.readouterr().out
