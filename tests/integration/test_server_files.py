"""The files that a server controls and ttft reads: its config file, and its cgroup's."""

import contextlib
import ctypes
import json
import os
import select
import subprocess
import sys

import pytest
import yaml

from support import ttft, vllm
from support.fleet import within

pytestmark = pytest.mark.usefixtures("_bpf")
IN_OPEN = 0x20
KINDS = ["tensor", "pipeline", "data"]
# A launcher that runs the Python in $SET_UP, and then waits.
LAUNCHER = "import os, sys\nexec(os.environ['SET_UP'])\nprint(flush=True)\nsys.stdin.read()\n"
COMMANDS = {
    "vllm": ["vllm", "serve", "--config"],
    "sglang": ["sglang", "serve", "--config"],
    "tensorrt-llm": ["trtllm-serve", "tiny", "--extra_llm_api_options"],
}
CONFIGS = {
    "plain": "tensor-parallel-size: 4\ndata_parallel_size: 2\n",
    "indented": "  tensor-parallel-size: 4\n  data-parallel-size: 2\n",
    "flow": "{tensor-parallel-size: 4,\n data-parallel-size: 2}",
    "json": '{"tensor-parallel-size":4,"pipeline-parallel-size":"2"}',
    "anchor": "tensor-parallel-size: &gpus 4\ndata-parallel-size: *gpus\n",
    "aliased key": "name: &key tensor-parallel-size\n*key : 4\n",
    "merge": "base: &base\n  tensor-parallel-size: 4\n<<: *base\n",
    "own key wins": "tensor-parallel-size: 2\n<<: {tensor-parallel-size: 4, data-parallel-size: 3}",
    "first merge wins": "<<: [{tensor-parallel-size: 2}, {tensor-parallel-size: 4}]",
    "last merge key wins": "<<: {tensor-parallel-size: 2}\n<<: {tensor-parallel-size: 4}",
    "merge in a merge": "a: &a {data-parallel-size: 3}\nb: &b {<<: *a}\n<<: *b",
    "quoted merge key": "'<<': {tensor-parallel-size: 4}",
    "repeated": "tensor-parallel-size: 2\ntensor-parallel-size: 4\n",
    "two spellings": "tensor_parallel_size: 2\ntensor-parallel-size: 4\ntensor_parallel_size: 8\n",
    "next line": "tensor-parallel-size:\n  # one a GPU\n  4\n",
    "explicit key": "? tensor-parallel-size\n: 4\n",
    "nested": "draft:\n  tensor-parallel-size: 4\n",
    "inside a string": 'template: "a\ntensor-parallel-size: 4\n"\n',
    "block scalar": "tensor-parallel-size: >\n  4\n",
    "tags": 'tensor-parallel-size: !!int "0x10"\ndata-parallel-size: !!str 2',
    "bases": "tensor-parallel-size: 010\npipeline-parallel-size: 0b11\ndata-parallel-size: 0x18",
    "no bases": "tensor-parallel-size: 08\npipeline-parallel-size: '010'\ndata-parallel-size: +1_0",
    "markers": "%YAML 1.1\n---\ntensor-parallel-size: 4 # four\n...\n",
    "windows": "\ufefftensor-parallel-size: 4\r\ndata-parallel-size: 2\r\n",
    "empty": "---\n# nothing\n",
}


def doubled(line, count):
    """Each anchor uses the one before it twice."""
    return "k0: &k0 {a: 1}\n" + "".join(line.format(i + 1, i) for i in range(count))


