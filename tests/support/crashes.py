"""Notices crashes and sanitizer reports in the processes that tests start.

A test may ignore an exit code or a message, so nothing here depends on what the test checks:
- The sanitizers write each report into a folder, and then abort.
- A perf event counts the fatal signals that this process's descendants receive. That covers
  ttft's parser, which is not the test's own child, in any namespace and any environment.
- support.ttft passes each exit that it sees to check_exit(). That covers a run without root, which
  can open no such perf event.
"""

import ctypes
import os
import platform
import shutil
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

FOLDER_VARIABLE = "TTFT_TEST_CRASHES"
SANITIZER_VARIABLES = ["ASAN_OPTIONS", "UBSAN_OPTIONS"]
FATAL_SIGNALS = ["SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP"]
# libmicrohttpd renames the parser's thread that serves metrics.
IS_TTFT = '(comm ~ "ttft*" || comm ~ "MHD-*")'


def environment():
    """The variables that a test must keep when it gives ttft an environment of its own."""
    return {name: os.environ[name] for name in SANITIZER_VARIABLES if name in os.environ}


def check_exit(returncode, stderr):
    """Reports a ttft that died of a signal, or whose parser did."""
    stderr = stderr.decode(errors="replace") if isinstance(stderr, bytes) else stderr or ""
    was_killed = returncode < 0 and returncode != -signal.SIGINT  # a test ends a trace with SIGINT
    folder = os.environ.get(FOLDER_VARIABLE)
    if folder and (was_killed or "the parser has died" in stderr):
        with open(f"{folder}/exit.{os.getpid()}", "a") as report:
            print(f"ttft ended with status {returncode}:\n{stderr}", file=report)


def tracepoint_id(name):
    """Mounts tracefs in a namespace of its own, because the host may not have it mounted."""
    script = f"mount -t tracefs none /mnt && cat /mnt/events/{name}/id"
    result = subprocess.run(["unshare", "--mount", "sh", "-c", script], capture_output=True)
    if result.returncode:
        raise OSError(result.stderr.decode().strip())
    return int(result.stdout)


class FatalSignals:
    """Counts the unhandled fatal signals of this thread's later descendants, under a condition."""

    def __init__(self, condition="sig > 0"):
        perf_event_open = {"x86_64": 298, "aarch64": 241}[platform.machine()]
        tracepoint, inherit, close_on_exec, set_filter = 2, 1 << 1, 1 << 3, 0x40082406
        signal_deliver = tracepoint_id("signal/signal_deliver")
        attributes = struct.pack("IIQ24xQ16x", tracepoint, 64, signal_deliver, inherit)
        is_fatal = " || ".join(f"sig == {signal.Signals[name].value}" for name in FATAL_SIGNALS)
        filter_ = f"sa_handler == 0 && ({is_fatal}) && {condition}".encode()

        libc = ctypes.CDLL(None, use_errno=True)
        self.fd = libc.syscall(perf_event_open, attributes, 0, -1, -1, close_on_exec)
        if self.fd < 0 or libc.ioctl(self.fd, set_filter, filter_):
            raise OSError(os.strerror(ctypes.get_errno()))
        self.taken = 0

    def take(self):
        """Returns how many there have been since the last call."""
        (total,) = struct.unpack("Q", os.read(self.fd, 8))
        new, self.taken = total - self.taken, total
        return new


class Watcher:
    """Watches all that this thread starts from now on. Sets the sanitizers' variables."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ttft-crashes-"))
        self.folder.chmod(0o1733)  # the parser runs as nobody
        os.environ[FOLDER_VARIABLE] = str(self.folder)
        options = f"log_path={self.folder}/sanitizer:abort_on_error=1"
        # Up to GCC 13, the interceptor can crash the leak check after a dlopen().
        os.environ["ASAN_OPTIONS"] = f"{options}:intercept_tls_get_addr=0"
        os.environ["UBSAN_OPTIONS"] = f"{options}:print_stacktrace=1"
        try:
            self.in_ttft, self.in_any = FatalSignals(IS_TTFT), FatalSignals()
        except OSError:
            self.in_ttft = self.in_any = None

    @property
    def counts_signals(self):
        return self.in_any is not None

    def take_ttft_crashes(self):
        """Returns a text for each crash of ttft and each sanitizer report since the last call."""
        found = []
        for path in sorted(self.folder.iterdir()):
            found.append(path.read_text(errors="replace"))
            path.unlink()
        if self.counts_signals and (count := self.in_ttft.take()):
            found.append(f"ttft was killed by one of {', '.join(FATAL_SIGNALS)}; crashes: {count}")
        return found

    def anything_may_have_crashed(self):
        """Since the last call. A server's crash counts, because ttft may have caused it."""
        return not self.counts_signals or self.in_any.take() > 0

    def close(self):
        shutil.rmtree(self.folder)
