"""Runs the project's Makefile."""

import subprocess

from support.server import ROOT


def make(*arguments, prefix=()):
    command = [*prefix, "make", "--no-print-directory", "-C", ROOT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def built(*arguments):
    result = make(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout
