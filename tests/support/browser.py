"""Headless Chromium with no network, driven over the DevTools protocol on a pipe.

Run as a module, it takes the README's picture: python3 -m support.browser
"""

import base64
import contextlib
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

from support import ttft
from support.server import ROOT, wait_for

FLAGS = """--headless --no-sandbox --disable-gpu --remote-debugging-pipe --no-first-run
    --disable-background-networking --disable-component-update --disable-sync --no-pings
    --disable-breakpad --disable-crash-reporter --disable-domain-reliability --disable-extensions
    --metrics-recording-only --hide-scrollbars --disable-lcd-text"""
KEY_CODES = {
    "Tab": 9,
    "Enter": 13,
    "PageDown": 34,
    "End": 35,
    "Home": 36,
    "ArrowLeft": 37,
    "ArrowRight": 39,
}


class Browser:
    """One tab. `problems` lists the open page's errors, dialogs and network requests."""

    def __init__(self, process):
        self.process, self.unread, self.last_id, self.problems = process, b"", 0, []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium is silent"
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            assert data, "Chromium has exited"
            self.unread += data
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.last_id += 1
        message = {"id": self.last_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != self.last_id:
            event, details = reply.get("method"), reply.get("params")
            assert event != "Page.javascriptDialogOpening", details
            if event in ("Runtime.exceptionThrown", "Log.entryAdded") or (
                event == "Network.requestWillBeSent" and details["request"]["url"] != self.url
            ):
                self.problems.append(details)
        assert "error" not in reply, reply
        return reply["result"]

    def value(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="e.innerText"):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.map(e => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector))

    def settle(self):
        self.value("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")

    def look(self, width=1280, height=900, scheme="light"):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.settle()

    def open(self, path, **look):
        self.url, self.problems = Path(path).resolve().as_uri(), []
        self.look(**look)
        self.value("delete document.body.dataset.state")
        self.call("Page.navigate", url=self.url)
        wait_for(lambda: self.problems or self.value("document.body?.dataset.state"), "the page")
        self.settle()
        assert not self.problems, self.problems

    def centre(self, selector, index=0):
        """Scrolls to an element, and returns its centre in the window."""
        return self.value(
            f"""{{ const e = document.querySelectorAll({json.dumps(selector)})[{index}];
                e.scrollIntoView({{block: "center"}});
                const box = e.getBoundingClientRect();
                [box.x + box.width / 2, box.y + box.height / 2] }}"""
        )

    def click_at(self, x, y):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def click(self, selector, index=0):
        self.click_at(*self.centre(selector, index))

    def press(self, key):
        keys = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **keys)
        self.call("Input.dispatchKeyEvent", type="keyUp", **keys)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def chromium():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Chromium takes commands on descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", "chromium"]
        with subprocess.Popen(
            [
                "unshare",
                "--net",
                *["--map-root-user"] * bool(os.geteuid()),
                *command,
                *FLAGS.split(),
                f"--user-data-dir={home}",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "HOME": home},
        ) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()


def take_picture():
    """Takes a screenshot of the page, down to the end of its summary."""
    page = ROOT / "build/example.html"
    example = "docs/example.ttft"  # relative, because the page shows this path
    ttft.run("report", example, "-f", "html", "-o", page, binary=ttft.BINARY, check=True, cwd=ROOT)
    with chromium() as browser:
        browser.open(page)
        (bottom,) = browser.each("#summary", "e.getBoundingClientRect().bottom")
        browser.look(height=round(bottom) + 11)
        small = subprocess.check_output(["pngquant", "--nofs", "-"], input=browser.screenshot())
    (ROOT / "docs/report.png").write_bytes(small)


if __name__ == "__main__":
    take_picture()
