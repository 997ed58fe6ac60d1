"""Runs pytest, and retries the timing tests that failed: suite.py LOCK JOBS [PYTEST-ARGUMENT...]

support.failures decides which failures may be retried. Each gets one more try, with nothing else
running: other jobs, such as CI's linters, hold the file LOCK shared, and the retry waits for them.
"""

import fcntl
import json
import subprocess
import sys
import tempfile
from pathlib import Path

# More failures than this are not put down to a busy machine.
MOST_RETRIES = 8
TESTS_FAILED = 1


def pytest(*arguments):
    return subprocess.run([sys.executable, "-m", "pytest", *arguments]).returncode


def say(message, tests):
    print(message, *tests, sep="\n  ", flush=True)


def run(lock, jobs, arguments, failures_file):
    parallel = ["-n", str(jobs), "--dist=loadgroup"] if jobs > 1 else []
    code = pytest(f"--save-failures={failures_file}", *parallel, *arguments)
    if code != TESTS_FAILED:
        return code

    failures = json.loads(failures_file.read_text())
    retryable = failures["retryable"]
    if failures["final"] or not retryable:
        say("These failures are not retried:", failures["final"])
        return code
    if len(retryable) > MOST_RETRIES:
        say(f"More than {MOST_RETRIES} timing tests failed, so none is retried:", retryable)
        return code

    say("Retrying these timing tests once, one at a time, when other jobs have ended:", retryable)
    with open(lock, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return pytest(f"--retry={failures_file}", *arguments)


def main(lock, jobs, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return run(lock, int(jobs), arguments, Path(folder, "failures.json"))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
