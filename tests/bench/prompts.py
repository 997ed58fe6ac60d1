"""What comparing prompts adds to ttft's CPU time for each prompt token, and to its memory."""

import subprocess

from bench.common import PROGRAMS, show

ROUNDS = 5
INPUTS = {"array": "token ids in an array", "list": "token ids in a list", "body": "a body's text"}


def main() -> None:
    for tokens in 500, 4000, 100_000:
        command = [str(PROGRAMS / "prompts"), str(tokens), str(ROUNDS)]
        *lines, memory_mib = subprocess.check_output(command, text=True).splitlines()
        rows = [line.split() for line in lines]
        print(f"Prompts of {tokens} tokens: median and range of {ROUNDS} rounds")
        for name, title in INPUTS.items():
            added_ns = [float(row[2]) - float(row[1]) for row in rows if row[0] == name]
            show(f"{title}, for each", added_ns, " ns ")
        show("memory", [float(memory_mib)], " MiB", 1)


if __name__ == "__main__":
    main()
