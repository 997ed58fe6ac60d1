"""Completion, typed into a real bash and a real zsh."""

import contextlib
import os
import pty
import re
import select
import shutil
import subprocess
import sys

import pytest

from support import ttft
from support.make import make
from support.server import ROOT

SCRIPTS = ROOT / "packaging/completion"
# Each shell's Ctrl-T prints the line that is being edited, and clears it.
BASH_KEY = r"""bind -x '"\C-t": printf "<%s>%s</%s>" line "$READLINE_LINE" line; READLINE_LINE='"""
ZSH_KEY = """show() { printf "<%s>%s</%s>" line "$BUFFER" line; BUFFER= }
zle -N show; bindkey -e; bindkey '^T' show"""
BASH_COMPLETION = "source /usr/share/bash-completion/bash_completion"


def start_up(shell, share=None):
    """The start-up file. With share, the shell has to find the script that is installed there."""
    if shell == "zsh":
        folder = share / "zsh/site-functions" if share else SCRIPTS
        return f"fpath=({folder} $fpath); autoload compinit; compinit -uD\n{ZSH_KEY}"
    library = BASH_COMPLETION if shell == "bash" else ""
    script = f"XDG_DATA_DIRS={share}" if share else f"source {SCRIPTS}/ttft.bash"
    return f"{library}\n{script}\n{BASH_KEY}"


@contextlib.contextmanager
def open_shell(shell, home, *, share=None, prefix=(), first=""):
    """Yields a function that types a line and a Tab, and returns what the line has become."""
    (home / "bin").mkdir()
    (home / "bin/ttft").symlink_to(ttft.BINARY)
    (home / "bin/my-llm-server").symlink_to(shutil.which("true"))
    (home / ".zshrc").write_text(f"{first}\n{start_up(shell, share)}\nPS1='<ready>'\n")
    command = ["zsh", "-di"] if shell == "zsh" else ["bash", "--rcfile", ".zshrc", "-i"]
    env = {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}", "TERM": "vt100"}
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*prefix, "setsid", "--ctty", "--wait", *command],
        **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
        cwd=home,
        env=env,
    )

    def read_until(pattern):
        shown = ""
        while not (found := re.search(pattern, shown, re.S)):
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 1 << 16).decode(errors="replace")
        return found

    def complete(line):
        os.write(ours, f"{line}\t\x14".encode())
        return read_until(
            "<line>(.*?)</line>.*<ready>" if shell != "zsh" else "<line>(.*?)</line>"
        )[1]

    try:
        read_until("<ready>")
        yield complete
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.fixture(scope="module", params=["bash", "bash without bash-completion", "zsh"])
def complete(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "slow.ttft").touch()
    (home / "two words.ttft").touch()
    with open_shell(request.param, home) as function:
        yield function


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("ttft rep", "ort "),
        ("ttft help doc", "tor "),
        ("ttft --ver", "sion "),
        ("~/bin/ttft rep", "ort "),
        ("ttft attach --prom", "etheus "),
        ("ttft report --prom", ""),
        ("ttft bench --api mes", "sages "),
        ("ttft attach --probes s", "ys_exit "),
        ("ttft report -qf per", "fetto "),
        ("ttft report --form per", "fetto "),
        ("ttft report --format=per", "fetto "),
        ("ttft diff --format j", "son "),
        ("ttft diff --format per", ""),
        ("ttft report --by model,prompt_t", "okens"),
        ("ttft report --by=model,prompt_t", "okens"),
        ("ttft report --by start_t", ""),
        ("ttft report --where outc", "ome"),
        ("ttft report --where outcome=ab", "andoned "),
        ("ttft report --where=stream=f", "alse "),
        ("ttft report --where 'outcome!=ab", "andoned' "),
        ("ttft report --where gap", ""),
        ("ttft compare --where gap", "_ms"),
        ("ttft report --slo tpo", "t."),
        ("ttft report --slo tpot.m", "ax="),
        ("ttft report sl", "ow.ttft "),
        ("ttft report two", r"\ words.ttft "),
        ("ttft report --where 'ttft_ms>500' --since 05:50 sl", "ow.ttft "),
        ("ttft attach -w sl", "ow.ttft "),
        ("ttft attach --write=sl", "ow.ttft "),
        ("ttft attach --duration sl", ""),
        ("ttft bench sl", ""),
        ("ttft bench host --repl", "ay "),
        ("ttft bench host --replay sl", "ow.ttft "),
        ("ttft run --gpu my-llm", "-server "),
        ("ttft run --label a=b -w a.ttft -- my-llm", "-server "),
        ("ttft run -- my-llm-server sl", "ow.ttft "),
        ("ttft run -- my-llm-server --prom", ""),
    ],
)
def test_a_tab_completes(complete, typed, added):
    assert complete(typed) == typed + added


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_completion_works_after_sudo_and_hands_over_to_the_traced_commands_own(shell, tmp_path):
    with open_shell(shell, tmp_path) as complete:
        for typed in "sudo ttft report --format=per", "ttft run --gpu=1m -- ttft report -f per":
            assert complete(typed) == typed + "fetto "


@pytest.mark.usefixtures("_bpf")
@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_attach_is_offered_the_llm_server_before_other_processes(shell, tmp_path):
    """In a pid namespace of its own, with one process whose command line is a server's."""
    (tmp_path / "vllm").write_text(
        "import os, signal\nprint(os.getpid(), file=open('pid', 'w'), flush=True)\nsignal.pause()"
    )
    first = f"mkfifo pid; ({sys.executable} vllm serve tiny &); head -1 pid >server.pid"
    private = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with open_shell(shell, tmp_path, prefix=private, first=first) as tab:
        pid = (tmp_path / "server.pid").read_text().strip()
        assert tab("ttft attach ") == f"ttft attach {pid} "
        assert tab("ttft attach 1 ") == f"ttft attach 1 {pid} "
        assert tab("ttft doctor --pid=") == f"ttft doctor --pid={pid} "


@pytest.mark.usefixtures("_bpf")
def test_with_no_llm_server_attach_is_offered_every_process():
    private = ["unshare", "--pid", "--fork", "--mount-proc", "timeout", "60"]
    assert ttft.run("__complete", "attach", "", prefix=private).stdout == "words 0\n1\ttimeout\n"


def test_each_command_is_offered_the_options_of_its_help():
    def offered(*words):
        return [line.split("\t")[0] for line in ttft.run("__complete", *words).stdout.splitlines()]

    commands = offered("")[1:]
    assert commands == re.findall(r"^  (\w+)", ttft.run("--help").stdout, re.M)
    for command in commands:
        listed = re.findall(r"^  (?:-., |    )(--[\w-]+)", ttft.run(command, "-h").stdout, re.M)
        assert offered(command, "-")[1:] == listed


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.xdist_group("make")
def test_a_shell_finds_the_installed_script(shell, tmp_path):
    assert make("install", f"PREFIX={tmp_path}/opt").returncode == 0
    with open_shell(shell, tmp_path, share=tmp_path / "opt/share") as complete:
        assert complete("ttft rep") == "ttft report "
