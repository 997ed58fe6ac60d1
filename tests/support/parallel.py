"""A pytest plugin that lets tests share a machine under xdist: their groups, order and priority.

Tests that share a module's server form a group, which one worker runs. Every other test is
scheduled alone. A test that measures no time runs under SCHED_IDLE, and so takes only the CPU time
that the timing tests leave. The two kinds are interleaved, so that few timing tests run at once.
"""

import collections
import gc
import os
import threading

import pytest

from support import processes, server

POLICY = pytest.StashKey[int]()


def real_server(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    return next((each for each in parameters if isinstance(each, server.Setup)), None)


def group_of(item):
    """None for a test that shares nothing."""
    if named := item.get_closest_marker("xdist_group"):
        return named.args[0]
    if real := real_server(item):
        return f"{item.path.stem} {real}"
    fixtures = item._fixtureinfo.name2fixturedefs
    shared = [name for name, definitions in fixtures.items() if definitions[-1].scope == "module"]
    return item.path.stem if shared else None


def is_timed(tests):
    return any(test.get_closest_marker("timing") for test in tests)


def spread(batches, until):
    """Gives each batch a place between 0 and until, at even steps."""
    return [(until * index / len(batches), batch) for index, batch in enumerate(batches)]


def pytest_itemcollected(item):
    if (name := group_of(item)) and not item.get_closest_marker("xdist_group"):
        item.add_marker(pytest.mark.xdist_group(name))


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(config, items):
    yield  # other plugins may reorder the tests first
    if not hasattr(config, "workerinput"):
        # A real server is slow to start, so the tests that share one run together.
        items.sort(key=lambda item: str(real_server(item) or ""))
        return

    groups, singles = collections.defaultdict(list), []
    for item in items:
        if name := group_of(item):
            groups[name].append(item)
        else:
            singles.append([item])

    # Groups take longest, and those of real servers most of all, so they start early.
    longest_first = sorted(groups.values(), key=lambda g: (not real_server(g[0]), -len(g)))
    places = spread(longest_first, until=0.6)
    places += spread([batch for batch in singles if is_timed(batch)], until=0.9)
    places += spread([batch for batch in singles if not is_timed(batch)], until=1)
    items.clear()
    for _, batch in sorted(places, key=lambda place: place[0]):
        items += batch
        for item in batch:  # a group's server keeps the policy of the test that started it
            item.stash[POLICY] = os.SCHED_OTHER if is_timed(batch) else os.SCHED_IDLE


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if POLICY in item.stash:
        processes.set_policy([threading.get_native_id()], item.stash[POLICY])
    # A garbage collection over all of pytest's objects would stall a timing test for tens of ms.
    gc.freeze()
