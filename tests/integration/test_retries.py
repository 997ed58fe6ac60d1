"""The retry policy of 'make test': which failures get a second try, and that no crash is missed.

Each test runs support.suite on a small suite of its own. A C program named ttft does the crashing.
"""

import fcntl
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support import suite
from support.server import TESTS, wait_for

FAULTY = r"""
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char *volatile memory = malloc(1);

    if (!strcmp(argv[1], "child") && !fork()) { /* as the parser is */
        setresuid(65534, 65534, 65534);
        argv[1] = argv[2];
    }
    wait(NULL);
    if (!strcmp(argv[1], "overrun"))
        memory[1] = 0;
    if (!strcmp(argv[1], "overflow"))
        argc += INT_MAX;
    if (!strcmp(argv[1], "leak"))
        for (int i = 0; i < 9; i++)
            memory = malloc(1);
    if (!strcmp(argv[1], "segfault"))
        *(volatile char *)8 = 0;
    if (!strcmp(argv[1], "killed"))
        kill(getpid(), SIGKILL);
    free(memory);
    return !argc;
}
"""
PREAMBLE = """
import os, pathlib, subprocess
import pytest
from support import ttft

def is_first_try(name="test"):
    with open("tries", "a") as file:
        print(name, file=file)
    return pathlib.Path("tries").read_text().split().count(name) == 1
"""
FAILS_ONCE = """
@pytest.mark.timing
def test_fails_once():
    assert not is_first_try()
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    sanitize = "-fsanitize=address,undefined -fno-sanitize-recover=all"
    for name, flags in [
        ("ttft", ""),
        ("server", ""),
        ("ttft-sanitized", f"{sanitize} -static-libasan -static-libubsan"),
    ]:
        command = ["gcc", "-xc", "-w", "-D_GNU_SOURCE", *flags.split(), "-o", folder / name, "-"]
        subprocess.run(command, input=FAULTY, text=True, check=True)
    return folder


@pytest.fixture(autouse=True)
def _signals_are_counted(crash_watcher):
    if not crash_watcher.counts_signals:
        skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        skip("without root and perf events nothing is retried")


class Suite:
    def __init__(self, folder, tests, jobs=1):
        self.folder = folder
        (folder / "pytest.ini").write_text("[pytest]\nmarkers = timing\n")
        (folder / "test_inner.py").write_text(PREAMBLE + textwrap.dedent(tests))
        command = [sys.executable, TESTS / "support/suite.py", "lock", str(jobs)]
        command += ["-p", "support.failures", "-p", "support.parallel", "-p", "xdist.plugin"]
        env = os.environ | {"PYTHONPATH": str(TESTS), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        with (folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdout=output, stderr=output
            )

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @property
    def tries(self):
        return (self.folder / "tries").read_text().split()

    def passes(self):
        code = self.process.wait(120)
        print(self.output)
        return code == 0


def test_only_the_timing_test_that_failed_is_retried_and_only_when_other_jobs_end(tmp_path):
    tests = """
        @pytest.mark.timing
        @pytest.mark.xdist_group("a group")
        @pytest.mark.parametrize("name", ["steady", "flaky"])
        def test_timed(name):
            assert not is_first_try(name) or name == "steady"
    """
    with open(tmp_path / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        run = Suite(tmp_path, tests, jobs=2)
        waits_for_lock = f"-> FLOCK  ADVISORY  WRITE {run.process.pid} "
        wait_for(lambda: waits_for_lock in Path("/proc/locks").read_text(), "the retry", 120)
        assert run.tries == ["steady", "flaky"]
    assert (run.passes(), run.tries) == (True, ["steady", "flaky", "flaky"])
    assert "Retrying these timing tests once" in run.output


@pytest.mark.parametrize(
    ("tests", "tries"),
    [
        pytest.param(FAILS_ONCE.replace("not is_first_try()", "is_first_try() > 1"), 2, id="twice"),
        pytest.param(FAILS_ONCE.replace("@pytest.mark.timing", ""), 1, id="unmarked"),
        pytest.param(FAILS_ONCE + "def test_other(): assert False", 1, id="beside another"),
        pytest.param(
            """
            @pytest.fixture
            def broken():
                assert not is_first_try()
            @pytest.mark.timing
            def test_timed(broken): pass
            """,
            1,
            id="in a fixture",
        ),
        pytest.param(
            f"""
            @pytest.mark.timing
            @pytest.mark.parametrize("name", map(str, range({suite.MOST_RETRIES + 1})))
            def test_timed(name):
                assert not is_first_try(name)
            """,
            suite.MOST_RETRIES + 1,
            id="too many",
        ),
    ],
)
def test_failures_that_stand(tmp_path, tests, tries):
    run = Suite(tmp_path, tests)
    assert (run.passes(), len(run.tries)) == (False, tries)


def test_a_worker_that_dies_is_not_hidden_by_a_retry(tmp_path):
    run = Suite(tmp_path, FAILS_ONCE + "def test_dies(): os._exit(1)", jobs=2)
    assert (run.passes(), "Retrying" in run.output) == (False, False)


def test_a_crash_or_a_report_fails_a_test_that_checks_nothing(tmp_path, programs, crash_watcher):
    calls = {
        "heap-buffer-overflow": "subprocess.run([SANITIZED, 'child', 'overrun'])",
        "signed integer overflow": "ttft.run('child', 'overflow', binary=SANITIZED, env={})",
        "detected memory leaks": "subprocess.run([SANITIZED, 'leak'])",
        "ttft was killed by": "subprocess.run([PLAIN, 'child', 'segfault'], env={})",
        "ttft ended with status -9": "ttft.run('killed', binary=PLAIN)",
    }
    tests = f"""
        PLAIN, SANITIZED = "{programs}/ttft", "{programs}/ttft-sanitized"
        @pytest.mark.timing
        @pytest.mark.parametrize("index", range({len(calls)}))
        def test_timed(index):
            is_first_try(str(index)) and eval({list(calls.values())}[index])
        def test_sound():
            subprocess.run([SANITIZED, "child", "sound"])
    """
    run = Suite(tmp_path, tests)
    assert (run.passes(), len(run.tries)) == (False, len(calls))
    assert f"{len(calls)} failed, 1 passed" in run.output
    assert run.output.split("not retried:")[1].count("test_timed") == len(calls)
    assert [words for words in calls if words not in run.output] == []
    assert crash_watcher.take_ttft_crashes()  # this run has seen them too, and must not fail


def test_a_timing_test_in_which_a_server_crashed_is_not_retried(tmp_path, programs):
    tests = FAILS_ONCE.replace("assert", f"os.system('{programs}/server segfault'); assert")
    run = Suite(tmp_path, tests)
    assert (run.passes(), run.tries, "CRASH" in run.output) == (False, ["test"], False)
