"""Each way to install ttft, on a system that has nothing of the checkout's."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from support import bare, client, httpd, server, ttft
from support.make import built, make
from support.server import ROOT

pytestmark = pytest.mark.full

APT_INSTALL = "apt-get -qq update && apt-get -qq install -y --no-install-recommends"
RHEL_9_GLIBC = ROOT / ".tools/glibc-2.34"


def check_it_traces(root):
    root.run(f"{APT_INSTALL} busybox")
    script = f"busybox ip link set lo up{httpd.TRACE_A_REQUEST}"
    (root / "/trace.sh").write_text(script)
    httpd.check_the_request(root.run("unshare --net sh /trace.sh"))
    assert "built without" not in root.run("ttft run --gpu --probes none true")


@pytest.fixture(scope="module")
def clone(_bpf, tmp_path_factory):
    """A bare system with git, make, and a clone of what is committed."""
    root = bare.Root(tmp_path_factory.mktemp("clone") / "root")
    origin = root / "/srv/ttft.git"
    subprocess.run(["git", "clone", "-q", "--bare", "--no-local", ROOT, origin], check=True)
    root.run(f"{APT_INSTALL} git make && git clone -q file:///srv/ttft.git /srv/ttft")
    root.folder = "/srv/ttft"
    return root


def test_a_clone_on_a_bare_system_passes_make_demo(clone):
    printed = clone.run("make demo")
    assert "Installing: gcc clang" in printed
    assert ("40 requests: 40 ok" in printed, "1 Stand-in GPU" in printed) == (True, True), printed


def test_a_clone_on_a_bare_system_passes_make_test(clone):
    """With CI=true, so that a test that cannot trace fails and is not skipped."""
    flags = os.environ.get("BARE_PYTEST_FLAGS", "")
    printed = clone.run(f"make test CI=true PYTEST_FLAGS={shlex.quote(flags)}")
    print(printed[-2000:])
    assert re.search(r"\d+ passed", printed)


def test_the_deb_installs_on_a_bare_system_and_traces_a_server(clone, tmp_path):
    package = clone / clone.run("make -s deb").split()[-1]
    root = bare.Root(tmp_path / "root")
    shutil.copy(package, root / "/tmp")
    root.run(f"{APT_INSTALL} /tmp/{package.name}")
    check_it_traces(root)
    assert (root / "/usr/share/man/man1/ttft.1.gz").exists()
    unit = (root / "/usr/lib/systemd/system/ttft.service").read_text()
    assert (root / re.search(r"ExecStart=(\S+)", unit)[1]).exists()
    root.run("dpkg --purge ttft")
    assert list((root / "/usr").rglob("ttft*")) == []


@pytest.mark.usefixtures("_bpf")
def test_the_dockerfiles_steps_give_a_ttft_that_traces(tmp_path):
    image, entry_point = bare.follow_dockerfile((ROOT / "deploy/Dockerfile").read_text(), tmp_path)
    assert image.run(f"{shlex.join(entry_point)} --version").startswith("ttft ")
    check_it_traces(image)


def test_the_source_archive_builds(tmp_path):
    built("dist", f"BUILD={tmp_path}")
    (archive,) = tmp_path.glob("ttft-*.tar.gz")
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    tree = tmp_path / archive.name.removesuffix(".tar.gz")
    built("-C", tree, "-j2", "install", "CFLAGS=-O0", f"PREFIX={tmp_path}")
    version = ttft.run("--version", binary=tmp_path / "bin/ttft").stdout
    assert version.split() == tree.name.split("-", 1)


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portable")
    result = make("portable")
    if "build it on Debian 12" in result.stderr and platform.libc_ver()[1] != "2.36":
        pytest.skip("the portable binary is built on Debian 12")
    assert result.returncode == 0, result.stderr
    subprocess.run(["tar", "-xf", ROOT / result.stdout.split()[-1], "-C", folder], check=True)
    return next(folder.glob("*/ttft"))


def test_the_portable_binary_needs_only_glibc_and_carries_its_licences(portable):
    headers = subprocess.check_output(["objdump", "-p", portable], text=True)
    assert set(re.findall(r"NEEDED +(lib\S+)", headers)) == {"libc.so.6", "libm.so.6"}
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 34
    linked = re.search(r"^LIBRARIES := (.*)", (ROOT / "Makefile").read_text(), re.M)[1]
    licences = [path.name for path in (portable.parent / "licences").iterdir()]
    for library in re.findall(r"-l(\S+)", linked):
        assert ("zlib1g-dev" if library == "z" else f"lib{library}-dev") in licences


def test_a_binary_that_needs_a_later_glibc_is_not_called_portable(tmp_path):
    source = "#include <stdlib.h>\nint main(void) { return arc4random(); }"
    subprocess.run(["cc", "-xc", "-o", tmp_path / "new", "-"], input=source, text=True, check=True)
    archive = tmp_path / "new.tar.gz"
    result = ttft.run("portable", tmp_path / "new", archive, binary=ROOT / "scripts/package.sh")
    assert (result.returncode, archive.exists()) == (1, False)
    assert "needs glibc 2.36" in result.stderr


def test_the_portable_binary_traces_on_the_glibc_of_rhel_9(portable, simulator, tmp_path):
    libraries = RHEL_9_GLIBC / "x86_64-conda-linux-gnu/sysroot/lib64"
    if not libraries.exists():
        if not (conda := next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)):
            pytest.skip("glibc 2.34 comes from conda-forge, so install micromamba")
        options = ["-qy", "--no-deps", "--override-channels", "-c", "conda-forge"]
        create = [conda, "create", *options, "-p", RHEL_9_GLIBC, "sysroot_linux-64=2.34"]
        subprocess.run(create, check=True)
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    with ttft.Trace(tmp_path, simulator.pid, binary=portable, prefix=loader) as trace:
        client.ask(simulator, client.chat_request())
        trace.await_records(1)
        mapped = re.findall(
            r"/\S*/libc\.so\.6", Path(f"/proc/{trace.process.pid}/maps").read_text()
        )
    assert set(mapped) == {str((libraries / "libc.so.6").resolve())}
    assert (trace.record["outcome"], trace.record["join"]) == ("ok", "exact")


def test_the_portable_binary_loads_the_hosts_libcurl_and_libmicrohttpd(
    portable, simulator, tmp_path
):
    address = f"127.0.0.1:{server.free_port()}"
    with ttft.Trace(tmp_path, simulator.pid, "--prometheus", address, binary=portable) as trace:
        load = ["--prompt-tokens", 16, "--requests", 2, "--warmup", 0, "--model", "tiny"]
        result = ttft.run("bench", f"http://127.0.0.1:{simulator.port}", *load, binary=portable)
        assert result.returncode == 0, result.stderr
        trace.await_records(2)
        with urllib.request.urlopen(f"http://{address}/metrics") as page:
            assert b"_bucket{" in page.read()


@pytest.mark.usefixtures("_bpf")
def test_the_portable_binary_unwinds_with_the_hosts_libdw(portable):
    result = ttft.run("run", "--profile", "true", binary=portable)
    assert (result.returncode, "libdw" in result.stderr) == (0, False), result.stderr


@pytest.fixture(scope="module")
def arm64():
    """What runs a program of that build."""
    built("arm64")
    return ["qemu-aarch64", "-L", ROOT / ".tools/arm64"]


def test_the_units_pass_on_arm64(arm64):
    result = ttft.run(binary=ROOT / "build/arm64/units", prefix=arm64, cwd=ROOT)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


@pytest.mark.parametrize("form", ["json", "html"])
def test_arm64_gives_the_same_report(arm64, form):
    report = "report", ROOT / "docs/example.ttft", "--format", form
    result = ttft.run(*report, binary=ROOT / "build/arm64/portable/ttft", prefix=arm64)
    assert (result.returncode, result.stdout) == (0, ttft.run(*report, binary=ttft.BINARY).stdout)