@contextlib.contextmanager
def launcher(folder, program, *arguments, set_up=""):
    (folder / program).write_text(LAUNCHER)
    command = [sys.executable, folder / program, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = {**os.environ, "SET_UP": set_up}
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:
        assert process.stdout.readline() == b"\n"
        yield process


def run_of(process):
    result = ttft.run("attach", process.pid, "--duration", "1ms", "-f", "json", timeout=20)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["runs"][0]


def sizes_of(run):
    return [run[f"{kind}_parallel"] for kind in KINDS]


def run_with(folder, text, *flags, engine="vllm"):
    (folder / "a.yaml").write_bytes(text.encode())
    with launcher(folder, *COMMANDS[engine], "a.yaml", *flags) as process:
        return run_of(process)


@contextlib.contextmanager
def never_opened(path):
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init(), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(path), IN_OPEN) >= 0
        yield
        assert not select.select([events], [], [], 0)[0], f"{path} was opened"


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_is_read_as_pyyaml_reads_it(tmp_path, name):
    loaded = yaml.safe_load(CONFIGS[name]) or {}
    flags = {key.replace("_", "-"): value for key, value in loaded.items()}
    expected = [int(flags.get(f"{kind}-parallel-size", 1)) for kind in KINDS]
    assert sizes_of(run_with(tmp_path, CONFIGS[name])) == expected


@pytest.mark.parametrize(
    ("engine", "text", "mode"),
    [
        ("vllm", "  {no-async-scheduling: &on On}", "sync"),
        (
            "vllm",
            "no-async-scheduling: yes\nno-async-scheduling: no\nasync-scheduling:\n yes",
            "async",
        ),
        ("sglang", "<<: {disable-overlap-schedule: true}", "sync"),
        ("sglang", "disable-overlap-schedule: true\ndisable-overlap-schedule: false", "async"),
        ("tensorrt-llm", "a: &a true\ndisable_overlap_scheduler: *a", "sync"),
        ("tensorrt-llm", "draft: {a: 1,\ndisable_overlap_scheduler: true}", "async"),
    ],
)
def test_each_engines_mode_comes_from_its_config(tmp_path, engine, text, mode):
    run = run_with(tmp_path, text, engine=engine)
    assert (run["engine"], run["scheduling"]) == (engine, mode)


def test_the_command_line_wins_under_any_name(tmp_path):
    flags = ["--tensor-parallel-size", "2", "--dp-size=5", "--data-parallel-size", "3"]
    run = run_with(tmp_path, "tp-size: 4\npp-size: 6", *flags, engine="sglang")
    assert sizes_of(run) == [2, 6, 3]


@pytest.mark.timing  # run_of() gives each config 20 s
@pytest.mark.parametrize(
    "text",
    [
        pytest.param("tensor-parallel-size: [4", id="cut short"),
        pytest.param("a: 1\n---\ntensor-parallel-size: 4", id="two documents"),
        pytest.param("- tensor-parallel-size: 4", id="a list"),
        pytest.param("tensor-parallel-size: *nothing", id="no anchor"),
        pytest.param("tensor-parallel-size: four", id="no number"),
        pytest.param("&a {<<: *a}", id="merges itself"),
        pytest.param(doubled("k{0}: &k{0} {{<<: [*k{1}, *k{1}]}}\n", 60) + "<<: *k60", id="merges"),
        pytest.param("a: " + "[" * 400_000 + "]" * 400_000, id="deep"),
        pytest.param("a: [" + "".join(f"&a{i} 1," for i in range(90_000)) + "]", id="anchors"),
        pytest.param("".join(f"k{i}: 1\n" for i in range(90_000)), id="keys"),
        pytest.param("tensor-parallel-size: 4\n" + "#\n" * 2**20, id="large"),
    ],
)
def test_a_config_that_is_broken_or_past_a_limit_gives_nulls(tmp_path, text):
    assert sizes_of(run_with(tmp_path, text)) == [None] * 3


def test_aliases_are_not_expanded(tmp_path):
    text = doubled("k{0}: &k{0} [*k{1}, *k{1}]\n", 100) + "tensor-parallel-size: 4"
    assert sizes_of(run_with(tmp_path, text)) == [4, 1, 1]


