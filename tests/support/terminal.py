"""Runs a command on a terminal, and shows what a person would see there."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

import pyte

from support.server import wait_for


class Terminal:
    def __init__(self, command, columns, rows=24):
        self.ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        # It is wider than the command is told, so that a line that is too long is seen whole.
        self.screen = pyte.HistoryScreen(2 * columns, rows, history=10000)
        self.stream = pyte.ByteStream(self.screen)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        env = {**os.environ, "TERM": "xterm"}
        self.process = subprocess.Popen(list(map(str, command)), env=env, **streams)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        wait_for(lambda: self.text and self.process.poll() is not None, "the command's end")
        self.last_text = self.text
        os.close(self.ours)

    @property
    def text(self):
        """What has scrolled away, and then the screen."""
        with contextlib.suppress(OSError):  # the command has closed its end
            while select.select([self.ours], [], [], 0.01)[0]:
                self.stream.feed(os.read(self.ours, 1 << 16))
        columns = range(self.screen.columns)
        gone = ["".join(line[x].data for x in columns) for line in self.screen.history.top]
        return "\n".join(line.rstrip() for line in gone + self.screen.display)
