"""Helpers for attach --all and the exporters: Prometheus, a collector and quick servers."""

import functools
import http.client
import json
import re
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

from support import ttft
from support.server import FAKES, ROOT, TESTS, Server, free_port, read_jsonl, wait_for

CHECKERS = ROOT / ".tools/checkers/bin"
UNPACKED = ROOT / ".tools/prometheus/usr/bin"
PROGRAMS = UNPACKED if UNPACKED.exists() else Path("/usr/bin")
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
# Tests copy it to a file that is named after an engine.
QUICK_SERVER = (FAKES / "quick_server.py").read_text()


def within(folder):
    return Path(tempfile.mkdtemp(dir=folder))


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


class Metrics:
    """One scrape."""

    def __init__(self, port):
        status, self.text = get(port, "/metrics")
        assert status == 200
        self.samples = []
        for line in self.text.split("\n")[:-1]:
            if not line.startswith("#"):
                labels = {k: re.sub(r"\\(.)", r"\1", v) for k, v in LABEL.findall(line)}
                self.samples.append((re.match(r"\w+", line)[0], labels, float(line.split()[-1])))
        keys = [(name, *labels.items()) for name, labels, _ in self.samples]
        assert len(set(keys)) == len(keys), "a series is repeated"

    def sum(self, name, **wanted):
        found = [
            v for n, labels, v in self.samples if n == name and wanted.items() <= labels.items()
        ]
        assert found, (name, wanted)
        return sum(found)

    def values(self, label):
        return {labels[label] for _, labels, _ in self.samples if label in labels}

    def lint(self):
        command = [PROGRAMS / "promtool", "check", "metrics"]
        result = subprocess.run(command, input=self.text, capture_output=True, text=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")


class Prometheus(Server):
    def __init__(self, folder, target_port):
        folder, port = within(folder), free_port()
        job = {"job_name": "ttft", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        command = [PROGRAMS / "prometheus", f"--config.file={folder}/prometheus.yml"]
        command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address=127.0.0.1:{port}"]
        super().__init__(command, port, folder)

    def healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return get(self.port, "/-/ready")[0] == 200
        except OSError:
            return False

    def query(self, expression):
        """Gives (labels, value) for each series."""
        status, text = get(self.port, "/api/v1/query?query=" + urllib.parse.quote(expression))
        assert status == 200, (expression, text)
        return [
            (row["metric"], float(row["value"][1])) for row in json.loads(text)["data"]["result"]
        ]

    def total(self, expression):
        return sum(value for _, value in self.query(expression))


def collector(folder):
    """A mock OTLP collector. Its truth() lists the spans that it accepted."""
    port = free_port()
    return Server([CHECKERS / "python", TESTS / "support/collector.py", port], port, within(folder))


def quick_server(folder, port=None, program="vllm", own_network=False):
    folder, port = within(folder), port or free_port()
    (folder / program).write_text(QUICK_SERVER)
    command = [sys.executable, folder / program, "serve", "--port", port]
    return Server(command, port, folder, own_network=own_network)


def in_own_pids(test):
    """Runs a test in a new pid namespace, under a shell as pid 1.

    The test may take only tmp_path.
    """

    @functools.wraps(test)
    def outside(tmp_path):
        script = f"import pathlib, sys, {test.__module__} as tests\n"
        script += f"tests.{test.__name__}.__wrapped__(pathlib.Path(sys.argv[1]))"
        command = [*OWN_PIDS, "sh", "-c", '"$@"; exit', "-", sys.executable, "-c", script, tmp_path]
        result = subprocess.run(command, cwd=TESTS, timeout=600, capture_output=True, text=True)
        print(result.stdout)
        assert result.returncode == 0, result.stderr

    return outside


class TraceSeveral(ttft.Trace):
    """A trace of several servers. It checks that their captures replay to the same records."""

    def __init__(self, folder, *arguments, binary=ttft.SANITIZED, **options):
        super().__init__(folder, *arguments, binary=binary, **options)

    def __exit__(self, failure, *details):
        super().__exit__(True)
        if failure:
            print(self.log)
            return
        assert self.process.returncode == 0, self.log
        replayed = ttft.report(*self.captures)["requests"] if self.captures else []
        live = read_jsonl(self.output)
        assert {record["id"]: record for record in replayed} == {r["id"]: r for r in live}
        assert len(replayed) == len(live) == len({record["id"] for record in live})
        for record in live:
            ttft.check_sums(record)

    @property
    def captures(self):
        return sorted(self.capture.parent.glob("*.ttft"))

    def await_server(self, running):
        pattern = rf"ttft: tracing .* \(pid {running.pid},"
        wait_for(lambda: re.search(pattern, self.log), f"pid {running.pid} to be traced", 60)


class TraceAll(TraceSeveral):
    """`ttft attach --all`, with its metrics."""

    def __init__(self, folder, *arguments, **options):
        self.port = free_port()
        arguments = ["--all", "--prometheus", f"127.0.0.1:{self.port}", *arguments]
        super().__init__(folder, *arguments, **options)

    @property
    def captures(self):
        return sorted(self.capture.parent.glob("a-*Z-*.ttft"))

    def await_count(self, count):
        wait_for(lambda: Metrics(self.port).sum("ttft_servers") == count, f"{count} servers", 60)
