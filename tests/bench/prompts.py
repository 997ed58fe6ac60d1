"""What comparing prompts adds to ttft's CPU time for each prompt token, and to its memory."""

import os
import subprocess

from bench.common import PROGRAMS, show

ROUNDS = 5
INPUTS = {"array": "token ids in an array", "list": "token ids in a list", "body": "a body's text"}


def measure(tokens: int, rounds: int) -> tuple[list[list[str]], float]:
    command = [str(PROGRAMS / "prompts"), str(tokens), str(rounds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        rows = [line.split() for line in process.stdout or []]
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return rows, usage.ru_maxrss / 1024


def main() -> None:
    _, idle_mib = measure(1, 0)
    for tokens in 500, 4000, 100_000:
        rows, peak_mib = measure(tokens, ROUNDS)
        print(f"Prompts of {tokens} tokens: median and range of {ROUNDS} rounds")
        for name, title in INPUTS.items():
            added_ns = [float(row[2]) - float(row[1]) for row in rows if row[0] == name]
            show(f"{title}, for each", added_ns, " ns ")
        show("memory", [peak_mib - idle_mib], " MiB", 1)


if __name__ == "__main__":
    main()