@pytest.mark.parametrize("kind", ["fifo", "device"])
def test_a_config_that_is_no_regular_file_is_never_opened(tmp_path, kind):
    path = tmp_path / "a.yaml"
    os.mknod(path, *{"fifo": [0o10600], "device": [0o20600, os.stat("/dev/null").st_rdev]}[kind])
    with launcher(tmp_path, "sglang", "serve", "--config", path) as process, never_opened(path):
        run = run_of(process)
        ttft.run("doctor", process.pid, timeout=20)
    assert (sizes_of(run), run["scheduling"]) == ([None] * 3, None)


def test_a_file_of_the_kernels_is_not_read(tmp_path):
    with launcher(tmp_path, "vllm", "serve", "--config", "a.yaml") as process:
        # It is empty, and so would be a valid config.
        (tmp_path / "a.yaml").symlink_to(f"/proc/{process.pid}/task/{process.pid}/children")
        assert sizes_of(run_of(process)) == [None] * 3


@pytest.mark.parametrize(
    ("path", "size"),
    [
        ("/work/inside.yaml", 2),
        ("inside.yaml", 2),
        ("absolute-link.yaml", 2),
        ("../../../work/inside.yaml", 2),
        ("link-out.yaml", None),
        ("../../outside.yaml", None),
        ("/../outside.yaml", None),
    ],
)
def test_a_path_means_what_it_does_in_the_servers_root(tmp_path, path, size):
    root, outside = tmp_path / "root", tmp_path / "outside.yaml"
    (root / "work").mkdir(parents=True)
    outside.write_text("tensor-parallel-size: 8")
    (root / "work/inside.yaml").write_text("tensor-parallel-size: 2")
    (root / "work/absolute-link.yaml").symlink_to("/work/inside.yaml")
    (root / "work/link-out.yaml").symlink_to(outside)
    set_up = "os.chroot('root'); os.chdir('/work')"
    with (
        launcher(tmp_path, "vllm", "serve", "--config", path, set_up=set_up) as process,
        never_opened(outside),
    ):
        assert run_of(process)["tensor_parallel"] == size


@pytest.mark.parametrize("fifo", ["cpu.max", "cpu.cfs_quota_us", "cpu.stat"])
def test_a_cgroup_file_that_is_a_fifo_is_never_opened(tmp_path, fifo):
    folder = tmp_path / "root/sys/fs/cgroup"
    folder.mkdir(parents=True)
    (folder / "cpu").symlink_to(".")  # for version 1
    os.mkfifo(folder / fifo)
    if fifo == "cpu.stat":
        (folder / "cpu.max").write_text("50000 100000\n")
    # Where ttft sees no cgroups of its own, as in a container, it reads the server's.
    hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/fs && exec "$@"', "-"]
    with (
        launcher(tmp_path, "vllm", "serve", set_up="os.chroot('root')") as process,
        never_opened(folder / fifo),
    ):
        result = ttft.run("attach", process.pid, "--duration", "0.5", prefix=hide, timeout=20)
    assert result.returncode == 0, result.stderr


@pytest.mark.full
@pytest.mark.engine("vllm")
@pytest.mark.parametrize(
    ("text", "mode"),
    [("async-scheduling: false", "async"), ("<<: {no-async-scheduling: yes}", "sync")],
)
def test_real_vllm_runs_in_the_mode_that_is_announced(tmp_path, text, mode):
    (tmp_path / "a.yaml").write_text(text)
    flags = ["--config", tmp_path / "a.yaml"]
    with vllm.with_sleeping_worker("vllm", within(tmp_path), *flags) as running:
        run = run_of(running)
    is_sync = "'async_scheduling': False" in running.log.read_text()
    assert (run["scheduling"], is_sync) == (mode, mode == "sync")
    packages = vllm.program("vllm", "../lib").glob("*/site-packages")
    assert (next(packages) / f"vllm-{run['engine_version']}.dist-info").exists()
