"""Debian's own kernel under QEMU. On Debian 12 that is 6.1, which needs the sys_exit probes."""

import json
import re
import shutil
import subprocess

import pytest

from support import ttft
from support.server import ROOT

pytestmark = pytest.mark.full

REAL_CUPTI = ROOT / ".tools/cupti/13.1/libcupti.so"
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
ip link set lo up
ttft run --format json --verbose --count 1 --duration 20s -- timeout 8 httpd -f -p 127.0.0.1:80 \\
    -h /www >/results &
until wget -q -O /dev/null --post-data '{"stream":true}' http://127.0.0.1/cgi-bin/generate; do
    sleep 1
done
wait; mkfifo /input; LD_LIBRARY_PATH=/standin STANDIN_REAL_CUPTI=/standin/real.so \\
    /standin/victim filtered </input >/ready & exec 3>/input
until [ -s /ready ]; do sleep 1; done
ttft attach $! --gpu --probes none --duration 1s 3>&-; exec 3>&-; wait $!; echo "VICTIM $?"
echo "RESULTS $(tr -d '\\n' </results)"; poweroff -f
"""
GENERATE = """#!/bin/sh
printf 'Content-Type: text/event-stream\\r\\n\\r\\ndata: {"text":""}\\n\\n'
sleep 1
printf 'data: {"text":"a"}\\n\\n'
"""


def output(command, **options):
    return subprocess.run(command, shell=True, check=True, capture_output=True, **options).stdout


def debians_kernel(folder):
    depends = output("apt-cache depends linux-image-cloud-amd64", text=True)
    if not (package := re.search(r"linux-image-\d\S+", depends)):
        pytest.skip("this system's apt has no linux-image-cloud-amd64")
    output(f"apt-get download {package[0]} && dpkg-deb -x *.deb kernel", cwd=folder)
    return next(folder.glob("kernel/boot/vmlinuz-*"))


def initramfs(folder):
    root = folder / "root"
    libraries = re.findall(r"(/\S+) \(", output(f"ldd {ttft.BINARY} {REAL_CUPTI}", text=True))
    for name in "proc", "sys", "dev", "bin", "www/cgi-bin", "standin":
        (root / name).mkdir(parents=True)
    output(f"cp --parents -L {' '.join(libraries)} {root}")
    for name in "victim", "libcuda.so.1", "libcupti.so.13":
        shutil.copy(ROOT / "build/standin" / name, root / "standin")
    shutil.copy(REAL_CUPTI, root / "standin/real.so")
    for program in ttft.BINARY, shutil.which("busybox"):
        shutil.copy(program, root / "bin")
    for name, text in ("init", INIT), ("www/cgi-bin/generate", GENERATE):
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    output("find . | cpio -o -H newc > ../initramfs", cwd=root)
    return folder / "initramfs"


def test_a_request_is_traced_and_the_agent_is_loaded_on_debians_kernel(tmp_path):
    console = output(
        "qemu-system-x86_64 -accel tcg -cpu max -m 512 -nic none -nographic -no-reboot"
        f" -kernel {debians_kernel(tmp_path)} -initrd {initramfs(tmp_path)}"
        " -append 'console=ttyS0 quiet panic=-1'",
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        timeout=200,
    )
    assert "RESULTS {" in console, console[-5000:]
    assert ("GPU kernels are on" in console, "VICTIM 0" in console) == (True, True), console[-5000:]
    results = json.loads(re.search(r"RESULTS (.*)", console)[1])
    (record,), (run,) = results["requests"], results["runs"]
    print(f"\nkernel {run['kernel']}, with {run['probes']} probes")
    release = tuple(map(int, re.findall(r"\d+", run["kernel"])[:2]))
    assert run["probes"] == ("sys_exit" if release < (6, 3) else "tracepoint")
    assert record["outcome"] == "ok"
    assert record["ttft_ms"] - record["first_byte_ms"] > 500
    assert None not in (record["socket_wait_ms"], record["rtt_ms"], record["transmit_ms"])
