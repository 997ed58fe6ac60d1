"""The make targets that a new user runs."""

import re
import subprocess

import pytest

from support import ttft
from support.make import make
from support.server import ROOT

# These share the build folder.
pytestmark = pytest.mark.xdist_group("make")


def test_a_missing_package_is_named_with_a_hint():
    result = make("CLANG=no-such-clang")
    assert result.returncode
    assert "sudo apt-get install clang" in result.stderr


def test_install_gives_ttft_and_a_man_page_with_all_of_its_help(tmp_path):
    assert make("install", f"DESTDIR={tmp_path}", "PREFIX=/opt").returncode == 0
    binary, source = tmp_path / "opt/bin/ttft", tmp_path / "opt/share/man/man1/ttft.1"
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=1000n", source]
    page = subprocess.run(groff, capture_output=True, text=True)
    assert (page.returncode, page.stderr) == (0, "")
    assert ttft.run("--version", binary=binary).stdout.strip() in page.stdout
    commands = re.findall(r"^  (\w+)", ttft.run("--help", binary=binary).stdout, re.M)
    assert "attach" in commands
    for command in commands:
        text = ttft.run(command, "--help", binary=binary).stdout.removeprefix("Usage:")
        assert " ".join(text.split()) in " ".join(page.stdout.split())
        for option in re.findall(r"^ {2,6}(?:-., )?--([\w-]+)", text, re.M):
            assert re.search(rf"\.TP\n.*--{option}\b", source.read_text().replace("\\-", "-"))


@pytest.mark.usefixtures("_bpf")
def test_the_binary_is_hardened():
    command = ["readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", ROOT / "build/ttft"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for sign in "GNU_RELRO", "BIND_NOW", " PIE", "__stack_chk_fail", "__snprintf_chk":
        assert sign in shown
    assert re.search(r"GNU_STACK .* RW +0x", shown)


def test_the_demo_prints_a_breakdown_and_leaves_a_capture():
    result = make("demo")
    assert "40 requests: 40 ok" in result.stdout, result.stderr
    assert "engine wait" in result.stdout
    assert "1 Stand-in GPU" in result.stdout
    assert len(ttft.report(ROOT / "build/demo.ttft")["requests"]) == 40


@pytest.mark.usefixtures("_bpf")
def test_without_bpf_the_demo_says_so_and_reports_real_vllm():
    result = make("demo", prefix=["setpriv", "--bounding-set=-all", "--inh-caps=-all"])
    assert (result.returncode, "Tracing is not possible" in result.stderr) == (0, True)
    assert result.stdout.startswith("vLLM 0.")


@pytest.mark.full
@pytest.mark.usefixtures("_bpf")
@pytest.mark.parametrize("engine", ["vllm", "llama.cpp"])
def test_the_demo_on_a_real_model(engine):
    result = make("demo", f"ENGINE={engine}")
    assert result.returncode == 0, result.stderr
    records = ttft.report(ROOT / "build/demo.ttft")["requests"]
    assert {(r["outcome"], r["join"], r["unattributed_ms"]) for r in records} == {
        ("ok", "exact", 0)
    }


@pytest.mark.full
def test_without_cuptis_headers_it_builds_and_says_what_it_lacks(tmp_path):
    built = make("-j2", f"BUILD={tmp_path}", "CUPTI_INCLUDE=", "CFLAGS=-O0")
    assert (built.returncode, "No CUPTI headers" in built.stderr) == (0, True)
    result = ttft.run("run", "--gpu", "--probes", "none", "true", binary=tmp_path / "ttft")
    assert (result.returncode, "built without CUPTI's headers" in result.stderr) == (0, True)


def test_the_readme_shows_what_the_bundled_capture_gives():
    summary = ttft.run("report", "docs/example.ttft", "--quiet", cwd=ROOT).stdout
    assert summary[summary.index("40 requests") :] in (ROOT / "README.md").read_text()
