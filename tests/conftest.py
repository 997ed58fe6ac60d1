"""The options and fixtures that all integration tests share."""

import os

import pytest

pytest.register_assert_rewrite("support")

from support import fleet, routers, server, ttft  # noqa: E402
from support.parallel import real_server  # noqa: E402

pytest_plugins = ["support.failures", "support.parallel"]


def pytest_addoption(parser):
    parser.addoption("--engines", default="", help="real servers and routers, by install name")
    parser.addoption("--only-engines", action="store_true", help="leave out what needs none")
    parser.addoption("--full", action="store_true", help="add what is slow or needs quiet")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that were not asked for."""
    engines = config.getoption("engines").split()

    def wanted(item):
        real = real_server(item)
        if real and real.release not in engines:
            return False
        if (named := item.get_closest_marker("engine")) and named.args[0] not in engines:
            return False
        if config.getoption("only_engines") and not (real or named):
            return False
        return config.getoption("full") or not item.get_closest_marker("full")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session")
def _bpf():
    """Skips a test where ttft cannot trace, or in CI fails it."""
    result = ttft.run("run", "--", "true", binary=ttft.BINARY)
    if result.returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(result.stderr.strip())


@pytest.fixture(scope="module")
def simulator(_bpf, tmp_path_factory):
    with server.simulator(tmp_path_factory.mktemp("simulator")) as started:
        yield started


@pytest.fixture(scope="module")
def net():
    """The prefix that runs a command in a network namespace, which the module's tests share."""
    with routers.network() as prefix:
        yield prefix


@pytest.fixture(scope="module")
def replicas(_bpf, net, tmp_path_factory):
    """Two real vLLMs in that namespace, for routers to call."""
    with routers.replicas(net, tmp_path_factory.mktemp("replicas")) as started:
        yield started


@pytest.fixture
def collector(tmp_path):
    with fleet.collector(tmp_path) as running:
        yield running


@pytest.fixture
def quick(tmp_path):
    with fleet.quick_server(tmp_path) as running:
        yield running
