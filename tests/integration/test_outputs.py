"""No command destroys a capture, and one that cannot start leaves earlier results alone."""

import gzip
import json
import shutil

import pytest

from support import server, ttft
from support.server import TESTS

CAPTURE = TESTS / "data/format-1.ttft"
PAIR = TESTS / "data/clients/aiperf.jsonl.gz", TESTS / "data/clients/aiperf.ttft"
EARLIER = "earlier results\n" * 10_000
bpf = pytest.mark.usefixtures("_bpf")


@pytest.mark.parametrize(
    "command",
    [
        ["report", CAPTURE],
        ["report", CAPTURE, "-f", "html"],
        ["explain", CAPTURE],
        ["diff", CAPTURE, CAPTURE],
        ["compare", *PAIR],
        ["bench", f"127.0.0.1:{server.free_port()}"],
        ["attach", 2**31 - 1],
        ["doctor", 2**31 - 1],
        ["run", "true"],
    ],
    ids=lambda command: command[0],
)
def test_results_never_replace_a_capture(tmp_path, command):
    (tmp_path / "link").symlink_to("kept")
    for content in CAPTURE.read_bytes(), gzip.compress(CAPTURE.read_bytes()):
        (tmp_path / "kept").write_bytes(content)
        for name in "kept", "link":
            result = ttft.run(command[0], "-o", tmp_path / name, *command[1:])
            assert result.returncode == (125 if command[0] == "run" else 2)
            assert "would overwrite the capture" in result.stderr
            assert (tmp_path / "kept").read_bytes() == content


def test_results_replace_any_other_file_whole(tmp_path):
    (tmp_path / "out").write_bytes(b"\x89PNG\r\n" + EARLIER.encode())
    assert ttft.run("report", CAPTURE, "-q", "-o", tmp_path / "out").returncode == 0
    assert (tmp_path / "out").read_text() == ttft.run("report", CAPTURE, "-q").stdout


def test_results_do_not_replace_what_is_read_from_standard_input(tmp_path):
    path = shutil.copy(PAIR[0], tmp_path)
    with open(path, "rb") as file:
        assert ttft.run("compare", "-", PAIR[1], "-o", path, stdin=file).returncode == 2
    assert (tmp_path / PAIR[0].name).read_bytes() == PAIR[0].read_bytes()


@bpf
def test_a_trace_that_cannot_start_changes_no_file(tmp_path, quick):
    files = {"out": EARLIER, "a.ttft": "a capture", "a.ttft.old": "an older one", "text": ""}
    files["moved"] = "#!/no/such/python\n"
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "moved").chmod(0o755)
    for arguments, code in [
        (["attach", quick.pid, "-o", "out", "-w", "no/a.ttft"], 1),
        (["attach", quick.pid, "-o", "out", "-w", "no/a.ttft", "--rotate", "1M"], 1),
        (["attach", quick.pid, "-o", "no/out", "-w", "a.ttft"], 1),
        (["attach", quick.pid, "-o", "a.ttft.old", "-w", "a.ttft"], 2),
        (["run", "-o", "out", "-w", "no/a.ttft", "--", "true"], 125),
        (["run", "-o", "out", "-w", "a.ttft", "--", "no-such-program"], 127),
        (["run", "-o", "out", "-w", "a.ttft", "--", "./text"], 126),
        (["run", "-o", "out", "-w", "a.ttft", "--", "./moved"], 127),
        (["run", "-o", "out", "--", "sh", "./out"], 125),
    ]:
        assert ttft.run(*arguments, cwd=tmp_path, timeout=20).returncode == code, arguments
        assert {name: (tmp_path / name).read_text() for name in files} == files, arguments


@bpf
def test_a_trace_that_starts_replaces_the_results_and_keeps_the_last_capture(tmp_path):
    for number in range(4):
        (tmp_path / "out").write_text(EARLIER)
        options = ["-f", "json", "-o", "out", "-w", "a.ttft", "--label", f"run={number}"]
        # The binary without sanitizers, which is the one that has a seccomp filter.
        result = ttft.run("run", *options, "--", "true", cwd=tmp_path, binary=ttft.BINARY)
        assert result.returncode == 0, result.stderr
        assert json.loads((tmp_path / "out").read_text())["summary"]["requests"] == 0
    captures = sorted(tmp_path.glob("a.ttft*"))
    assert [ttft.report(path)["runs"][0]["labels"]["run"] for path in captures] == ["3", "2"]
