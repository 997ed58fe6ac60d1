"""A pytest plugin that fails a test on any crash, and decides which failures may be retried.

A failure may be retried only if the test is marked `timing`, its body failed (not a fixture), and
no process crashed during it. support.suite does the retrying.
"""

import json
from pathlib import Path

import pytest

from support import crashes

WATCHER = pytest.StashKey[crashes.Watcher]()
MAY_HAVE_CRASHED = pytest.StashKey[bool]()
PLAIN_ID = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption("--save-failures", type=Path, help="list the failed tests in this JSON file")
    parser.addoption("--retry", type=Path, help="run only the retryable tests in such a file")


def pytest_configure(config):
    config.stash[WATCHER] = watcher = crashes.Watcher()
    config.add_cleanup(watcher.close)
    if (path := config.getoption("save_failures")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(FailureList(path))


def pytest_report_header(config):
    if not config.stash[WATCHER].counts_signals:
        return "Without root and perf events a crash can go unseen, so no failure is retried."
    return None


def pytest_itemcollected(item):
    item.stash[PLAIN_ID] = item.nodeid  # xdist appends a group's name later


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("retry"):
        wanted = json.loads(path.read_text())["retryable"]
        items[:] = [item for item in items if item.stash[PLAIN_ID] in wanted]
        if len(items) != len(wanted):
            raise pytest.UsageError(f"cannot find every test to retry: {wanted}")


@pytest.fixture
def crash_watcher(pytestconfig):
    """For a test that crashes ttft on purpose, to take that crash off the record."""
    return pytestconfig.stash[WATCHER]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    watcher = item.config.stash[WATCHER]
    if watcher.anything_may_have_crashed():
        item.stash[MAY_HAVE_CRASHED] = True
    if found := watcher.take_ttft_crashes():
        item.stash[MAY_HAVE_CRASHED] = True
        own_failure = [str(report.longrepr)] if report.failed else []
        report.longrepr = "\n\n".join(["CRASH or sanitizer report", *found, *own_failure])
        report.outcome = "failed"
    report.plain_id = item.stash[PLAIN_ID]
    report.is_retryable = (
        report.when == "call"
        and item.get_closest_marker("timing") is not None
        and MAY_HAVE_CRASHED not in item.stash
    )


class FailureList:
    """Gathers the reports of all of xdist's workers."""

    def __init__(self, path):
        self.path, self.retryable, self.final = path, set(), set()

    def pytest_runtest_logreport(self, report):
        # A report that stands for a dead worker, or for a module, lacks these attributes.
        if report.failed:
            tests = self.retryable if getattr(report, "is_retryable", False) else self.final
            tests.add(getattr(report, "plain_id", report.nodeid))

    def pytest_collectreport(self, report):
        self.pytest_runtest_logreport(report)

    def pytest_sessionfinish(self):
        lists = {"retryable": sorted(self.retryable - self.final), "final": sorted(self.final)}
        self.path.write_text(json.dumps(lists))
