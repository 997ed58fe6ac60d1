"""Debian's kernels under QEMU. Delete .tools/kernels to get those that it offers now."""

import re
import shutil
import subprocess

import pytest

from support import httpd, ttft
from support.make import built
from support.server import ROOT

pytestmark = pytest.mark.full

REAL_CUPTI = ROOT / ".tools/cupti/13.1/libcupti.so"
QEMU = {
    "amd64": "qemu-system-x86_64 -cpu max -append 'console=ttyS0 quiet panic=-1'",
    "arm64": "qemu-system-aarch64 -M virt -cpu cortex-a72 -append 'console=ttyAMA0 quiet panic=-1'",
}
BOOT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
ip link set lo up
echo "KERNEL $(uname -r)"
"""
LOAD_THE_AGENT = """
mkfifo /input; LD_LIBRARY_PATH=/mock MOCK_REAL_CUPTI=/mock/real.so \\
    /mock/victim filtered </input >/ready & exec 3>/input
until [ -s /ready ]; do sleep 1; done
ttft attach $! --gpu --probes none --duration 1s 3>&-; exec 3>&-; wait $!; echo "VICTIM $?"
"""
# BusyBox's nc, under a title of vLLM's, asks a server that answers after a second.
CALL_A_SERVICE = r"""
busybox httpd -f -p 127.0.0.1:81 -h /www & service=$!
until netstat -ltn | grep -q :81; do sleep 0.1; done
mkdir VLLM::; ln -s /bin/busybox VLLM::/nc; mkfifo /question
VLLM::/nc 127.0.0.1 81 </question >/dev/null & caller=$!; exec 4>/question
: >/log; ttft attach $caller -w /waits.ttft >/dev/null 2>>/log 4>&- & tracer=$!
until grep -q '^ttft: ' /log; do sleep 0.2; done
printf 'GET /cgi-bin/generate HTTP/1.0\r\n\r\n' >&4; sleep 3; exec 4>&-
wait $tracer; kill $service
ttft report /waits.ttft --format perfetto | strings | grep 'slept on'
"""


def output(command, **options):
    result = subprocess.run(command, shell=True, capture_output=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def debians(suite, architecture, scratch):
    """Gives a folder that holds that suite's vmlinuz and busybox."""
    kept = ROOT / f".tools/kernels/{suite}-{architecture}"
    if not (kept / "vmlinuz").exists():
        # The name leads to the package with the image in one step, or in newer suites in two.
        first = f"?reverse-depends(?exact-name(linux-image-cloud-{architecture}))"
        image = f"?name(^linux-image-[0-9]){first}"
        packages = f"'?or({image},?name(^linux-binary)?reverse-depends({image}))' busybox-static"
        output(f"scripts/unpack-debian.sh {suite} {architecture} {scratch} {packages}", cwd=ROOT)
        kept.mkdir(parents=True, exist_ok=True)
        shutil.copy(next(scratch.rglob("bin/busybox")), kept)
        shutil.copy(next(scratch.rglob("vmlinuz*")), kept / "vmlinuz")
    return kept


def add_amd64(root):
    libraries = re.findall(r"(/\S+) \(", output(f"ldd {ttft.BINARY} {REAL_CUPTI}", text=True))
    output(f"cp --parents -L {' '.join(libraries)} {root}")
    for name in "victim", "libcuda.so.1", "libcupti.so.13":
        shutil.copy(ROOT / "build/mocks" / name, root / "mock")
    shutil.copy(REAL_CUPTI, root / "mock/real.so")
    shutil.copy(ttft.BINARY, root / "bin/ttft")


def add_arm64(root):
    built("arm64")
    for name in "ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6":
        shutil.copy(ROOT / ".tools/arm64/lib/aarch64-linux-gnu" / name, root / "lib")
    shutil.copy(ROOT / "build/arm64/portable/ttft", root / "bin")


def boot(folder, suite, architecture, script):
    """Gives the kernel's version, and all that the script printed."""
    system, root = debians(suite, architecture, folder / "packages"), folder / "root"
    for name in "proc", "sys", "dev", "bin", "lib", "mock":
        (root / name).mkdir(parents=True)
    {"amd64": add_amd64, "arm64": add_arm64}[architecture](root)
    shutil.copy(system / "busybox", root / "bin")
    (root / "init").write_text(f"{BOOT}{script}poweroff -f\n")
    (root / "init").chmod(0o755)
    output("find . | cpio -o -H newc > ../initramfs", cwd=root)
    console = output(
        f"exec {QEMU[architecture]} -accel tcg -m 512 -nic none -nographic -no-reboot"
        f" -kernel {system / 'vmlinuz'} -initrd {folder / 'initramfs'}",
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        timeout=400,
    )
    release = re.search(r"KERNEL ((\d+)\.(\d+).*)", console)
    assert release, console[-5000:]
    print(f"\nbooted {release[1]}")
    return (int(release[2]), int(release[3])), console


@pytest.mark.parametrize("architecture", QEMU)
@pytest.mark.parametrize("suite", ["bookworm", "trixie", "sid"])
def test_a_request_is_traced(tmp_path, suite, architecture):
    """With --profile, so that every BPF program meets the verifier."""
    script = f"OPTIONS='--verbose --profile'{httpd.TRACE_A_REQUEST}{CALL_A_SERVICE}"
    script += LOAD_THE_AGENT if architecture == "amd64" else ""
    version, console = boot(tmp_path, suite, architecture, script)
    results = httpd.check_the_request(console)
    (run,) = results["runs"]
    assert run["probes"] == ("sys_exit" if version < (6, 3) else "tracepoint")
    assert results["profile"], re.findall(r"^ttft: .*", console, re.M)
    assert "the engine slept on 127.0.0.1:81" in console, console[-5000:]
    if architecture == "amd64":
        assert "GPU kernels are on" in console, console[-5000:]
        assert "VICTIM 0" in console, console[-5000:]


def test_a_kernel_that_is_too_old_is_refused_in_one_line(tmp_path):
    version, console = boot(tmp_path, "bullseye", "amd64", httpd.TRACE_A_REQUEST)
    assert version < (5, 15)
    (line,) = re.findall(r"^ttft: .*", console, re.M)
    print(line)
    assert ("5.15 or later" in line, "EXIT 1" in console) == (True, True), console[-5000:]
